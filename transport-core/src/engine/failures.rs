//! Telling a team that this rank has failed.
//!
//! In a large team a rank tells the members 1, 2, 4 and so on places after it, and each that hears
//! of it does the same. Every member so has several ways to hear, and one that is dead or busy
//! holds up nobody.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::Engine;
use crate::{
    backend::{Members, Scope, lock},
    error::{Error, Result},
    wire::{Header, Kind, ObjectId},
};

/// In a team of up to this many, the rank that has failed tells all others itself.
const MOST_TOLD_DIRECTLY: usize = 16;

/// How long a rank that has failed drives its backend, which may first have to connect.
const SEND_WITHIN: Duration = Duration::from_millis(250);

/// A team's world ranks, and this rank's position among them.
type Membership = (Arc<[usize]>, usize);

/// The teams in which a failure is passed on, by their ids.
#[derive(Default)]
pub(crate) struct LargeTeams(Mutex<HashMap<u64, Membership>>);

impl LargeTeams {
    pub(crate) fn add(&self, team: u64, ranks: &Arc<[usize]>, me: usize) {
        if ranks.len() > MOST_TOLD_DIRECTLY {
            lock(&self.0).insert(team, (ranks.clone(), me));
        }
    }

    pub(crate) fn remove(&self, team: u64) {
        lock(&self.0).remove(&team);
    }
}

/// That the world `rank` has failed, for the members of `team`.
pub(super) struct Notice {
    team: u64,
    rank: usize,
    reason: Vec<u8>,
}

impl Notice {
    pub(super) fn read(header: &Header, payload: &[u8]) -> Self {
        Self { team: header.address.team, rank: header.token as usize, reason: payload.to_vec() }
    }

    pub(super) fn error(&self) -> Error {
        let reason = format!("has failed: {}", String::from_utf8_lossy(&self.reason));
        Error::PeerFailed { rank: self.rank, reason }
    }

    fn header(&self) -> Header {
        Header::new(Kind::Failure, ObjectId { team: self.team, object: 0 }, self.rank as u64)
    }
}

impl Engine {
    /// Fails, and tries to tell the other `members`, which may be waiting for this rank. One that
    /// this does not reach learns of the failure when this rank exits.
    pub(crate) fn fail_with(&self, members: Members<'_>, error: Error) -> Error {
        let mut reason = error.to_string().into_bytes();
        reason.truncate(self.limits.payload);
        let notice = Notice { team: members.team, rank: self.startup.rank, reason };
        let (was_alive, failure) = (self.alive().is_ok(), self.fail(error));
        if members.ranks.len() <= MOST_TOLD_DIRECTLY {
            for &peer in members.ranks.iter().filter(|&&peer| peer != notice.rank) {
                let _ = self.try_send(peer, notice.header(), [&notice.reason, &[]]);
            }
        } else {
            let posted = self.post_notice(&notice, members.ranks, members.me);
            // The backend of a world that had ended already may have been shut down.
            if was_alive && let Ok(_receiving) = self.receiver.try_lock() {
                self.await_leaving(&posted);
            }
        }
        failure
    }

    /// Passes on what another member has said. The caller is the thread that is receiving.
    #[cold]
    pub(super) fn forward(&self, notice: &Notice) {
        let team = lock(&self.large_teams.0).get(&notice.team).cloned();
        if let Some((ranks, me)) = team {
            self.await_leaving(&self.post_notice(notice, &ranks, me));
        }
    }

    /// Gives each peer that it has posted to, and the number of that message.
    fn post_notice(&self, notice: &Notice, ranks: &[usize], me: usize) -> Vec<(usize, u64)> {
        let post =
            |peer| Some((peer, self.post(peer, notice.header(), [&notice.reason, &[]]).ok()?));
        let rounds = 0..ranks.len().next_power_of_two().ilog2();
        let peers = rounds.map(|round| ranks[(me + (1 << round)) % ranks.len()]);
        peers.filter(|&peer| peer != notice.rank).filter_map(post).collect()
    }

    /// Nothing drives the backend after a failure, so this does, and drops what arrives. The caller
    /// holds the receiver's lock.
    fn await_leaving(&self, posted: &[(usize, u64)]) {
        // A modelled network needs no help, and its time stands still meanwhile.
        if self.capabilities(Scope::default()).modelled {
            return;
        }
        let has_left = |&(peer, number): &_| self.has_sent(peer, number) && !self.is_sending(peer);
        let drive =
            || -> Result<bool> { Ok(self.backend.progress(&mut |_| {})? | self.retry_backlogs()?) };
        let start = Instant::now();
        while !posted.iter().all(has_left) && start.elapsed() < SEND_WITHIN && drive().is_ok() {
            std::thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        collections::VecDeque,
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
    };

    use super::*;
    use crate::{
        Settings,
        backend::{Capabilities, Startup, Transport},
        collective::TeamState,
        engine::tests::Alone,
    };

    /// Like a library that connects on first use, it takes nothing until it has been driven.
    struct Lazy {
        rank: usize,
        queues: Arc<Vec<Mutex<VecDeque<Vec<u8>>>>>,
        /// Whether each peer that has been asked for is connected yet.
        connected: Mutex<HashMap<usize, bool>>,
        sent: Arc<AtomicUsize>,
    }

    // SAFETY: the queues hold what was sent.
    unsafe impl Transport for Lazy {
        fn capabilities(&self, _: Scope) -> Capabilities {
            Capabilities::new("lazy")
        }

        fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
            let connected = *lock(&self.connected).entry(peer).or_default();
            lock(&self.queues[peer]).extend(connected.then(|| parts.concat()));
            self.sent.fetch_add(connected.into(), Relaxed);
            Ok(connected)
        }

        fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
            lock(&self.connected).values_mut().for_each(|connected| *connected = true);
            let message = lock(&self.queues[self.rank]).pop_front();
            Ok(message.inspect(|message| deliver(message)).is_some())
        }
    }

    #[test]
    fn a_failure_reaches_a_large_team_past_silent_members_in_few_messages_from_each() {
        const RANKS: usize = 600;
        let queues = Arc::new(Vec::from_iter((0..RANKS).map(|_| Mutex::default())));
        let members: Arc<[usize]> = (0..RANKS).step_by(3).collect();
        let start = |(me, &rank): (usize, &usize)| {
            let (connected, sent) = (Mutex::default(), Arc::<AtomicUsize>::default());
            let backend = Lazy { rank, queues: queues.clone(), connected, sent: sent.clone() };
            let mut startup = Startup::new(Arc::new(Alone), [0; RANKS].into(), Settings::default());
            startup.rank = rank;
            let engine = Arc::new(Engine::new(Box::new(backend), startup).unwrap());
            (TeamState::new(engine, 7, members.clone(), me), sent)
        };
        let all: Vec<_> = members.iter().enumerate().map(start).collect();
        let (failed, _) = &all[5];
        failed.engine.fail_with(failed.members(), Error::Protocol("no luck".into()));

        let others = all.iter().filter(|(team, _)| !matches!(team.me, 5 | 6 | 7 | 9 | 13));
        while others.clone().filter(|(team, _)| team.engine.progress(0)).count() > 0 {}
        for (team, _) in others {
            assert_eq!(team.engine.alive().unwrap_err().to_string(), "rank 15 has failed: no luck");
        }
        assert_eq!(all.iter().map(|(_, sent)| sent.load(Relaxed)).max(), Some(8));
        assert!((0..RANKS).all(|rank| rank % 3 == 0 || lock(&queues[rank]).is_empty()));
    }
}
