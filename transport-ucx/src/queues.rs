//! Sizing the queues and pools of UCX's verbs transports, which a worker reads from variables.

use crate::report::{is_verbs, resources};

/// What a worker pins on one adapter with UCX's own sizes, with room for its pools to grow.
const PINS_BY_DEFAULT: usize = 96 << 20;

/// The same with ours.
const PINS: usize = 40 << 20;

/// Receives take 8 KiB each, so this holds 127 of our longest messages.
/// Adapters round a shared queue up to one less than a power of two.
const RECEIVES: usize = 1023;

const SIZES: [(&str, usize); 3] =
    [("UCX_IB_RX_QUEUE_LEN", RECEIVES), ("UCX_IB_RX_BUFS_GROW", 256), ("UCX_IB_TX_BUFS_GROW", 128)];

/// The sizes that suit one context's workers.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Queues {
    pub(crate) defaults: Vec<(&'static str, usize)>,
}

impl Queues {
    /// For the transports in a context's `report`. `variables` are the names that the user has set.
    pub(crate) fn new(report: &str, variables: &[String]) -> Self {
        // A worker warns of a setting for transports that it lacks.
        if !resources(report).any(|(name, _)| is_verbs(name)) {
            return Self::default();
        }
        // Each has several names, such as UCX_RC_RX_QUEUE_LEN for one transport.
        let is_set = |ours: &str| {
            let ending = ours.trim_start_matches("UCX_IB");
            variables.iter().any(|name| name.starts_with("UCX_") && name.ends_with(ending))
        };
        Self { defaults: SIZES.into_iter().filter(|(name, _)| !is_set(name)).collect() }
    }

    /// How much a worker must be able to pin.
    pub(crate) fn pins(&self) -> usize {
        if self.defaults == SIZES { PINS } else { PINS_BY_DEFAULT }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_verbs_transports_are_sized_and_not_where_the_user_has() {
        let report = |transport| format!("# resource 4 : md 4 dev 2 flags -- {transport}/device\n");
        assert_eq!(Queues::new(&report("tcp"), &[]), Queues::default());
        assert_eq!(Queues::new(&report("dc_mlx5"), &["UCX_TLS".into()]).pins(), PINS);
        let queues = Queues::new(&report("rc_verbs"), &["UCX_RC_RX_QUEUE_LEN".into()]);
        assert!(queues.defaults.iter().all(|(name, _)| name.ends_with("GROW")));
        assert_eq!(queues.pins(), PINS_BY_DEFAULT);
    }
}
