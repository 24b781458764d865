//! Checks that libfabric is installed, and records where if the loader would not look there.

use std::process::ExitCode;

fn main() -> ExitCode {
    let found = pkg_config::Config::new()
        .atleast_version("1.15")
        .cargo_metadata(false)
        .env_metadata(true)
        .print_system_libs(false)
        .probe("libfabric");
    match found {
        Ok(library) => {
            if let Some(directory) = library.link_paths.first() {
                println!("cargo::rustc-env=LIBFABRIC_DIRECTORY={}", directory.display());
            }
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!(
                "libfabric 1.15 or later was not found. Install libfabric-dev and pkg-config \
                 (Debian, Ubuntu) or libfabric-devel (Fedora, RHEL, SUSE, conda-forge), or add the \
                 directory of libfabric.pc to PKG_CONFIG_PATH.\n{error}"
            );
            ExitCode::FAILURE
        }
    }
}
