//! Start-up: the ranks try the providers that they share until one works for all.

use std::{ffi::CStr, io, sync::Arc};

use transport_core::{
    Error, Result,
    backend::{Startup, warn},
    census::Census,
    environment::with_defaults,
    limits::{self, Needs},
    rdma::{self, Devices, negotiate},
};

use crate::{
    capabilities::{Atomics, capabilities},
    dedicated::Opener,
    endpoint::{Endpoint, Role},
    info::{Offer, library_version, offers},
    messages::Ofi,
    options::Options,
    peers::Names,
    probe::probe,
    queues,
    select::{Interface, Medium, Position, describe, shortlist},
    signals,
};

/// The most that `ofi_rxm` allocates as it starts.
const RXM_POOLS: usize = 64 << 20;

/// The size of the file that the `shm` provider makes.
const SHM_FILE: usize = 16 << 20;

/// Why a provider is of no use, known alike to every rank.
enum Refusal {
    /// It failed by itself on some rank.
    Broken(String),
    /// It works alone, but the ranks did not hear each other.
    Unreachable(String),
}

pub(crate) fn connect(startup: &Startup, provider: Option<&str>, devices: Devices) -> Result<Ofi> {
    let found = Options::read(&startup.settings)
        .and_then(|options| Ok((candidates(startup, provider, devices, &options)?, options)));
    let listed = found.as_ref().map_err(Error::clone).map(|(offers, options)| {
        let (adapters, named) = (rdma::adapters(), !options.devices.is_empty());
        offers.iter().map(|offer| offer.interface.candidate(&adapters, named)).collect()
    });
    let plans = negotiate(startup, listed)?;
    let (offers, options) = found?;

    // Each reason once, with the first provider that it stopped.
    let mut failures: Vec<(String, String)> = Vec::new();
    let mut unreachable: Vec<&Interface> = Vec::new();
    let explain = |failures: &[(String, String)]| {
        Vec::from_iter(failures.iter().map(|(label, why)| format!("{label} failed {why}")))
            .join("; ")
    };
    for offer in plans.map(|index| &offers[index]) {
        let (interface, label) = (&offer.interface, offer.interface.label());
        // Others on the same wire would each take as long to fail.
        let same_wire = |other: &&Interface| match interface.medium() {
            Medium::Sockets => other.medium() == Medium::Sockets,
            _ => other.core() == interface.core(),
        };
        if unreachable.iter().any(|other| same_wire(other) && other.label() != label) {
            continue;
        }
        let why = match attempt(startup, offer, &options)? {
            Ok(backend) => {
                let (rank, Interface { provider, device, .. }) = (startup.rank, interface);
                tracing::info!(rank, provider, device, "connected");
                if startup.rank == 0 && !failures.is_empty() {
                    warn(format_args!(
                        "libfabric uses {label} on {device}, because {}",
                        explain(&failures)
                    ));
                }
                return Ok(backend);
            }
            Err(Refusal::Broken(why)) => why,
            Err(Refusal::Unreachable(why)) => {
                unreachable.push(interface);
                format!("{why} (TRANSPORT_OFI_DEVICES chooses the device)")
            }
        };
        if failures.iter().all(|(_, known)| *known != why) {
            failures.push((label, why));
        }
    }
    Err(Error::Unavailable(format!(
        "no libfabric provider works on every rank: {}",
        explain(&failures)
    )))
}

