//! The networks, each with the same settings for our side and for the C peer on it.

use crate::job::{Environment, Job, Program, Reading};

/// A benchmark and its size.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    /// An operation on this many bytes.
    Transfer(&'static str, usize),
    /// A kernel with this many updates a rank.
    Updates(&'static str, usize),
    /// A kernel on a generated graph of 2 to this power vertices.
    Graph(&'static str, usize),
}

/// The cells of a rank in the kernels that have a table.
pub(crate) const TABLE: usize = 1_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Network {
    pub(crate) name: &'static str,
    backend: &'static str,
    /// What the C peer is called in tables.
    pub(crate) peer_name: &'static str,
    peer: Program,
    environment: Environment,
    /// Roughly what a small operation takes in ns, which sets the iterations of both sides.
    pace: usize,
    pub(crate) ranks: usize,
}

const fn network(
    name: &'static str,
    backend: &'static str,
    (peer_name, peer): (&'static str, Program),
    pace: usize,
    environment: Environment,
) -> Network {
    Network { name, backend, peer_name, peer, environment, pace, ranks: 2 }
}

const OPEN_MPI: (&str, Program) = ("Open MPI", Program::OpenMpi);
const MPICH: (&str, Program) = ("MPICH", Program::Mpich);
const LIBFABRIC: (&str, Program) = ("libfabric", Program::Ofi);
const UCX: (&str, Program) = ("UCX", Program::Ucx);

const OPEN_MPI_IN_MEMORY: Environment =
    &[("OMPI_MCA_osc", "sm"), ("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self,vader")];
const OPEN_MPI_OVER_TCP: Environment =
    &[("OMPI_MCA_osc", "pt2pt"), ("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self,tcp")];
const OPEN_MPI_YIELDING: Environment = &[
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
];
const MPICH_OVER_TCP: Environment = &[("MPIR_CVAR_NOLOCAL", "1"), ("UCX_TLS", "tcp,self")];
/// Open MPI 4.1's OpenSHMEM crashes in `shmem_finalize` with the memory patcher.
const SHMEM_SETTINGS: Environment = &[("OMPI_MCA_memory", "^patcher")];

pub(crate) const SHM: Network = network("shm", "shm", OPEN_MPI, 20, OPEN_MPI_IN_MEMORY);
pub(crate) const SHMEM: Network =
    network("shm", "shm", ("OpenSHMEM", Program::Shmem), 20, SHMEM_SETTINGS);
pub(crate) const BARE: Network = network("shm", "shm", ("bare memory", Program::Bare), 20, &[]);
pub(crate) const CROWDED: Network =
    Network { ranks: 8, ..network("shm", "shm", OPEN_MPI, 30_000, OPEN_MPI_YIELDING) };

pub(crate) const MPI_TCP: Network =
    network("mpi (Open MPI, TCP)", "mpi", OPEN_MPI, 20_000, OPEN_MPI_OVER_TCP);
pub(crate) const OFI_TCP: Network = network("ofi:tcp", "ofi:tcp", LIBFABRIC, 20_000, &[]);
pub(crate) const UCX_TCP: Network =
    network("ucx (TCP)", "ucx", UCX, 20_000, &[("UCX_TLS", "tcp,self")]);

pub(crate) const WITH_PROGRESS_THREAD: [Network; 2] = {
    const THREAD: (&str, &str) = ("TRANSPORT_PROGRESS", "thread");
    [
        Network { environment: &[THREAD], ..OFI_TCP },
        Network { environment: &[THREAD, ("UCX_TLS", "tcp,self")], ..UCX_TCP },
    ]
};

pub(crate) const LIBRARIES: [Network; 8] = [
    network("mpi (Open MPI, memory)", "mpi", OPEN_MPI, 50, OPEN_MPI_IN_MEMORY),
    MPI_TCP,
    network("mpi (MPICH, memory)", "mpi", MPICH, 1_000, &[]),
    network("mpi (MPICH, TCP)", "mpi", MPICH, 20_000, MPICH_OVER_TCP),
    network("ofi:shm", "ofi:shm", LIBFABRIC, 1_500, &[]),
    OFI_TCP,
    network("ucx (memory)", "ucx", UCX, 50, &[("UCX_TLS", "sm,self")]),
    UCX_TCP,
];

impl Network {
    /// The same, paced for collectives on shared memory.
    pub(crate) fn collective(self) -> Self {
        Self { pace: 500, ..self }
    }

    /// The same with more ranks, which take turns on the cores.
    pub(crate) fn with_ranks(self, ranks: usize) -> Self {
        Self { pace: self.pace * ranks / self.ranks, ranks, ..self }
    }

    /// Enough for some tens of milliseconds, and for at least five windows of a bandwidth test.
    fn iterations(&self, bytes: usize) -> usize {
        let bytes_per_ns = if self.pace < 10_000 { 10 } else { 2 };
        (40_000_000 / (self.pace + bytes / bytes_per_ns)).max(80)
    }

    pub(crate) fn ours(&self, work: Work) -> Job {
        let program = match self.peer {
            Program::Mpich => Program::TransportOnMpich,
            _ => Program::Transport,
        };
        let (Work::Transfer(bench, size) | Work::Updates(bench, size) | Work::Graph(bench, size)) =
            work;
        let job = self.job(program, ["bench", bench, "--json"].map(String::from).into());
        let job = job.with("-n", self.ranks).with("--backend", self.backend);
        match work {
            Work::Transfer(..) => {
                job.with("--bytes", size).with("--iterations", self.iterations(size))
            }
            Work::Updates(..) => job.with("--updates", size).with("--table", TABLE),
            Work::Graph(..) => job.with("--scale", size),
        }
    }

    pub(crate) fn theirs(&self, work: Work) -> Job {
        let args = match work {
            Work::Transfer(bench, bytes) => words(bench, &[bytes, self.iterations(bytes)]),
            Work::Updates(bench, size) | Work::Graph(bench, size) => words(bench, &[size, TABLE]),
        };
        let provider = self.backend.strip_prefix("ofi:").map(String::from);
        self.job(self.peer, provider.into_iter().chain(args).collect())
    }

    /// A program of `kernels.c`, over this network's Open MPI.
    pub(crate) fn kernel(&self, bench: &str, numbers: &[usize]) -> Job {
        self.job(Program::OpenMpiKernels, words(bench, numbers))
    }

    /// One way to count in `histogram.py`, which is ours or mpi4py's as `program` says.
    pub(crate) fn python(&self, program: Program, how: &str, numbers: &[usize]) -> Job {
        self.job(program, words(how, numbers))
    }

    /// A program of `applications.c`, over this network's Open MPI.
    pub(crate) fn application(&self, bench: &str, size: usize, steps: usize) -> Job {
        self.job(Program::OpenMpiApplications, words(bench, &[size, steps]))
    }

    fn job(&self, program: Program, args: Vec<String>) -> Job {
        let Self { ranks, environment, .. } = *self;
        Job { program, ranks, args, environment, reading: Reading::Value }
    }
}

fn words(bench: &str, numbers: &[usize]) -> Vec<String> {
    [bench.into()].into_iter().chain(numbers.iter().map(usize::to_string)).collect()
}
