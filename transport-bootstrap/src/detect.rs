//! Which launcher started this process.

use std::sync::{Arc, OnceLock};

use rustix::io::Errno;
use transport_core::{Error, Result, backend::Bootstrap, limits::explain_io};

use crate::{Threads, pmi, reconnect, sys, worlds};

/// Set by our launcher to "descriptor,rank,size". An `mpiexec` in between owns the `PMI_*` names.
pub(crate) const OWN_LAUNCHER: &str = "TRANSPORT_LAUNCHER";

const PMI_CURE: &str = "start it with `transport run`, MPICH's `mpiexec` or `srun --mpi=pmi2`";

/// Variables that give the size of a job, with the launcher that sets each.
const SIZES: &[(&str, &str)] = &[
    ("OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun"),
    ("PMI_SIZE", "a PMI-1 launcher, such as MPICH's mpiexec"),
    ("MV2_COMM_WORLD_SIZE", "MVAPICH's mpirun_rsh"),
    ("JSM_NAMESPACE_SIZE", "jsrun"),
    ("FLUX_JOB_SIZE", "Flux"),
    ("SLURM_STEP_NUM_TASKS", "srun"),
];

/// Variables that reveal a launcher but not the size of its job.
const SIGNS: &[(&str, &str)] = &[
    ("PMIX_RANK", "a PMIx launcher"),
    ("PMI_PORT", "a launcher that offers PMI on a TCP port"),
    ("PALS_RANKID", "Cray's PALS"),
    ("ALPS_APP_PE", "aprun"),
];

/// Every variable by which a rank could mistake an outer launcher for its own.
#[cfg(feature = "launch")]
pub(crate) fn variables() -> impl Iterator<Item = &'static str> {
    let others = [
        OWN_LAUNCHER,
        reconnect::ADDRESS,
        reconnect::INODE,
        "PMI_FD",
        "PMI_RANK",
        "PMIX_NAMESPACE",
    ];
    SIZES.iter().chain(SIGNS).map(|&(name, _)| name).chain(others)
}

/// What started this process, as its environment tells.
#[derive(Debug, Clone)]
pub struct Launcher {
    name: &'static str,
    size: Option<usize>,
    rank: usize,
    protocol: Protocol,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Protocol {
    Absent,
    /// PMI-1, with "descriptor,rank,size" as the environment gives them.
    Pmi {
        place: String,
        own: bool,
    },
    Pmix,
    Foreign,
}

impl Launcher {
    /// Reads the environment, once: an MPI that starts without a launcher sets a launcher's
    /// variables itself.
    pub fn detect() -> &'static Self {
        static DETECTED: OnceLock<Launcher> = OnceLock::new();
        DETECTED.get_or_init(|| {
            Self::from_variables(|name| std::env::var(name).ok().filter(|text| !text.is_empty()))
        })
    }

