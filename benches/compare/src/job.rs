//! One run of one program, and the figure that it gives.

use std::fmt;

pub(crate) type Environment = &'static [(&'static str, &'static str)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Program {
    Transport,
    TransportOnMpich,
    OpenMpi,
    OpenMpiKernels,
    OpenMpiApplications,
    Mpich,
    Shmem,
    ShmemOnTransport,
    Ofi,
    Ucx,
    Bare,
    Python,
    Mpi4py,
}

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
    /// The `value` of its JSON line.
    Value,
    /// The rate of edges in the phase that this field times.
    Phase(&'static str),
    /// Another field, and its unit.
    Field(&'static str, &'static str),
    /// The `library_bytes` field.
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

    /// The same with `TRANSPORT_HOPS` for its only variable.
    pub(crate) fn in_hops(self, hops: usize) -> Self {
        const HOPS: [Environment; 3] =
            [&[("TRANSPORT_HOPS", "1")], &[("TRANSPORT_HOPS", "2")], &[("TRANSPORT_HOPS", "3")]];
        Self { environment: HOPS[hops - 1], ..self }
    }

    /// The same with `TRANSPORT_REPORT` for its only variable.
    pub(crate) fn reported(self) -> Self {
        Self { environment: &[("TRANSPORT_REPORT", "1")], ..self }
    }

    /// Adds an option, or changes its value.
    pub(crate) fn with(mut self, option: &str, value: impl ToString) -> Self {
        match self.args.iter().position(|word| word == option) {
            Some(at) => self.args[at + 1] = value.to_string(),
            None => self.args.extend([option.to_owned(), value.to_string()]),
        }
        self
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.environment.iter().try_for_each(|(name, value)| write!(f, "{name}={value} "))?;
        write!(f, "{:?} {}", self.program, self.args.join(" "))
    }
}
