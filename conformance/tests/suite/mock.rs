//! A backend for ranks that are threads, which can be told to break one rule.
//!
//! Messages go through shared memory. Windows and their flaws are in [`crate::window`].

use std::sync::Arc;

use transport::{
    Builder, Result, Scalar,
    backend::{
        AtomicCost, Capabilities, Collective, Exposure, Group, Members, Scope, Site, Step, Support,
        Transport, Window,
    },
};

use crate::window::{Link, MockWindow};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    None,
    /// No fault either: the least that a backend may offer.
    OnlyMessages,
    /// Nor this: windows that have a fence.
    Fences,
    /// Nor this: it never blocks, and only the first member allocates.
    FirstAllocates,
    LastFailsOnceConnected,
    EarlyFlush,
    OvertakingSignal,
    TornAdd,
    SignedMinimum,
    BlindCompareSwap,
    DirtyMemory,
    RoundedBase,
    LeakedDescriptor,
    LeakedMemory,
    /// No fault: it keeps the bytes of its first regions only.
    FillingPool,
    LostMessage,
    RepeatedMessage,
    CorruptMessage,
    EarlyBarrier,
    SaturatingSum,
    ClaimsPassiveProgress,
    ClaimsMapped,
    ClaimsOrder,
    ClaimsCoherence,
    ClaimsLongTransfers,
}

pub(crate) const MAX_TRANSFER: usize = 50_000;

pub(crate) fn mock(fault: Fault) -> Builder {
    crate::builder("mock").register("mock", move |startup| {
        // Its messages must reach every rank, whatever nodes the test pretends.
        let mut one_node = startup.clone();
        one_node.nodes = vec![0; startup.size()].into();
        let links = (0..startup.size()).map(|_| Arc::default()).collect();
        Ok(Box::new(Mock { shm: transport::start_backend("shm", &one_node)?, fault, links }))
    })
}

struct Mock {
    /// To each rank.
    links: Vec<Arc<Link>>,
    shm: Box<dyn Transport>,
    fault: Fault,
}

impl Mock {
    fn has_windows(&self) -> bool {
        !matches!(self.fault, Fault::OnlyMessages | Fault::ClaimsPassiveProgress)
    }
}

// SAFETY: shared memory delivers the messages, and the one fault that changes any spares those that
// are short enough to carry a key.
unsafe impl Transport for Mock {
    fn capabilities(&self, _: Scope) -> Capabilities {
        let mut claims = Capabilities::new("mock");
        claims.passive_progress = self.fault != Fault::OnlyMessages;
        claims.mapped = self.fault == Fault::ClaimsMapped;
        claims.ordered_puts = self.fault == Fault::ClaimsOrder;
        claims.max_transfer = MAX_TRANSFER + usize::from(self.fault == Fault::ClaimsLongTransfers);
        (claims.max_atomic_count, claims.max_regions) = (7, 64);
        if self.fault == Fault::LeakedDescriptor {
            claims.max_regions = usize::MAX;
        }
        let cost = AtomicCost::new(Site::Adapter, self.fault == Fault::ClaimsCoherence);
        for scalar in
            [Scalar::U32, Scalar::U64, Scalar::I64].into_iter().filter(|_| self.has_windows())
        {
            claims.set_atomics(scalar, scalar.ops(), cost);
        }
        claims
    }

    fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        let mut message = parts.concat();
        match self.fault {
            _ if message.len() < 4000 => {}
            Fault::LostMessage => return Ok(true),
            Fault::RepeatedMessage if !self.shm.send(peer, parts)? => return Ok(false),
            Fault::CorruptMessage => message[3999] ^= 1,
            _ => {}
        }
        self.shm.send(peer, &[&message])
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        self.shm.progress(deliver)
    }

    unsafe fn expose(&self, exposure: &Exposure<'_>) -> Result<Option<Box<dyn Window>>> {
        let window = self
            .has_windows()
            .then(|| MockWindow::new(exposure, self.fault, &self.links))
            .flatten();
        Ok(window.map(|window| Box::new(window) as _))
    }

    fn group(&self, members: Members<'_>) -> Result<Option<Box<dyn Group>>> {
        if !matches!(self.fault, Fault::EarlyBarrier | Fault::SaturatingSum) {
            return Ok(None);
        }
        Ok(self.shm.group(members)?.map(|shm| Box::new(MockGroup { shm, fault: self.fault }) as _))
    }

    fn never_blocks(&self) -> bool {
        self.fault == Fault::FirstAllocates
    }

    fn finalize(&self) -> Result<()> {
        self.shm.finalize()
    }
}

struct MockGroup {
    shm: Box<dyn Group>,
    fault: Fault,
}

fn saturating_sum(into: &mut [u8], next: &[u8]) {
    into.iter_mut().zip(next).for_each(|(into, next)| *into = into.saturating_add(*next));
}

// SAFETY: only shared memory's own group touches the buffers.
unsafe impl Group for MockGroup {
    fn key(&self) -> Vec<u8> {
        self.shm.key()
    }

    unsafe fn connect(&mut self, keys: &[Vec<u8>]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.shm.connect(keys) }
    }

    fn connected(&mut self) -> Result<()> {
        self.shm.connected()
    }

    fn supports(&self, call: &Collective<'_>) -> Support {
        self.shm.supports(call)
    }

    unsafe fn poll(&mut self, call: &mut Collective<'_>, fingerprint: u64) -> Result<Step> {
        match (self.fault, &mut *call) {
            (Fault::EarlyBarrier, Collective::Barrier) => return Ok(Step::Done),
            (Fault::SaturatingSum, Collective::Allreduce { element: 1, combine, .. }) => {
                *combine = &saturating_sum;
            }
            _ => {}
        }
        // SAFETY: the caller's promise.
        unsafe { self.shm.poll(call, fingerprint) }
    }

    fn abandon(&mut self) -> bool {
        self.shm.abandon()
    }
}
