//! The names of backends.

use std::fmt;

use crate::{Error, Result};

pub(crate) const VARIABLE: &str = "TRANSPORT_BACKEND";

const NAMES: &str = "auto, shm, mpi, ucx, ofi, ofi:PROVIDER, sim:MODEL, shm+mpi, shm+ucx, shm+ofi";

/// A backend, as the user named it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Choice<'a> {
    Auto,
    Shm,
    Sim(&'a str),
    Plain(Network<'a>),
    ShmAnd(Network<'a>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Network<'a> {
    Ofi(Option<&'a str>),
    Ucx,
    Mpi,
    /// One that the program registered.
    Outside(&'a str),
}

impl<'a> Choice<'a> {
    /// Reads `name`, given the names that are `registered`, and checks that it is compiled in.
    pub(crate) fn parse(name: &'a str, registered: &[&str]) -> Result<Self> {
        let network = |name: &'a str| match name.split_once(':') {
            _ if registered.contains(&name) => Some(Network::Outside(name)),
            Some(("ofi", provider)) if !provider.is_empty() => Some(Network::Ofi(Some(provider))),
            _ => BUILT_IN.into_iter().find(|network| network.to_string() == name),
        };
        let choice = network(name).map(Self::Plain).or_else(|| match name {
            "auto" => Some(Self::Auto),
            "shm" => Some(Self::Shm),
            _ => name
                .strip_prefix("sim:")
                .map(Self::Sim)
                .or_else(|| network(name.strip_prefix("shm+")?).map(Self::ShmAnd)),
        });
        let choice = choice.ok_or_else(|| Error::Setting {
            name: VARIABLE.into(),
            value: name.into(),
            expected: format!("one of {}", [&[NAMES], registered].concat().join(", ")),
        })?;
        choice.require_features().map(|()| choice)
    }

    pub(crate) fn require_features(self) -> Result<()> {
        let (shm, sim) = (("shm", cfg!(feature = "shm")), ("sim", cfg!(feature = "sim")));
        let needed = match self {
            Self::Auto => vec![],
            Self::Shm => vec![shm],
            Self::Sim(_) => vec![sim],
            Self::Plain(network) => vec![network.feature()],
            Self::ShmAnd(network) => vec![shm, network.feature()],
        };
        needed.iter().find(|(_, on)| !on).map_or(Ok(()), |(feature, _)| Err(self.lacks(feature)))
    }

    pub(crate) fn lacks(self, feature: &str) -> Error {
        Error::Unavailable(format!(
            "the backend {self} is not compiled in: enable the feature `{feature}`"
        ))
    }

    #[cfg(feature = "mpi")]
    pub(crate) fn uses_mpi(self) -> bool {
        matches!(self, Self::Plain(Network::Mpi) | Self::ShmAnd(Network::Mpi))
    }
}

/// In the order that `auto` tries them.
pub(crate) const BUILT_IN: [Network<'static>; 3] = [Network::Ofi(None), Network::Ucx, Network::Mpi];

impl Network<'_> {
    /// The feature that it needs, and whether that is on.
    fn feature(self) -> (&'static str, bool) {
        match self {
            Self::Ofi(_) => ("ofi", cfg!(feature = "ofi")),
            Self::Ucx => ("ucx", cfg!(feature = "ucx")),
            Self::Mpi => ("mpi", cfg!(feature = "mpi")),
            Self::Outside(_) => ("", true),
        }
    }

    pub(crate) fn is_compiled_in(self) -> bool {
        self.feature().1
    }
}

impl fmt::Display for Network<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ofi(Some(provider)) => write!(f, "ofi:{provider}"),
            Self::Outside(name) => f.write_str(name),
            _ => f.write_str(self.feature().0),
        }
    }
}

impl fmt::Display for Choice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Shm => f.write_str("shm"),
            Self::Sim(model) => write!(f, "sim:{model}"),
            Self::Plain(network) => network.fmt(f),
            Self::ShmAnd(network) => write!(f, "shm+{network}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_name_is_read_back_or_names_its_feature() {
        for name in ["auto", "shm", "mpi", "ucx", "ofi", "ofi:tcp", "sim:aries", "shm+ofi:tcp"] {
            match Choice::parse(name, &[]) {
                Ok(choice) => assert_eq!(choice.to_string(), name),
                Err(error) => assert!(error.to_string().contains("enable the feature"), "{error}"),
            }
        }
    }

    #[test]
    fn an_unknown_name_lists_the_valid_ones() {
        for name in ["tcp", "ofi:", "shm+", "shm+shm", "shm+sim:aries", "ucx:rc", "SHM"] {
            let error = Choice::parse(name, &["mine"]).unwrap_err().to_string();
            assert!(error.contains(name) && error.ends_with("shm+ofi, mine"), "{error}");
        }
    }
}
