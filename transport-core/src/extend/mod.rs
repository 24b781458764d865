//! What a library needs to add a protocol of its own, as aggregation does. All of it is safe.
//!
//! A [`Channel`] carries messages that any wait handles as they arrive. Its [`Handler`] reaches
//! this rank's part of a region through [`Shared`] or a [`Loan`]. The library's own calls wait with
//! [`until`].

mod channel;
mod owner;

use std::{any::Any, fmt, sync::Arc};

pub use channel::Channel;
pub use owner::{Cells, Lent, Loan, Shared, prefetch};

use crate::{
    backend::{Work, lock},
    collective::Signature,
    engine::Progress,
    error::Result,
    record::Kind,
    request::Request,
    team::Team,
};
pub use crate::{
    engine::{Handler, Sender},
    free_list::FreeList,
    record::Binding,
    sys::available_memory,
};

/// Drives progress until `ready`. `call` and the member `peer` are named if the wait is too long.
#[track_caller]
pub fn until(
    team: &Team,
    call: &'static str,
    peer: Option<usize>,
    ready: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let _call = team.engine().enter(call, Kind::Other);
    team.engine().block_on(waiting_for(team, call, peer, ready))
}

/// [`until`], without blocking. It goes on if the request is dropped. `ready` runs inside any call
/// that drives progress, and must not wait.
#[track_caller]
pub fn until_async(
    team: &Team,
    call: &'static str,
    peer: Option<usize>,
    ready: impl FnMut() -> Result<bool> + Send + 'static,
) -> Request<()> {
    let _call = team.engine().enter(call, Kind::Other);
    let own = team.clone();
    Request::start(team.engine(), async move { waiting_for(&own, call, peer, ready).await })
}

async fn waiting_for(
    team: &Team,
    call: &'static str,
    peer: Option<usize>,
    ready: impl FnMut() -> Result<bool>,
) -> Result<()> {
    peer.map(|member| team.world_rank(member)).transpose()?;
    waiting(team, call, ready, || Progress::new(0, peer)).await
}

pub(crate) async fn waiting(
    team: &Team,
    call: &'static str,
    ready: impl FnMut() -> Result<bool>,
    mut progress: impl FnMut() -> Progress,
) -> Result<()> {
    team.engine().alive()?;
    let in_the_world = || {
        let Progress { steps, peer } = progress();
        Progress::new(steps, peer.and_then(|member| team.world_rank(member).ok()))
    };
    team.engine().call(call).until(ready, in_the_world).await
}

/// Checks the arguments of the collective `call` before any member goes on with it. Collective.
///
/// It fails on all members unless they pass the same `call` and `detail`, and no `vote` is an error.
#[track_caller]
pub fn agree(
    team: &Team,
    call: &'static str,
    detail: impl fmt::Display,
    vote: Result<()>,
) -> Result<()> {
    let _call = team.engine().enter(call, Kind::Agreement);
    // The ending keeps it from passing for a call that memory safety rests on.
    team.agree(Signature::new(call).detail(format_args!("{detail} (arguments)")), vote, &mut [])
}

/// [`Team::progress`] for a caller that has work of its own to go back to, so it never idles.
pub fn progress(team: &Team) -> Result<()> {
    team.engine().progress(usize::MAX);
    team.engine().alive()
}

/// [`Sender::max_message`], before there is a channel.
pub fn max_message(team: &Team) -> usize {
    team.engine().limits.payload
}

/// This rank's one `T` for `team`, in which a library keeps what it works out once. It lives as
/// long as the team, so it must not hold a handle to it.
pub fn memo<T: Any + Default + Send + Sync>(team: &Team) -> Arc<T> {
    let mut memos = lock(&team.0.memos);
    memos.iter().find_map(|memo| memo.clone().downcast().ok()).unwrap_or_else(|| {
        let memo = Arc::new(T::default());
        memos.push(memo.clone());
        memo
    })
}

/// Tells a simulated network that the CPU has done `count` units of `work`. Others ignore it.
#[inline]
pub fn charge(team: &Team, work: Work, count: usize) {
    team.engine().backend.charge(work, count);
}

/// Has `binding` say where the calls on this world come from. Only the first is kept.
pub fn set_binding(team: &Team, binding: &'static dyn Binding) {
    team.engine().binding.get_or_init(|| binding);
}
