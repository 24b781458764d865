//! The settings of a simulated job.

use std::time::Duration;

use transport_core::{Error, Result, Settings};

use crate::model::{Costs, MODELS, Model, Time};

/// The variables that this crate reads.
pub const SETTINGS: &[&str] =
    &["TRANSPORT_SIM_COSTS", "TRANSPORT_SIM_PATIENCE", "TRANSPORT_SIM_SEED"];

/// The most ranks in a job. Each is a thread, and keeps some state for every other.
pub const MAX_RANKS: usize = 4096;

/// Fails if any of [`SETTINGS`] has a bad value.
pub fn check_settings(settings: &Settings) -> Result<()> {
    Config::read(MODELS[0].name, 1, settings).map(drop)
}

pub(crate) struct Config {
    pub(crate) model: Model,
    pub(crate) ranks: usize,
    pub(crate) seed: u64,
    /// How long all ranks may wait with nothing on its way before that is a deadlock.
    pub(crate) patience: Time,
    pub(crate) warn_after: Option<Duration>,
}

impl Config {
    pub(crate) fn read(name: &str, ranks: usize, settings: &Settings) -> Result<Self> {
        let Some(mut model) = MODELS.into_iter().find(|model| model.name == name) else {
            let names = MODELS.map(|model| model.name).join(", ");
            return Err(Error::Unavailable(format!(
                "the simulator has no model {name:?}: expected one of {names}"
            )));
        };
        if !(1..=MAX_RANKS).contains(&ranks) {
            let reason = format!("the simulator runs from 1 to {MAX_RANKS} ranks, not {ranks}");
            return Err(Error::Invalid(reason));
        }
        let expected = format!(
            "NAME=NUMBER pairs between commas, with numbers from 0.001 to 1e9 and the names {}",
            model.costs.named().map(|(name, _)| name).join(", ")
        );
        let costs =
            settings.parse("TRANSPORT_SIM_COSTS", expected, |text| changed(model.costs, text))?;
        model.costs = costs.unwrap_or(model.costs);
        let patience =
            settings.parse("TRANSPORT_SIM_PATIENCE", "seconds, from 0.001 to 1e9", positive)?;
        Ok(Self {
            model,
            ranks,
            seed: settings.number("TRANSPORT_SIM_SEED", 0..=u64::MAX)?.unwrap_or(0),
            patience: patience.unwrap_or(5.0) * 1e9,
            warn_after: settings.warn_after()?,
        })
    }
}

fn positive(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number| (1e-3..=1e9).contains(number))
}

fn changed(mut costs: Costs, pairs: &str) -> Option<Costs> {
    for pair in pairs.split(',') {
        let (wanted, value) = pair.split_once('=')?;
        let (_, cost) = costs.named().into_iter().find(|(name, _)| *name == wanted.trim())?;
        *cost = positive(value)?;
    }
    Some(costs)
}
