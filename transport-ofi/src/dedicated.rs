//! Further endpoints, each for one context's puts, gets and atomics.
//!
//! Each has a domain of its own, so that it shares no lock with another. It only initiates: it aims
//! at the peers' main endpoints with their usual keys, so no rank needs to learn of it, and every
//! atomic on a cell still runs in one domain.

use std::sync::{Arc, Mutex};

use transport_core::{Result, backend::lock, limits};

use crate::{
    connect::configured,
    endpoint::{Endpoint, Role},
    info::Offer,
    messages::Ofi,
};

/// On `verbs`, the target's completion queue is sized by the ranks, with room for about 128 more
/// atomics from each. So a rank has this many endpoints at most, and these slots on each, of which a
/// peer gets a quarter.
const VERBS_LIMITS: (usize, usize) = (8, 64);

/// What it takes to open one.
pub(crate) struct Opener {
    /// Locked for the whole opening, so that no number is given twice.
    offer: Mutex<Offer>,
    ranks: usize,
}

impl Opener {
    pub(crate) fn new(offer: Offer, ranks: usize) -> Self {
        Self { offer: Mutex::new(offer), ranks }
    }
}

impl Ofi {
    pub(crate) fn open_dedicated(&self) -> Result<Option<usize>> {
        let names = self.endpoint.enter()?.names.clone();
        let (offer, ranks) = (lock(&self.opener.offer), self.opener.ranks);
        let verbs = offer.traits.modes.verbs;
        let (most, slots) = if verbs { VERBS_LIMITS } else { (usize::MAX, usize::MAX) };
        // Its connections pin memory at both ends, for which regions have left no room.
        let fit = offer.traits.serves_strangers && !(verbs && limits::lockable().is_some());
        let table = &self.endpoint.dedicated;
        let Some(number) = table.vacancy().filter(|&number| fit && number < most) else {
            return Ok(None);
        };
        let role = Role::Dedicated { slots };
        match configured(ranks, || Endpoint::open(offer.try_clone()?, role)) {
            Ok(endpoint) => {
                endpoint.enter()?.names = names;
                tracing::debug!(number, "opened a dedicated endpoint");
                Ok(table.get_or_init(number, || Arc::new(endpoint)).map(|_| number))
            }
            Err(error) => {
                tracing::debug!(%error, "there is no room for a further endpoint");
                Ok(None)
            }
        }
    }
}