    fn from_variables(get: impl Fn(&str) -> Option<String>) -> Self {
        if let Some(place) = get(OWN_LAUNCHER) {
            let (rank, size) = parse_place(&place).map(|(_, rank, size)| (rank, size)).unzip();
            return Self {
                name: "transport run",
                size,
                rank: rank.unwrap_or(0),
                protocol: Protocol::Pmi { place, own: true },
            };
        }
        let found = SIZES.iter().chain(SIGNS).find(|(variable, _)| get(variable).is_some());
        let size = SIZES.iter().find_map(|(variable, _)| get(variable)?.parse().ok());
        let pmix = get("PMIX_RANK").is_some();
        // An mpirun inside a Slurm step inherits that step's PMI_FD.
        let protocol = if get("PMI_FD").is_some() && get("OMPI_COMM_WORLD_SIZE").is_none() {
            let place =
                ["PMI_FD", "PMI_RANK", "PMI_SIZE"].map(|name| get(name).unwrap_or_default());
            Protocol::Pmi { place: place.join(","), own: false }
        } else if pmix {
            Protocol::Pmix
        } else if found.is_some() {
            Protocol::Foreign
        } else {
            return Self {
                name: "no launcher",
                size: Some(1),
                rank: 0,
                protocol: Protocol::Absent,
            };
        };
        let ranks = ["PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
        let rank = ranks.iter().find_map(|variable| get(variable)?.parse().ok()).unwrap_or(0);
        Self { name: found.map_or("a PMI-1 launcher", |&(_, name)| name), size, rank, protocol }
    }

    /// How many ranks the launcher started, if it says. Without a launcher it is one.
    pub fn size(&self) -> Option<usize> {
        self.size
    }

    /// This process's rank, or 0 if the launcher does not say. For messages before a world starts.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Whether it is `transport run`.
    pub fn is_own(&self) -> bool {
        matches!(self.protocol, Protocol::Pmi { own: true, .. })
    }

    /// Whether [`join`](Self::join) knows how to reach the other ranks.
    pub fn is_supported(&self) -> bool {
        match self.protocol {
            Protocol::Absent | Protocol::Pmi { .. } => true,
            Protocol::Pmix if cfg!(feature = "pmix") => true,
            Protocol::Pmix | Protocol::Foreign => self.size == Some(1),
        }
    }

    /// Starts a world among the launcher's ranks. A process may hold several, at once or in turn,
    /// provided that every rank starts them in the same order.
    pub fn join(&self) -> Result<Arc<dyn Bootstrap>> {
        let name = self.name;
        tracing::debug!(launcher = name, size = self.size, "joining the job");
        match &self.protocol {
            Protocol::Pmi { place, own } => worlds::join(|| Ok(Box::new(connect(place, *own)?))),
            #[cfg(feature = "pmix")]
            Protocol::Pmix => worlds::join(|| Ok(Box::new(crate::pmix::Client::connect()?))),
            _ if self.size == Some(1) => Ok(Threads::job(1).swap_remove(0)),
            protocol if *protocol == Protocol::Pmix => Err(Error::Unavailable(format!(
                "this program was started by {name}, which speaks PMIx: rebuild it with the \
                 feature `pmix`, or {PMI_CURE}"
            ))),
            _ => Err(Error::Unavailable(format!(
                "this program was started by {name}, with no PMI socket or PMIx server to find \
                 the other ranks through: {PMI_CURE}, or use the backend `mpi`"
            ))),
        }
    }

    /// Starts a world on the bootstrap of the MPI that `init` initialises, and makes sure that this
    /// MPI has understood the launcher. `cure` names the launcher that it does understand.
    pub fn join_through_mpi<S>(
        &self,
        init: impl FnOnce() -> Result<(S, Arc<dyn Bootstrap>)>,
        settings: &transport_core::Settings,
        cure: &str,
    ) -> Result<(S, Arc<dyn Bootstrap>)> {
        let watch = self.is_own().then(|| self.join()).transpose()?;
        if let Some(watch) = &watch {
            // MPI would wait for ever for a rank that has exited. Our launcher notices.
            let parts = crate::TimedBootstrap::new(watch.clone(), settings)
                .allgather(b"mpi", &mut || Ok(()))?;
            // It would also wait for one that is starting another backend, and so says more here.
            if let Some(rank) = parts.iter().position(|part| part != b"mpi") {
                return Err(Error::Mismatch(format!(
                    "ranks disagree: rank {} chose a backend with MPI, but rank {rank} did not",
                    watch.rank()
                )));
            }
        }
        let (session, mpi) = init()?;
        if let Some(size) = self.size.filter(|&size| size > 1 && mpi.size() == 1) {
            mpi.finalize()?;
            return Err(Error::Unavailable(format!(
                "{} started {size} ranks, but this program's MPI sees only one: start it with \
                 {cure} or `transport run --backend mpi`, or rebuild it with MPICC set to the \
                 launcher's MPI",
                self.name
            )));
        }
        Ok((session, watch.map_or(mpi.clone(), |watch| Arc::new(Watched { mpi, watch }))))
    }
}

fn parse_place(place: &str) -> Option<(i32, usize, usize)> {
    let (descriptor, rest) = place.split_once(',')?;
    let (rank, size) = rest.split_once(',')?;
    let (rank, size) = (rank.parse().ok()?, size.parse::<i32>().ok()?.try_into().ok()?);
    (rank < size).then_some((descriptor.parse().ok()?, rank, size))
}

fn connect(place: &str, own: bool) -> Result<pmi::Client> {
    let name = if own { OWN_LAUNCHER } else { "PMI_FD,PMI_RANK,PMI_SIZE" };
    let bad = |why: &dyn std::fmt::Display| Error::Setting {
        name: name.into(),
        value: place.into(),
        expected: format!("a launcher's socket, rank and size ({why}); unset it to run alone"),
    };
    let (descriptor, rank, size) = parse_place(place).ok_or_else(|| bad(&"bad numbers"))?;
    // An older release of our launcher sets no address, and knows fewer requests.
    let is_current = own && std::env::var_os(reconnect::ADDRESS).is_some();
    let socket = match is_current {
        true => reconnect::socket(descriptor, rank),
        false => sys::inherited_socket(descriptor),
    };
    let socket = socket.map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::MFILE) => Error::library("reaching the launcher", explain_io(error, 0)),
        Some(Errno::BADF) => bad(&"it is closed: a wrapper must pass that descriptor on"),
        _ => bad(&error),
    })?;
    let mut client = pmi::Client::connect(socket, (rank, size))?;
    if own {
        client.introduce(is_current)?;
    }
    Ok(client)
}

