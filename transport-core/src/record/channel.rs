//! What travels on a channel counts for the call that opened it, whichever wait sends it.

use super::{Caller, Entered, Route};
use crate::engine::Sender;

/// Makes this thread work for the call that opened the channel, if calls are being recorded.
#[inline]
pub fn on_behalf_of(sender: Sender<'_>) -> Entered {
    match sender.engine.recorder {
        Some(_) => Caller::resume(sender.endpoint.opener),
        None => Entered::NESTED,
    }
}

/// Runs `work` for the call that opened the channel, unless this thread is in another.
pub fn as_opener<R>(sender: Sender<'_>, work: impl FnOnce() -> R) -> R {
    let _resumed = Caller::resume(Caller::current().or(sender.endpoint.opener));
    work()
}

/// Records a buffer that a pusher has handed over. `fill` gives how full it is, from 0 to 1.
#[inline]
pub fn note_buffer(sender: Sender<'_>, fill: impl FnOnce() -> f64) {
    let _opener = on_behalf_of(sender);
    sender.engine.record(|figures| {
        figures.buffers += 1;
        figures.fill += fill();
    });
}

/// Records a buffer that has been sent to `member`.
#[inline]
pub fn note_sent(sender: Sender<'_>, member: usize, bytes: usize) {
    let _opener = on_behalf_of(sender);
    sender.engine.record(|figures| {
        figures.add(Route::Batched, sender.endpoint.ranks.get(member).copied(), bytes);
    });
}

/// Begins a wait for room in the channel. Call the result when that has ended.
pub fn waiting_for_credit(sender: Sender<'_>) -> impl FnOnce() + Send {
    let engine = sender.engine;
    let started = engine.recorder.as_ref().map(|_| engine.now());
    move || {
        let (Some(started), _opener) = (started, on_behalf_of(sender)) else { return };
        let length = engine.now().saturating_sub(started);
        engine.record(|figures| figures.credit_wait += length);
    }
}
