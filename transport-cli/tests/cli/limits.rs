//! Running out of something is an error on all ranks that names the limit.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    process::Command,
};

use crate::running::{BINARY, Ended, example, run, transport};

/// A job on `shm` in which only rank 1 has the `prlimit` option `limit`.
fn job(ranks: usize, limit: &str, arguments: &str) -> Command {
    job_on("shm", ranks, limit, arguments)
}

fn job_on(backend: &str, ranks: usize, limit: &str, arguments: &str) -> Command {
    let script =
        format!(r#"[ "${{PMI_RANK:-$PMIX_RANK}}" != 1 ] || exec prlimit {limit} "$@"; exec "$@""#);
    let mut command = transport(&format!("run -n {ranks} --backend {backend} -- sh -c"));
    command.args([&script, "sh"]).arg(example("exhaust")).args(arguments.split(' '));
    command
}

#[track_caller]
fn all_were_refused(ended: Ended, ranks: usize, limit: &str) {
    let ended = ended.with_status(0);
    assert_eq!(ended.out.iter().filter(|line| line.contains(limit)).count(), ranks, "{ended:#?}");
}

#[test]
fn a_region_past_a_limit_is_refused_and_the_job_goes_on() {
    for (limit, bytes, name) in [
        ("--as=300000000", "3000000", "ulimit -v"),
        ("--as=150000000", "100000", "ulimit -v"),
        ("--fsize=20000000", "30000000", "ulimit -f"),
        ("--fsize=20000000", "1000000", "ulimit -f"),
    ] {
        all_were_refused(run(&mut job(3, limit, bytes)), 3, name);
    }
}

#[test]
fn regions_take_no_descriptors_and_no_private_memory() {
    for limit in ["--nofile=20", "--data=30000000"] {
        let ended = run(&mut job(2, limit, "50000")).with_status(0);
        assert!(ended.out.is_empty(), "{ended:#?}");
    }
}

#[test]
fn regions_take_one_mapping_each_however_many_ranks_there_are() {
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    if limit.trim().parse::<u64>().unwrap() > 2 << 20 {
        return eprintln!("skipped: vm.max_map_count is too high to reach");
    }
    all_were_refused(run(&mut job(3, "", "40000 200")), 3, "vm.max_map_count");
    // Small regions share theirs.
    for arguments in ["40000 1200", "8 200"] {
        let ended = run(&mut job(3, "", arguments)).with_status(0);
        assert!(ended.out.is_empty(), "{ended:#?}");
    }
}

#[test]
fn a_limit_that_stops_a_rank_from_starting_is_named_by_all() {
    for (ranks, limit, name) in [
        (3, "--fsize=1000", "ulimit -f"),
        (3, "--nofile=6", "ulimit -n"),
        (12, "--nofile=14", "ulimit -n"),
    ] {
        let ended = run(&mut job(ranks, limit, "8")).with_status(1);
        assert_eq!(ended.err.matches(name).count(), ranks, "{ended:#?}");
    }
}

#[test]
fn the_launcher_names_its_own_limits() {
    // Root may start any number of processes, and other users may not reach the checkout.
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    let binary = directory.path().join("transport");
    assert!(Command::new("cp").arg(BINARY).arg(&binary).status().unwrap().success());
    // The root of a user namespace does not own `/`, is limited, and can become no other user.
    let is_real_root = fs::metadata("/").unwrap().uid() == rustix::process::geteuid().as_raw();
    let mut cases = vec![("--nofile=16", "shm", "ulimit -n"), ("--nproc=1", "shm", "ulimit -u")];
    if cfg!(feature = "mpi") {
        cases.push(("--fsize=0", "mpi", "ulimit -f"));
    }
    for (limit, backend, name) in cases {
        let mut command = Command::new("prlimit");
        command.arg(limit).arg(&binary).args(["run", "-n", "20", "--backend", backend, "true"]);
        if is_real_root && name == "ulimit -u" {
            command.uid(65534);
        }
        run(&mut command).with_status(1).saying(name);
    }
}

#[test]
#[cfg(all(feature = "mpi", feature = "ofi", feature = "ucx"))]
fn a_library_is_not_let_run_into_a_limit() {
    for backend in ["mpi", "ofi:tcp", "ucx"] {
        let ended = run(&mut job_on(backend, 2, "--as=500000000", "3000000"));
        all_were_refused(ended, 2, "ulimit -v");
    }
    // These would allocate it as a file, so the safe layer allocates instead.
    for backend in ["mpi", "ucx"] {
        let mut command = job_on(backend, 2, "--fsize=20000000 --as=500000000", "30000000");
        all_were_refused(run(command.env("UCX_TLS", "posix,self")), 2, "ulimit -v");
    }
    for backend in ["mpi", "ofi:shm", "ucx"] {
        run(&mut job_on(backend, 2, "--fsize=1000", "8")).with_status(1).saying("ulimit -f");
    }
    for (limit, name) in [("--nofile=12", "ulimit -n"), ("--data=10000000", "ulimit -d")] {
        for backend in ["mpi", "ofi:tcp", "ucx"] {
            run(&mut job_on(backend, 2, limit, "8")).with_status(1).saying(name);
        }
    }
}

#[test]
#[cfg(feature = "ucx")]
fn many_regions_on_ucx_take_few_descriptors() {
    let exhaust = |limit| run(job_on("ucx", 2, limit, "40000").env("UCX_TLS", "posix,self"));
    let ended = exhaust("--nofile=80").with_status(0);
    assert!(ended.out.is_empty(), "{ended:#?}");
    all_were_refused(exhaust("--nofile=36"), 2, "ulimit -n");
}
