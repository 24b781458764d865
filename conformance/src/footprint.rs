//! What this process holds, where the system says.

use std::fs;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Footprint {
    pub(crate) descriptors: usize,
    pub(crate) mappings: usize,
    /// Resident bytes.
    pub(crate) memory: usize,
}

impl Footprint {
    pub(crate) fn now() -> Option<Self> {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
        Some(Self {
            descriptors: fs::read_dir("/proc/self/fd").ok()?.count(),
            mappings: fs::read_to_string("/proc/self/maps").ok()?.lines().count(),
            memory: resident.split_whitespace().next()?.parse::<usize>().ok()? * 1024,
        })
    }
}
