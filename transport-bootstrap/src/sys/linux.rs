//! Binding and parent-death signals, which only Linux has.

use std::io;

use rustix::{
    process::{Signal, set_parent_process_death_signal},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

/// The CPUs that this process may use, with the hardware threads of each core together.
pub(crate) fn cores() -> Vec<Vec<usize>> {
    // A machine with more CPUs than a `CpuSet` holds goes unbound.
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let mut cores = std::collections::BTreeMap::<usize, Vec<usize>>::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let siblings = std::fs::read_to_string(path).unwrap_or_default();
        let first = siblings.trim().split([',', '-']).next().and_then(|first| first.parse().ok());
        cores.entry(first.unwrap_or(cpu)).or_default().push(cpu);
    }
    cores.into_values().collect()
}

/// Ties a new child to its parent's life, and to `cpus` if there are any. Does not allocate.
pub(super) fn confine(cpus: &[usize]) -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    if !cpus.is_empty() {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        sched_setaffinity(None, &set)?;
    }
    Ok(())
}
