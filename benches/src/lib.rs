//! The benchmarks of `transport bench`. Each uses the public API alone, reads the world's clock,
//! and checks the data that it moved.

mod arrays;
mod graph;
mod memory;
mod micro;
mod options;
mod pairs;
mod pgas;
mod row;
mod text_file;
pub mod tune;

pub use options::{Format, Mode, Options, Strategy};
pub use row::{Row, Unit};
use transport::{Error, Result, World};

/// Takes each row as it is measured. Every rank gets the rows, and rank 0's are the ones to print.
pub type Report<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

type Bench = fn(&World, &Options, Report<'_>) -> Result<()>;

const BENCHES: &[(&str, Bench)] = &[
    ("put-latency", micro::put_latency),
    ("get-latency", micro::get_latency),
    ("put-bandwidth", micro::put_bandwidth),
    ("get-bandwidth", micro::get_bandwidth),
    ("put-rate", micro::put_rate),
    ("signal-latency", micro::signal_latency),
    ("get-indexed", micro::get_indexed),
    ("request-rate", micro::request_rate),
    ("fetch-add", micro::fetch_add),
    ("compare-swap", micro::compare_swap),
    ("barrier", micro::barrier),
    ("allreduce", micro::allreduce),
    ("passive-put", micro::passive_put),
    ("wait-cpu", micro::wait_cpu),
    ("pairs", pairs::pairs),
    ("histogram", arrays::histogram),
    ("batched-histogram", arrays::batched_histogram),
    ("index-gather", arrays::index_gather),
    ("empty-phase", micro::empty_phase),
    ("small-region", micro::small_region),
    ("transpose", arrays::transpose),
    ("graph-build", graph::graph_build),
    ("bfs", graph::bfs),
    ("kcore", graph::kcore),
    ("sssp", graph::sssp),
    ("push-rate", pgas::push_rate),
    ("rpc-latency", micro::rpc_latency),
    ("rpc-rate", pgas::rpc_rate),
    ("word-count", pgas::word_count),
    ("sort", pgas::sort),
    ("stencil", pgas::stencil),
];

/// The name of every benchmark.
pub fn names() -> impl Iterator<Item = &'static str> {
    BENCHES.iter().map(|&(name, _)| name)
}

/// Runs the benchmark `name`. Collective. A row with an impossible figure is an error, and so is
/// wrong data, once its row has been reported.
pub fn run(name: &str, world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let Some((_, bench)) = BENCHES.iter().find(|(known, _)| *known == name) else {
        let known = names().collect::<Vec<_>>().join(", ");
        return Err(Error::Invalid(format!("there is no benchmark {name:?}: try one of {known}")));
    };
    bench(world, options, &mut |mut row| {
        name.clone_into(&mut row.bench);
        row.check()?;
        let verified = row.verified;
        report(row)?;
        verified.then_some(()).ok_or_else(|| Error::other(format!("{name} moved wrong data")))
    })
}
