//! Checks that UCX is installed, and remembers where if the loader would not look there.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The documentation builder has no UCX, and the checked-in bindings need none.
    if std::env::var_os("DOCS_RS").is_some() {
        return;
    }
    let mut probe = pkg_config::Config::new();
    probe.atleast_version("1.13").cargo_metadata(false).print_system_libs(false);
    match probe.probe("ucx") {
        Ok(ucx) => {
            if let Some(private) = ucx.link_paths.first() {
                println!("cargo::rustc-env=UCX_SYS_LIBRARY_DIR={}", private.display());
            }
        }
        Err(error) => {
            eprintln!("{error}");
            println!(
                "cargo::error=UCX 1.13 or later was not found. Install libucx-dev (Debian, Ubuntu) \
                 or ucx-devel (Fedora, RHEL) and pkg-config, or add the directory that holds \
                 ucx.pc to PKG_CONFIG_PATH."
            );
        }
    }
}
