//! What the user can choose about a benchmark.

use std::path::PathBuf;

use clap::{Args, ValueEnum, builder::RangedU64ValueParser};
use transport::aggregate;

/// The largest `--bytes`.
const MAX_BYTES: usize = 1 << 36;

/// The options of all benchmarks. Each ignores those that it has no use for.
#[derive(Debug, Clone, Default, Args)]
#[non_exhaustive]
pub struct Options {
    /// One size, such as 8, 64K or 4MiB [default: a sweep up to 4 MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub bytes: Option<usize>,
    /// Timed operations for each size, or steps in stencil [default: enough for about 50 ms]
    #[arg(long, value_name = "I", value_parser = count(1 << 40))]
    pub iterations: Option<usize>,
    /// How long the target stays away in each round [default: 20 in passive-put, 200 in request-rate, 1000 in wait-cpu]
    #[arg(long, value_name = "MILLISECONDS", value_parser = count(60_000))]
    pub compute: Option<usize>,
    /// How small updates travel
    #[arg(long, value_enum, default_value_t)]
    pub strategy: Strategy,
    /// Whether direct atomics could run beside the aggregated ones
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,
    /// Items in an aggregation buffer
    #[arg(long, value_name = "ITEMS", value_parser = count(1 << 24))]
    pub buffer: Option<usize>,
    /// Updates, words or keys from each rank, or cells in get-indexed, or gets in request-rate
    #[arg(long, value_name = "U", value_parser = count(1 << 36))]
    pub updates: Option<usize>,
    /// Cells on each rank
    #[arg(long, value_name = "T", value_parser = count(1 << 36))]
    pub table: Option<usize>,
    /// Generated input has 2 to this power vertices or rows
    #[arg(long, value_name = "S", value_parser = count(30))]
    pub scale: Option<usize>,
    /// A graph file, which may be compressed by gzip [default: a generated R-MAT graph]
    #[arg(long, value_name = "FILE")]
    pub graph: Option<PathBuf>,
    /// A text file for word-count, which may be compressed by gzip [default: generated words]
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// The graph file's format [default: as its content and name show]
    #[arg(long, value_enum, ignore_case = true, requires = "graph")]
    pub format: Option<Format>,
    /// The vertex that bfs and sssp start from
    #[arg(long, value_name = "V")]
    pub source: Option<u64>,
    /// Writes a `vertex value` line for each vertex that has a value
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl Options {
    /// The strategy, mode and buffer size, as aggregation takes them.
    pub(crate) fn aggregation(&self) -> aggregate::Options {
        let strategy = match self.strategy {
            Strategy::Auto => aggregate::Strategy::Auto,
            Strategy::Direct => aggregate::Strategy::Direct,
            Strategy::Buffered => aggregate::Strategy::Buffered,
        };
        let mode = match self.mode {
            Mode::Exclusive => aggregate::Mode::Exclusive,
            Mode::Shared => aggregate::Mode::Shared,
        };
        aggregate::Options::new().strategy(strategy).mode(mode).buffer(self.buffer)
    }
}

/// How small updates travel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Strategy {
    /// As the capabilities suggest
    #[default]
    Auto,
    /// One operation each
    Direct,
    /// In batches that the owner applies
    Buffered,
}

/// Whether direct atomics could run beside the aggregated ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// They could not
    #[default]
    Exclusive,
    /// They could
    Shared,
}

/// The format of a graph file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Format {
    /// An edge on each line, perhaps under column names
    #[value(alias = "edge-list", alias = "edgelist", alias = "csv")]
    Edges,
    /// A square coordinate matrix
    #[value(alias = "mtx")]
    MatrixMarket,
    /// A vertex's neighbours on each line
    Metis,
    /// A problem line, and `a` or `e` lines
    Dimacs,
    /// An out.* file of the KONECT collection
    Konect,
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    bytes
        .and_then(|bytes| usize::try_from(bytes).ok())
        .filter(|&bytes| bytes <= MAX_BYTES)
        .ok_or("expected a number of bytes, K, M or G (powers of 1024), up to 64G".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        assert_eq!(
            ["0", "8", "64k", "4 MiB", "1.5M"].map(|text| size(text).unwrap()),
            [0, 8, 65536, 4 << 20, 3 << 19]
        );
        for bad in ["", "-1", "1,5M", "1X", "65G", "99999999999999999999", "K", "８"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }
}