/// MPI's bootstrap, with our launcher told how the world ends: `mpiexec` may not care.
struct Watched {
    mpi: Arc<dyn Bootstrap>,
    watch: Arc<dyn Bootstrap>,
}

impl Bootstrap for Watched {
    fn rank(&self) -> usize {
        self.mpi.rank()
    }

    fn size(&self) -> usize {
        self.mpi.size()
    }

    fn allgather(
        &self,
        mine: &[u8],
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Vec<u8>>> {
        self.mpi.allgather(mine, progress)
    }

    fn finalize(&self) -> Result<()> {
        self.mpi.finalize()?;
        self.watch.finalize()
    }

    fn abort(&self, status: i32) {
        self.watch.abort(status);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(variables: &str) -> Launcher {
        let pairs: Vec<_> = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        Launcher::from_variables(|name| Some(pairs.iter().find(|p| p.0 == name)?.1.to_owned()))
    }

    #[test]
    fn a_lone_process_is_a_job_of_one() {
        for variables in ["", "SLURM_NTASKS=8", "SLURM_STEP_NUM_TASKS=1"] {
            assert_eq!(detect(variables).join().unwrap().size(), 1);
        }
    }

    #[test]
    fn a_launcher_without_a_protocol_is_refused() {
        for variables in ["SLURM_STEP_NUM_TASKS=4", "PMI_PORT=localhost:1", "PMI_SIZE=2"] {
            let error = detect(variables).join().err().unwrap().to_string();
            assert!(error.contains("srun --mpi=pmi2"), "{error}");
        }
    }

    #[test]
    fn the_innermost_launcher_wins() {
        let step = "SLURM_STEP_NUM_TASKS=1 PMI_FD=9 PMI_RANK=0 PMI_SIZE=1";
        let mpirun = detect(&format!("{step} OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=2"));
        assert_eq!((mpirun.size, mpirun.protocol), (Some(4), Protocol::Pmix));
        assert_eq!(detect(&format!("{step} TRANSPORT_LAUNCHER=5,1,3")).size, Some(3));
    }

    #[test]
    fn a_bad_place_is_refused() {
        for place in ["3,2,2", "3,0,", "x,0,1", "3,0,99999999999", "-1,0,1", "99999,0,1"] {
            assert!(matches!(connect(place, false), Err(Error::Setting { .. })), "{place}");
        }
    }
}
