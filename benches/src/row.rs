//! One result of a benchmark.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value};
use transport::{And, Error, Result, World, aggregate::Choice};

/// The unit of a row's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub enum Unit {
    /// Nanoseconds for one operation.
    Nanoseconds,
    /// 10^9 bytes a second.
    Gigabytes,
    /// Millions of items a second on each rank.
    Millions,
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nanoseconds => "ns",
            Self::Gigabytes => "GB/s",
            Self::Millions => "M/s",
        })
    }
}

impl From<Unit> for String {
    fn from(unit: Unit) -> Self {
        unit.to_string()
    }
}

/// One line of a report.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The benchmark's name.
    pub bench: String,
    /// The backend that ran it.
    pub backend: String,
    /// How many ranks took part.
    pub ranks: usize,
    /// The headline figure.
    pub value: f64,
    /// Its unit.
    pub unit: Unit,
    /// Whether the data was right on every rank.
    pub verified: bool,
    /// Whether the figure comes from a model and not from hardware.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub modelled: bool,
    /// Further fields, such as `bytes` and `strategy`. Names that begin with `t_` are times in ns.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Row {
    /// A row with rank 0's `value`, verified if it is on every rank. Collective.
    pub(crate) fn new(world: &World, value: f64, unit: Unit, verified: bool) -> Result<Self> {
        let (capabilities, mut value) = (world.capabilities(), [value]);
        world.broadcast(0, &mut value)?;
        Ok(Self {
            bench: String::new(),
            backend: capabilities.backend.clone(),
            ranks: world.size(),
            value: value[0],
            unit,
            verified: world.allreduce_one(verified, And)?,
            modelled: capabilities.modelled,
            details: Map::new(),
        })
    }

    pub(crate) fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.details.insert(name.to_owned(), value.into());
        self
    }

    /// Adds how the updates travelled.
    pub(crate) fn with_choice(self, choice: &Choice) -> Self {
        let row = self.with("strategy", choice.strategy.name()).with("mode", choice.mode.name());
        row.with("buffer", choice.buffer).with("hops", choice.hops)
    }

    /// Refuses a time or rate that is zero, negative or missing.
    pub(crate) fn check(&self) -> Result<()> {
        let required: &[_] = if self.bench == "passive-put" { &["t_pure", "t_ovrl"] } else { &[] };
        let names = self.details.keys().map(String::as_str).filter(|name| name.starts_with("t_"));
        let times = names.chain(required.iter().copied());
        let times = times.map(|name| (name, self.details.get(name).and_then(Value::as_f64)));
        for (name, figure) in times.chain([("value", Some(self.value))]) {
            if !figure.is_some_and(|figure| figure.is_finite() && figure > 0.0) {
                let figure = figure.map_or("missing".into(), |figure| figure.to_string());
                return Err(Error::other(format!(
                    "refusing to report {}: its {name} is {figure}, so the clock saw no work",
                    self.bench
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zero_negative_or_missing_time_is_refused() {
        let row = |value| {
            let builder = transport::Builder::new().backend("shm");
            let row = builder.test(1, |world| Row::new(world, value, Unit::Nanoseconds, true));
            Row { bench: "passive-put".into(), ..row[0].clone() }.with("t_pure", 3.0)
        };
        assert!(row(1.0).with("t_ovrl", 2.0).check().is_ok());
        assert!(row(1.0).check().unwrap_err().to_string().contains("t_ovrl is missing"));
        for bad in [0.0, -1.0, f64::NAN, f64::INFINITY] {
            assert!(
                row(1.0).with("t_ovrl", bad).check().unwrap_err().to_string().contains("t_ovrl")
            );
            assert!(
                row(bad).with("t_ovrl", 2.0).check().unwrap_err().to_string().contains("value")
            );
        }
    }
}
