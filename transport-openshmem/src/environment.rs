//! The specification's environment variables, and ours.

use std::env;

use transport::{Error, Result, Settings};

pub(crate) const BATCHING: &str = "TRANSPORT_SHMEM_BATCHING";

const DEFAULT_HEAP: usize = 1 << 30;

pub(crate) const HELP: &str = "\
SHMEM_VERSION             if set, prints the library's version at start-up
SHMEM_INFO                if set, prints this
SHMEM_DEBUG               if set, reports how symmetric memory is laid out
SHMEM_SYMMETRIC_SIZE      the most that a PE's heap may hold, such as 512M or 1.5G (default: 1G)
TRANSPORT_SHMEM_BATCHING  0 sends small puts and atomics one by one (default: 1)
TRANSPORT_BACKEND         auto, shm, mpi, ucx, ofi, ofi:PROVIDER or shm+X (default: auto)";

pub(crate) struct Environment {
    pub(crate) version: bool,
    pub(crate) info: bool,
    pub(crate) debug: bool,
    pub(crate) heap_limit: usize,
    pub(crate) batching: bool,
}

impl Environment {
    pub(crate) fn read() -> Result<Self> {
        let size = variable("SYMMETRIC_SIZE").map(|(name, value)| {
            let expected = "a number of bytes, perhaps followed by K, M, G or T".into();
            parse_size(&value).ok_or(Error::Setting { name, value, expected })
        });
        Ok(Self {
            version: variable("VERSION").is_some(),
            info: variable("INFO").is_some(),
            debug: variable("DEBUG").is_some(),
            heap_limit: size.transpose()?.unwrap_or(DEFAULT_HEAP),
            batching: Settings::from_env().flag(BATCHING)?.unwrap_or(true),
        })
    }
}

/// Its full name and its value. `SMA_` is the deprecated prefix.
fn variable(name: &str) -> Option<(String, String)> {
    ["SHMEM_", "SMA_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{name}");
        env::var_os(&name).map(|value| (name, value.to_string_lossy().into_owned()))
    })
}

/// The specification has whatever follows the unit ignored.
fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(['k', 'm', 'g', 't']).unwrap_or(text.len()));
    let power = unit.chars().next().and_then(|unit| "kmgt".find(unit)).map_or(0, |at| at + 1);
    let bytes = number.trim_end().parse::<f64>().ok()? * 1024_f64.powi(power as i32);
    (0.0..=isize::MAX as f64).contains(&bytes).then(|| bytes.ceil() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_the_specification_says() {
        let sizes = ["20m", "3.1M", "20kk", ".5m", " 2 GB ", "1e3", "0"].map(parse_size);
        assert_eq!(sizes, [20 << 20, 3_250_586, 20 << 10, 1 << 19, 2 << 30, 1000, 0].map(Some));
        for bad in ["", "-1", "1,5G", "M", "5x", "inf", "nan", "1e30"] {
            assert_eq!(parse_size(bad), None, "{bad}");
        }
    }
}
