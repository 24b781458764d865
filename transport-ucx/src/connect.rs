//! Start-up: opening a worker on each rank, on adapters that reach each other.

use std::sync::{Arc, Mutex};

use transport_core::{
    Error, Ops, Result,
    backend::{Startup, warn},
    census::Census,
    limits::Needs,
    rdma::{self, Adapter, Candidate, Devices, negotiate},
    sleeps,
};

use crate::{
    Ucx,
    address::{Setup, WorkerAddress},
    capabilities::Traits,
    context::{Context, Wishes, is_set},
    library::{self, Library},
    memory::Memory,
    options::{self, Options},
    probe,
    worker::Shared,
};

/// A rank takes one adapter. With several, a flush could not push its writes out of all of them.
pub(crate) fn connect(startup: &Startup, devices: Devices) -> Result<Ucx> {
    if devices != Devices::Adapters {
        return attempt(startup, devices, None)?.map_err(Error::Unavailable);
    }
    let choices = choices();
    let listed = match choices.is_empty() {
        true => Err(Error::Unavailable("there is no adapter that UCX drives".into())),
        false => Ok(choices.iter().map(|(_, candidate)| candidate.clone()).collect()),
    };
    let mut failures = Vec::new();
    for (adapter, _) in negotiate(startup, listed)?.map(|index| &choices[index]) {
        match attempt(startup, devices, adapter.as_deref())? {
            Ok(backend) => {
                if startup.rank == 0 && !failures.is_empty() {
                    let adapter = adapter.as_deref().unwrap_or_default();
                    warn(format_args!(
                        "UCX uses {adapter}, because others failed {}",
                        failures.join("; ")
                    ));
                }
                return Ok(backend);
            }
            Err(why) if !failures.contains(&why) => failures.push(why),
            Err(_) => {}
        }
    }
    Err(Error::Unavailable(failures.join("; ")))
}

/// This rank's adapters by UCX's names, or else the user's own choice.
fn choices() -> Vec<(Option<String>, Candidate)> {
    let kind = || "an adapter".to_owned();
    if is_set(c"NET_DEVICES") {
        return vec![(None, Candidate { kind: kind(), ..Candidate::default() })];
    }
    let choice = |Adapter { name, port, network, speed, distance }| {
        Some((
            Some(format!("{name}:{}", port?)),
            Candidate { kind: kind(), network, speed, distance },
        ))
    };
    rdma::adapters().into_iter().filter_map(choice).collect()
}

/// The inner error is the same on all ranks, and the outer one is the bootstrap's.
fn attempt(
    startup: &Startup,
    devices: Devices,
    adapter: Option<&str>,
) -> Result<Result<Ucx, String>> {
    let opened = open(startup, devices, adapter);
    let mine = opened.as_ref().map(|(.., (setup, worker))| (setup.encode(), worker.encode()));
    let (census, addresses) = match Census::vote(startup, mine.map_err(Error::clone), &mut || {})? {
        Ok(all) => all,
        Err(why) => {
            if let Ok((shared, sample, ..)) = opened {
                sample.release(&shared.lock().library)?;
                shared.lock().discard();
            }
            return Ok(Err(why.to_string()));
        }
    };
    let (shared, sample, mut traits, _) = opened?;
    let setups = census.values().map(|(_, bytes)| Setup::decode(bytes));
    let setups = setups.collect::<Result<Vec<_>>>()?;
    let watch = setups.iter().all(|setup| setup.watch_peers);
    traits.atomics = setups.iter().map(|setup| setup.atomics).max().unwrap_or(traits.atomics);
    traits.working.narrow = setups.iter().all(|setup| setup.narrow_atomics);
    shared.enter()?.peers.introduce(startup, addresses, watch);

    let examine = || {
        // Whether keys give pointers depends on UCX's settings and on the system, so try one. A
        // rank that is alone on its node tries its own.
        let mut others = (startup.rank + 1..startup.size()).chain(0..startup.rank);
        let neighbour = others.find(|&peer| startup.is_local(peer)).unwrap_or(startup.rank);
        let mapped = shared.enter()?.can_map(neighbour)?;
        let ops = match watch && !options::can_watch_atomics(&traits.version) {
            true => Ops::empty(),
            false => probe::working_atomics(&shared, startup, traits.working)?,
        };
        if devices == Devices::Adapters {
            probe::greet(&shared, startup)?;
        }
        Ok(([&[mapped.into()], &ops.bits().to_le_bytes()[..]].concat(), Vec::new()))
    };
    // Only advance: a faster rank's first real message must stay for the safe layer.
    let findings = match Census::vote(startup, examine(), &mut || _ = shared.lock().advance())? {
        Ok((findings, _)) => findings,
        // The worker is leaked, since it may have requests that cannot be cancelled.
        Err(why) => return Ok(Err(why.to_string())),
    };
    sample.release(&shared.enter()?.library)?;

    traits.mapped = true;
    for (rank, finding) in findings.values() {
        let Ok([mapped, ops @ ..]) = <[u8; 5]>::try_from(finding) else {
            return Err(Error::Protocol(format!("rank {rank} sent a malformed report on UCX")));
        };
        traits.mapped &= mapped == 1;
        traits.working.ops &= Ops::from_bits_truncate(u32::from_le_bytes(ops));
    }
    tracing::info!(rank = startup.rank, device = adapter, "connected");
    tracing::debug!(?traits, watch, "started UCX");
    let (bootstrap, delivering) = (startup.bootstrap.clone(), Mutex::default());
    let wakes = sleeps(&startup.settings) && traits.has_events();
    Ok(Ok(Ucx { shared, traits, wakes, bootstrap, delivering }))
}

/// A worker, the memory of its sample key, and what its rank tells the others.
type Opened = (Arc<Shared>, Memory, Traits, (Setup, WorkerAddress));

/// The part of the start that involves no other rank.
fn open(startup: &Startup, devices: Devices, adapter: Option<&str>) -> Result<Opened> {
    let options = Options::read(&startup.settings)?;
    let ucp = library::functions()?;
    Needs::LIBRARY.require()?;
    let watch_peers = options.watches_peers(&library::version(ucp));
    let mut wishes = Wishes { startup, devices, adapter, watch_peers, narrow_atomics: true };
    let (library, traits) = loop {
        let mut library = Library::open(Arc::new(Context::open(ucp, &wishes)?))?;
        let traits = Traits::of(&library, wishes.narrow_atomics)?;
        let admitted = options.admit(&traits, startup);
        if admitted.is_ok() && (is_set(c"ATOMIC_MODE") || !traits.should_ask_for_less()) {
            break (library, traits);
        }
        // SAFETY: the library has made no key or memory handle yet, and is dropped here.
        unsafe { library.destroy() };
        admitted?;
        wishes.narrow_atomics = false;
    };
    let sample = Memory::allocate(&library, 1)?;
    let narrow_atomics = wishes.narrow_atomics;
    let setup = Setup { watch_peers, narrow_atomics, atomics: traits.atomics };
    let worker = WorkerAddress {
        address: library.address(false)?,
        // With no network, nodes can only be pretended, and shared memory still joins them.
        network_address: library.address(traits.networks().next().is_some())?,
        sample_key: sample.key(&library, startup.rank, sample.base)?,
    };
    Ok((Arc::new(Shared::new(library, traits.has_adapter())?), sample, traits, (setup, worker)))
}
