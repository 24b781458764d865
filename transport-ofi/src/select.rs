//! Which providers to try, in which order, and on which device.

use transport_core::{Error, Result};

use crate::options::Options;

/// A provider and one of its devices.
#[derive(Debug, Clone, Default)]
pub(crate) struct Route {
    /// With any layers above it, as in `tcp;ofi_rxm`.
    pub(crate) provider: String,
    pub(crate) fabric: String,
    pub(crate) device: String,
    pub(crate) atomics: bool,
    pub(crate) ipv6: bool,
    pub(crate) down: bool,
}

/// What carries a provider's data, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Medium {
    Memory,
    Adapter,
    Sockets,
}

impl Route {
    /// The provider without its layers.
    pub(crate) fn core(&self) -> &str {
        self.provider.split(';').next().unwrap_or_default()
    }

    pub(crate) fn medium(&self) -> Medium {
        match self.core() {
            "shm" | "sm2" => Medium::Memory,
            "tcp" | "net" | "sockets" => Medium::Sockets,
            "psm3" if self.fabric.starts_with("TCP") || self.fabric.starts_with("UDP") => {
                Medium::Sockets
            }
            _ => Medium::Adapter,
        }
    }

    /// Ranks can talk if their routes have the same label.
    pub(crate) fn label(&self) -> String {
        let atomics = if self.atomics { "" } else { " without atomics" };
        format!("{}{}{atomics}", self.provider, if self.ipv6 { " on IPv6" } else { "" })
    }

    fn is_loopback(&self) -> bool {
        self.medium() == Medium::Sockets && matches!(self.device.as_str(), "lo" | "lo0")
    }
}

/// Where this rank is in its job.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Position {
    /// Its number among the ranks of its node.
    pub(crate) local_rank: usize,
    pub(crate) one_node: bool,
    pub(crate) loopback: bool,
}

/// Keeps one of `offers` for each provider that could serve the job, best first. `named` says
/// that the user chose the provider.
pub(crate) fn shortlist<T: AsRef<Route>>(
    mut offers: Vec<T>,
    named: bool,
    options: &Options,
    position: Position,
) -> Result<Vec<T>> {
    let mut keep = |wanted: &dyn Fn(&Route) -> bool, otherwise: &str| {
        let had = describe(offers.iter().map(T::as_ref));
        offers.retain(|offer| wanted(offer.as_ref()));
        match offers.is_empty() {
            true => Err(Error::Unavailable(format!("{otherwise}; libfabric offers {had}"))),
            false => Ok(()),
        }
    };
    if options.devices.is_empty() {
        // Ranks that share a machine stay off its real interfaces.
        let usable = |route: &Route| match route.medium() {
            Medium::Memory => position.one_node || named && position.loopback,
            Medium::Adapter => !route.down && !route.device.ends_with("-xrc"),
            Medium::Sockets => route.is_loopback() == position.loopback,
        };
        keep(&usable, "no device reaches every rank")?;
    } else {
        let missing =
            format!("TRANSPORT_OFI_DEVICES={} matches no device", options.devices.join(","));
        keep(&|route| options.devices.contains(&route.device), &missing)?;
    }
    if !named {
        // These are experimental, or link other providers as the user configures them.
        let general = |route: &Route| !matches!(route.core(), "sm2" | "lnx" | "ofi_mrail");
        keep(&general, "name a provider, as in ofi:PROVIDER")?;
    }
    if !named && options.no_tcp {
        let refusal = "TRANSPORT_NO_TCP=1 forbids falling back to TCP";
        keep(&|route| route.medium() != Medium::Sockets, refusal)?;
    }

    // The sort is stable, so the library's own preference decides the rest.
    offers.sort_by_key(|offer| {
        let route = offer.as_ref();
        (route.medium(), route.medium() == Medium::Sockets && route.core() != "tcp", route.ipv6)
    });
    let mut chosen = Vec::new();
    while let Some(first) = offers.first().map(|offer| offer.as_ref().clone()) {
        let alike = offers.extract_if(.., |offer| offer.as_ref().label() == first.label());
        let mut devices: Vec<T> = Vec::new();
        for offer in alike {
            let route = offer.as_ref();
            // Devices on different fabrics may not reach each other, unless the user says so.
            let connected = route.fabric == first.fabric || !options.devices.is_empty();
            if connected && devices.iter().all(|known| known.as_ref().device != route.device) {
                devices.push(offer);
            }
        }
        chosen.push(devices.swap_remove(position.local_rank % devices.len()));
    }
    Ok(chosen)
}

/// Lists providers with their devices, for an error.
pub(crate) fn describe<'a>(routes: impl Iterator<Item = &'a Route>) -> String {
    let mut names: Vec<_> =
        routes.map(|route| format!("{} on {}", route.core(), route.device)).collect();
    names.sort();
    names.dedup();
    if names.is_empty() { "nothing".into() } else { names.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLUSTER: Position = Position { local_rank: 0, one_node: false, loopback: false };
    const LAPTOP: Position = Position { local_rank: 0, one_node: true, loopback: true };
    const SOCKETS: &[&str] =
        &["sockets a eth0", "tcp;ofi_rxm l lo", "tcp;ofi_rxm a eth0", "tcp;ofi_rxm b docker0"];

    impl AsRef<Route> for Route {
        fn as_ref(&self) -> &Route {
            self
        }
    }

    /// Each line is `provider fabric device [down]`.
    fn choose(lines: &[&str], options: &Options, position: Position) -> Result<Vec<String>> {
        let route = |line: &&str| {
            let mut words = line.split(' ').map(str::to_owned);
            let [provider, fabric, device] = [(); 3].map(|()| words.next().unwrap());
            Route { provider, fabric, device, down: words.next().is_some(), ..Route::default() }
        };
        let chosen = shortlist(lines.iter().map(route).collect(), false, options, position)?;
        Ok(chosen.iter().map(|route| format!("{} {}", route.core(), route.device)).collect())
    }

    #[test]
    fn memory_then_adapters_then_tcp_and_loopback_only_for_a_local_job() {
        let all = [SOCKETS, &["verbs;ofi_rxm ib mlx5_0", "shm shm shm"]].concat();
        let chosen = |position| choose(&all, &Options::default(), position).unwrap();
        assert_eq!(chosen(LAPTOP), ["shm shm", "verbs mlx5_0", "tcp lo"]);
        assert_eq!(chosen(CLUSTER), ["verbs mlx5_0", "tcp eth0", "sockets eth0"]);
    }

    #[test]
    fn ranks_spread_over_the_live_adapters_of_one_fabric_or_over_those_named() {
        let all = ["cxi f cxi0", "cxi f cxi0", "cxi f cxi1 down", "cxi f cxi2", "cxi other cxi3"];
        let spread = |options: Options| {
            let at = |local_rank| Position { local_rank, ..CLUSTER };
            [0, 1, 2].map(|rank| choose(&all, &options, at(rank)).unwrap().remove(0))
        };
        assert_eq!(spread(Options::default()), ["cxi cxi0", "cxi cxi2", "cxi cxi0"]);
        let devices = vec!["cxi2".into(), "cxi3".into()];
        let named = Options { devices, ..Options::default() };
        assert_eq!(spread(named), ["cxi cxi2", "cxi cxi3", "cxi cxi2"]);
    }

    #[test]
    fn loopback_is_never_offered_to_another_host() {
        let error = choose(&["tcp l lo", "shm shm shm"], &Options::default(), CLUSTER).unwrap_err();
        let expected = "no device reaches every rank; libfabric offers shm on shm, tcp on lo";
        assert_eq!(error.to_string(), expected);
    }
}
