//! Opening and closing a channel.

use std::{fmt, sync::Arc};

use super::{Handler, Sender};
use crate::{
    collective::Signature,
    engine::Endpoint,
    error::Result,
    record::{Caller, Kind},
    request::Request,
    team::Team,
    wire::ObjectId,
};

/// Ordered messages between the members of a team, handled as they arrive.
///
/// Dropping it closes this rank's end, and later messages to it are discarded.
pub struct Channel {
    endpoint: Arc<Endpoint>,
    team: Team,
}

impl Channel {
    /// Opens a channel once every member can receive. Collective.
    ///
    /// It fails on all members unless they pass the same `call` and `detail`, which an error then
    /// shows, and none passes an error in place of a handler.
    #[track_caller]
    pub fn open(
        team: &Team,
        call: &'static str,
        detail: impl fmt::Display,
        handler: Result<Arc<dyn Handler>>,
    ) -> Request<Self> {
        let _call = team.engine().enter(call, Kind::Collective(0));
        // The ending keeps it from passing for a call that memory safety rests on.
        let signature = Signature::new(call).detail(format_args!("{detail} (a channel)"));
        team.spawn(|team, sequence| async move {
            let mut collective = sequence.begin(&team.0, signature).await?;
            let channel = handler.map(|handler| Self::new(&team, collective.address(), handler));
            let vote = channel.as_ref().map(drop).map_err(Clone::clone);
            collective.agree(vote).await.and(channel)
        })
    }

    /// This rank's end, which receives from now on.
    pub(crate) fn new(team: &Team, address: ObjectId, handler: Arc<dyn Handler>) -> Self {
        let (ranks, me) = (team.0.ranks.clone(), team.rank());
        let endpoint =
            Arc::new(Endpoint { address, ranks, me, handler, opener: Caller::current() });
        team.engine().channels.open(endpoint.clone());
        Self { endpoint, team: team.clone() }
    }

    /// The sending end.
    #[inline]
    pub fn sender(&self) -> Sender<'_> {
        Sender { engine: self.team.engine(), endpoint: &self.endpoint }
    }

    /// The team that it belongs to.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.team
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.team.engine().channels.close(&self.endpoint);
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel of {:?}", self.team)
    }
}
