//! Gives the shared library the name that it is installed under.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let major = env!("CARGO_PKG_VERSION_MAJOR");
    let name = match std::env::var("CARGO_CFG_TARGET_VENDOR").as_deref() {
        Ok("apple") => format!("-install_name,@rpath/libtransport.{major}.dylib"),
        _ => format!("-soname,libtransport.so.{major}"),
    };
    println!("cargo::rustc-cdylib-link-arg=-Wl,{name}");
}
