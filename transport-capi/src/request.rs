//! Operations that are under way.

use std::{
    mem,
    pin::Pin,
    ptr,
    sync::mpsc,
    task::{Context, Poll, Waker},
};

use transport::{Error, Request, Result, Team, extend};

use crate::{
    arguments::{Out, Span, given},
    status::{call, free, status_of, transport_status},
};

pub(crate) type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// An operation that has started.
pub struct transport_request {
    team: Team,
    /// Taking its result writes the caller's outputs.
    inner: Request<Result<()>>,
}

/// How the caller wants an operation to end: in a handle, or else before the call returns.
pub(crate) struct Ending(Option<Out<*mut transport_request>>);

impl Ending {
    #[inline]
    pub(crate) fn blocks(&self) -> bool {
        self.0.is_none()
    }

    /// `deliver` runs in the call that completes the operation, and never if its handle is freed.
    pub(crate) fn deliver<T: Send + 'static>(
        self,
        team: &Team,
        started: Request<T>,
        deliver: impl FnOnce(T) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        match self.0 {
            None => deliver(started.wait()?),
            Some(out) => {
                out.give(transport_request { team: team.clone(), inner: started.map(deliver) })
            }
        }
    }

    /// [`deliver`](Self::deliver) for a future, which any call that drives progress then polls.
    pub(crate) fn deliver_future<T: Send + 'static>(
        self,
        (team, call): (&Team, &'static str),
        mut future: Pending<T>,
        deliver: impl FnOnce(T) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (sender, receiver) = mpsc::channel();
        let started = extend::until_async(team, call, None, move || {
            let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            else {
                return Ok(false);
            };
            // If the handle has been freed, nobody wants the output.
            drop(sender.send(output));
            Ok(true)
        });
        self.deliver(team, started, move |()| deliver(receiver.try_recv().map_err(Error::other)?))
    }

    pub(crate) fn complete<T: Send + 'static>(
        self,
        team: &Team,
        started: Request<T>,
    ) -> Result<()> {
        self.deliver(team, started, |_| Ok(()))
    }
}

/// Runs the body of an exported function that can wait.
///
/// # Safety
/// `request` must be null or writable.
#[inline(always)]
pub(crate) unsafe fn waiting(
    request: *mut *mut transport_request,
    body: impl FnOnce(Ending) -> Result<()>,
) -> transport_status {
    // SAFETY: the caller's promise.
    let out = || (!request.is_null()).then(|| unsafe { Out::handle(request, "request") });
    call(|| body(Ending(out().transpose()?)))
}

/// Waits for the request in `slot`, frees it, and leaves null there.
unsafe fn complete(slot: &mut *mut transport_request) -> Result<()> {
    match mem::replace(slot, ptr::null_mut()) {
        request if request.is_null() => Ok(()),
        // SAFETY: a handle is a box.
        request => unsafe { Box::from_raw(request) }.inner.wait()?,
    }
}

/// Waits for `*request`, frees it, sets it to NULL, and returns the operation's status.
/// A NULL `*request` is complete already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_wait(request: *mut *mut transport_request) -> transport_status {
    // SAFETY: the header's rules.
    call(|| unsafe { complete(given(request.as_mut(), "request")?) })
}

/// Drives progress once. If `*request` has ended, sets `done` and acts as transport_wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_test(
    request: *mut *mut transport_request,
    done: *mut bool,
) -> transport_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let (slot, done) = (given(request.as_mut(), "request")?, Out::new(done, "done")?);
        let ended = slot.as_ref().is_none_or(|request| request.inner.test());
        done.set(ended)?;
        if ended { complete(slot) } else { Ok(()) }
    })
}

/// Waits until one of `count` requests has ended, and completes all that have. NULL entries are
/// skipped, so with no others this returns at once.
///
/// `done` gets their number, `indices` their positions, and the optional `statuses` their statuses.
/// Both arrays need room for `count`. Returns the first error among them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_wait_some(
    requests: *mut *mut transport_request,
    count: usize,
    done: *mut usize,
    indices: *mut usize,
    statuses: *mut transport_status,
) -> transport_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let mut requests = Span::<*mut transport_request>::new(requests, count, "requests")?;
        let (done, mut indices) = (Out::new(done, "done")?, Span::new(indices, count, "indices")?);
        done.set(0)?;
        wait_for_any(&requests.as_ref().iter().filter_map(|at| at.as_ref()).collect::<Vec<_>>())?;

        let (mut ended, mut first_error) = (0, Ok(()));
        for (index, slot) in requests.as_mut().iter_mut().enumerate() {
            if slot.as_ref().is_some_and(|request| request.inner.is_done()) {
                let result = complete(slot);
                indices.as_mut()[ended] = index;
                if !statuses.is_null() {
                    let status = result.as_ref().err().map(status_of);
                    statuses.add(ended).write(status.unwrap_or(transport_status::TRANSPORT_OK));
                }
                (ended, first_error) = (ended + 1, first_error.and(result));
            }
        }
        done.set(ended).and(first_error)
    })
}

fn wait_for_any(requests: &[&transport_request]) -> Result<()> {
    // A world's teams share its settings.
    let mut worlds: Vec<&Team> = Vec::new();
    for request in requests {
        if !worlds.iter().any(|world| ptr::eq(world.settings(), request.team.settings())) {
            worlds.push(&request.team);
        }
    }
    let Some((first, others)) = worlds.split_first() else { return Ok(()) };
    let any_done = || requests.iter().any(|request| request.inner.is_done());
    let waited = extend::until(first, "wait_some", None, || {
        others.iter().try_for_each(|world| world.progress().map(drop)).map(|()| any_done())
    });
    // A failed world ends its requests, and each then reports the failure itself.
    waited.or_else(|error| match requests.iter().any(|request| request.inner.test()) {
        true => Ok(()),
        false => Err(error),
    })
}

/// Gives up a request, whose outputs are then never written. A receive or a wait is cancelled and
/// loses nothing. Anything else goes on, and a put or get keeps its buffer until the next flush.
#[unsafe(no_mangle)]
pub extern "C" fn transport_request_free(
    request: Option<Box<transport_request>>,
) -> transport_status {
    free(request)
}
