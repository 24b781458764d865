//! The UCX backend of transport: `ucp_put_nbx`, `ucp_get_nbx`, `ucp_atomic_op_nbx` and active
//! messages, with `ucp_rkey_ptr` mapping the memory of peers on the same node.
//!
//! - One worker serves a rank, behind one lock. UCX's own multi-threaded mode is also one lock, and
//!   many sites build without it.
//! - UCX queues without limit, so every operation takes a slot from a fixed pool. A slot has a
//!   buffer, which frees the caller of a small operation at once and makes giving up safe.
//! - Requests are polled. Only arriving messages and failures come through callbacks, which just
//!   take notes, so no foreign frame ever runs the safe layer's code.
//! - Builds of UCX exist whose atomics give wrong answers, so each is tried at start-up.
//! - A peer on another node is given only our network addresses. UCX therefore agrees with the
//!   job about what a node is, also under `TRANSPORT_NODES` and across network namespaces.

mod atomic;
mod capabilities;
mod card;
mod inbox;
mod library;
mod memory;
mod messages;
mod options;
mod peers;
mod pool;
mod probe;
mod report;
mod status;
mod window;
mod worker;

use std::sync::{Arc, Mutex};

pub use options::{SETTINGS, check_settings};
use transport_core::{
    Error, Ops, Result,
    backend::{
        Bootstrap, Capabilities, Exposure, Members, Scope, Startup, Storage, Transport, Window,
        lock,
    },
};

use crate::{
    capabilities::Traits, card::Card, inbox::Arrivals, library::Library, memory::Memory,
    options::Options, window::UcxWindow, worker::Shared,
};

/// Starts UCX. Collective: it fails on all ranks or on none.
pub fn start(startup: &Startup) -> Result<Box<dyn Transport>> {
    let opened = open(startup);
    let cards =
        startup.exchange(opened.as_ref().map(|(.., card)| card.encode()).map_err(Error::clone));
    let (shared, sample, mut traits, _) = opened?;
    let cards = cards?.iter().map(|bytes| Card::decode(bytes)).collect::<Result<Vec<_>>>()?;
    let watch = cards.iter().all(|card| card.watch_peers);
    shared.enter()?.peers.introduce(startup, &cards, watch);

    // Whether keys give pointers depends on UCX's settings and on the system, so try one. A rank
    // that is alone on its node tries its own.
    let mut others = (startup.rank + 1..startup.size()).chain(0..startup.rank);
    let neighbour = others.find(|&peer| startup.is_local(peer)).unwrap_or(startup.rank);
    let mapped = shared.enter()?.can_map(neighbour, &cards[neighbour].sample_key);
    let findings = startup.exchange(mapped.and_then(|mapped| {
        let ops = match watch && !options::can_watch_atomics(&traits.version) {
            true => Ops::empty(),
            false => probe::working_atomics(&shared, startup)?,
        };
        Ok([&[mapped.into()], &ops.bits().to_le_bytes()[..]].concat())
    }))?;
    sample.release(&shared.enter()?.library)?;

    traits.mapped = true;
    for (rank, finding) in findings.iter().enumerate() {
        let Ok([mapped, ops @ ..]) = <[u8; 5]>::try_from(&finding[..]) else {
            return Err(Error::Protocol(format!("rank {rank} sent a malformed report on UCX")));
        };
        traits.mapped &= mapped == 1;
        traits.ops &= Ops::from_bits_truncate(u32::from_le_bytes(ops));
    }
    traits.atomics = cards.iter().map(|card| card.atomics).max().unwrap_or(traits.atomics);
    tracing::debug!(?traits, watch, "started UCX");
    let (bootstrap, delivering) = (startup.bootstrap.clone(), Mutex::default());
    Ok(Box::new(Ucx { shared, traits, bootstrap, delivering }))
}

/// The part of the start that involves no other rank.
fn open(startup: &Startup) -> Result<(Arc<Shared>, Memory, Traits, Card)> {
    let options = Options::read(&startup.settings)?;
    let ucp = library::functions()?;
    let watch_peers = options.watches_peers(&library::version(ucp));
    let library = Library::open(ucp, startup, watch_peers)?;
    let traits = Traits::of(&library)?;
    if let Err(error) = options.admit(&traits, startup) {
        // SAFETY: the library has made no key or memory handle yet, and is dropped here.
        unsafe { library.destroy() };
        return Err(error);
    }
    let sample = Memory::allocate(&library, 1)?;
    let card = Card {
        watch_peers,
        atomics: traits.atomics,
        address: library.address(false)?,
        // With no network, nodes can only be pretended, and shared memory still joins them.
        network_address: library.address(traits.networks().next().is_some())?,
        sample_key: sample.key(&library)?,
    };
    Ok((Arc::new(Shared::new(library)?), sample, traits, card))
}

struct Ucx {
    shared: Arc<Shared>,
    traits: Traits,
    bootstrap: Arc<dyn Bootstrap>,
    /// The messages being handed over. Only `progress` takes this lock.
    delivering: Mutex<Arrivals>,
}

// SAFETY: only ranks of the job learn the worker's address, and UCX delivers bytes unchanged.
unsafe impl Transport for Ucx {
    fn capabilities(&self, scope: Scope) -> Capabilities {
        self.traits.capabilities(scope)
    }

    fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        self.shared.enter()?.send(peer, parts)
    }

    fn sending(&self, peer: usize) -> bool {
        self.shared.lock().messages.count(peer) > 0
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut worker = self.shared.enter_even_if_failed()?;
        let moved = worker.advance();
        // What a peer said before it failed is delivered before its failure is reported.
        if worker.inbox.is_empty() {
            return worker.check().map(|()| moved);
        }
        let mut batch = lock(&self.delivering);
        worker.inbox.swap(&mut batch);
        drop(worker);
        batch.deliver(deliver);
        Ok(true)
    }

    unsafe fn expose(&self, exposure: &Exposure<'_>) -> Result<Option<Box<dyn Window>>> {
        let Exposure { members: Members { ranks, me, .. }, bytes, storage, .. } = *exposure;
        let (memory, mapped) = match storage {
            Storage::Allocate => {
                (Memory::allocate(&self.shared.enter()?.library, bytes)?, self.traits.mapped)
            }
            Storage::Attach(base) => {
                // SAFETY: the caller keeps the memory valid until the window is closed.
                (unsafe { Memory::attach(&self.shared.enter()?.library, base, bytes) }?, false)
            }
            _ => return Ok(None),
        };
        let window = UcxWindow::open(&self.shared, memory, ranks, me, mapped, self.traits.ops)?;
        Ok(Some(Box::new(window)))
    }

    fn finalize(&self) -> Result<()> {
        self.shared.finalize(&*self.bootstrap)
    }
}
