//! The settings that the safe layer reads.

use std::time::Duration;

use crate::{
    backend::{AtomicCost, Capabilities, Scalar, Site},
    error::Result,
    settings::Settings,
};

/// The variables that this crate reads.
pub const SETTINGS: &[&str] = &[
    "TRANSPORT_ATOMICS",
    "TRANSPORT_CHECK",
    "TRANSPORT_COUNTERS",
    "TRANSPORT_EAGER_KEYS",
    "TRANSPORT_MAX_TRANSFER",
    "TRANSPORT_NODES",
    "TRANSPORT_PROGRESS",
    "TRANSPORT_REPRODUCIBLE",
    "TRANSPORT_SLEEP_AFTER",
    "TRANSPORT_SLEEP_LIMIT",
    "TRANSPORT_TIMEOUT",
    "TRANSPORT_WARN_AFTER",
    "TRANSPORT_WARN_UNRECEIVED",
];

/// Checks the values of [`SETTINGS`], without starting anything.
pub fn check_settings(settings: &Settings) -> Result<()> {
    settings.number("TRANSPORT_NODES", 1..=u32::MAX)?;
    Config::read(settings).map(drop)
}

/// Who drives progress for a future that is not ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    /// The future itself, by asking to be polled again.
    Calls,
    Host,
    Thread,
}

/// How long a wait spins before it sleeps.
#[derive(Debug, Clone, Copy)]
pub(super) enum SleepAfter {
    Default,
    /// This holds even where it delays peers.
    Given(Duration),
    Never,
}

impl SleepAfter {
    fn read(settings: &Settings) -> Result<Self> {
        const NAME: &str = "TRANSPORT_SLEEP_AFTER";
        let otherwise = if settings.text(NAME).is_some() { Self::Never } else { Self::Default };
        Ok(settings.seconds(NAME, None)?.map_or(otherwise, Self::Given))
    }
}

/// Whether ranks may sleep. If not, a library is spared the cost of being able to wake them.
pub fn sleeps(settings: &Settings) -> bool {
    !matches!(SleepAfter::read(settings), Ok(SleepAfter::Never))
}

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) atomics: Option<AtomicCost>,
    pub(crate) check: bool,
    pub(crate) counters: bool,
    /// A team of more members fetches each key when it is first used.
    pub(crate) eager_keys: usize,
    pub(crate) max_transfer: usize,
    pub(crate) driver: Driver,
    /// What these lead to is for `transport-report` to say.
    pub(crate) reports: bool,
    pub(crate) traces: bool,
    pub(crate) reproducible: bool,
    pub(super) sleep_after: SleepAfter,
    pub(super) sleep_limit: Duration,
    pub(crate) timeout: Option<Duration>,
    pub(crate) warn_after: Option<Duration>,
    pub(crate) warn_unreceived: Option<usize>,
}

impl Config {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let drivers =
            [("calls", Driver::Calls), ("host", Driver::Host), ("thread", Driver::Thread)];
        let max_transfer = settings.number("TRANSPORT_MAX_TRANSFER", 8..=usize::MAX)?;
        let expected = "a number of bytes, KiB, MiB or GiB, or 0 for never";
        let unreceived = settings.parse("TRANSPORT_WARN_UNRECEIVED", expected, |text| {
            parse_size::Config::new().with_binary().parse_size(text).ok()?.try_into().ok()
        })?;
        let expected = "a number of seconds from 0.0001 to 86400";
        let sleep_limit = settings.parse("TRANSPORT_SLEEP_LIMIT", expected, |text| {
            text.parse().ok().filter(|seconds| (1e-4..=86400.0).contains(seconds))
        })?;
        Ok(Self {
            atomics: AtomicCost::from_settings(settings)?,
            check: settings.flag("TRANSPORT_CHECK")?.unwrap_or(cfg!(debug_assertions)),
            counters: settings.flag("TRANSPORT_COUNTERS")?.unwrap_or(false),
            eager_keys: settings.number("TRANSPORT_EAGER_KEYS", 1..=usize::MAX)?.unwrap_or(32),
            max_transfer: max_transfer.unwrap_or(usize::MAX),
            driver: settings.choice("TRANSPORT_PROGRESS", &drivers)?.unwrap_or(Driver::Calls),
            reports: settings.text("TRANSPORT_REPORT").is_some_and(|value| value != "0"),
            traces: settings.text("TRANSPORT_TRACE").is_some_and(|value| value != "0"),
            reproducible: settings.flag("TRANSPORT_REPRODUCIBLE")?.unwrap_or(false),
            sleep_after: SleepAfter::read(settings)?,
            sleep_limit: Duration::from_secs_f64(sleep_limit.unwrap_or(0.1)),
            timeout: settings.timeout()?,
            warn_after: settings.warn_after()?,
            warn_unreceived: Some(unreceived.unwrap_or(64 << 20)).filter(|&bytes| bytes > 0),
        })
    }

    /// The settings on which ranks must agree, because they change the protocol.
    pub(crate) fn shared(&self) -> String {
        let if_on = |is_on, text| if is_on { text } else { "" };
        format!(
            "{}{}TRANSPORT_EAGER_KEYS={}, TRANSPORT_CHECK={} and TRANSPORT_REPRODUCIBLE={}",
            if_on(self.reports, "TRANSPORT_REPORT, "),
            if_on(self.traces, "TRANSPORT_TRACE, "),
            self.eager_keys,
            u8::from(self.check),
            u8::from(self.reproducible)
        )
    }

    /// The backend's claims, corrected by the user.
    pub(crate) fn apply(&self, mut capabilities: Capabilities) -> Capabilities {
        capabilities.max_transfer = capabilities.max_transfer.clamp(1, self.max_transfer);
        capabilities.max_atomic_count = capabilities.max_atomic_count.max(1);
        capabilities.progress_thread &= capabilities.any_thread && !capabilities.modelled;
        let Some(cost) = self.atomics else { return capabilities };
        for &scalar in Scalar::ALL {
            for op in scalar.ops().each() {
                if !matches!(capabilities.atomic(scalar, op).site, Site::Owner | Site::Cpu) {
                    capabilities.set_atomics(scalar, op.into(), cost);
                }
            }
        }
        capabilities
    }
}
