//! Start-up: the ranks try the providers that they share until one works for all.

use std::{ffi::CStr, io, sync::Arc};

use transport_core::{
    Error, Result,
    backend::{Startup, warn},
};

use crate::{
    capabilities::{Atomics, capabilities},
    endpoint::Endpoint,
    info::{Offer, offers},
    messages::Ofi,
    options::Options,
    probe::probe,
    select::{Medium, Position, Route, describe, shortlist},
    signals,
};

/// Why a provider is of no use, known alike to every rank.
enum Refusal {
    /// It failed by itself on some rank.
    Broken(String),
    /// It works alone, but the ranks did not hear each other.
    Unreachable(String),
}

pub(crate) fn connect(startup: &Startup, provider: Option<&str>) -> Result<Ofi> {
    let found = Options::read(&startup.settings)
        .and_then(|options| Ok((candidates(startup, provider, &options)?, options)));
    let labels = found.as_ref().map_err(Error::clone).map(|(offers, _)| {
        offers.iter().map(|offer| offer.route.label()).collect::<Vec<_>>().join(", ").into_bytes()
    });
    let lists = startup.exchange(labels)?;
    let lists: Vec<_> = lists.iter().map(|list| String::from_utf8_lossy(list)).collect();
    let (mut offers, options) = found?;

    let mut failures = Vec::new();
    for label in lists[0].split(", ") {
        let shared = lists.iter().all(|list| list.split(", ").any(|other| other == label));
        let position = offers.iter().position(|offer| offer.route.label() == label);
        let Some(offer) = position.filter(|_| shared).map(|at| offers.remove(at)) else { continue };
        let route = offer.route.clone();
        match attempt(startup, offer, &options)? {
            Ok(backend) => {
                let (rank, Route { provider, device, .. }) = (startup.rank, route);
                tracing::info!(rank, provider, device, "connected");
                if startup.rank == 0 && !failures.is_empty() {
                    warn(format_args!("libfabric uses {label}, because {}", failures.join("; ")));
                }
                return Ok(backend);
            }
            Err(Refusal::Broken(why)) => failures.push(format!("{label} failed {why}")),
            Err(Refusal::Unreachable(why)) => {
                failures.push(format!(
                    "{label} failed {why} (TRANSPORT_OFI_DEVICES chooses the device)"
                ));
                // Others on the same wire would each take as long to fail.
                offers.retain(|other| match route.medium() {
                    Medium::Sockets => other.route.medium() != Medium::Sockets,
                    _ => other.route.core() != route.core(),
                });
            }
        }
    }
    if failures.is_empty() {
        let other = lists.iter().position(|list| *list != lists[0]).unwrap_or(0);
        failures.push(format!("rank 0 has {} but rank {other} has {}", lists[0], lists[other]));
    }
    Err(Error::Unavailable(format!(
        "no libfabric provider works on every rank: {}",
        failures.join("; ")
    )))
}

fn candidates(startup: &Startup, provider: Option<&str>, options: &Options) -> Result<Vec<Offer>> {
    let ask = |provider, options: &Options| signals::preserving(|| offers(provider, options));
    let found = ask(provider, options)?;
    if let Some(name) = provider.filter(|_| found.is_empty()) {
        let others = describe(ask(None, options)?.iter().map(Offer::as_ref));
        let lacking = format!("libfabric has no usable provider {name:?} here");
        return Err(Error::Unavailable(format!("{lacking}; it offers {others}")));
    }
    let position = Position {
        local_rank: (0..startup.rank).filter(|&peer| startup.is_local(peer)).count(),
        one_node: (0..startup.size()).all(|peer| startup.is_local(peer)),
        loopback: startup.loopback,
    };
    shortlist(found, provider.is_some(), options, position)
}

