//! Choosing how a world starts.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use transport_bootstrap::{Hosted, Launcher, TimedBootstrap, report};

use transport_core::runtime::panic_text;

use crate::{
    Error, Result, Settings, World,
    backend::{Bootstrap, Startup, Transport},
    choice::{self, Choice},
    settings, simulated,
    start::{Registry, Starter},
    thread_job::{ThreadJob, say},
    wireup::{Source, Wireup},
};

const MAX_TEST_RANKS: usize = 4096;

/// Starts a world with other choices than the environment's.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    settings: Settings,
    declared: Vec<String>,
    registry: Registry,
    source: Source,
}

impl Builder {
    /// Begins with the `TRANSPORT_*` variables of the environment.
    pub fn new() -> Self {
        let (declared, registry, source) = Default::default();
        Self { settings: Settings::from_env(), declared, registry, source }
    }

    /// Chooses the backend, as `TRANSPORT_BACKEND` does.
    pub fn backend(self, name: &str) -> Self {
        self.set(choice::VARIABLE, name)
    }

    /// Overrides the variable `name`, such as `"TRANSPORT_TIMEOUT"`, for this world alone.
    pub fn set(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.settings.set(name, value);
        self
    }

    /// Declares `TRANSPORT_*` names that the program or its own backend reads, so that they draw
    /// no warning.
    pub fn declare(mut self, names: &[&str]) -> Self {
        self.declared.extend(names.iter().map(|&name| name.to_owned()));
        self
    }

    /// Adds a backend, which can then be chosen as `name` or `shm+name`. Every rank calls `start`.
    pub fn register(
        mut self,
        name: &str,
        start: impl Fn(&Startup) -> Result<Box<dyn Transport>> + Send + Sync + 'static,
    ) -> Self {
        self.registry.insert(name.to_owned(), Arc::new(start));
        self
    }

    /// Takes the ranks from a host runtime instead of a launcher.
    ///
    /// `allgather(mine, all)` must fill `all` with the block of each rank, in rank order, as
    /// `MPI_Allgather` does. It is called only while the world starts and ends.
    pub fn hosted(
        self,
        rank: usize,
        size: usize,
        allgather: impl Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.bootstrap(Arc::new(Hosted::new(rank, size, allgather)))
    }

    /// Takes the ranks from `bootstrap` instead of a launcher.
    pub fn bootstrap(self, bootstrap: Arc<dyn Bootstrap>) -> Self {
        Self { source: Source::Host(bootstrap), ..self }
    }

    /// Takes the ranks from the host's MPI communicator, named by its Fortran handle
    /// (`MPI_Comm_c2f`). MPI is neither started nor finalized, and any backend can follow.
    ///
    /// # Safety
    ///
    /// The handle must name a live communicator when the world starts. The host must not finalize
    /// MPI before the world has ended, and below `MPI_THREAD_MULTIPLE` must not call MPI while
    /// another thread is in a call on this world.
    #[cfg(feature = "mpi")]
    pub unsafe fn adopt_mpi(self, fortran_handle: i32) -> Self {
        Self { source: Source::Communicator(fortran_handle), ..self }
    }

    /// Checks the backend's name and every setting, without starting anything.
    pub fn check(&self) -> Result<()> {
        self.choice().map(drop)
    }

