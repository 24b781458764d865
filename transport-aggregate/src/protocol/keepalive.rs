//! Telling a round that is slow from one that is stuck.
//!
//! A rank that waits for a round's end may see none of its items. So news that some have moved
//! spreads over the tree of the waves, and never back the way it came.

use std::time::Duration;

use transport_core::{Result, runtime::Progress};

use super::{Header, MessageKind, Network, Router};

pub(super) struct Keepalive {
    /// The least time between two messages to one neighbour. `None` if no wait ever times out.
    period: Option<Duration>,
    neighbours: Vec<Neighbour>,
    steps: u64,
}

struct Neighbour {
    rank: usize,
    has_activity: bool,
    last: Option<Duration>,
}

impl Keepalive {
    pub(super) fn new(neighbours: impl Iterator<Item = usize>) -> Self {
        let neighbours = neighbours.map(|rank| Neighbour { rank, has_activity: false, last: None });
        Self { period: None, neighbours: neighbours.collect(), steps: 0 }
    }

    pub(super) fn note_activity(&mut self) {
        self.hear(None);
    }

    pub(super) fn hear(&mut self, from: Option<usize>) {
        self.steps += 1;
        for neighbour in &mut self.neighbours {
            neighbour.has_activity |= Some(neighbour.rank) != from;
        }
    }

    pub(super) fn end_round(&mut self) {
        self.steps += 1;
        self.neighbours.iter_mut().for_each(|neighbour| neighbour.has_activity = false);
    }
}

impl Router {
    /// Sends news often enough for waits that warn or fail after `limit`.
    pub(crate) fn set_stall_limit(&mut self, limit: Option<Duration>) {
        self.keepalive.period = limit.map(|limit| limit / 4);
    }

    /// Sends the news that is due.
    pub(crate) fn keep_alive(
        &mut self,
        now: impl FnOnce() -> Duration,
        network: &mut dyn Network,
    ) -> Result<()> {
        let Keepalive { period, neighbours, .. } = &mut self.keepalive;
        let Some(period) = period.filter(|_| neighbours.iter().any(|it| it.has_activity)) else {
            return Ok(());
        };
        let (now, header) =
            (now(), Header { round: self.round as u32, ..Header::control(MessageKind::Alive) });
        for Neighbour { rank, has_activity, last } in neighbours {
            let is_due = now.saturating_sub(*last.get_or_insert(now)) >= period;
            if *has_activity && is_due && network.try_send(*rank, header, &[])? {
                (*has_activity, *last) = (false, Some(now));
            }
        }
        Ok(())
    }

    /// How the aggregation is getting on, and the member that this rank needs next.
    pub(crate) fn progress(&self) -> Progress {
        let (out, digit) = (&self.out, self.sink.as_ref().and_then(|sink| sink.awaited()));
        let blocked = out
            .stages
            .iter()
            .flat_map(|outgoing| outgoing.waiting.iter().map(|&digit| outgoing.queues[digit].peer));
        let asked = digit.map(|digit| out.stages[0].queues[digit].peer);
        let peer = blocked.chain(asked).find(|&peer| peer != out.me);
        Progress::new(self.keepalive.steps, peer.or_else(|| self.waves.awaited()))
    }
}