/// Tries one offer on all ranks. The outer error is the bootstrap's.
fn attempt(startup: &Startup, offer: Offer, options: &Options) -> Result<Result<Ofi, Refusal>> {
    let (route, traits) = (offer.route.clone(), offer.traits);
    let opened = open(startup, offer, options);
    let card = opened.as_ref().map(|(_, atomics, name)| [&atomics.encode(), &name[..]].concat());
    let cards = match agree(startup, card.map_err(Error::clone), &mut || {})? {
        Ok(cards) => cards,
        Err(why) => return Ok(Err(Refusal::Broken(why))),
    };
    let (endpoint, mut atomics, name) = opened?;

    let greeted = learn(startup, &endpoint, &cards, &mut atomics, name.len())
        .and_then(|()| greet(startup, &endpoint, options));
    // Only poll: a faster rank's first real message must stay for the safe layer. An error is
    // kept by the endpoint.
    let mut poll = || drop(endpoint.enter().and_then(|mut state| endpoint.poll(&mut state)));
    if let Err(why) = agree(startup, greeted.map(|()| Vec::new()), &mut poll)? {
        return Ok(Err(Refusal::Unreachable(why)));
    }
    if route.core() == "shm" {
        unlink(&name);
    }
    Ok(Ok(Ofi {
        endpoint,
        capabilities: capabilities(&route, traits, &atomics, options)?,
        bootstrap: startup.bootstrap.clone(),
        timeout: options.timeout,
    }))
}

/// Gives an endpoint that works by itself, with its atomics and its name.
fn open(
    startup: &Startup,
    offer: Offer,
    options: &Options,
) -> Result<(Arc<Endpoint>, Atomics, Vec<u8>)> {
    let has_atomics = offer.route.atomics;
    let endpoint = Arc::new(signals::preserving(|| Endpoint::open(offer, startup.size()))?);
    let mut state = endpoint.enter()?;
    let name = state.library.name()?;
    state.peers[startup.rank].address = state.library.insert(&name)?;
    drop(state);
    let atomics = probe(&endpoint, startup.rank, has_atomics, options.patience())?;
    Ok((endpoint, atomics, name))
}

/// Reads the other ranks' atomics and names.
fn learn(
    startup: &Startup,
    endpoint: &Endpoint,
    cards: &[Vec<u8>],
    atomics: &mut Atomics,
    name_len: usize,
) -> Result<()> {
    let mut state = endpoint.enter()?;
    for (peer, card) in cards.iter().enumerate().filter(|&(peer, _)| peer != startup.rank) {
        let fits = |name: &&[u8]| endpoint.traits.text_addresses || name.len() == name_len;
        let malformed = || Error::Protocol(format!("rank {peer} sent a malformed address"));
        let name = atomics.intersect(card).filter(fits).ok_or_else(malformed)?;
        state.peers[peer].address = state.library.insert(name)?;
    }
    Ok(())
}

/// Sends a message round the ring, so that a wrong device is an error and not a later hang. In
/// shared memory every pair speaks, which makes each rank map the files of all.
fn greet(startup: &Startup, endpoint: &Endpoint, options: &Options) -> Result<()> {
    let others = startup.size() - 1;
    let count = if endpoint.medium == Medium::Memory { others } else { others.min(1) };
    let (mut sent, mut heard) = (0, 0);
    endpoint.wait("the first message", Some(options.patience()), |state| {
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

/// Gives every rank the bytes of each, or else the first rank's failure. Unlike
/// [`Startup::exchange`] it drives `poll`, and keeps a rank's failure apart from the bootstrap's.
fn agree(
    startup: &Startup,
    mine: Result<Vec<u8>>,
    poll: &mut dyn FnMut(),
) -> Result<Result<Vec<Vec<u8>>, String>> {
    let (mut bytes, fine) = mine.map_or_else(|error| (error.to_string().into(), 0), |ok| (ok, 1));
    bytes.push(fine);
    let all = startup.bootstrap.allgather(&bytes, &mut || {
        poll();
        Ok(())
    })?;
    if all.len() != startup.size() {
        return Err(Error::Protocol(format!("an allgather gave {} parts", all.len())));
    }
    let decode = |(rank, mut bytes): (usize, Vec<u8>)| match bytes.pop() {
        Some(1) => Ok(bytes),
        _ => Err(format!("on rank {rank}: {}", String::from_utf8_lossy(&bytes))),
    };
    Ok(all.into_iter().enumerate().map(decode).collect())
}
