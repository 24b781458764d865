//! Compiles the shim, and records which MPI this is and where its launcher lives.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

fn main() {
    for variable in ["MPICC", "MPIEXEC", "MPI_PKG_CONFIG", "CRAY_MPICH_DIR"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    println!("cargo::rerun-if-changed=src/shim.c");
    let library = build_probe_mpi::probe()
        .expect("found no MPI: install libopenmpi-dev or libmpich-dev, or set MPICC");
    let mut compiler = cc::Build::new();
    compiler.includes(&library.include_paths).file("src/shim.c");
    compiler.compile("transport_mpi_shim");

    let expanded = String::from_utf8(compiler.define("TRANSPORT_PROBE", None).expand());
    let expanded = expanded.expect("mpi.h is not UTF-8");
    let (_, facts) = expanded.split_once("transport_probe").expect("the probe was not expanded");
    let facts = facts.lines().filter(|line| !line.starts_with('#')).collect::<String>();
    let fields = facts.split(',').map(str::trim).collect::<Vec<_>>();
    let [flavor, standard, version_room] = fields[..] else { panic!("bad probe: {facts}") };

    let launcher = env::var_os("MPIEXEC").map(PathBuf::from);
    let launcher = launcher.unwrap_or_else(|| find_launcher(library.mpicc.as_deref(), flavor));
    let built = format!(
        "const FLAVOR: Flavor = Flavor::{flavor};
         #[allow(dead_code)] const STANDARD: u32 = {standard};
         #[allow(dead_code)] const VERSION_ROOM: u32 = {version_room};
         const LAUNCHER: &str = {launcher:?};"
    );
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("built.rs"), built).expect("cannot write to OUT_DIR");
}

/// Looks beside the compiler wrapper. Debian's plain `mpiexec` may belong to the other MPI, so
/// the name with a suffix comes first.
fn find_launcher(wrapper: Option<&str>, flavor: &str) -> PathBuf {
    let wrapper = Path::new(wrapper.unwrap_or("mpicc"));
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|dir| dir.join(wrapper)).find(|file| file.is_file());
    let names = [format!("mpiexec.{}", flavor.to_lowercase()), "mpiexec".to_owned()];
    let beside = found.iter().flat_map(|file| names.iter().map(|name| file.with_file_name(name)));
    beside.into_iter().find(|file| file.is_file()).unwrap_or_else(|| "mpiexec".into())
}
