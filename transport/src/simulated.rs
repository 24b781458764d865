//! Jobs on the simulator, whose ranks are threads.

use crate::{
    Result, Settings,
    backend::{Startup, Transport},
    choice::Choice,
};

pub(crate) const RANKS: &str = "TRANSPORT_SIM_RANKS";

/// How many ranks `run` gives a simulated job.
pub(crate) fn ranks(settings: &Settings) -> Result<usize> {
    Ok(settings.number(RANKS, 1..=4096)?.unwrap_or(1))
}

/// Calls `rank` once for each rank, and returns what each gave.
pub(crate) fn run<T: Send>(
    model: &str,
    _ranks: usize,
    _settings: &Settings,
    _rank: impl Fn(Box<dyn Transport>, Startup) -> T + Sync,
) -> Result<Vec<T>> {
    Err(Choice::Sim(model).lacks("sim"))
}
