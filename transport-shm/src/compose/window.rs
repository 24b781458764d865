//! A region that shared memory allocates and the network attaches.

use std::{
    mem::ManuallyDrop,
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use transport_core::{
    Error, Ops, Result,
    backend::{Atomic, Exposure, Place, Posted, Reach, Scalar, Storage, Ticket, Transport, Window},
};

use crate::{node::Node, window::ShmWindow};

pub(super) struct ComposedWindow {
    /// `None` if the network declined, and then messages reach the other nodes.
    network: Option<Box<dyn Window>>,
    /// A failure waits for `connect`, because the other members may block until this one has made
    /// and closed its network window.
    shared: ManuallyDrop<Result<ShmWindow>>,
    /// What the network attaches after such a failure.
    stand_in: ManuallyDrop<Vec<u64>>,
    /// The members on this node, in order.
    local: Vec<usize>,
    closed: AtomicBool,
}

impl ComposedWindow {
    pub(super) fn allocate(
        node: &Arc<Node>,
        network: &dyn Transport,
        exposure: &Exposure<'_>,
        local: Vec<usize>,
    ) -> Result<Self> {
        let shared = ShmWindow::allocate(node, exposure).map_err(|error| {
            let (rank, bytes) = (exposure.members.me, exposure.bytes as u128);
            Error::TooLarge { rank, bytes, reason: error.to_string() }
        });
        let (mut attach, mut stand_in) = (*exposure, vec![0]);
        (attach.storage, attach.bytes) = match &shared {
            Ok(shared) => (Storage::Attach(shared.base()), exposure.bytes),
            Err(_) => (Storage::Attach(NonNull::from(&mut stand_in[0]).cast()), 8),
        };
        // SAFETY: the memory is freed only once the window has been closed.
        let network = unsafe { network.expose(&attach) }?;
        let (shared, stand_in) = (ManuallyDrop::new(shared), ManuallyDrop::new(stand_in));
        Ok(Self { network, shared, stand_in, local, closed: AtomicBool::new(false) })
    }

    fn shared(&mut self) -> Result<&mut ShmWindow> {
        self.shared.as_mut().map_err(|error| error.clone())
    }

    #[inline]
    fn network(&self) -> Result<&dyn Window> {
        let declined = || Error::Invalid("the network has declined this region".into());
        self.network.as_deref().ok_or_else(declined)
    }
}

/// The key to a member's shared memory, and that of its network window if it has one.
fn split_key(member: usize, key: &[u8]) -> Result<(&[u8], Option<&[u8]>)> {
    let parts = key.split_first_chunk().and_then(|(&[low, high, attached], keys)| {
        let (shared, network) = keys.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some((shared, (attached != 0).then_some(network)))
    });
    parts.ok_or_else(|| Error::Protocol(format!("rank {member} sent a malformed region key")))
}

impl Drop for ComposedWindow {
    fn drop(&mut self) {
        // An open network window may still be written to.
        if self.network.take().is_none() || *self.closed.get_mut() {
            // SAFETY: neither is used again.
            unsafe {
                ManuallyDrop::drop(&mut self.shared);
                ManuallyDrop::drop(&mut self.stand_in);
            }
        }
    }
}

// SAFETY: both halves keep the contract, on the same memory. A window without memory fails to
// connect, so nothing reaches its base.
unsafe impl Window for ComposedWindow {
    fn base(&self) -> NonNull<u8> {
        self.shared.as_ref().map_or(NonNull::dangling(), ShmWindow::base)
    }

    /// The length of the first key, whether there is a second, and both.
    fn key(&self) -> Vec<u8> {
        let shared = self.shared.as_ref().map(ShmWindow::key).unwrap_or_default();
        let network = self.network.as_ref().map(|network| network.key());
        let [low, high] = (shared.len() as u16).to_le_bytes();
        [vec![low, high, network.is_some().into()], shared, network.unwrap_or_default()].concat()
    }

    unsafe fn connect(&mut self, member: usize, key: &[u8]) -> Result<Reach> {
        self.shared()?;
        let (shared_key, network_key) = split_key(member, key)?;
        let mut reach = Reach::default();
        if shared_key.is_empty() {
            // That member reports its own failure.
            return Ok(reach);
        }
        if self.local.binary_search(&member).is_ok() {
            // SAFETY: this part of the key is from that member's shared window.
            reach = unsafe { self.shared()?.connect(member, shared_key) }?;
        }
        if let Some((network, network_key)) = self.network.as_mut().zip(network_key) {
            // SAFETY: and this part is from its network window.
            reach.library = unsafe { network.connect(member, network_key) }?.library;
        }
        Ok(reach)
    }

    fn can_connect_later(&self) -> bool {
        self.shared.is_ok() && self.network().is_ok_and(Window::can_connect_later)
    }

    unsafe fn connect_later(&self, member: usize, key: &[u8]) -> Result<()> {
        let key = split_key(member, key)?.1.unwrap_or_default();
        // SAFETY: this part of the key is from that member's network window.
        unsafe { self.network()?.connect_later(member, key) }
    }

    fn connected(&mut self) -> Result<()> {
        self.network.as_mut().map_or(Ok(()), |network| network.connected())
    }

    fn can_mix(&self, scalar: Scalar, ops: Ops) -> bool {
        self.network.as_ref().is_none_or(|network| network.can_mix(scalar, ops))
    }

    unsafe fn put(&self, to: Place, data: *const u8, len: usize) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.network()?.put(to, data, len) }
    }

    unsafe fn get(&self, from: Place, data: *mut u8, len: usize) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.network()?.get(from, data, len) }
    }

    unsafe fn atomic(&self, at: Place, atomic: &Atomic) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.network()?.atomic(at, atomic) }
    }

    fn flush(&self, member: usize) -> Result<Posted> {
        self.network()?.flush(member)
    }

    fn fence(&self, member: usize) -> Result<bool> {
        self.network.as_ref().map_or(Ok(false), |network| network.fence(member))
    }

    fn on_endpoint(&self, endpoint: usize) -> Option<&dyn Window> {
        self.network.as_ref()?.on_endpoint(endpoint)
    }

    unsafe fn test(&self, ticket: Ticket) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.network()?.test(ticket) }
    }

    unsafe fn abandon(&self, ticket: Ticket) -> bool {
        // SAFETY: the caller's promise.
        self.network.as_ref().is_none_or(|network| unsafe { network.abandon(ticket) })
    }

    fn sync(&self) -> Result<()> {
        self.network.as_ref().map_or(Ok(()), |network| network.sync())
    }

    fn close(&self) -> Result<()> {
        self.network.as_ref().map_or(Ok(()), |network| network.close())?;
        self.closed.store(true, Relaxed);
        Ok(())
    }
}
