//! The seeded choices of the hostile model. The other models make none.

use fastrand::Rng;

use crate::model::Time;

pub(crate) struct Chance(Option<Rng>);

impl Chance {
    pub(crate) fn new(hostile: bool, seed: u64) -> Self {
        Self(hostile.then(|| Rng::with_seed(seed)))
    }

    /// A number below `limit`, which is zero unless hostile.
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        // `usize` would give another sequence on a 32-bit machine.
        self.0.as_mut().map_or(0, |rng| rng.u64(..limit.max(1) as u64) as usize)
    }

    pub(crate) fn one_in(&mut self, times: usize) -> bool {
        self.0.is_some() && self.below(times) == 0
    }

    /// Mostly less than `usual`, and now and then long enough for many round trips to overtake.
    pub(crate) fn delay(&mut self, usual: Time) -> Time {
        let scale = if self.one_in(8) { 1 << self.below(7) } else { 1 };
        usual * (scale * self.below(1024)) as f64 / 1024.0
    }
}
