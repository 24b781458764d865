//! The programs that are compared: how each is built and started.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Result, job::Job};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Program {
    Transport,
    TransportOnMpich,
    OpenMpi,
    Mpich,
    Shmem,
    Ofi,
    Ucx,
    Bare,
}

/// Where each program that the plan needs is.
pub(crate) struct Programs(BTreeMap<Program, PathBuf>);

impl Programs {
    /// Compiles the peers that `jobs` need into `directory`.
    pub(crate) fn build<'a>(
        jobs: impl Iterator<Item = &'a Job>,
        transport: &Path,
        transport_on_mpich: &Path,
        directory: &Path,
    ) -> Result<Self> {
        let mut paths = BTreeMap::new();
        for job in jobs {
            if paths.contains_key(&job.program) {
                continue;
            }
            let peer = directory.join(format!("{:?}", job.program).to_lowercase());
            let path = match job.program {
                Program::Transport => transport.to_owned(),
                Program::TransportOnMpich => transport_on_mpich.to_owned(),
                Program::OpenMpi => compile("mpicc.openmpi", "mpi.c", None, peer)?,
                Program::Mpich => compile("mpicc.mpich", "mpi.c", None, peer)?,
                Program::Shmem => compile("oshcc", "shmem.c", None, peer)?,
                Program::Ofi => compile("cc", "ofi.c", Some("libfabric"), peer)?,
                Program::Ucx => compile("cc", "ucx.c", Some("ucx"), peer)?,
                Program::Bare => compile("cc", "bare.c", None, peer)?,
            };
            let found = path.canonicalize().map_err(|e| format!("{}: {e}", path.display()))?;
            paths.insert(job.program, found);
        }
        Ok(Self(paths))
    }

    /// The words that start `job`. The peers pin themselves, as `transport` pins its ranks.
    pub(crate) fn command_line(&self, job: &Job) -> Vec<OsString> {
        let ranks = job.ranks.to_string();
        let launcher: &[&str] = match job.program {
            Program::OpenMpi => {
                &["mpirun.openmpi", "--oversubscribe", "--bind-to", "none", "-n", &ranks]
            }
            Program::Shmem => &["oshrun", "--oversubscribe", "--bind-to", "none", "-n", &ranks],
            Program::Mpich => &["mpiexec.mpich", "-iface", "lo", "-n", &ranks],
            _ => &[],
        };
        let mut words: Vec<_> = launcher.iter().map(OsString::from).collect();
        words.push(self.0[&job.program].clone().into());
        words.extend(job.args.iter().map(OsString::from));
        words
    }
}

fn compile(compiler: &str, source: &str, package: Option<&str>, to: PathBuf) -> Result<PathBuf> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../peers").join(source);
    let mut command = Command::new(compiler);
    command.args(["-O3", "-Wall", "-Wextra", "-o"]).arg(&to).arg(source);
    if let Some(package) = package {
        let flags = output(Command::new("pkg-config").args(["--cflags", "--libs", package]))?;
        command.args(flags.split_whitespace());
    }
    output(&mut command).map(|_| to)
}

/// What `command` prints, if it succeeds.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| format!("cannot run {name}: {error}"))?;
    if !output.status.success() {
        let said = [output.stderr, output.stdout].concat();
        return Err(format!("{}: {}", output.status, String::from_utf8_lossy(&said).trim()).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
