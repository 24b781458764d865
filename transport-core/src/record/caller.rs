//! Which of the user's calls a thread is in. Of nested calls, the outermost counts.

use std::{cell::Cell, fmt, marker::PhantomData, panic::Location, sync::Arc, time::Duration};

use super::{Figures, Kind, Route};
use crate::{engine::Engine, error::Result, team::Team, world::World};

thread_local!(static CURRENT: Cell<Option<Caller>> = const { Cell::new(None) });

/// What another language adds to the library: its own call sites, and its way to end a wait.
pub trait Binding: Sync {
    /// A number for the place in the user's program from which this thread has called, or else 0.
    fn locate(&self) -> usize;

    /// That place as the user would write it, such as `main.c:12`.
    fn describe(&self, site: usize) -> String;

    /// Called again and again while a blocking call is idle. An error fails the world.
    fn check_interrupt(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(super) name: &'static str,
    pub(super) location: &'static Location<'static>,
    /// From the binding, if it has been asked.
    pub(super) foreign: usize,
}

impl Caller {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        CURRENT.get()
    }

    /// Makes this thread work for `caller`, whichever call it is in.
    #[inline]
    pub(crate) fn resume(caller: Option<Self>) -> Entered {
        Entered { outer: Some(CURRENT.replace(caller)), timed: None, thread: PhantomData }
    }

    pub(super) fn site(self, engine: &Engine) -> Option<String> {
        match engine.binding.get() {
            None => Some(format!("{}:{}", self.location.file(), self.location.line())),
            Some(binding) => (self.foreign != 0).then(|| binding.describe(self.foreign)),
        }
    }
}

/// Marks a thread as being in a call, until it is dropped.
#[must_use]
pub struct Entered {
    /// What to put back, unless the call is nested.
    outer: Option<Option<Caller>>,
    timed: Option<(Arc<Engine>, Duration)>,
    thread: PhantomData<*const ()>,
}

impl Entered {
    pub(crate) const NESTED: Self = Self { outer: None, timed: None, thread: PhantomData };

    /// Whether this is the call that the user made.
    pub(crate) fn is_outermost(&self) -> bool {
        self.outer.is_some()
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if let Some((engine, started)) = self.timed.take() {
            engine.end_timed(started);
        }
        self.outer.into_iter().for_each(|outer| CURRENT.set(outer));
    }
}

impl Engine {
    /// Names the site of a call in warnings and errors, and records nothing.
    #[inline]
    #[track_caller]
    pub(crate) fn locate(&self, name: &'static str) -> Entered {
        self.locate_at(name, Location::caller())
    }

    #[inline]
    fn locate_at(&self, name: &'static str, location: &'static Location<'static>) -> Entered {
        if CURRENT.get().is_some() {
            return Entered::NESTED;
        }
        let foreign = if self.recorder.is_some() { self.locate_foreign() } else { 0 };
        Caller::resume(Some(Caller { name, location, foreign }))
    }

    #[cold]
    fn locate_foreign(&self) -> usize {
        self.binding.get().map_or(0, |binding| binding.locate())
    }

    /// Begins the user's call `name`.
    #[inline]
    #[track_caller]
    pub(crate) fn enter(self: &Arc<Self>, name: &'static str, kind: Kind) -> Entered {
        self.enter_at(name, kind, Location::caller())
    }

    #[inline]
    pub(crate) fn enter_at(
        self: &Arc<Self>,
        name: &'static str,
        kind: Kind,
        location: &'static Location<'static>,
    ) -> Entered {
        let mut entered = self.locate_at(name, location);
        if self.recorder.is_some() {
            self.record_call(&mut entered, kind, true);
        }
        entered
    }

    /// Counts the call, and times it if it `may_wait` or is traced.
    #[cold]
    pub(crate) fn record_call(self: &Arc<Self>, entered: &mut Entered, kind: Kind, may_wait: bool) {
        let (Some(recorder), Some(caller)) = (&self.recorder, CURRENT.get()) else { return };
        if entered.is_outermost() {
            recorder.with_log(|log| log.count(caller, kind));
            entered.timed = (may_wait || recorder.is_tracing()).then(|| (self.clone(), self.now()));
        }
    }

    #[cold]
    fn end_timed(self: Arc<Self>, started: Duration) {
        let (Some(recorder), Some(caller)) = (&self.recorder, CURRENT.get()) else { return };
        let length = self.now().saturating_sub(started);
        recorder.with_log(|log| log.time(recorder, caller, (started, length)));
        if self.alive().is_err() {
            self.abandon_report();
        }
    }

    /// Changes the figures of the call that this thread is in, if they are being recorded.
    #[inline]
    pub(crate) fn record(&self, change: impl FnOnce(&mut Figures)) {
        if let Some(recorder) = &self.recorder
            && let Some(caller) = CURRENT.get()
        {
            recorder.with_log(|log| change(log.figures(caller)));
        }
    }

    /// Runs a wait inside a write that was not expected to have one, and so is not timed.
    pub(crate) fn record_wait<R>(&self, wait: impl FnOnce() -> R) -> R {
        let is_untimed = |recorder: &super::Recorder| {
            !recorder.is_tracing() && recorder.with_log(|log| log.is_in_write())
        };
        let started = self.recorder.as_ref().is_some_and(is_untimed).then(|| self.now());
        let result = wait();
        if let Some(started) = started {
            let length = self.now().saturating_sub(started);
            self.record(|figures| figures.time += length);
        }
        result
    }

    /// Where the user made the call that this thread is working for, if that is known.
    #[cold]
    pub(crate) fn call_site(&self) -> Option<String> {
        let caller = CURRENT.get()?;
        let foreign = if caller.foreign == 0 { self.locate_foreign() } else { caller.foreign };
        Caller { foreign, ..caller }.site(self)
    }
}

/// Ends a message with a call site, if there is one.
pub(crate) struct At(pub(crate) Option<String>);

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |site| write!(f, " (at {site})"))
    }
}

/// Begins the user's call `name`.
#[inline]
#[track_caller]
pub fn enter(team: &Team, name: &'static str) -> Entered {
    team.engine().enter(name, Kind::Other)
}

/// [`enter`] from inside a closure, which does not know its caller.
pub fn enter_at(team: &Team, name: &'static str, location: &'static Location<'static>) -> Entered {
    team.engine().enter_at(name, Kind::Other, location)
}

/// [`World::finalize`] from inside a closure.
pub fn finalize_at(world: World, location: &'static Location<'static>) -> Result<()> {
    world.finalize_at(location)
}

/// Adds `bytes` that their owners read or write to the call that this thread is in.
pub fn note_by_owner(team: &Team, bytes: usize) {
    team.engine().record(|figures| figures.add(Route::Owner, None, bytes));
}

/// [`enter`] for a call that waits for all members.
#[inline]
#[track_caller]
pub fn enter_collective(team: &Team, name: &'static str) -> Entered {
    team.engine().enter(name, Kind::Collective(0))
}

/// [`enter`] for a call whose time is the user's own, since it runs their code.
#[inline]
#[track_caller]
pub fn enter_untimed(team: &Team, name: &'static str) -> Entered {
    team.engine().locate(name)
}

/// Lets the user's code make calls of its own from inside one.
#[inline]
pub fn leave() -> Entered {
    Caller::resume(None)
}
