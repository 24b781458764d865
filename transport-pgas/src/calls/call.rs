//! A call as its handler sees it.

use std::fmt;

use transport_core::{Request, Result, backend::lock, runtime};

use super::{Handler, Payload, dispatch::catch, envelope::Origin};

/// A send or a call that a handler has been given. It can be kept, and answered from any thread.
///
/// A `finish` waits until a call is answered. Dropping it unanswered gives the caller an error. A
/// send needs no answer.
pub struct Call<A, R = ()> {
    handler: Handler<A, R>,
    /// It has a slot, and holds the round open, until it is answered.
    origin: Origin,
}

impl<A: Payload, R: Payload> Call<A, R> {
    pub(super) fn new(handler: Handler<A, R>, origin: Origin) -> Self {
        if origin.slot.is_some() {
            handler.runtime.stream.hold();
        }
        Self { handler, origin }
    }

    /// The member that it came from.
    pub fn source(&self) -> usize {
        self.origin.source
    }

    /// The handler that it was for.
    pub fn handler(&self) -> &Handler<A, R> {
        &self.handler
    }

    /// Gives the caller `result`. For a send, an error goes to the next `finish`. It never waits.
    pub fn reply(mut self, result: Result<R>) -> Result<()> {
        let (Handler { runtime, name, .. }, source) = (&self.handler, self.origin.source);
        let Some(slot) = self.origin.slot.take() else {
            result.err().iter().for_each(|error| runtime.note_failure(name, source, error));
            return Ok(());
        };
        let sent = catch(|| runtime.reply(source, slot, result.as_ref().map_err(Clone::clone)))
            .or_else(|error| runtime.reply(source, slot, Err::<&(), _>(error)));
        runtime.stream.release();
        sent?;
        // A handler's replies leave together, when it has run.
        if runtime::may_wait() { runtime.writer().flush().map(drop) } else { Ok(()) }
    }

    /// [Replies](Self::reply) with the result of `request` once that has ended. This is how a
    /// handler uses what it has called or read elsewhere.
    pub fn reply_after(self, request: Request<R>) {
        let runtime = self.handler.runtime.clone();
        let mut both = Some((self, request));
        let reply = move || match both.take_if(|(_, request)| request.is_done()) {
            Some((call, request)) => call.reply(catch(|| request.wait())).map(|()| true),
            None => Ok(false),
        };
        lock(&runtime.unanswered).chained.push_back(Box::new(reply));
    }
}

impl<A, R> Drop for Call<A, R> {
    fn drop(&mut self) {
        // The runtime answers, since it may be about to learn that the handler has failed.
        if self.origin.slot.is_some() {
            lock(&self.handler.runtime.unanswered).dropped.push(self.origin);
        }
    }
}

impl<A, R> fmt::Debug for Call<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Call of {:?} from rank {}", self.handler, self.origin.source)
    }
}
