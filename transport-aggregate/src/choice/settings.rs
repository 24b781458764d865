//! What the environment can ask.

use transport_core::{Result, Settings};

use super::{
    Kind, Profile, Strategy,
    options::{BUFFER, HOPS},
};

/// The variables that aggregation reads.
pub const SETTINGS: &[&str] = &[
    "TRANSPORT_AGGREGATE_MEMORY",
    "TRANSPORT_BUFFER",
    "TRANSPORT_HOPS",
    "TRANSPORT_PROFILE",
    "TRANSPORT_STRATEGY",
];

/// Fails if any of the [`SETTINGS`] has a bad value, or names a profile that cannot be read.
pub fn check_settings(settings: &Settings) -> Result<()> {
    Config::read(settings).map(drop)
}

/// A value for every kind, or for those that are named.
#[derive(Debug, Default, PartialEq)]
pub(super) struct ByKind<T>(Vec<(Option<Kind>, T)>);

impl<T: Copy> ByKind<T> {
    /// Reads `VALUE` or `KIND=VALUE`, several of them with commas between.
    fn parse(text: &str, value: impl Fn(&str) -> Option<T>) -> Option<Self> {
        let entry = |entry: &str| match entry.split_once('=') {
            Some((kind, text)) => Some((Some(kind.trim().parse().ok()?), value(text.trim())?)),
            None => Some((None, value(entry.trim())?)),
        };
        let entries: Vec<_> = text.split(',').map(entry).collect::<Option<_>>()?;
        let is_repeated = |at: usize| entries[..at].iter().any(|(kind, _)| *kind == entries[at].0);
        (!(0..entries.len()).any(is_repeated)).then_some(Self(entries))
    }

    pub(super) fn get(&self, kind: Kind) -> Option<T> {
        let find = |key| self.0.iter().find(|(kind, _)| *kind == key).map(|&(_, value)| value);
        find(Some(kind)).or(find(None))
    }
}

pub(super) struct Config {
    pub(super) strategy: ByKind<Strategy>,
    pub(super) buffer: ByKind<usize>,
    pub(super) hops: Option<usize>,
    pub(super) memory: Option<usize>,
    /// With the path that it came from.
    pub(super) profile: Option<(String, Profile)>,
}

impl Config {
    pub(super) fn read(settings: &Settings) -> Result<Self> {
        let or_list = "or a list of KIND=VALUE with commas between, where KIND is one of atomics, \
                       assignments, gathers, items";
        let expected = format!("one of auto, direct, buffered; {or_list}");
        let strategy = settings.parse("TRANSPORT_STRATEGY", expected, |text| {
            ByKind::parse(text, |name| name.parse().ok())
        })?;
        let expected =
            format!("a whole number from {} to {}; {or_list}", BUFFER.start(), BUFFER.end());
        let buffer = settings.parse("TRANSPORT_BUFFER", expected, |text| {
            ByKind::parse(text, |items| items.parse().ok().filter(|items| BUFFER.contains(items)))
        })?;
        let expected = "a number of bytes above 0, with an optional KiB, MiB or GiB";
        let path = settings.text("TRANSPORT_PROFILE");
        Ok(Self {
            strategy: strategy.unwrap_or_default(),
            buffer: buffer.unwrap_or_default(),
            hops: settings.number("TRANSPORT_HOPS", HOPS)?,
            memory: settings.parse("TRANSPORT_AGGREGATE_MEMORY", expected, bytes)?,
            profile: path
                .map(|path| Profile::load(path).map(|read| (path.into(), read)))
                .transpose()?,
        })
    }
}

fn bytes(text: &str) -> Option<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok()?;
    usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Result<Config> {
        Config::read(Settings::default().set(name, value))
    }

    #[test]
    fn a_named_kind_comes_before_the_general_value() {
        let strategy = read("TRANSPORT_STRATEGY", "atomics = direct, buffered").unwrap().strategy;
        assert_eq!(strategy.get(Kind::Atomics), Some(Strategy::Direct));
        assert_eq!(strategy.get(Kind::Gathers), Some(Strategy::Buffered));
        assert_eq!(read("TRANSPORT_BUFFER", "gathers=64").unwrap().buffer.get(Kind::Atomics), None);
        assert_eq!(read("TRANSPORT_AGGREGATE_MEMORY", "8 MiB").unwrap().memory, Some(8 << 20));
    }

    #[test]
    fn a_bad_value_is_refused_with_the_valid_ones() {
        for (name, value, valid) in [
            ("TRANSPORT_STRATEGY", "fast", "auto, direct, buffered"),
            ("TRANSPORT_STRATEGY", "puts=direct", "atomics, assignments"),
            ("TRANSPORT_BUFFER", "0", "1 to 1048576"),
            ("TRANSPORT_BUFFER", "4,096", "1 to 1048576"),
            ("TRANSPORT_HOPS", "4", "1 to 3"),
            ("TRANSPORT_AGGREGATE_MEMORY", "99999999999999GiB", "KiB, MiB"),
        ] {
            let text = read(name, value).err().unwrap().to_string();
            assert!(text.contains(name) && text.contains(valid), "{text}");
        }
    }
}
