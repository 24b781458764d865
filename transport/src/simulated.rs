//! Jobs on the simulator, whose ranks are threads.

#[cfg(feature = "sim")]
pub(crate) use transport_sim::run;

use crate::{Result, Settings};

pub(crate) const RANKS: &str = "TRANSPORT_SIM_RANKS";

#[cfg(feature = "sim")]
const MAX_RANKS: usize = transport_sim::MAX_RANKS;
#[cfg(not(feature = "sim"))]
const MAX_RANKS: usize = usize::MAX;

/// How many ranks `run` gives a simulated job.
pub(crate) fn ranks(settings: &Settings) -> Result<usize> {
    Ok(settings.number(RANKS, 1..=MAX_RANKS)?.unwrap_or(1))
}

/// Calls `rank` once for each rank, and returns what each gave.
#[cfg(not(feature = "sim"))]
pub(crate) fn run<T: Send>(
    model: &str,
    _ranks: usize,
    _settings: &Settings,
    _rank: impl Fn(Box<dyn crate::backend::Transport>, crate::backend::Startup) -> T + Sync,
) -> Result<Vec<T>> {
    Err(crate::choice::Choice::Sim(model).lacks("sim"))
}
