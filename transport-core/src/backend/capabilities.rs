//! What a backend's operations cost.

use std::fmt;

use crate::{
    error::Result,
    op::{AtomicOp, Ops, Scalar},
    settings::Settings,
};

/// The peers and memory that [`Capabilities`] describe. The default is a peer on another node and
/// memory that the backend allocated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scope {
    /// The peer is on this node.
    pub same_node: bool,
    /// The memory is the host's own.
    pub attached: bool,
}

impl Scope {
    /// Sets both fields.
    pub fn new(same_node: bool, attached: bool) -> Self {
        Self { same_node, attached }
    }
}

/// Where an atomic operation runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Site {
    /// The backend lacks it, so the rank that owns the cell executes it on request.
    #[default]
    Owner,
    /// On the caller's CPU, through mapped memory.
    Cpu,
    /// In the network adapter.
    Adapter,
    /// In the library's software at the target.
    Software,
    /// In the library, which does not say where.
    Unknown,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Owner => "owner",
            Self::Cpu => "cpu",
            Self::Adapter => "adapter",
            Self::Software => "software",
            Self::Unknown => "unknown",
        })
    }
}

/// How an atomic operation runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct AtomicCost {
    /// Where it runs.
    pub site: Site,
    /// Whether it is atomic with respect to CPU atomics on the same cell. False if unknown.
    pub cpu_coherent: bool,
}

impl AtomicCost {
    /// Sets both fields.
    pub const fn new(site: Site, cpu_coherent: bool) -> Self {
        Self { site, cpu_coherent }
    }

    /// What `TRANSPORT_ATOMICS` says of a library's atomics. The safe layer corrects every
    /// backend's claims by it, so a backend reads it only if it changes what can be offered.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>> {
        let cost = |site, coherent| Some(Self::new(site, coherent));
        let choices = [
            ("auto", None),
            ("owner", cost(Site::Owner, true)),
            ("software", cost(Site::Software, false)),
            ("adapter", cost(Site::Adapter, false)),
            ("coherent-adapter", cost(Site::Adapter, true)),
        ];
        Ok(settings.choice("TRANSPORT_ATOMICS", &choices)?.flatten())
    }
}

/// What operations cost, not whether they exist: the safe layer fills every gap.
///
/// Each `true` is a promise, which the conformance suite checks where it can be observed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The backend as `TRANSPORT_BACKEND` would name it, such as `ofi:tcp`.
    pub backend: String,
    /// The library and its version, or empty.
    pub library: String,
    /// The library's provider or transports, or empty.
    pub provider: String,
    /// The adapter or interface, or empty.
    pub device: String,
    /// Time is virtual, so every figure is modelled.
    pub modelled: bool,
    /// Threads other than the one that started the backend may call it.
    pub any_thread: bool,
    /// So may a progress thread, which the host's own calls to the library must not race with.
    pub progress_thread: bool,
    /// A peer's memory is mapped into this process.
    pub mapped: bool,
    /// Puts, gets, flushes and the atomics not left to the owner complete while the target calls
    /// nothing.
    pub passive_progress: bool,
    /// Of two puts from one thread to the same bytes, the later wins without a fence.
    pub ordered_puts: bool,
    /// The largest message, at least 1,024 bytes and the same on every rank. Longer ones are split.
    pub max_message: usize,
    /// The largest single put or get. Longer ones are split.
    pub max_transfer: usize,
    /// The most cells in a single atomic operation. Longer ones are split.
    pub max_atomic_count: usize,
    /// The most regions that can be live on one rank.
    pub max_regions: usize,
    atomics: [[AtomicCost; AtomicOp::ALL.len()]; Scalar::ALL.len()],
}

impl Capabilities {
    /// The capabilities of a backend that promises nothing but messages of 8 KiB.
    pub fn new(backend: impl Into<String>) -> Self {
        Self {
            backend: backend.into(),
            library: String::new(),
            provider: String::new(),
            device: String::new(),
            modelled: false,
            any_thread: true,
            progress_thread: true,
            mapped: false,
            passive_progress: false,
            ordered_puts: false,
            max_message: 8192,
            max_transfer: usize::MAX,
            max_atomic_count: 1,
            max_regions: usize::MAX,
            atomics: [[AtomicCost::new(Site::Owner, true); AtomicOp::ALL.len()]; Scalar::ALL.len()],
        }
    }

    /// How `op` runs on `scalar`, fetching or not.
    pub fn atomic(&self, scalar: Scalar, op: AtomicOp) -> AtomicCost {
        self.atomics[scalar as usize][op as usize]
    }

    /// Declares how each of `ops` runs on `scalar`. List only what keeps the rules of
    /// [`AtomicOp`], in both its fetching and its plain form.
    pub fn set_atomics(&mut self, scalar: Scalar, ops: Ops, cost: AtomicCost) {
        for op in ops.each() {
            self.atomics[scalar as usize][op as usize] = cost;
        }
    }
}
