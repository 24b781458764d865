//! The checked-in header against the source and the C test program.

use std::{env, fs, path::Path};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

fn generate() -> String {
    let config = cbindgen::Config::from_file(Path::new(CRATE).join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let mut header = Vec::new();
    builder.with_src(Path::new(CRATE).join("src/lib.rs")).generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_header_is_current() {
    let (path, header) = (Path::new(CRATE).join("include/transport.h"), generate());
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    let current = fs::read_to_string(&path).unwrap() == header;
    assert!(current, "run `UPDATE_HEADER=1 cargo test -p transport-capi`");
}

#[test]
fn the_c_program_calls_every_function() {
    let sources = fs::read_dir(Path::new(CRATE).join("tests/c")).unwrap();
    let program: String =
        sources.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let header = generate();
    let declared = header.lines().filter_map(|line| line.strip_prefix("transport_status "));
    let names: Vec<_> = declared.filter_map(|rest| Some(rest.split_once('(')?.0)).collect();
    assert!(names.contains(&"transport_put"), "found only {names:?}");
    let missing: Vec<_> =
        names.iter().filter(|name| !program.contains(&format!("{name}("))).collect();
    assert!(missing.is_empty(), "never called: {missing:?}");
}
