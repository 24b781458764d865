//! The settings of all crates together.

use crate::{Result, Settings, backend::warn, choice, simulated};

type Check = fn(&Settings) -> Result<()>;

/// Each crate's variables, and its check of their values.
const READERS: &[(&[&str], Check)] = &[
    (&[choice::VARIABLE], |_| Ok(())),
    (&[simulated::RANKS], |settings| simulated::ranks(settings).map(drop)),
    (transport_core::SETTINGS, transport_core::check_settings),
    (transport_aggregate::SETTINGS, transport_aggregate::check_settings),
    (transport_bootstrap::SETTINGS, |_| Ok(())),
    (transport_report::SETTINGS, transport_report::check_settings),
    #[cfg(feature = "mpi")]
    (transport_mpi::SETTINGS, transport_mpi::check_settings),
    #[cfg(feature = "ofi")]
    (transport_ofi::SETTINGS, transport_ofi::check_settings),
    #[cfg(feature = "sim")]
    (transport_sim::SETTINGS, transport_sim::check_settings),
    #[cfg(feature = "ucx")]
    (transport_ucx::SETTINGS, transport_ucx::check_settings),
];

/// Refuses a bad value, even in a setting that this run will not use.
pub(crate) fn check(settings: &Settings) -> Result<()> {
    READERS.iter().try_for_each(|(_, check)| check(settings))
}

pub(crate) fn warn_of_unknown(settings: &Settings, declared: &[String]) {
    let known = |name: &&str| {
        READERS.iter().any(|(names, _)| names.contains(name)) || declared.iter().any(|d| d == name)
    };
    for name in settings.names().filter(|name| !known(name)) {
        warn(format_args!("{name} is not a setting that this build knows, so it has no effect"));
    }
}
