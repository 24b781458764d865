//! What is compared with what, and the target of each row.

use crate::{
    job::{
        Job, Program,
        Reading::{self, Field},
    },
    network::{
        BARE, CROWDED, LIBRARIES, MPI_TCP, Network, OFI_TCP, SHM, SHMEM, TABLE, UCX_TCP,
        WITH_PROGRESS_THREAD,
        Work::{self, Graph, Transfer, Updates},
    },
    plot::{Curve, Plot},
    row::{Named, Row, Target},
};

const MIB: usize = 1 << 20;
const LATENCIES: [&str; 3] = ["put-latency", "get-latency", "fetch-add"];
const BANDWIDTHS: [&str; 2] = ["put-bandwidth", "get-bandwidth"];
const KERNELS: [&str; 2] = ["histogram", "index-gather"];
const UPDATES: usize = 10_000_000;
const MILLION: usize = 1_000_000;
/// The items that the C kernels exchange at once. A quarter or four times as many gain nothing.
const CHUNKS: [usize; 2] = [1 << 15, 1 << 17];
const SIZES: [usize; 9] = [1, 8, 64, 512, 4096, 32 << 10, 256 << 10, MIB, 4 * MIB];
const BUFFERS: [usize; 7] = [16, 64, 256, 1024, 4096, 16_384, 65_536];

/// The first table, and the rows that move there.
pub(crate) const HEADLINES: &str = "Headlines";
const HEADLINE_ROWS: [&str; 12] = [
    "shm put-latency, 8 B",
    "shm get-latency, 8 B",
    "shm barrier",
    "shm allreduce, 8 B",
    "shm allreduce, 1 MiB",
    "shm histogram, 10 M on 1 M cells",
    "shm histogram, 10 M on 50 M cells",
    "shm index-gather, 10 M on 1 M cells",
    "ofi:tcp histogram",
    "ofi:tcp put-latency, 8 B",
    "OpenSHMEM put-latency",
    "Python add_at, 1 M cells",
];

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) rows: Vec<Row>,
    pub(crate) plots: Vec<Plot>,
    /// The table that new rows join.
    table: &'static str,
}

impl Plan {
    pub(crate) fn full() -> Self {
        let mut plan = Self::default();
        plan.shared_memory();
        plan.kernels();
        plan.libraries();
        plan.sleeping();
        plan.composite_operations();
        plan.strategies();
        plan.relaying();
        plan.calls();
        plan.applications();
        plan.openshmem();
        plan.python();
        plan.reports();
        plan.scaling();
        plan.size_sweeps();
        for (place, name) in HEADLINE_ROWS.into_iter().enumerate() {
            let found = plan.rows.iter().position(|row| row.name == name);
            let row = plan.rows.remove(found.expect("a headline names a row"));
            plan.rows.insert(place, Row { table: HEADLINES, ..row });
        }
        plan
    }

