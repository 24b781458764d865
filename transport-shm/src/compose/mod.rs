//! Shared memory within a node, and any other backend between nodes.

mod window;

use std::{collections::HashSet, os::fd::RawFd, sync::Arc};

use transport_core::{
    Result,
    backend::{
        Capabilities, Exposure, Group, Members, Scope, Startup, Storage, Transport, Wakeup, Window,
    },
};

use self::window::ComposedWindow;
use crate::backend::Shm;

pub(crate) struct Composed {
    shm: Shm,
    network: Box<dyn Transport>,
    nodes: Arc<[usize]>,
}

impl Composed {
    pub(crate) fn new(shm: Shm, network: Box<dyn Transport>, startup: &Startup) -> Self {
        Self { shm, network, nodes: startup.nodes.clone() }
    }

    /// The members on this node.
    fn local(&self, members: Members<'_>) -> Vec<usize> {
        let node = |member: usize| self.nodes[members.ranks[member]];
        (0..members.ranks.len()).filter(|&member| node(member) == node(members.me)).collect()
    }

    fn count_nodes(&self, members: Members<'_>) -> usize {
        members.ranks.iter().map(|&rank| self.nodes[rank]).collect::<HashSet<_>>().len()
    }
}

// SAFETY: each message comes from one of two backends that keep the contract.
unsafe impl Transport for Composed {
    fn capabilities(&self, scope: Scope) -> Capabilities {
        // Shared memory allocates, so to the network all memory is attached.
        let mut capabilities = self.network.capabilities(Scope::new(false, true));
        (capabilities.backend, capabilities.mapped) =
            (format!("shm+{}", capabilities.backend), false);
        if !scope.same_node {
            return capabilities;
        }
        let mut local = self.shm.capabilities(scope);
        (local.backend, local.any_thread) = (capabilities.backend, capabilities.any_thread);
        local.progress_thread = capabilities.progress_thread;
        local
    }

    fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        match self.shm.reaches(peer) {
            true => self.shm.send(peer, parts),
            false => self.network.send(peer, parts),
        }
    }

    fn sending(&self, peer: usize) -> bool {
        !self.shm.reaches(peer) && self.network.sending(peer)
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        Ok(self.shm.progress(deliver)? | self.network.progress(deliver)?)
    }

    fn arm(&self, descriptors: &mut Vec<RawFd>) -> Result<Wakeup> {
        Ok(self.network.arm(descriptors)?.min(self.shm.arm(descriptors)?))
    }

    unsafe fn expose(&self, exposure: &Exposure<'_>) -> Result<Option<Box<dyn Window>>> {
        let local = self.local(exposure.members);
        match exposure.storage {
            // SAFETY: the caller's promise.
            _ if local.len() == exposure.members.ranks.len() => unsafe {
                self.shm.expose(exposure)
            },
            Storage::Allocate => {
                let window =
                    ComposedWindow::allocate(&self.shm.node, &*self.network, exposure, local);
                Ok(Some(Box::new(window?)))
            }
            // SAFETY: the caller's promise.
            _ => unsafe { self.network.expose(exposure) },
        }
    }

    fn open_endpoint(&self) -> Result<Option<usize>> {
        self.network.open_endpoint()
    }

    fn group(&self, members: Members<'_>) -> Result<Option<Box<dyn Group>>> {
        match self.count_nodes(members) {
            1 => self.shm.group(members),
            nodes if nodes == members.ranks.len() => self.network.group(members),
            _ => Ok(None),
        }
    }

    fn node_group(&self, members: Members<'_>) -> Result<Option<Box<dyn Group>>> {
        self.shm.group(members)
    }

    fn never_blocks(&self) -> bool {
        self.network.never_blocks()
    }

    fn finalize(&self) -> Result<()> {
        self.shm.finalize().and(self.network.finalize())
    }

    fn abort(&self, status: i32) {
        self.network.abort(status);
    }
}
