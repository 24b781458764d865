//! Joins messages, windows and groups into a [`Transport`].

use std::sync::Arc;

use transport_core::{
    Error, Result,
    backend::{
        Bootstrap, Capabilities, Exposure, Group, Members, Scope, Startup, Transport, Window,
    },
};

use crate::{
    bootstrap::Shared,
    capabilities::{Engine, Version, describe},
    expose::Windows,
    ffi::Comm,
    group::MpiGroup,
    messages::Messages,
    teams::{Team, Teams},
};

pub(crate) struct Backend {
    teams: Arc<Teams>,
    /// `None` if this world makes none.
    windows: Option<Windows>,
    allocated: Capabilities,
    attached: Capabilities,
}

impl Backend {
    /// `comm` must be live.
    pub(crate) unsafe fn start(
        session: Arc<Shared>,
        comm: Comm,
        startup: &Startup,
    ) -> Result<Self> {
        let version = Version::get()?;
        let wanted = version.wants_windows(&startup.settings);
        let wanted = startup.exchange(wanted.map(|wanted| vec![u8::from(wanted)]))?;

        // SAFETY: the copy lives until `finalize` has closed the messages.
        let teams = unsafe {
            let comm = session.library.duplicate(comm)?;
            Messages::open(&session.library, comm, startup.size())
                .and_then(|messages| Teams::new(session, comm, startup.size(), messages))
        };
        startup.exchange(teams.as_ref().map(|_| Vec::new()).map_err(Error::clone))?;
        let teams = Arc::new(teams?);

        let mut windows = None;
        let mut engines = [None::<Engine>; 2];
        if wanted.iter().all(|answer| answer == &[1]) {
            engines = windows.insert(Windows::new(Arc::clone(&teams), startup)?).probe()?;
        }
        let [allocated, attached] = engines.map(|engine| {
            let mut capabilities =
                describe(&version, engine, startup.ranks_on_machine == startup.size());
            capabilities.any_thread = teams.library().only_thread.is_none();
            capabilities.progress_thread = teams.library().is_unattended;
            capabilities
        });
        tracing::debug!(library = allocated.library, ?engines, "started the MPI backend");
        Ok(Self { teams, windows, allocated, attached })
    }
}

// SAFETY: messages come only from the ranks of our private communicator.
unsafe impl Transport for Backend {
    fn capabilities(&self, scope: Scope) -> Capabilities {
        if scope.attached { &self.attached } else { &self.allocated }.clone()
    }

    fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        self.teams.receiver.messages.send(self.teams.library(), peer, parts)
    }

    fn sending(&self, peer: usize) -> bool {
        self.teams.receiver.messages.sending(peer)
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        self.teams.receiver.progress(self.teams.library(), deliver)
    }

    unsafe fn expose(&self, exposure: &Exposure<'_>) -> Result<Option<Box<dyn Window>>> {
        let Some(windows) = &self.windows else { return Ok(None) };
        // SAFETY: the caller vouches for attached memory.
        let window =
            unsafe { windows.expose(exposure.members.into(), exposure.bytes, exposure.storage) }?;
        Ok(window.map(|window| Box::new(window) as _))
    }

    fn group(&self, members: Members<'_>) -> Result<Option<Box<dyn Group>>> {
        let group = MpiGroup::create(&self.teams, &Team::from(members))?;
        Ok(group.map(|group| Box::new(group) as _))
    }

    fn finalize(&self) -> Result<()> {
        self.teams.receiver.messages.close(self.teams.library())?;
        self.teams.close()?;
        self.teams.session.lease.end(true);
        Ok(())
    }

    fn abort(&self, status: i32) {
        self.teams.session.abort(status);
    }
}
