//! Trying every backend's adapters before any socket, and saying so if none is used.

use transport_core::rdma::{self, Devices};

use crate::{
    Error,
    backend::{Scope, Startup, Transport, warn},
    choice::{Choice, Network},
};

/// What the ranks know of the job's adapters before a backend starts.
pub(crate) struct Survey {
    /// The first rank that has adapters, and their names. A job on one node needs none.
    first: Option<(usize, String)>,
    /// Whether the MPI that the ranks met through drives one on every rank.
    in_use: bool,
}

impl Survey {
    /// This rank's line: whether it drives an adapter already, and its adapters' names.
    pub(crate) fn mine(startup: &Startup) -> String {
        if startup.nodes.iter().all(|&node| node == 0) {
            return "0".into();
        }
        let mut names: Vec<_> = rdma::adapters().into_iter().map(|adapter| adapter.name).collect();
        names.dedup();
        let in_use = !names.is_empty() && rdma::is_any_in_use();
        format!("{}{}", u8::from(in_use), names.join(", "))
    }

    /// From each different line, after the first rank that has it.
    pub(crate) fn read(lines: &[(usize, String)]) -> Self {
        let names = |(rank, line): &(usize, String)| Some((*rank, line.get(1..)?.to_owned()));
        Self {
            first: lines.iter().filter_map(names).find(|(_, names)| !names.is_empty()),
            in_use: lines.iter().all(|(_, line)| line.starts_with('1')),
        }
    }

    /// What to try, in order, given `choices` that are best first.
    pub(crate) fn attempts<'a>(&self, choices: &[Choice<'a>]) -> Vec<(Choice<'a>, Devices)> {
        let mut attempts = Vec::new();
        for &choice in choices {
            match choice {
                Choice::Plain(Network::Ofi(None) | Network::Ucx)
                | Choice::ShmAnd(Network::Ofi(None) | Network::Ucx)
                    if self.first.is_some() =>
                {
                    attempts.extend([(choice, Devices::Adapters), (choice, Devices::Sockets)]);
                }
                _ => attempts.push((choice, Devices::Any)),
            }
        }
        attempts.sort_by_key(|&(_, devices)| match devices {
            Devices::Adapters => 0,
            Devices::Any if self.in_use => 1,
            Devices::Sockets => 2,
            Devices::Any => 3,
        });
        attempts
    }

    /// One line for the whole job, if `backend` has left the adapters idle.
    pub(crate) fn warn_if_unused(
        &self,
        startup: &Startup,
        backend: &dyn Transport,
        devices: Devices,
        refusals: &[(Choice<'_>, Error)],
    ) {
        let Some((_, names)) = self.first.as_ref().filter(|(rank, _)| *rank == startup.rank) else {
            return;
        };
        let used = backend.capabilities(Scope::default());
        // A host's MPI may be the one that holds the adapter.
        let on_sockets = ["tcp", "net", "sockets"]
            .contains(&used.provider.split(';').next().unwrap_or_default());
        let unused = match devices {
            Devices::Adapters => false,
            Devices::Sockets => true,
            Devices::Any => on_sockets || !rdma::is_any_in_use(),
        };
        if unused {
            let why = if refusals.is_empty() {
                String::new()
            } else {
                format!(": {}", explain(refusals))
            };
            let (backend, provider) = (used.backend, used.provider);
            warn(format_args!(
                "the adapter {names} is not used; the job runs on {backend} ({provider}){why}"
            ));
        }
    }
}

/// Each reason, after the backend that it stopped.
pub(crate) fn explain(refusals: &[(Choice<'_>, Error)]) -> String {
    Vec::from_iter(refusals.iter().map(|(choice, error)| format!("{choice}: {error}"))).join("; ")
}
