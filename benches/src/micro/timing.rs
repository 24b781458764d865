//! The timing loop: a warm-up, then equal batches, of whose means the median counts.

use std::{
    sync::atomic::{Ordering::SeqCst, compiler_fence},
    time::Duration,
};

use transport::{Max, Result, World};

use crate::{Row, Unit};

const BATCHES: usize = 100;

/// How long the timed steps take if the user does not say how many there are.
const BUDGET: Duration = Duration::from_millis(50);

/// A model gives the same time for each step, and each costs far more real time.
const MODELLED_STEPS: usize = 64;

/// Who runs the steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Who {
    Origin,
    Everyone,
}

/// The ns for one step on rank 0, over the batches.
#[derive(Clone, Copy)]
pub(super) struct Times {
    min: f64,
    pub(super) median: f64,
    p99: f64,
}

impl Times {
    pub(super) fn latency(self, world: &World, verified: bool) -> Result<Row> {
        let row = Row::new(world, self.median, Unit::Nanoseconds, verified)?;
        Ok(row.with("min", self.min).with("p99", self.p99))
    }

    /// A row for `amount` bytes or items in each step.
    pub(super) fn rate(
        self,
        world: &World,
        amount: usize,
        unit: Unit,
        verified: bool,
    ) -> Result<Row> {
        let scale = amount as f64 * if unit == Unit::Millions { 1e3 } else { 1.0 };
        let row = Row::new(world, scale / self.median, unit, verified)?;
        Ok(row.with("t_min", self.min).with("t_median", self.median).with("t_p99", self.p99))
    }
}

/// The mean ns of `count` steps. One copy of the loop serves calibration, warm-up and timing.
#[inline(never)]
pub(super) fn batch(
    world: &World,
    count: usize,
    step: &mut impl FnMut() -> Result<()>,
) -> Result<f64> {
    let start = world.now();
    for _ in 0..count {
        step()?;
        // Keeps the compiler from merging steps, or moving one out of the loop.
        compiler_fence(SeqCst);
    }
    Ok((world.now() - start).as_nanos() as f64 / count as f64)
}

/// Times `step` between two barriers. Collective.
pub(super) fn time(
    world: &World,
    who: Who,
    steps: Option<usize>,
    mut step: impl FnMut() -> Result<()>,
) -> Result<Times> {
    world.barrier()?;
    let mut summary = [0.0; 3];
    if who == Who::Everyone || world.rank() == 0 {
        let steps = match steps {
            Some(steps) => steps,
            None if world.capabilities().modelled => MODELLED_STEPS,
            None => calibrate(world, who, &mut step)?,
        };
        batch(world, (steps / 10).max(1), &mut step)?;
        let batches = steps.min(BATCHES);
        let means = (0..batches).map(|_| batch(world, steps / batches, &mut step));
        let mut means = means.collect::<Result<Vec<_>>>()?;
        means.sort_by(f64::total_cmp);
        summary = [0, batches / 2, (batches * 99).div_ceil(100) - 1].map(|at| means[at]);
    }
    world.barrier()?;
    world.broadcast(0, &mut summary)?;
    let [min, median, p99] = summary;
    Ok(Times { min, median, p99 })
}

fn calibrate(world: &World, who: Who, step: &mut impl FnMut() -> Result<()>) -> Result<usize> {
    // The first step may have to connect.
    batch(world, 1, step)?;
    let (budget, mut count) = (BUDGET.as_nanos() as f64, 2);
    loop {
        let mut mean = batch(world, count, step)?;
        if who == Who::Everyone {
            mean = world.allreduce_one(mean, Max)?;
        }
        if mean * count as f64 >= budget / 20.0 || count >= 1 << 24 {
            return Ok(((budget / mean) as usize).clamp(5, 1 << 26));
        }
        count *= 4;
    }
}
