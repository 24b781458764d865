//! What an endpoint promises.

use transport_core::{
    Ops, Result,
    backend::{AtomicCost, Capabilities, Scalar, Site},
};

use crate::{
    buffers::{BUFFER, SMALL},
    info::{Traits, library_name},
    options::Options,
    select::Interface,
};

/// The atomics that work.
pub(crate) struct Atomics {
    /// For each type.
    pub(crate) ops: Vec<Ops>,
    /// The most cells at once.
    pub(crate) count: usize,
}

impl Atomics {
    pub(crate) fn all() -> Self {
        Self {
            ops: Scalar::ALL.iter().map(|scalar| scalar.ops()).collect(),
            count: SMALL / size_of::<u64>(),
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let words = self.ops.iter().map(|ops| ops.bits()).chain([self.count as u32]);
        words.flat_map(u32::to_le_bytes).collect()
    }

    /// Keeps only what another rank encoded too.
    pub(crate) fn intersect(&mut self, mut bytes: &[u8]) -> Option<()> {
        let mut word = || {
            let (word, rest) = bytes.split_first_chunk()?;
            bytes = rest;
            Some(u32::from_le_bytes(*word))
        };
        for ops in &mut self.ops {
            *ops &= Ops::from_bits_truncate(word()?);
        }
        self.count = self.count.min(word()? as usize).max(1);
        bytes.is_empty().then_some(())
    }
}

/// libfabric has no query for this, so it rests on each provider's manual and source.
fn atomic_cost(interface: &Interface) -> AtomicCost {
    let layered = interface.provider.ends_with("ofi_rxm");
    match interface.core() {
        // These share the library's handlers, which use the compiler's atomic built-ins.
        _ if layered => AtomicCost::new(Site::Software, true),
        "shm" | "sockets" | "efa" => AtomicCost::new(Site::Software, true),
        "opx" | "psm" | "psm2" | "psm3" => AtomicCost::new(Site::Software, false),
        "cxi" | "gni" => AtomicCost::new(Site::Adapter, false),
        _ => AtomicCost::new(Site::Unknown, false),
    }
}

pub(crate) fn capabilities(
    interface: &Interface,
    traits: Traits,
    atomics: &Atomics,
    options: &Options,
) -> Result<Capabilities> {
    let mut capabilities = Capabilities::new(format!("ofi:{}", interface.core()));
    capabilities.library = library_name()?;
    capabilities.provider = interface.provider.clone();
    capabilities.device = interface.device.clone();
    capabilities.max_message = BUFFER;
    capabilities.max_transfer = traits.max_transfer;
    capabilities.max_atomic_count = atomics.count;
    // Others report automatic progress and still stall, or need the target for some operations.
    let has_thread = interface.core() == "sockets" || interface.provider.ends_with("ofi_rxm");
    capabilities.passive_progress = traits.auto_progress && has_thread;

    let cost = options.atomics.unwrap_or(atomic_cost(interface));
    for (&scalar, &(mut ops)) in Scalar::ALL.iter().zip(&atomics.ops) {
        // A float's compare-swap goes as an integer's. Only the CPU promises to keep that atomic
        // beside the other operations on the cell.
        if scalar.is_float() && !cost.cpu_coherent {
            ops.remove(Ops::COMPARE_SWAP);
        }
        capabilities.set_atomics(scalar, ops, cost);
    }
    Ok(capabilities)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_provider_with_atomics_in_hardware_reports_the_adapter() {
        let cost = |provider: &str| {
            atomic_cost(&Interface { provider: provider.into(), ..Interface::default() })
        };
        // `ofi_rxm` never passes an atomic down, so an mlx5 adapter's are not used.
        for provider in ["verbs;ofi_rxm", "efa"] {
            assert_eq!(cost(provider), AtomicCost::new(Site::Software, true), "{provider}");
        }
        assert_eq!(cost("cxi"), AtomicCost::new(Site::Adapter, false));
        assert_eq!(cost("ucx"), AtomicCost::new(Site::Unknown, false));
    }
}
