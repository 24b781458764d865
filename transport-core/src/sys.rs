//! What the safe layer asks of the operating system.

/// Names this machine, and this process's view of it. Processes share a node only if both match:
/// other namespaces can reach neither our descriptors nor our loopback.
pub(crate) fn host_identity() -> (String, String) {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let namespace = |kind| std::fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default();
    let view = format!("{name} {} {}", namespace("net").display(), namespace("pid").display());
    (boot.map_or(name, |id| id.trim().to_owned()), view)
}
