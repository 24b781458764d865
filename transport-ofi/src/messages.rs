//! Messages, and the rest of the [`Transport`] contract.

use std::{
    os::fd::RawFd,
    sync::Arc,
    time::{Duration, Instant},
};

use libfabric_sys::*;
use transport_core::{
    Error, Result,
    backend::{
        Bootstrap, Capabilities, Exposure, Posted, Scope, Storage, Transport, Wakeup, Window,
    },
};

use crate::{
    buffers::BUFFER,
    dedicated::Opener,
    endpoint::{Endpoint, Post, State, TxQueue, UserBuffer},
    select::Medium,
    window::OfiWindow,
};

/// The most messages that one call delivers.
const BATCH: usize = 32;

pub(crate) struct Ofi {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) opener: Opener,
    pub(crate) capabilities: Capabilities,
    pub(crate) bootstrap: Arc<dyn Bootstrap>,
    pub(crate) timeout: Option<Duration>,
}

impl Endpoint {
    #[inline]
    pub(crate) fn send(&self, state: &mut State, rank: usize, parts: &[&[u8]]) -> Result<bool> {
        let len = parts.iter().map(|part| part.len()).sum();
        if len > BUFFER {
            return Err(Error::library("fi_send", format_args!("{len} bytes exceed {BUFFER}")));
        }
        let peer = state.position(rank)?;
        let reached = match self.medium {
            // A message then holds its slot until it is received, which bounds the unexpected ones.
            _ if self.traits.modes.buffers_unexpected => FI_MATCH_COMPLETE,
            // What the kernel holds needs no more help from us, and asking would cost a reply.
            Medium::Sockets => 0,
            _ => FI_TRANSMIT_COMPLETE,
        };
        // SAFETY: the parts fit in the slot's buffer, and nothing is borrowed after the call.
        let posted = unsafe {
            self.post(state, "fi_send", TxQueue::Messages(peer), UserBuffer::Unused, |post| {
                let Post { ep, address, context, buffer, mut desc } = post;
                parts.iter().fold(buffer, |end, part| {
                    end.copy_from_nonoverlapping(part.as_ptr(), part.len());
                    end.add(part.len())
                });
                let bytes = iovec { iov_base: buffer.cast(), iov_len: len };
                let message = fi_msg {
                    msg_iov: &bytes,
                    desc: &mut desc,
                    iov_count: 1,
                    addr: address,
                    context,
                    data: 0,
                };
                fi_sendmsg(ep, &message, FI_COMPLETION | reached | self.inject(len))
            })
        }?;
        Ok(posted != Posted::TryAgain)
    }

    /// Drives the library, and hands over messages with no lock held.
    #[inline]
    pub(crate) fn receive(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut state = self.enter()?;
        let mut active = self.poll(&mut state)?;
        for _ in 0..BATCH {
            let Some((block, len)) = state.arrived.pop_front() else { break };
            drop(state);
            // SAFETY: the library filled `len` bytes, and gets the block back only below.
            deliver(unsafe { std::slice::from_raw_parts(self.buffers.buffer(block), len) });
            state = self.enter()?;
            // The next poll posts it, so that the caller first sees what the message brought.
            state.vacant.push(block);
            active = true;
        }
        Ok(active)
    }

    /// Repeats `step` until it says true or `limit` has passed. Only start-up and shutdown wait
    /// here, when nothing else needs progress.
    pub(crate) fn wait(
        &self,
        call: &'static str,
        limit: Option<Duration>,
        mut step: impl FnMut(&mut State) -> Result<bool>,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            let mut state = self.enter()?;
            if step(&mut state)? {
                return Ok(());
            }
            if !self.poll(&mut state)? {
                let waited = start.elapsed();
                if limit.is_some_and(|limit| waited > limit) {
                    return Err(Error::Timeout { call, peer: None, waited });
                }
                drop(state);
                std::thread::yield_now();
            }
        }
    }
}

impl State {
    /// Throws away the messages that have arrived, and counts them.
    pub(crate) fn discard_messages(&mut self) -> usize {
        let count = self.arrived.len();
        self.vacant.extend(self.arrived.drain(..).map(|(block, _)| block));
        count
    }
}

// SAFETY: a reliable endpoint delivers what was sent, and only this job's ranks know its address.
unsafe impl Transport for Ofi {
    fn capabilities(&self, _scope: Scope) -> Capabilities {
        self.capabilities.clone()
    }

    fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        self.endpoint.send(&mut *self.endpoint.enter()?, peer, parts)
    }

    fn sending(&self, peer: usize) -> bool {
        // After a failure, the caller's next progress reports it.
        self.endpoint.enter().map_or(true, |state| {
            let queue = state.positions.get(&peer).map(|&peer| TxQueue::Messages(peer).index());
            queue.is_some_and(|queue| state.slots.watch(queue).is_some())
        })
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        self.endpoint.receive(deliver)
    }

    fn arm(&self, descriptors: &mut Vec<RawFd>) -> Result<Wakeup> {
        // Only a wait's own polls drive a dedicated endpoint.
        let is_busy = |it: &Arc<Endpoint>| it.enter().is_ok_and(|state| !state.slots.is_idle());
        if self.endpoint.dedicated.iter().any(is_busy) {
            return Ok(Wakeup::Now);
        }
        let state = self.endpoint.enter()?;
        let Some(descriptor) = state.library.descriptor else { return Ok(Wakeup::Unknown) };
        descriptors.push(descriptor);
        let is_quiet = state.arrived.is_empty() && state.library.try_wait()?;
        Ok(if is_quiet { Wakeup::Descriptor } else { Wakeup::Now })
    }

    unsafe fn expose(&self, exposure: &Exposure<'_>) -> Result<Option<Box<dyn Window>>> {
        // libfabric has no allocator.
        let Storage::Attach(base) = exposure.storage else { return Ok(None) };
        let Exposure { members, bytes, .. } = *exposure;
        // SAFETY: the contract is the same.
        let window =
            unsafe { OfiWindow::attach(&self.endpoint, base, bytes, members.ranks, members.me) }?;
        Ok(Some(Box::new(window)))
    }

    fn open_endpoint(&self) -> Result<Option<usize>> {
        self.open_dedicated()
    }

    fn never_blocks(&self) -> bool {
        true
    }

    fn finalize(&self) -> Result<()> {
        self.endpoint.wait("shutting libfabric down", self.timeout, |state| {
            state.discard_messages();
            Ok(state.slots.is_idle())
        })?;
        // Closing drops what is in flight, so all must have come this far. Faster ranks may close
        // while we still poll, and the errors from that mean nothing.
        self.bootstrap.allgather(&[], &mut || {
            if let Err(error) = self.endpoint.receive(&mut |_| {}) {
                tracing::trace!(%error, "while shutting down");
            }
            Ok(())
        })?;
        self.endpoint.close()
    }
}
