//! Starting the ranks through an MPI's own launcher.

use std::{
    fs::Permissions,
    io::{self, PipeReader},
    os::unix::{fs::PermissionsExt, net::UnixListener, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use super::{Job, janitor::SHARED_MEMORY, rank::cannot_start, watcher};
use crate::sys::{self, LOOPBACK};

/// The path of an MPI's launcher, by the options that it takes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Mpiexec {
    /// Open MPI's `mpirun`.
    OpenMpi(PathBuf),
    /// MPICH's Hydra.
    Hydra(PathBuf),
    /// One that is given only the standard's `-n`.
    Other(PathBuf),
}

/// Open MPI's settings for where it keeps files, in releases 4 and 5.
const OPEN_MPI_DIRECTORIES: [&str; 6] = [
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_btl_sm_backing_directory",
    "OMPI_MCA_osc_sm_backing_directory",
    "OMPI_MCA_osc_rdma_backing_directory",
    "OMPI_MCA_orte_tmpdir_base",
    "PRTE_MCA_prte_tmpdir_base",
];

/// A running `mpiexec`.
pub(super) struct Running {
    pub(super) child: Option<Child>,
    /// Where the watchers connect.
    pub(super) listener: UnixListener,
    /// What `mpiexec` itself prints, until that ends.
    pub(super) output: Option<PipeReader>,
}

/// Makes a directory for one job, closed to other users, in memory if the system allows.
pub(super) fn directory() -> io::Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("transport-").permissions(Permissions::from_mode(0o700));
    Ok(builder.tempdir_in(SHARED_MEMORY).or_else(|_| builder.tempdir())?.keep())
}

impl Mpiexec {
    pub(super) fn start(&self, job: &Job, directory: &Path) -> io::Result<Running> {
        watcher::write_orders(job, directory)?;
        let listener = UnixListener::bind(directory.join(watcher::SOCKET))?;
        let (output, writer) = io::pipe()?;

        let (Self::OpenMpi(path) | Self::Hydra(path) | Self::Other(path)) = self;
        let mut command = job.command(path.as_os_str());
        for name in ["UCX_NET_DEVICES", "FI_TCP_IFACE", "FI_SOCKETS_IFACE"] {
            default(&mut command, name, LOOPBACK);
        }
        // An MPI on UCX would reach a peer's memory through /proc, which a user namespace forbids.
        default(&mut command, "UCX_POSIX_USE_PROC_LINK", "n");
        default(&mut command, "UCX_POSIX_DIR", directory);
        match self {
            Self::OpenMpi(_) => configure_open_mpi(&mut command, directory)?,
            Self::Hydra(_) => {
                command.args([
                    "-launcher",
                    "fork",
                    "-hosts",
                    "127.0.0.1",
                    "-localhost",
                    "127.0.0.1",
                ]);
            }
            Self::Other(_) => {}
        }
        command.arg("-n").arg(job.ranks.to_string());
        command.args(super::own_command()?).arg(watcher::ARGUMENT).arg(directory);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
        let child = sys::spawn(command, None, Vec::new());
        let child = child.map_err(|error| cannot_start(path.as_os_str(), error))?;
        Ok(Running { child: Some(child), listener, output: Some(output) })
    }
}

fn configure_open_mpi(command: &mut Command, directory: &Path) -> io::Result<()> {
    // With the true number of slots, Open MPI yields only when the cores are oversubscribed.
    let host = format!("localhost:{}", std::thread::available_parallelism()?);
    command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host", &host]);
    for name in OPEN_MPI_DIRECTORIES {
        default(command, name, directory);
    }
    for layer in ["OMPI_MCA_btl_tcp", "OMPI_MCA_oob_tcp", "PRTE_MCA_oob_tcp"] {
        // Open MPI refuses to have both lists.
        if std::env::var_os(format!("{layer}_if_exclude")).is_none() {
            default(command, &format!("{layer}_if_include"), LOOPBACK);
        }
    }
    Ok(())
}

/// Sets a variable unless the user has.
fn default(command: &mut Command, name: &str, value: impl AsRef<std::ffi::OsStr>) {
    if std::env::var_os(name).is_none() {
        command.env(name, value);
    }
}
