//! From a backend's name to the running backend.

use std::{collections::BTreeMap, sync::Arc};

use transport_core::{census::Census, rdma::Devices};

use crate::{
    Error, Result,
    backend::{Startup, Transport},
    choice::{BUILT_IN, Choice, Network},
    survey::{Survey, explain},
    wireup::Wireup,
};

type Started = Result<Box<dyn Transport>>;

/// The backends that a program has registered, by name.
pub(crate) type Registry = BTreeMap<String, Arc<dyn Fn(&Startup) -> Started + Send + Sync>>;

/// Starts the built-in backend `name`, for a registered backend that wraps one. Collective.
///
/// MPI and the simulator bring their own ranks, so they cannot be started this way.
pub fn start_backend(name: &str, startup: &Startup) -> Result<Box<dyn Transport>> {
    let wireup = Wireup::without_mpi(startup.bootstrap.clone());
    let choice = Choice::parse(name, &[])?;
    let census = Census::take(startup, Ok(Survey::mine(startup).into()))?;
    let lines = census.values().map(|(rank, line)| (rank, String::from_utf8_lossy(line).into()));
    Starter { startup, wireup: &wireup, registry: &Registry::new() }
        .start(choice, &Survey::read(&Vec::from_iter(lines)))
}

pub(crate) struct Starter<'a> {
    pub(crate) startup: &'a Startup,
    pub(crate) wireup: &'a Wireup,
    pub(crate) registry: &'a Registry,
}

impl Starter<'_> {
    /// Starts `choice` if it is every rank's. Any rank's error is an error on all.
    pub(crate) fn agree_and_start(&self, choice: Result<Choice<'_>>) -> Started {
        let describe = |choice| match choice {
            Choice::Auto => {
                let names: Vec<_> = self.candidates().iter().map(Choice::to_string).collect();
                format!("auto (among {})", names.join(", "))
            }
            choice => choice.to_string(),
        };
        // The survey rides on the same exchange, as a second line.
        let lines = |choice| format!("{}\n{}", describe(choice), Survey::mine(self.startup)).into();
        let census = Census::take(self.startup, choice.clone().map(lines))?;
        let split = |(rank, lines)| {
            let lines = String::from_utf8_lossy(lines);
            let (chosen, surveyed) = lines.rsplit_once('\n').unwrap_or_default();
            ((rank, chosen.to_owned()), (rank, surveyed.to_owned()))
        };
        let (chosen, surveyed): (Vec<_>, Vec<_>) = census.values().map(split).unzip();
        let (_, first) = &chosen[0];
        if let Some((rank, other)) = chosen.iter().find(|(_, theirs)| theirs != first) {
            return Err(Error::Mismatch(format!(
                "ranks disagree: rank 0 chose the backend {first}, but rank {rank} chose {other}"
            )));
        }
        self.start(choice?, &Survey::read(&surveyed))
    }

    fn start(&self, choice: Choice<'_>, survey: &Survey) -> Started {
        let choices = if choice == Choice::Auto { self.candidates() } else { vec![choice] };
        let mut refusals = Vec::new();
        for (candidate, devices) in survey.attempts(&choices) {
            // Each starts on all ranks or on none, so all end with the same.
            match self.attempt(candidate, devices) {
                Ok(backend) => {
                    survey.warn_if_unused(self.startup, &*backend, devices, &refusals);
                    return Ok(backend);
                }
                Err(error @ (Error::PeerFailed { .. } | Error::Timeout { .. })) => {
                    return Err(error);
                }
                Err(error) if choice != Choice::Auto && devices == Devices::Any => {
                    return Err(error);
                }
                Err(error) => refusals.push((candidate, error)),
            }
        }
        let reasons = match refusals.is_empty() {
            true => {
                "ranks on several nodes need the feature `ofi` or `ucx`, or the feature `mpi` with \
                     the backend shm+mpi"
                    .into()
            }
            false => explain(&refusals),
        };
        Err(Error::Unavailable(format!("no backend can start: {reasons}")))
    }

    fn attempt(&self, choice: Choice<'_>, devices: Devices) -> Started {
        tracing::debug!(rank = self.startup.rank, %choice, ?devices, "starting a backend");
        match choice {
            Choice::Auto => self.agree_and_start(Ok(choice)),
            Choice::Plain(network) => self.network(network, devices),
            #[cfg(feature = "shm")]
            Choice::Shm => transport_shm::start(self.startup),
            #[cfg(feature = "shm")]
            Choice::ShmAnd(network) => {
                transport_shm::compose(self.startup, self.network(network, devices)?)
            }
            #[cfg(not(feature = "shm"))]
            Choice::Shm | Choice::ShmAnd(_) => Err(choice.lacks("shm")),
            Choice::Sim(_) => Err(Error::Invalid(format!(
                "the ranks of {choice} are threads of one process: start them with `run` or `test`"
            ))),
        }
    }

    #[cfg_attr(not(any(feature = "ofi", feature = "ucx")), expect(unused_variables))]
    fn network(&self, network: Network<'_>, devices: Devices) -> Started {
        match network {
            #[cfg(feature = "ofi")]
            Network::Ofi(provider) => transport_ofi::start(self.startup, provider, devices),
            #[cfg(feature = "ucx")]
            Network::Ucx => transport_ucx::start(self.startup, devices),
            #[cfg(feature = "mpi")]
            Network::Mpi => match &self.wireup.mpi {
                Some(session) => session.start(self.startup),
                None => Err(Error::Invalid(
                    "the backend mpi takes its ranks from MPI's launcher or an adopted \
                     communicator, not from threads or a host's allgather"
                        .into(),
                )),
            },
            Network::Outside(name) => self.registry[name](self.startup),
            #[cfg(not(all(feature = "ofi", feature = "ucx", feature = "mpi")))]
            _ => Err(Choice::Plain(network).lacks(&network.to_string())),
        }
    }

    /// What `auto` may choose, best first.
    fn candidates(&self) -> Vec<Choice<'static>> {
        let shm = cfg!(feature = "shm");
        if shm && self.startup.nodes.iter().all(|&node| node == 0) {
            return vec![Choice::Shm];
        }
        let usable = |&network: &Network<'_>| match network {
            Network::Mpi => self.wireup.is_through_mpi(),
            _ => network.is_compiled_in(),
        };
        let networks = BUILT_IN.into_iter().filter(usable);
        networks.map(if shm { Choice::ShmAnd } else { Choice::Plain }).collect()
    }
}