    pub(crate) fn filtered(mut self, filters: &[String]) -> Self {
        let keep = |name: &str| filters.is_empty() || filters.iter().any(|f| name.contains(f));
        self.rows.retain(|row| keep(&row.name));
        self.plots.retain(|plot| keep(&plot.name));
        self
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let rows = self.rows.iter().map(|row| &*row.name);
        rows.chain(self.plots.iter().map(|plot| &*plot.name))
    }

    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.rows.iter().flat_map(Row::jobs).chain(self.plots.iter().flat_map(Plot::jobs))
    }

    fn row(&mut self, name: String, ours: Job, rivals: Vec<Named>, ratio: f64) -> &mut Row {
        let target = Target { ratio, slack_ns: None };
        let table = self.table;
        self.rows.push(Row { table, name, ours, rivals, bound: None, limit: None, target });
        self.rows.last_mut().expect("a row was just added")
    }

    /// Our side on `network` beside the C peers of `rivals`.
    fn beside(&mut self, network: Network, work: Work, rivals: &[Network], ratio: f64) -> &mut Row {
        let what = match work {
            Transfer(bench @ "barrier", _) | Updates(bench, _) | Graph(bench, _) => bench.into(),
            Transfer(bench, MIB) => format!("{bench}, 1 MiB"),
            Transfer(bench, bytes) => format!("{bench}, {bytes} B"),
        };
        let rivals = rivals.iter().map(|rival| (rival.peer_name.into(), rival.theirs(work)));
        self.row(format!("{} {what}", network.name), network.ours(work), rivals.collect(), ratio)
    }

    fn shared_memory(&mut self) {
        self.table = "Shared memory";
        // Beating the faster of two peers five times over also beats Open MPI four times over.
        for work in LATENCIES.map(|bench| Transfer(bench, 8)) {
            self.beside(SHM, work, &[SHM, SHMEM], 5.0).limit = Some(BARE.theirs(work));
        }
        let (together, barrier) = (SHM.collective(), Transfer("barrier", 8));
        let flags = BARE.collective().theirs(barrier);
        self.beside(together, barrier, &[together], 1.4).limit = Some(flags);
        self.beside(together, Transfer("allreduce", 8), &[together], 1.5);
        self.beside(together, Transfer("allreduce", MIB), &[together], 2.0);
        for bench in BANDWIDTHS {
            self.beside(SHM, Transfer(bench, MIB), &[BARE], 0.95);
        }
        self.beside(CROWDED, barrier, &[CROWDED], 1.0).name += ", 8 ranks on 2 cores";
        let wide = CROWDED.with_ranks(128);
        self.beside(wide, barrier, &[wide], 2.0).name += ", 128 ranks on 2 cores";
        let ours = SHM.ours(Transfer("barrier", 8)).with("--iterations", 1);
        let theirs = SHM.theirs(Transfer("empty", 1)).reading(Reading::Elapsed);
        let rivals = vec![("mpirun".into(), theirs)];
        self.row("shm start and finish".into(), ours.reading(Reading::Elapsed), rivals, 10.0);
    }

    fn kernels(&mut self) {
        let tuned = |network: Network, bench, updates, table| {
            let rival =
                |chunk| ("Open MPI".into(), network.kernel(bench, &[updates, table, chunk]));
            CHUNKS.map(rival).to_vec()
        };
        self.table = "Kernels on shared memory";
        for bench in KERNELS {
            for table in [TABLE, 50 * MILLION] {
                for updates in [MILLION, UPDATES, 50 * MILLION] {
                    let ours = SHM.ours(Updates(bench, updates)).with("--table", table);
                    let name = format!(
                        "shm {bench}, {} M on {} M cells",
                        updates / MILLION,
                        table / MILLION
                    );
                    self.row(name, ours, tuned(SHM, bench, updates, table), 1.5).limit =
                        Some(SHM.kernel(&format!("local-{bench}"), &[updates, table]));
                }
            }
        }
        self.table = "Kernels over TCP";
        for bench in KERNELS {
            for network in [MPI_TCP, OFI_TCP, UCX_TCP] {
                let (name, ours) =
                    (format!("{} {bench}", network.name), network.ours(Updates(bench, UPDATES)));
                self.row(name, ours, tuned(MPI_TCP, bench, UPDATES, TABLE), 1.2);
            }
        }
    }

    fn libraries(&mut self) {
        self.table = "Each backend beside C on its own library";
        for network in LIBRARIES {
            for bench in LATENCIES {
                let row = self.beside(network, Transfer(bench, 8), &[network], 1.0 / 1.05);
                row.target.slack_ns = Some(15.0);
            }
            for bench in BANDWIDTHS {
                self.beside(network, Transfer(bench, MIB), &[network], 0.95);
            }
        }
    }

    fn sleeping(&mut self) {
        self.table = "Sleeping";
        for network in [SHM, OFI_TCP, UCX_TCP] {
            let ours = network.ours(Transfer("wait-cpu", 8));
            let wait = vec![("the wait".into(), ours.clone().reading(Field("t_wait", "ns")))];
            self.row(format!("{} CPU time of a wait", network.name), ours, wait, 20.0);
        }
        for network in WITH_PROGRESS_THREAD {
            let ours = network.ours(Transfer("passive-put", 8));
            let pure = ours.clone().reading(Field("t_pure", "ns"));
            let name = format!("{} passive-put with the progress thread", network.name);
            self.row(name, ours, vec![("a target that waits".into(), pure)], 1.0 / 5.0);
        }
    }

    fn composite_operations(&mut self) {
        self.table = "Composite operations beside plain ones";
        let beside = |name: &str, job| vec![(name.into(), job)];
        let round_trip = beside("a get", OFI_TCP.ours(Transfer("get-latency", 8)));
        let signal = OFI_TCP.ours(Transfer("signal-latency", 64));
        self.row("ofi:tcp signal-latency, 64 B".into(), signal, round_trip, 1.0 / 1.5);

        let indexed = OFI_TCP.ours(Updates("get-indexed", 20_000)).with("--table", 100_000);
        let phase = beside("a gather phase", indexed.clone().reading(Field("t_phase", "ns")));
        self.row("ofi:tcp get-indexed, 20,000 cells".into(), indexed, phase, 0.5);

        let requests = OFI_TCP.ours(Updates("request-rate", 20_000));
        let memory = requests.reading(Field("request_bytes", "B"));
        self.row("ofi:tcp pending request".into(), memory, Vec::new(), 1.0).bound = Some(400.0);

        let phase = OFI_TCP.ours(Updates("histogram", UPDATES)).with("--mode", "shared");
        let batched = OFI_TCP.ours(Updates("batched-histogram", UPDATES));
        self.row(
            "ofi:tcp batched-histogram".into(),
            batched,
            beside("a shared phase", phase),
            0.25,
        );
    }

    fn strategies(&mut self) {
        self.table = "The automatic strategy beside the best forced one";
        // Direct operations over TCP take a round trip each, so they get less work.
        for (network, place, updates, scales) in
            [(SHM, "shm", [4_000_000; 2], [16; 2]), (OFI_TCP, "tcp", [1_000_000, 5_000], [14, 9])]
        {
            let array = |bench| (bench, updates.map(|n| Updates(bench, n)), Reading::Value);
            let graph = |name, bench, reading| (name, scales.map(|n| Graph(bench, n)), reading);
            for (name, works, reading) in [
                array("histogram"),
                array("index-gather"),
                array("transpose"),
                graph("graph-build-count", "graph-build", Reading::Phase("t_count")),
                graph("graph-build-assign", "graph-build", Reading::Phase("t_assign")),
                graph("bfs", "bfs", Reading::Value),
                graph("kcore", "kcore", Reading::Value),
                graph("sssp", "sssp", Reading::Value),
            ] {
                let [auto, direct] = works.map(|work| network.ours(work).reading(reading));
                self.buffer_sweep(name, place, auto, direct.with("--strategy", "direct"));
            }
        }
        let [buffered, direct] =
            [("buffered", UPDATES), ("direct", 30_000)].map(|(how, updates)| {
                OFI_TCP.ours(Updates("histogram", updates)).with("--strategy", how)
            });
        self.table = "Buffering";
        self.row(
            "histogram buffered over tcp".into(),
            buffered,
            vec![("direct".into(), direct)],
            10.0,
        );
    }

    fn buffer_sweep(&mut self, workload: &str, place: &str, auto: Job, direct: Job) {
        let forced = |items| auto.clone().with("--strategy", "buffered").with("--buffer", items);
        let points = BUFFERS.map(|items| (items, forced(items)));
        let rivals = points.iter().map(|(items, job)| (format!("{items} items"), job.clone()));
        let rivals = rivals.chain([("direct".into(), direct.clone())]).collect();
        self.row(format!("auto {workload} on {place}"), auto.clone(), rivals, 0.9);
        let level = |name: &str, job: Job| {
            let points = [BUFFERS[0], BUFFERS[BUFFERS.len() - 1]].map(|items| (items, job.clone()));
            Curve { name: name.into(), points: points.into(), colour: None }
        };
        let buffered = Curve { name: "buffered".into(), points: points.into(), colour: None };
        self.plots.push(Plot {
            name: format!("buffers-{workload}-{place}"),
            title: format!("{workload} on {place}"),
            across: "items in a buffer",
            curves: vec![buffered, level("auto", auto), level("direct", direct)],
        });
    }

    fn relaying(&mut self) {
        self.table = "Relaying and phases";
        // Three hops take five ranks, and eight fill their grid.
        for (ranks, hops, updates, ratio) in [(4, 2, UPDATES, 0.4), (8, 3, UPDATES / 5, 0.25)] {
            for bench in KERNELS {
                let job = SHM.ours(Updates(bench, updates)).with("-n", ranks);
                let [one, several] = [1, hops].map(|hops| job.clone().in_hops(hops));
                let name = format!("relayed {bench}, {ranks} ranks, {hops} hops");
                self.row(name, several, vec![("one hop".into(), one)], ratio);
            }
        }
        for (bench, barriers) in [("empty-phase", 3.0), ("small-region", 5.0)] {
            let [ours, barrier] = [bench, "barrier"].map(|it| OFI_TCP.ours(Transfer(it, 8)));
            let barrier = vec![("a barrier".into(), barrier)];
            self.row(format!("ofi:tcp {bench}"), ours, barrier, 1.0 / barriers);
        }
    }

    fn calls(&mut self) {
        self.table = "Remote calls";
        let [call, get] = ["rpc-latency", "get-latency"].map(|it| OFI_TCP.ours(Transfer(it, 8)));
        self.row("ofi:tcp rpc-latency, 8 B".into(), call, vec![("a get".into(), get)], 1.0 / 1.3);
        let [sends, histogram, pushes] =
            ["rpc-rate", "histogram", "push-rate"].map(|it| SHM.ours(Updates(it, UPDATES)));
        let histogram = vec![("the histogram".into(), histogram)];
        self.row("shm rpc-rate, 8 B".into(), sends, histogram, 1.0 / 3.0);
        let slices = pushes.clone().reading(Field("slice_rate", "M/s"));
        self.row("shm push_slice, 8 B".into(), slices, vec![("a push".into(), pushes)], 1.0 / 2.5);
    }

    fn applications(&mut self) {
        self.table = "Applications beside C with MPI";
        for network in [SHM, MPI_TCP] {
            for bench in ["word-count", "sort"] {
                let ours = network.ours(Updates(bench, 4_000_000));
                let theirs = vec![("Open MPI".into(), network.application(bench, 4_000_000, 1))];
                self.row(format!("{} {bench}", network.name), ours, theirs, 1.0);
            }
            for (scale, steps) in [(7, 5000), (10, 200)] {
                let ours = network.ours(Graph("stencil", scale)).with("--iterations", steps);
                let theirs =
                    [("Open MPI", "stencil"), ("Open MPI, overlapped", "stencil-overlapped")].map(
                        |(name, bench)| {
                            (name.into(), network.application(bench, 1 << scale, steps))
                        },
                    );
                let name = format!("{} stencil, {1} x {1}", network.name, 1 << scale);
                self.row(name, ours, theirs.into(), 1.0);
            }
        }
    }

    fn openshmem(&mut self) {
        self.table = "One OpenSHMEM program on shm";
        let latencies = LATENCIES.map(|bench| (SHMEM, bench, 2.0));
        for (network, bench, ratio) in
            latencies.into_iter().chain([(SHMEM.collective(), "barrier", 1.3)])
        {
            let theirs = network.theirs(Transfer(bench, 8));
            let ours = Job { program: Program::ShmemOnTransport, ..theirs.clone() };
            self.row(
                format!("OpenSHMEM {bench}"),
                ours,
                vec![("Open MPI's".into(), theirs)],
                ratio,
            );
        }
    }

    fn python(&mut self) {
        self.table = "Python";
        for table in [TABLE, 50 * MILLION] {
            let name = format!("Python add_at, {} M cells", table / MILLION);
            let ours = SHM.python(Program::Python, "add_at", &[UPDATES, table]);
            let rust = SHM.ours(Updates("histogram", UPDATES)).with("--table", table);
            let rust = vec![("the histogram".into(), rust)];
            self.row(format!("{name}, beside Rust"), ours.clone(), rust, 0.7);
            let theirs = ["alltoallv", "bincount"].map(|how| {
                (format!("mpi4py {how}"), SHM.python(Program::Mpi4py, how, &[UPDATES, table]))
            });
            self.row(name, ours, theirs.into(), 3.0);
        }
    }

    fn reports(&mut self) {
        self.table = "Reports";
        let plain = SHM.ours(Updates("histogram", 50 * MILLION));
        let without = vec![("without".into(), plain.clone())];
        self.row("shm histogram with a report".into(), plain.reported(), without, 1.0 / 1.05);
    }

    fn scaling(&mut self) {
        self.table = "Ten times the updates";
        let [few, many] = [3_000_000, 30_000_000].map(|n| SHM.ours(Updates("histogram", n)));
        for (what, reading) in [("rate", Reading::Value), ("library memory", Reading::Memory)] {
            let tenth = vec![("a tenth of the updates".into(), few.clone().reading(reading))];
            let name = format!("scaling of the histogram's {what}");
            self.row(name, many.clone().reading(reading), tenth, 10.0 / 11.0);
        }
        let [few, many] = [3_000_000, 30_000_000]
            .map(|count| SHM.ours(Updates("rpc-rate", count)).reading(Reading::Memory));
        let tenth = vec![("a tenth of the sends".into(), few)];
        self.row("scaling of rpc-rate's library memory".into(), many, tenth, 10.0 / 11.0);
    }

    fn size_sweeps(&mut self) {
        for bench in ["put-latency", "put-bandwidth"] {
            let curve = |name: String, job: &dyn Fn(Work) -> Job, colour| {
                let points = SIZES.map(|bytes| (bytes, job(Transfer(bench, bytes)))).into();
                Curve { name, points, colour }
            };
            let ours = |n: Network| curve(format!("transport {}", n.name), &|w| n.ours(w), None);
            let theirs =
                |n: Network, colour| curve(format!("C, {}", n.peer_name), &|w| n.theirs(w), colour);
            let memory = vec![ours(SHM), theirs(SHM, Some(1)), theirs(BARE, Some(2))];
            let networks = [MPI_TCP, OFI_TCP, UCX_TCP];
            let peers = networks.iter().enumerate().map(|(colour, &n)| theirs(n, Some(colour)));
            let tcp = networks.map(ours).into_iter().chain(peers).collect();
            for (place, curves) in [("shm", memory), ("tcp", tcp)] {
                let (name, title) =
                    (format!("sizes-{bench}-{place}"), format!("{bench} on {place}"));
                self.plots.push(Plot { name, title, across: "bytes", curves });
            }
        }
    }
}
