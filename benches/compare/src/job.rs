//! One run of one program, and the figure that it gives.

use std::{fmt, process::Command, time::Instant};

use serde_json::Value;

use crate::{
    Result,
    programs::{Program, Programs, output},
};

pub(crate) type Environment = &'static [(&'static str, &'static str)];

/// Keeps every library off the real interfaces, and lets Open MPI run as root in a container.
const EVERYWHERE: Environment = &[
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("UCX_NET_DEVICES", "lo"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
];

const TIMEOUT_SECONDS: &str = "60";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Job {
    pub(crate) program: Program,
    pub(crate) ranks: usize,
    pub(crate) args: Vec<String>,
    pub(crate) environment: Environment,
    pub(crate) reading: Reading,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reading {
    /// The `value` of this JSON line, counted from 0.
    Value(usize),
    /// The `library_bytes` of the first line.
    Memory,
    /// The time from starting the command to its end.
    Elapsed,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Figure {
    pub(crate) value: f64,
    pub(crate) unit: String,
}

impl Job {
    pub(crate) fn reading(self, reading: Reading) -> Self {
        Self { reading, ..self }
    }

    /// Adds an option, or changes its value.
    pub(crate) fn with(mut self, option: &str, value: impl ToString) -> Self {
        match self.args.iter().position(|word| word == option) {
            Some(at) => self.args[at + 1] = value.to_string(),
            None => self.args.extend([option.to_owned(), value.to_string()]),
        }
        self
    }

    pub(crate) fn run(&self, programs: &Programs) -> Result<Figure> {
        let mut command = Command::new("timeout");
        command.args(["--foreground", "--kill-after=5", TIMEOUT_SECONDS]);
        command.args(programs.command_line(self));
        command.envs(EVERYWHERE.iter().chain(self.environment).copied());
        let start = Instant::now();
        let printed = output(&mut command)?;
        let elapsed = start.elapsed().as_secs_f64();
        match self.reading {
            Reading::Value(line) => read(&printed, line, "value"),
            Reading::Memory => read(&printed, 0, "library_bytes")
                .map(|bytes| Figure { value: bytes.value / 1024.0, unit: "KiB".into() }),
            Reading::Elapsed => Ok(Figure { value: elapsed * 1e3, unit: "ms".into() }),
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.environment.iter().try_for_each(|(name, value)| write!(f, "{name}={value} "))?;
        write!(f, "{:?} {}", self.program, self.args.join(" "))
    }
}

/// Libraries print their warnings among the JSON lines, which is why others are passed over.
fn read(printed: &str, line: usize, field: &str) -> Result<Figure> {
    let json = printed.lines().filter(|line| line.starts_with('{')).nth(line);
    let json = json.ok_or_else(|| format!("it printed no result: {printed:?}"))?;
    let row: Value = serde_json::from_str(json)?;
    if row["verified"] != true {
        return Err(format!("its data was not verified: {json}").into());
    }
    match (row[field].as_f64(), row["unit"].as_str()) {
        (Some(value), Some(unit)) if value > 0.0 => Ok(Figure { value, unit: unit.into() }),
        _ => Err(format!("it gave no positive {field} with a unit: {json}").into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verified_positive_figure_is_read() {
        let row =
            |value, verified| format!(r#"{{"value":{value},"unit":"ns","verified":{verified}}}"#);
        let printed = format!("UCX WARN\n{}\n{}\n", row("3", true), row("2.5", true));
        assert_eq!(read(&printed, 1, "value").unwrap(), Figure { value: 2.5, unit: "ns".into() });
        for bad in [row("3", false), row("0", true), row("-1", true), row("null", true), "".into()]
        {
            assert!(read(&bad, 0, "value").is_err(), "accepted {bad:?}");
        }
    }
}