    fn choice(&self) -> Result<Choice<'_>> {
        let choice = self.named()?;
        settings::check(&self.settings).map(|()| choice)
    }

    fn named(&self) -> Result<Choice<'_>> {
        let registered: Vec<_> = self.registry.keys().map(String::as_str).collect();
        let name = self.settings.text(choice::VARIABLE).unwrap_or("auto");
        Choice::parse(name, &registered)
    }

    /// Starts the world. Collective. The host ends it with [`World::finalize`].
    pub fn init(&self) -> Result<World> {
        let choice = self.choice();
        let wireup = Wireup::open(&self.source, self.named().ok(), &self.settings);
        let wireup = wireup.map_err(|error| choice.clone().err().unwrap_or(error))?;
        let bootstrap = Arc::new(TimedBootstrap::new(wireup.bootstrap.clone(), &self.settings));
        if bootstrap.rank() == 0 {
            settings::warn_of_unknown(&self.settings, &self.declared);
        }
        let startup = Startup::discover(bootstrap, self.settings.clone())?;
        let starter = Starter { startup: &startup, wireup: &wireup, registry: &self.registry };
        start_world(starter.agree_and_start(choice)?, startup)
    }

    /// Starts the world, runs `program` on it, and finalizes it.
    ///
    /// If `program` fails or panics, this prints why and ends the whole job with status 1 or 101.
    /// Ranks that have nothing to add end silently. Only a failure to start or to finalize is
    /// returned.
    ///
    /// On the simulator, `program` runs once for each of `TRANSPORT_SIM_RANKS` ranks. This then
    /// returns rank 0's value, or the first failure.
    #[track_caller]
    pub fn run<T: Send>(&self, program: impl Fn(&World) -> Result<T> + Sync) -> Result<T> {
        if let Ok(choice @ Choice::Sim(_)) = self.choice() {
            if let Some(size) = Launcher::detect().size().filter(|&size| size > 1) {
                return Err(Error::Invalid(format!(
                    "{choice} runs all its ranks in one process, but {size} were started: start \
                     one, and set {}",
                    simulated::RANKS
                )));
            }
            return Ok(self.on_threads(simulated::ranks(&self.settings)?, program)?.swap_remove(0));
        }
        let world = self.init()?;
        let (status, how, error) = match catch_unwind(AssertUnwindSafe(|| program(&world))) {
            Ok(Ok(value)) => return finalize(world).map(|()| value),
            Ok(Err(error)) => (1, "failed", error),
            Err(panic) => (101, "panicked", Error::other(panic_text(&*panic))),
        };
        if report::should_print(&error, world.rank()) {
            say(format_args!("rank {} {how}: {error}", world.rank()));
        }
        world.abort(status)
    }

    /// Runs `program` on `ranks` threads, each a rank of a new world, and returns their values in
    /// rank order. Any number of tests can do so at once.
    ///
    /// A wait that outlasts `TRANSPORT_TIMEOUT`, here 60 seconds by default, is a failure. A rank
    /// that is still stuck in its own code after as long again ends the process.
    ///
    /// # Panics
    ///
    /// If any rank fails or panics, with the first such rank's number and text.
    #[track_caller]
    pub fn test<T: Send>(
        &self,
        ranks: usize,
        program: impl Fn(&World) -> Result<T> + Sync,
    ) -> Vec<T> {
        match self.try_test(ranks, program) {
            Ok(values) => values,
            Err(error) => panic!("{error}"),
        }
    }

    /// [`test`](Self::test), with the first failure as an error.
    #[track_caller]
    pub fn try_test<T: Send>(
        &self,
        ranks: usize,
        program: impl Fn(&World) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        if !(1..=MAX_TEST_RANKS).contains(&ranks) {
            return Err(Error::Invalid(format!(
                "a test has 1 to {MAX_TEST_RANKS} ranks, not {ranks}"
            )));
        }
        let timeout = self.settings.text("TRANSPORT_TIMEOUT").unwrap_or("60");
        self.clone().set("TRANSPORT_TIMEOUT", timeout).on_threads(ranks, program)
    }

    #[track_caller]
    fn on_threads<T: Send>(
        &self,
        ranks: usize,
        program: impl Fn(&World) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let job = ThreadJob::new();
        let values = match self.choice()? {
            Choice::Sim(model) => {
                settings::warn_of_unknown(&self.settings, &self.declared);
                simulated::run(model, ranks, &self.settings, |backend, startup| {
                    job.serve(startup.rank, || start_world(backend, startup), &program)
                })
            }
            _ => job.on_threads(ranks, self.settings.timeout()?, |place| {
                job.serve(place.rank(), || self.clone().bootstrap(place.clone()).init(), &program)
            }),
        };
        job.outcome(values)
    }
}

fn start_world(backend: Box<dyn Transport>, startup: Startup) -> Result<World> {
    let world = World::start(backend, startup)?;
    transport_report::start(&world).inspect_err(|error| world.fail(error.clone())).map(|()| world)
}

/// Keeps from `main`, which would print it, an error that only follows from a known failure.
#[track_caller]
fn finalize(world: World) -> Result<()> {
    world.clone().finalize().inspect_err(|error| {
        if report::may_be_effect(error) && !report::should_print(error, world.rank()) {
            world.abort(1);
        }
    })
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
