//! State on each rank, and registering its handlers.

use std::{any::type_name, fmt, sync::Arc};

use transport_aggregate::internal::as_items;
use transport_core::{Element, Error, Result, Team, backend::lock, record, runtime};

use super::{
    Argument, Call, Handler, Payload,
    dispatch::{HandlerEntry, ObjectEntry, Run},
    envelope::{Envelope, MAX_HANDLERS, Origin},
    payload::wrong_length,
    runtime::Runtime,
    state::State,
};

/// What may be in flight to an object once every member has dropped it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Traffic {
    Any,
    /// Nothing, since each call is waited for. So it can be freed without a `finish`.
    Awaited,
}

/// State on each member of a team, which its [`Handler`]s work on. Clones are handles to the same
/// object.
///
/// Handlers run inside any wait or other call that drives progress, one at a time. They may send
/// and call, but not wait. Registering one is collective, and fails on all members unless they give
/// the same name and types.
pub struct Object<S> {
    runtime: Arc<Runtime>,
    pub(crate) state: Arc<State<S>>,
    pub(crate) number: usize,
    handles: Arc<()>,
}

impl<S: Send + 'static> Object<S> {
    pub(crate) fn new(team: &Team, state: S) -> Result<Self> {
        Self::agree(team, ("object", format!("of {}", type_name::<S>())), Ok(state), Traffic::Any)
    }

    /// Fails on all members unless they pass the same call and detail, and each has a state.
    pub(crate) fn agree(
        team: &Team,
        (call, detail): (&'static str, String),
        state: Result<S>,
        traffic: Traffic,
    ) -> Result<Self> {
        runtime::check_may_wait()?;
        let runtime = Runtime::of(team).map_or_else(|| Runtime::open(team, call), Ok)?;
        let vote = state.as_ref().map(drop).map_err(Clone::clone);
        runtime::agree(team, call, detail, vote, &mut [])?;
        let (state, handles) = (Arc::new(State::new(state?)), Arc::new(()));
        let entry = ObjectEntry { handles: handles.clone(), traffic };
        let number = lock(&runtime.table).objects.insert(entry);
        Ok(Self { runtime, state, number, handles })
    }

    /// The team that made it.
    pub fn team(&self) -> &Team {
        &self.runtime.team
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    /// Lends this rank's state to `access`. No handler runs meanwhile, so `access` must not wait:
    /// a request's `wait` is an error, and any other blocking call fails the world.
    ///
    /// Borrows may nest. Between two teams, threads and handlers must nest them in one order.
    pub fn with<R>(&self, access: impl FnOnce(&mut S) -> R) -> Result<R> {
        let _turn = runtime::may_wait().then(|| lock(&self.runtime.table));
        let _forbidden = runtime::forbid_waits("`with`");
        self.state.with(access)
    }

    /// Registers a handler that gets the state and an argument, and returns its reply.
    #[track_caller]
    pub fn handler<A: Payload, R: Payload>(
        &self,
        name: &str,
        mut handle: impl FnMut(&mut S, A) -> Result<R> + Send + 'static,
    ) -> Result<Handler<A, R>> {
        self.replying(name, move |state, bytes| handle(state, A::decode(bytes)?))
    }

    /// [`handler`](Self::handler) for slices, which are not encoded and need no allocation. It
    /// reads one where it has arrived, unless that is not aligned.
    #[track_caller]
    pub fn slice_handler<T: Element, R: Payload>(
        &self,
        name: &str,
        mut handle: impl FnMut(&mut S, &[T]) -> Result<R> + Send + 'static,
    ) -> Result<Handler<[T], R>> {
        let mut aligned = Vec::new();
        self.replying(name, move |state, bytes| {
            handle(state, as_items(bytes, &mut aligned).ok_or_else(|| wrong_length::<[T]>(bytes))?)
        })
    }

    /// [`handler`](Self::handler) with a [`Call`], through which it can learn its source, send to
    /// itself on other ranks, and reply now or later.
    #[track_caller]
    pub fn handler_with<A: Payload, R: Payload>(
        &self,
        name: &str,
        mut handle: impl FnMut(&mut S, A, Call<A, R>) -> Result<()> + Send + 'static,
    ) -> Result<Handler<A, R>> {
        let (handles, shared) = (Arc::downgrade(&self.handles), Arc::<str>::from(name));
        let run = self.looping(move |runtime, state, origin, bytes| {
            let handles = handles.upgrade().unwrap_or_default();
            let handler = Handler::new(runtime.clone(), (origin.handler, shared.clone()), handles);
            let call = Call::new(handler, origin);
            handle(state, A::decode(bytes)?, call)
        });
        self.register(name, true, run)
    }

    #[track_caller]
    fn replying<A: Argument + ?Sized, R: Payload>(
        &self,
        name: &str,
        mut handle: impl FnMut(&mut S, &[u8]) -> Result<R> + Send + 'static,
    ) -> Result<Handler<A, R>> {
        let run = self.looping(move |runtime, state, Origin { source, slot, .. }, bytes| {
            let value = handle(state, bytes)?;
            slot.map_or(Ok(()), |slot| runtime.reply(source, slot, Ok(&value)))
        });
        self.register(name, false, run)
    }

    /// Borrows the state once for each stretch of messages, and inlines `handle` into their loop.
    fn looping(
        &self,
        mut handle: impl FnMut(&Arc<Runtime>, &mut S, Origin, &[u8]) -> Result<()> + Send + 'static,
    ) -> Run {
        let state = self.state.clone();
        Box::new(move |runtime, number, messages| {
            state.with(|state| {
                messages.visit(|source, message| {
                    let (envelope, payload) = Envelope::open(message)?;
                    match envelope.origin(source).filter(|origin| origin.handler == number) {
                        Some(origin) => handle(runtime, state, origin, payload).map(|()| true),
                        None => Ok(false),
                    }
                })
            })?
        })
    }

    #[track_caller]
    fn register<A: Argument + ?Sized, R: Payload>(
        &self,
        name: &str,
        gets_calls: bool,
        run: Run,
    ) -> Result<Handler<A, R>> {
        let _call = record::enter_collective(self.team(), "handler");
        runtime::check_may_wait()?;
        let (Self { runtime, number: object, handles, .. }, name) = (self, Arc::<str>::from(name));
        // Before the agreement, since a member that is through it may send at once.
        let entry = HandlerEntry { name: name.clone(), object: *object, gets_calls, run };
        let number = lock(&runtime.table).handlers.insert(entry);
        let full = || Error::Invalid(format!("a team can have {MAX_HANDLERS} handlers at a time"));
        let vote = (number < MAX_HANDLERS).then_some(()).ok_or_else(full);
        let (argument, reply) = (type_name::<A>(), type_name::<R>());
        let detail = format!("{name:?} from {argument} to {reply} on object {object}");
        if let Err(error) = runtime::agree(&runtime.team, "handler", detail, vote, &mut []) {
            let entry = lock(&runtime.table).handlers.try_remove(number);
            drop(entry);
            return Err(error);
        }
        Ok(Handler::new(runtime.clone(), (number as u16, name), handles.clone()))
    }
}

impl<S> Clone for Object<S> {
    fn clone(&self) -> Self {
        let Self { runtime, state, number, handles } = self;
        Self {
            runtime: runtime.clone(),
            state: state.clone(),
            number: *number,
            handles: handles.clone(),
        }
    }
}

impl<S> fmt::Debug for Object<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object<{}> of {:?}", type_name::<S>(), self.runtime.team)
    }
}
