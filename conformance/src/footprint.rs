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

    /// Without the freed blocks that glibc keeps, which can pile up for a while as a leak does.
    pub(crate) fn in_use() -> Option<Self> {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it only gives back pages that are free. Its result says whether there were any.
        unsafe {
            libc::malloc_trim(0);
        }
        Self::now()
    }
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use std::hint::black_box;

    use super::Footprint;

    #[test]
    fn freed_blocks_are_not_in_use() {
        let memory = || Footprint::in_use().unwrap().memory;
        let before = memory();
        let mut blocks: Vec<_> = (0..1024).map(|_| black_box(vec![1_u8; 64 << 10])).collect();
        assert!(memory() > before + (48 << 20));
        // The last block keeps the heap from shrinking by itself.
        blocks.drain(..1023);
        let kept = memory().saturating_sub(before);
        assert!(kept < 16 << 20, "{kept} bytes");
    }
}
