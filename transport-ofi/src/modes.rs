//! What a provider demands of its user.
//!
//! `FI_CONTEXT`, `FI_CONTEXT2` and `FI_MR_ALLOCATED` need no flag here: every operation has a
//! context of the larger size, and all registered memory is allocated.

use libfabric_sys::*;

const BASIC: u64 = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Modes {
    /// The `FI_MR_*` bits in force.
    registration: u64,
    key_bytes: usize,
    /// A write can complete while it is still in the target's adapter. A read behind it on the
    /// same queue pair pushes it into memory.
    pub(crate) read_back: bool,
    /// Some modes are pretended, so the provider may lack the calls that go with them.
    pub(crate) forced: bool,
}

impl Modes {
    /// The modes of the hardware providers, by their manuals.
    pub(crate) const ADAPTERS: &[(&str, Self)] = &[
        ("verbs", Self { read_back: true, ..Self::pretend(BASIC | FI_MR_LOCAL, 4) }),
        ("efa", Self::pretend(BASIC | FI_MR_LOCAL, 4)),
        ("cxi", Self::pretend(FI_MR_ALLOCATED | FI_MR_ENDPOINT, 4)),
        ("opx", Self::pretend(0, 2)),
    ];

    const fn pretend(registration: u64, key_bytes: usize) -> Self {
        Self { registration, key_bytes, read_back: false, forced: true }
    }

    /// The `mr_mode` to put in the hints.
    pub(crate) fn hint(forced: Option<Self>) -> u64 {
        match forced {
            None => BASIC | FI_MR_LOCAL | FI_MR_ENDPOINT,
            // A provider drops the bits that it does not need, but it has to keep this old name.
            Some(modes) if modes.has(BASIC) => FI_MR_BASIC.into(),
            Some(modes) => modes.registration,
        }
    }

    /// The modes of a `provider` that answered with `mr_mode` and `key_bytes`.
    pub(crate) fn new(
        provider: &str,
        mr_mode: u64,
        key_bytes: usize,
        forced: Option<Self>,
    ) -> Self {
        let basic = if mr_mode & u64::from(FI_MR_BASIC) == 0 { 0 } else { BASIC };
        let extra = forced.unwrap_or(Self { forced: false, ..Self::pretend(0, 8) });
        Self {
            registration: mr_mode | basic | extra.registration,
            key_bytes: key_bytes.clamp(1, extra.key_bytes),
            read_back: provider == "verbs" || extra.read_back,
            forced: extra.forced,
        }
    }

    pub(crate) fn has(self, bits: u64) -> bool {
        self.registration & bits == bits
    }

    /// The largest key that we may choose.
    pub(crate) fn max_key(self) -> u64 {
        u64::MAX >> (64 - 8 * self.key_bytes)
    }
}
