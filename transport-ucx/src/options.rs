//! The settings of this backend.

use transport_core::{Error, Result, Settings, backend::Startup};

use crate::capabilities::Traits;

const NO_TCP: &str = "TRANSPORT_NO_TCP";
const WATCH_PEERS: &str = "TRANSPORT_UCX_WATCH_PEERS";

/// The `TRANSPORT_*` variables that this backend reads. UCX reads its own `UCX_*` variables.
pub const SETTINGS: &[&str] = &[NO_TCP, WATCH_PEERS];

/// Reports a bad value in any of [`SETTINGS`], without loading UCX.
pub fn check_settings(settings: &Settings) -> Result<()> {
    Options::read(settings).map(drop)
}

pub(crate) struct Options {
    no_tcp: bool,
    watch_peers: Option<bool>,
}

impl Options {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let no_tcp = settings.flag(NO_TCP)?.unwrap_or(false);
        Ok(Self { no_tcp, watch_peers: settings.flag(WATCH_PEERS)? })
    }

    /// By default peers are watched only where that does not cost UCX's atomics.
    pub(crate) fn watches_peers(&self, version: &str) -> bool {
        self.watch_peers.unwrap_or_else(|| can_watch_atomics(version))
    }

    /// Refuses a worker that would need TCP to reach the other ranks, if the user forbids that.
    pub(crate) fn admit(&self, traits: &Traits, startup: &Startup) -> Result<()> {
        let one_node = (0..startup.size()).all(|peer| startup.is_local(peer));
        let only_tcp = traits.networks().next().is_some() && traits.networks().all(|n| n == "tcp");
        if self.no_tcp && only_tcp && !one_node {
            return Err(Error::Unavailable(format!(
                "{NO_TCP}=1 forbids falling back to TCP; UCX has no other network (see `ucx_info -d`)"
            )));
        }
        Ok(())
    }
}

/// Whether an endpoint that reports its peer's failure can do atomics. Under the protocols that
/// became the default in UCX 1.16 it cannot, and the first one breaks the endpoint.
pub(crate) fn can_watch_atomics(version: &str) -> bool {
    !has_new_protocols(version, std::env::var("UCX_PROTO_ENABLE").ok().as_deref())
}

fn has_new_protocols(version: &str, setting: Option<&str>) -> bool {
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(u32::MAX));
    match setting.map(str::to_ascii_lowercase).as_deref() {
        Some(setting) => !matches!(setting, "n" | "no" | "off" | "0"),
        None => (numbers.next(), numbers.next()) >= (Some(1), Some(16)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_protocols_follow_the_version_unless_the_user_chooses() {
        let by_default = |version| has_new_protocols(version, None);
        assert_eq!(["1.9.0", "1.15.0"].map(by_default), [false; 2]);
        assert_eq!(["1.16.0", "1.22.0", "2.0.0", "unknown"].map(by_default), [true; 4]);
        assert!(has_new_protocols("1.13.1", Some("y")) && !has_new_protocols("1.22.0", Some("N")));
    }
}
