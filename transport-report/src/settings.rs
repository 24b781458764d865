//! What the user has asked for.

use std::path::{self, PathBuf};

use transport_core::{Result, Settings};

pub(crate) const REPORT: &str = "TRANSPORT_REPORT";
pub(crate) const TRACE: &str = "TRANSPORT_TRACE";

/// The variables that this crate reads.
pub const SETTINGS: &[&str] = &[REPORT, TRACE];

/// Checks the values of [`SETTINGS`], without starting anything.
pub fn check_settings(settings: &Settings) -> Result<()> {
    Config::read(settings).map(drop)
}

/// Whether a world with these settings records its calls.
pub fn is_recording(settings: &Settings) -> bool {
    Config::read(settings).is_ok_and(|config| config.is_on())
}

pub(crate) enum Format {
    Text,
    Html(PathBuf),
    Json(PathBuf),
}

/// Its paths are absolute, since the program may change its directory.
pub(crate) struct Config {
    pub(crate) report: Option<Format>,
    pub(crate) trace: Option<PathBuf>,
}

impl Config {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let report = settings.parse(REPORT, "0, 1, FILE.html or FILE.json", |value| {
            let (path, name) = (path::absolute(value).ok()?, value.to_ascii_lowercase());
            match (value, name.rsplit_once('.')) {
                ("0", _) => Some(None),
                ("1", _) => Some(Some(Format::Text)),
                (_, Some((_, "html" | "htm"))) => Some(Some(Format::Html(path))),
                (_, Some((_, "json"))) => Some(Some(Format::Json(path))),
                _ => None,
            }
        })?;
        let report = report.flatten();
        let trace = settings.parse(TRACE, "0, or a file other than the report's", |value| {
            let path = path::absolute(value).ok().filter(|_| value != "1")?;
            let is_taken = report.as_ref().and_then(Format::path) == Some(&path);
            (!is_taken).then_some((value != "0").then_some(path))
        })?;
        Ok(Self { report, trace: trace.flatten() })
    }

    pub(crate) fn is_on(&self) -> bool {
        self.report.is_some() || self.trace.is_some()
    }
}

impl Format {
    pub(crate) fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::Text => None,
            Self::Html(path) | Self::Json(path) => Some(path),
        }
    }
}
