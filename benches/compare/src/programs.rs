//! The programs that are compared: how each is built and started.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use serde_json::Value;

use crate::{
    Builds, Result,
    job::{Environment, Figure, Job, Program, Reading},
};

/// Keeps every library off the real interfaces, and lets Open MPI run as root in a container.
const EVERYWHERE: Environment = &[
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("UCX_NET_DEVICES", "lo"),
    ("MPI4PY_MPIABI", "openmpi"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
];

const TIMEOUT_SECONDS: &str = "60";

/// Where each program that the plan needs is.
pub(crate) struct Programs {
    paths: BTreeMap<Program, PathBuf>,
    oshrun: String,
    /// The `bin` of the virtual environment.
    python: String,
}

impl Programs {
    /// Compiles the peers that `jobs` need into `directory`.
    pub(crate) fn build<'a>(
        jobs: impl Iterator<Item = &'a Job>,
        Builds { transport, transport_mpich, openshmem, python }: &Builds,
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
                Program::TransportOnMpich => transport_mpich.to_owned(),
                Program::OpenMpi => compile("mpicc.openmpi", "mpi.c", None, peer)?,
                Program::OpenMpiKernels => compile("mpicc.openmpi", "kernels.c", None, peer)?,
                Program::OpenMpiApplications => {
                    compile("mpicc.openmpi", "applications.c", None, peer)?
                }
                Program::Mpich => compile("mpicc.mpich", "mpi.c", None, peer)?,
                Program::Shmem => compile("oshcc", "shmem.c", None, peer)?,
                Program::ShmemOnTransport => {
                    compile(&openshmem.join("bin/oshcc").to_string_lossy(), "shmem.c", None, peer)?
                }
                Program::Ofi => compile("cc", "ofi.c", Some("libfabric"), peer)?,
                Program::Ucx => compile("cc", "ucx.c", Some("ucx"), peer)?,
                Program::Bare => compile("cc", "bare.c", None, peer)?,
                Program::Python | Program::Mpi4py => source("histogram.py"),
            };
            let found = path.canonicalize().map_err(|e| format!("{}: {e}", path.display()))?;
            paths.insert(job.program, found);
        }
        let [oshrun, python] = [openshmem.join("bin/oshrun"), python.join("bin")]
            .map(|path| path.to_string_lossy().into());
        Ok(Self { paths, oshrun, python })
    }

    pub(crate) fn run(&self, job: &Job) -> Result<Figure> {
        let mut command = Command::new("timeout");
        command.args(["--foreground", "--kill-after=5", TIMEOUT_SECONDS]);
        command.args(self.command_line(job));
        command.envs(EVERYWHERE.iter().chain(job.environment).copied());
        let start = Instant::now();
        let printed = output(&mut command)?;
        let elapsed = start.elapsed().as_secs_f64();
        match job.reading {
            Reading::Value => read(&printed, "value"),
            Reading::Phase(field) => {
                let (edges, ns) = (read(&printed, "edges")?, read(&printed, field)?);
                Ok(Figure { value: edges.value / ns.value * 1e3, ..edges })
            }
            Reading::Field(field, unit) => {
                read(&printed, field).map(|figure| Figure { unit: unit.into(), ..figure })
            }
            Reading::Memory => read(&printed, "library_bytes")
                .map(|bytes| Figure { value: bytes.value / 1024.0, unit: "KiB".into() }),
            Reading::Elapsed => Ok(Figure { value: elapsed * 1e3, unit: "ms".into() }),
        }
    }

    /// The words that start `job`. The peers pin themselves, as `transport` pins its ranks.
    fn command_line(&self, job: &Job) -> Vec<OsString> {
        let ranks = job.ranks.to_string();
        let mpirun = ["mpirun.openmpi", "--oversubscribe", "--bind-to", "none", "-n", &ranks];
        let [python, transport] = ["python", "transport"].map(|it| format!("{}/{it}", self.python));
        let launcher: &[&str] = match job.program {
            Program::OpenMpi | Program::OpenMpiKernels | Program::OpenMpiApplications => &mpirun,
            Program::Mpi4py => &[&mpirun[..], &[&python]].concat(),
            Program::Python => &[&transport, "run", "-n", &ranks, "--", &python],
            Program::Shmem => &["oshrun", "--oversubscribe", "--bind-to", "none", "-n", &ranks],
            Program::ShmemOnTransport => &[&self.oshrun, "--bind", "none", "-n", &ranks],
            Program::Mpich => &["mpiexec.mpich", "-iface", "lo", "-n", &ranks],
            _ => &[],
        };
        let mut words: Vec<_> = launcher.iter().map(OsString::from).collect();
        words.push(self.paths[&job.program].clone().into());
        words.extend(job.args.iter().map(OsString::from));
        words
    }
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../peers").join(name)
}

fn compile(compiler: &str, file: &str, package: Option<&str>, to: PathBuf) -> Result<PathBuf> {
    let mut command = Command::new(compiler);
    command.args(["-O3", "-Wall", "-Wextra", "-o"]).arg(&to).arg(source(file));
    if let Some(package) = package {
        let flags = output(Command::new("pkg-config").args(["--cflags", "--libs", package]))?;
        command.args(flags.split_whitespace());
    }
    output(&mut command).map(|_| to)
}

/// What `command` prints, if it succeeds.
fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| format!("cannot run {name}: {error}"))?;
    if !output.status.success() {
        let said = [output.stderr, output.stdout].concat();
        return Err(format!("{}: {}", output.status, String::from_utf8_lossy(&said).trim()).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Libraries print their warnings among the JSON lines, which is why others are passed over.
fn read(printed: &str, field: &str) -> Result<Figure> {
    let json = printed.lines().find(|line| line.starts_with('{'));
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
        let printed = format!("UCX WARN\n{}\n", row("2.5", true));
        assert_eq!(read(&printed, "value").unwrap(), Figure { value: 2.5, unit: "ns".into() });
        for bad in [row("3", false), row("0", true), row("-1", true), row("null", true), "".into()]
        {
            assert!(read(&bad, "value").is_err(), "accepted {bad:?}");
        }
    }
}
