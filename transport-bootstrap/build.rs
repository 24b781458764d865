//! Compiles the PMIx shim against the site's own headers.

fn main() {
    println!("cargo::rerun-if-changed=src/pmix/shim.c");
    #[cfg(feature = "pmix")]
    {
        let probe = |link| {
            let found = pkg_config::Config::new().cargo_metadata(link).probe("pmix");
            found.unwrap_or_else(|error| {
                panic!(
                    "the feature `pmix` needs PMIx: install libpmix-dev (Debian) or pmix-devel \
                     (Fedora), or add its prefix to PKG_CONFIG_PATH\n{error}"
                )
            })
        };
        let headers = probe(false).include_paths;
        cc::Build::new().file("src/pmix/shim.c").includes(headers).compile("transport_pmix");
        // The library must follow the shim on the linker's command line.
        probe(true);
    }
}
