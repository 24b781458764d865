//! The UCX backend of transport: `ucp_put_nbx`, `ucp_get_nbx`, `ucp_atomic_op_nbx` and active
//! messages, with `ucp_rkey_ptr` mapping the memory of peers on the same node.
//!
//! - One worker serves a rank, behind one lock. UCX's own multi-threaded mode is also one lock, and
//!   many sites build without it. A context may have a further worker, with another lock.
//! - UCX queues without limit, so every operation takes a slot from a fixed pool. A slot has a
//!   buffer, which frees the caller of a small operation at once and makes giving up safe.
//! - Requests are polled. Only arriving messages and failures come through callbacks, which just
//!   take notes, so no foreign frame ever runs the safe layer's code.
//! - Builds of UCX exist whose atomics give wrong answers, so each is tried at start-up.
//! - A peer on another node is given only our network addresses. UCX therefore agrees with the
//!   job about what a node is, also under `TRANSPORT_NODES` and across network namespaces.

mod address;
mod atomic;
mod capabilities;
mod connect;
mod context;
mod dedicated;
mod library;
mod memory;
mod messages;
mod options;
mod peers;
mod pool;
mod probe;
mod queues;
mod registry;
mod report;
mod rx_queue;
mod status;
mod window;
mod worker;

use std::{
    os::fd::RawFd,
    sync::{Arc, Mutex},
};

pub use options::{SETTINGS, check_settings};
use transport_core::{
    Result,
    backend::{
        Bootstrap, Capabilities, Exposure, Scope, Startup, Storage, Transport, Wakeup, Window, lock,
    },
    limits,
    rdma::Devices,
};

use crate::{capabilities::Traits, rx_queue::Arrivals, window::UcxWindow, worker::Shared};

/// Starts UCX, on `devices` between nodes. Collective: it fails on all ranks or on none.
pub fn start(startup: &Startup, devices: Devices) -> Result<Box<dyn Transport>> {
    Ok(Box::new(connect::connect(startup, devices)?))
}

struct Ucx {
    shared: Arc<Shared>,
    traits: Traits,
    /// The worker has a descriptor to sleep on.
    wakes: bool,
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
        if worker.rx_queue.is_empty() {
            return worker.check().map(|()| moved);
        }
        let mut batch = lock(&self.delivering);
        worker.rx_queue.swap(&mut batch);
        drop(worker);
        batch.deliver(deliver);
        Ok(true)
    }

    fn arm(&self, descriptors: &mut Vec<RawFd>) -> Result<Wakeup> {
        // Only a wait's own polls drive a dedicated worker.
        if self.shared.dedicated.iter().any(|shared| !shared.lock().operations.is_idle()) {
            return Ok(Wakeup::Now);
        }
        if !self.wakes {
            return Ok(Wakeup::Unknown);
        }
        let worker = self.shared.enter()?;
        let descriptor = if worker.rx_queue.is_empty() { worker.library.arm()? } else { None };
        descriptors.extend(descriptor);
        Ok(descriptor.map_or(Wakeup::Now, |_| Wakeup::Descriptor))
    }

    unsafe fn expose(&self, exposure: &Exposure<'_>) -> Result<Option<Box<dyn Window>>> {
        let Exposure { members, bytes, storage, .. } = *exposure;
        let (attached, mapped) = match storage {
            // UCX may allocate it as a file.
            Storage::Allocate if limits::file_size(bytes).is_some() => return Ok(None),
            Storage::Allocate => (None, self.traits.mapped),
            Storage::Attach(base) => (Some(base), false),
            _ => return Ok(None),
        };
        let place = (members.ranks, members.me);
        // SAFETY: the caller keeps attached memory valid until the window is closed.
        let window = unsafe {
            UcxWindow::open(&self.shared, attached, bytes, place, mapped, self.traits.working)
        }?;
        Ok(Some(Box::new(window)))
    }

    fn open_endpoint(&self) -> Result<Option<usize>> {
        dedicated::open(&self.shared, &self.traits)
    }

    fn never_blocks(&self) -> bool {
        true
    }

    fn finalize(&self) -> Result<()> {
        self.shared.finalize(&*self.bootstrap)
    }
}
