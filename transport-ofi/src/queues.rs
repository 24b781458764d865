//! Sizing the queues and pools of `ofi_rxm`, which only variables can do.
//!
//! It has a pool of buffers for sending and one for receiving, and fills each 1,024 at a time.

use crate::buffers::{BUFFER, SMALL};

/// The receives that are posted for each connection, or for all together on `tcp`.
const OWN_RECEIVES: usize = 128;

/// Past this many ranks, those would outgrow the pool's first 1,024.
const SHARED_RECEIVES_ABOVE: usize = 8;

/// The rest of the first 1,024 take the places of messages that we have not asked for yet.
const SHARED_RECEIVES: usize = 960;

/// With a shared receive queue, completions do not grow with the peers: we post 256 operations at
/// most. Adapters refuse the queue that 100,000 ranks would ask for.
const MAX_UNIVERSE: usize = 512;

/// What `ofi_rxm` on `verbs` pins before any region, with our buffers and all connections.
pub(crate) const PINNED: usize = 48 << 20;

/// How much more it may pin after it has started: another 1,024 buffers, and some queue pairs.
pub(crate) const GROWTH: usize = 20 << 20;

const USE_SRX: &str = "FI_OFI_RXM_USE_SRX";
const BUFFER_SIZE: &str = "FI_OFI_RXM_BUFFER_SIZE";

type Defaults = Vec<(&'static str, usize)>;

/// A variable's value, if the user has set it.
pub(crate) type Lookup = fn(&str) -> Option<String>;

/// What suits a job of `ranks`. `ofi_rxm` sizes its completion queue by the universe, whose default
/// of 1,024 is more than some devices allow. `cxi` has a queue that needs an entry for every peer.
pub(crate) fn defaults(ranks: usize, has_cxi: bool, user: Lookup) -> Defaults {
    let universe = if has_cxi { ranks.max(1024) } else { ranks.clamp(8, MAX_UNIVERSE) };
    let shares = user(USE_SRX).map_or(ranks > SHARED_RECEIVES_ABOVE, |value| is_true(&value));
    let receives = if shares { SHARED_RECEIVES } else { OWN_RECEIVES };
    let mut defaults = vec![("FI_UNIVERSE_SIZE", universe), ("FI_OFI_RXM_MSG_RX_SIZE", receives)];
    defaults.extend(shares.then_some((USE_SRX, 1)));
    defaults.extend(user(BUFFER_SIZE).is_none().then_some(("FI_OFI_RXM_EAGER_LIMIT", BUFFER)));
    defaults
}

/// What suits a job on `tcp` besides. The library reads it once, for all its providers.
///
/// Before 1.18, `tcp` reads a message straight into our buffer, so those of `ofi_rxm` need only
/// hold an atomic. Elsewhere a message that outgrows them goes in pieces, which is slower.
pub(crate) fn for_tcp(library: u32, user: Lookup) -> Defaults {
    const HEADERS: usize = 256;
    let is_direct = library < libfabric_sys::version(1, 18)
        && user("FI_OFI_RXM_ENABLE_DYN_RBUF").is_none_or(|value| is_true(&value));
    Vec::from_iter(is_direct.then_some((BUFFER_SIZE, SMALL + HEADERS)))
}

/// As libfabric reads a flag.
fn is_true(value: &str) -> bool {
    ["1", "true", "yes", "on"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use libfabric_sys::version;

    use super::*;

    fn values(defaults: Defaults) -> Vec<usize> {
        defaults.into_iter().map(|(_, value)| value).collect()
    }

    #[test]
    fn a_large_job_shares_its_receive_queue_and_bounds_its_completions() {
        assert_eq!(values(defaults(8, false, |_| None)), [8, 128, BUFFER]);
        assert_eq!(defaults(100_000, true, |_| None)[0], ("FI_UNIVERSE_SIZE", 100_000));
        assert_eq!(values(defaults(100_000, false, |_| None)), [512, 960, 1, BUFFER]);
    }

    #[test]
    fn the_sizes_follow_what_the_user_has_set() {
        assert_eq!(values(defaults(100, false, |_| Some("no".into()))), [100, 128]);
        assert_eq!(values(defaults(2, false, |_| Some("Yes".into()))), [8, 960, 1]);
        assert_eq!(for_tcp(version(1, 17), |_| None), [(BUFFER_SIZE, 4352)]);
        assert_eq!(for_tcp(version(1, 17), |_| Some("0".into())), []);
        assert_eq!(for_tcp(version(2, 6), |_| None), []);
    }
}
