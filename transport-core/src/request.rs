//! The handle of an operation that is under way.

use std::{
    fmt,
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use crate::{
    backend::lock,
    engine::{Engine, Task, check_may_wait},
    error::{Error, Result},
    record::{Caller, Kind},
};

/// An operation that has started: [`wait`](Self::wait) for it, [`test`](Self::test) it, or await it
/// on any executor.
///
/// It owns its buffers, so dropping or forgetting it is safe. The operation then still completes,
/// except that dropping a receive or a wait cancels it and loses nothing.
#[must_use = "the result, and any error, is lost unless the request is waited for"]
pub struct Request<T> {
    outcome: Arc<dyn Outcome<T>>,
    running: Option<(Arc<Engine>, Arc<Task>)>,
}

pub(crate) trait Outcome<T>: Send + Sync {
    fn take(&self) -> Option<Result<T>>;

    /// Advances an operation that its task does not.
    fn advance(&self) {}

    /// Called when its request is dropped. An operation that this cancels calls `cancel`.
    fn abandon(&self, _cancel: &dyn Fn()) {}
}

impl<T: Send> Outcome<T> for Mutex<Option<Result<T>>> {
    fn take(&self) -> Option<Result<T>> {
        lock(self).take()
    }
}

struct Mapped<T, F>(Arc<dyn Outcome<T>>, Mutex<Option<F>>);

impl<T, U, F: FnOnce(T) -> U + Send> Outcome<U> for Mapped<T, F> {
    fn take(&self) -> Option<Result<U>> {
        let result = self.0.take()?;
        lock(&self.1).take().map(|convert| result.map(convert))
    }

    fn advance(&self) {
        self.0.advance();
    }

    fn abandon(&self, cancel: &dyn Fn()) {
        self.0.abandon(cancel);
    }
}

/// An operation that dropping cancels, and what disposes of a result that nobody took.
struct Cancellable<T, F>(Arc<dyn Outcome<T>>, Mutex<Option<F>>);

impl<T, F: FnOnce(T) + Send> Outcome<T> for Cancellable<T, F> {
    fn take(&self) -> Option<Result<T>> {
        self.0.take()
    }

    fn advance(&self) {
        self.0.advance();
    }

    fn abandon(&self, cancel: &dyn Fn()) {
        cancel();
        let give_back = lock(&self.1).take();
        if let (Some(Ok(result)), Some(give_back)) = (self.take(), give_back) {
            give_back(result);
        }
    }
}

impl<T: Send + 'static> Request<T> {
    pub(crate) fn start(
        engine: &Arc<Engine>,
        operation: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        let outcome = Arc::new(Mutex::new(None));
        let (slot, caller) = (outcome.clone(), Caller::current());
        let operation = Box::pin(async move {
            let mut operation = pin!(operation);
            let resume = std::future::poll_fn(|context| {
                let _resumed = caller.map(|caller| Caller::resume(Some(caller)));
                operation.as_mut().poll(context)
            });
            let result = resume.await;
            *lock(&slot) = Some(result);
        });
        let running = Some((engine.clone(), engine.spawn(operation)));
        Self { outcome, running }
    }

    /// A request that ends when somebody [completes](Engine::complete) `task`.
    pub(crate) fn new(engine: &Arc<Engine>, task: Arc<Task>, outcome: Arc<dyn Outcome<T>>) -> Self {
        Self { outcome, running: Some((engine.clone(), task)) }
    }

    pub(crate) fn cancel_on_drop(
        mut self,
        give_back: impl FnOnce(T) + Send + Sync + 'static,
    ) -> Self {
        self.outcome = Arc::new(Cancellable(self.outcome.clone(), Mutex::new(Some(give_back))));
        self
    }

    /// A request that was over before it began, or the one that `start` makes.
    pub(crate) fn checked(start: impl FnOnce() -> Result<Self>) -> Self {
        start().unwrap_or_else(|error| Self::ready(Err(error)))
    }

    /// A request that has already ended with `result`.
    pub fn ready(result: Result<T>) -> Self {
        Self { outcome: Arc::new(Mutex::new(Some(result))), running: None }
    }

    /// The same operation, with `convert` applied to its result when that is taken.
    pub fn map<U>(mut self, convert: impl FnOnce(T) -> U + Send + 'static) -> Request<U> {
        let outcome = Arc::new(Mapped(self.outcome.clone(), Mutex::new(Some(convert))));
        Request { outcome, running: self.running.take() }
    }
}

impl<T> Request<T> {
    /// Whether the operation has ended, without driving progress.
    pub fn is_done(&self) -> bool {
        self.running.as_ref().is_none_or(|(_, task)| task.has_ended())
    }

    /// Drives progress once, and says whether the operation has ended, so that
    /// [`wait`](Self::wait) would not block.
    pub fn test(&self) -> bool {
        self.is_done()
            || self.running.as_ref().is_some_and(|(engine, task)| {
                engine.progress_politely(usize::MAX);
                task.has_ended()
            })
    }

    /// Blocks until the operation ends.
    #[track_caller]
    pub fn wait(self) -> Result<T> {
        if let Some((engine, _)) = self.running.as_ref().filter(|_| !self.is_done()) {
            check_may_wait()?;
            let _call = engine.enter("wait", Kind::Other);
            engine.block_on(self.ending());
        }
        self.take()
    }

    /// Awaits it inside another operation, whose poller drives progress already.
    pub(crate) async fn join(self) -> Result<T> {
        self.ending().await;
        self.take()
    }

    fn ending(&self) -> impl Future<Output = ()> {
        std::future::poll_fn(|_| {
            self.outcome.advance();
            match &self.running {
                Some((engine, task)) if !engine.advance(task) && engine.alive().is_ok() => {
                    Poll::Pending
                }
                _ => Poll::Ready(()),
            }
        })
    }

    fn take(&self) -> Result<T> {
        self.outcome.take().unwrap_or_else(|| {
            self.running.as_ref().map_or(Ok(()), |(engine, _)| engine.alive())?;
            Err(Error::Invalid("this request has already given its result".into()))
        })
    }
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.outcome.advance();
        match &self.running {
            Some((engine, task))
                if !engine.poll_for(task, context.waker()) && engine.alive().is_ok() =>
            {
                Poll::Pending
            }
            _ => Poll::Ready(self.take()),
        }
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        if let Some((engine, task)) = &self.running {
            self.outcome.abandon(&|| engine.cancel(task));
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("done", &self.is_done()).finish()
    }
}