/// Makes a call that may load the library or read its settings.
pub(crate) fn configured<T>(ranks: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let has_cxi = rdma::adapters().iter().any(|adapter| adapter.name.starts_with("cxi"));
    signals::preserving(|| with_defaults(&queues::defaults(ranks, has_cxi, variable), work))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn candidates(
    startup: &Startup,
    provider: Option<&str>,
    devices: Devices,
    options: &Options,
) -> Result<Vec<Offer>> {
    // Unless adapters are asked for, a job that names no provider runs on `shm` or `tcp`.
    let is_for_tcp = provider.map_or(devices == Devices::Any, |name| name.starts_with("tcp"));
    let ask = |provider| {
        configured(startup.size(), || {
            let mut defaults = queues::for_tcp(library_version()?, variable);
            defaults.retain(|_| is_for_tcp);
            with_defaults(&defaults, || offers(provider, options))
        })
    };
    let found = ask(provider)?;
    if let Some(name) = provider.filter(|_| found.is_empty()) {
        let others = describe(ask(None)?.iter().map(Offer::as_ref));
        let lacking = format!("libfabric has no usable provider {name:?} here");
        return Err(Error::Unavailable(format!("{lacking}; it offers {others}")));
    }
    let one_node = (0..startup.size()).all(|peer| startup.is_local(peer));
    let position = Position { devices, one_node, loopback: startup.loopback };
    shortlist(found, provider.is_some(), options, position)
}

/// Tries one offer on all ranks. The outer error is the bootstrap's.
fn attempt(startup: &Startup, offer: &Offer, options: &Options) -> Result<Result<Ofi, Refusal>> {
    let (interface, traits) = (&offer.interface, offer.traits);
    let opened = open(startup, offer, options).map_err(|error| match error {
        Error::Library { call, reason } => Error::library(call, limits::explain(reason, RXM_POOLS)),
        error => error,
    });
    let mine = opened.as_ref().map(|(_, atomics, name)| (atomics.encode(), name.clone()));
    let (census, directory) = match Census::vote(startup, mine.map_err(Error::clone), &mut || {})? {
        Ok(all) => all,
        Err(why) => return Ok(Err(Refusal::Broken(why.to_string()))),
    };
    let (endpoint, mut atomics, name) = opened?;

    let names = Names { directory, len: (!traits.text_addresses).then_some(name.len()) };
    let greeted = learn(startup, &endpoint, &census, &mut atomics, names)
        .and_then(|()| greet(startup, &endpoint, options));
    // Only poll: a faster rank's first real message must stay for the safe layer. An error is
    // kept by the endpoint.
    let mut poll = || drop(endpoint.enter().and_then(|mut state| endpoint.poll(&mut state)));
    if let Err(why) = Census::vote(startup, greeted.map(|()| Default::default()), &mut poll)? {
        return Ok(Err(Refusal::Unreachable(why.to_string())));
    }
    if interface.core() == "shm" {
        unlink(&name);
    }
    Ok(Ok(Ofi {
        endpoint,
        opener: Opener::new(offer.try_clone()?, startup.size()),
        capabilities: capabilities(interface, traits, &atomics, options)?,
        bootstrap: startup.bootstrap.clone(),
        timeout: options.timeout,
    }))
}

/// Gives an endpoint that works by itself, with its atomics and its name.
fn open(
    startup: &Startup,
    offer: &Offer,
    options: &Options,
) -> Result<(Arc<Endpoint>, Atomics, Vec<u8>)> {
    let has_atomics = offer.interface.atomics;
    if let Some(limit) =
        offer.traits.modes.verbs.then(|| limits::locked_memory(queues::PINNED)).flatten()
    {
        return Err(Error::Unavailable(limit));
    }
    if offer.interface.medium() == Medium::Memory {
        Needs { file_size: SHM_FILE, ..Needs::default() }.require()?;
    }
    let ranks = startup.size();
    let open = || Endpoint::open(offer.try_clone()?, Role::Main { ranks });
    let endpoint = Arc::new(configured(ranks, open)?);
    let mut state = endpoint.enter()?;
    let name = state.library.name()?;
    state.add_peer(startup.rank, &name)?;
    drop(state);
    let atomics = probe(&endpoint, startup.rank, has_atomics, options.probe_timeout())?;
    Ok((endpoint, atomics, name))
}

/// Keeps the atomics that work on every rank, and tells the endpoint where the names are.
fn learn(
    startup: &Startup,
    endpoint: &Endpoint,
    census: &Census,
    atomics: &mut Atomics,
    names: Names,
) -> Result<()> {
    for (rank, theirs) in census.values() {
        let malformed = || Error::Protocol(format!("rank {rank} sent a malformed list of atomics"));
        atomics.intersect(theirs).ok_or_else(malformed)?;
    }
    let mut state = endpoint.enter()?;
    state.names = Some(names);
    // Such a provider must know every rank that may turn to it.
    if !endpoint.traits.serves_strangers {
        (0..startup.size()).try_for_each(|rank| state.position(rank).map(drop))?;
    }
    Ok(())
}

/// Sends a message round the ring, so that a wrong device is an error and not a later hang. In
/// shared memory every pair speaks, which makes each rank map the files of all.
fn greet(startup: &Startup, endpoint: &Endpoint, options: &Options) -> Result<()> {
    let others = startup.size() - 1;
    let count = if endpoint.medium == Medium::Memory { others } else { others.min(1) };
    let (mut sent, mut heard) = (0, 0);
    endpoint.wait("the first message", Some(options.probe_timeout()), |state| {
        let next = (startup.rank + 1 + sent) % startup.size();
        if sent < count && endpoint.send(state, next, &[b"hello"])? {
            sent += 1;
        }
        heard += state.discard_messages();
        Ok(sent == count && heard >= count && state.slots.is_idle())
    })
}

/// Removes the `shm` provider's file while it is mapped, so that not even SIGKILL leaves it.
fn unlink(name: &[u8]) {
    let file =
        name.strip_prefix(b"fi_shm://").and_then(|file| CStr::from_bytes_until_nul(file).ok());
    // SAFETY: it is a C string.
    if file.is_some_and(|file| unsafe { libc::shm_unlink(file.as_ptr()) } != 0) {
        tracing::debug!(error = %io::Error::last_os_error(), "the provider's file stays");
    }
}
