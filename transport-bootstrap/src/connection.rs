//! Shares a process's one connection to its launcher among any number of worlds.
//!
//! A launcher has one barrier for the whole job, and threads of different worlds may reach it in a
//! different order on each rank. So in each exchange a process offers the call of one world, and
//! lists all that it has waiting. If the offers differ, all next offer a call that all have listed.
//! A process takes part for as long as it has a call waiting. All see the same outcomes, so none
//! waits in an exchange that the others will never enter.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock, Weak},
};

use transport_core::{Error, Result, backend::Merge};

use crate::{
    exchange::{self, Exchange, NO_WORLD, Summary},
    store::KeyValueStore,
};

/// A world's allgather or allreduce.
pub(crate) struct Call {
    pub(crate) is_allgather: bool,
    pub(crate) part: Option<Vec<u8>>,
    pub(crate) merge: Merge,
    pub(crate) entry: Vec<u8>,
}

/// The merge of all parts if there is one, and the ranks' entries.
pub(crate) type Outcome = (Option<Vec<u8>>, Arc<Entries>);

pub(crate) struct Entries {
    round: u64,
    /// Set once they have all been fetched.
    all: OnceLock<Vec<Vec<u8>>>,
}

pub(crate) struct Connection {
    pub(crate) store: Box<dyn KeyValueStore>,
    next_round: u64,
    exchange: Option<Exchange>,
    in_barrier: bool,
    /// By world.
    calls: BTreeMap<u64, Call>,
    outcomes: HashMap<u64, Outcome>,
    /// The world whose call is in the exchange, unless it has been given up.
    offered: u64,
    /// The worlds that all processes listed in the last exchange.
    listed: Vec<u64>,
    /// The entries that each live world may yet ask for.
    entries: Vec<(u64, Weak<Entries>)>,
    started: u64,
    finalized: u64,
    broken: Option<Error>,
}

impl Connection {
    pub(crate) fn new(store: Box<dyn KeyValueStore>) -> Self {
        let (calls, outcomes, listed, entries) = Default::default();
        Self {
            store,
            next_round: 0,
            exchange: None,
            in_barrier: false,
            calls,
            outcomes,
            offered: NO_WORLD,
            listed,
            entries,
            started: 0,
            finalized: 0,
            broken: None,
        }
    }

    /// Gives the number of the next world.
    pub(crate) fn start_world(&mut self) -> u64 {
        self.started += 1;
        self.started
    }

    pub(crate) fn finalize_world(&mut self, world: u64) {
        self.entries.retain(|&(owner, _)| owner != world);
        self.finalized += 1;
    }

    pub(crate) fn has_ended_well(&self) -> bool {
        self.finalized == self.started && self.broken.is_none()
    }

    pub(crate) fn add(&mut self, world: u64, call: Call) {
        self.calls.insert(world, call);
    }

    pub(crate) fn give_up(&mut self, world: u64) {
        self.calls.remove(&world);
        self.outcomes.remove(&world);
        if self.offered == world {
            self.offered = NO_WORLD;
        }
    }

    /// Waits briefly for the outcome of the call that `world` has added.
    pub(crate) fn poll(&mut self, world: u64) -> Result<Option<Outcome>> {
        // Another world's thread may have ended the exchange that this one waited for.
        if !self.outcomes.contains_key(&world) {
            self.unless_broken(Self::step)?;
        }
        Ok(self.outcomes.remove(&world))
    }

    /// The entry of `rank`, unless a barrier is still in the way after a brief wait.
    pub(crate) fn fetch(&mut self, entries: &Entries, rank: usize) -> Result<Option<Vec<u8>>> {
        let (_, size) = self.store.place();
        if rank >= size {
            return Err(Error::RankOutOfRange { rank, size });
        }
        if let Some(all) = entries.all.get() {
            return Ok(Some(all[rank].clone()));
        }
        self.unless_broken(|this| {
            let may_ask = this.store.fetches_in_barrier() || this.leave_barrier()?;
            may_ask.then(|| exchange::entry(&mut *this.store, entries.round, rank)).transpose()
        })
    }

    fn unless_broken<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.broken.clone().map_or(Ok(()), Err)?;
        work(self).inspect_err(|error| self.broken = Some(error.clone()))
    }

    fn leave_barrier(&mut self) -> Result<bool> {
        self.in_barrier = self.in_barrier && !self.store.ended()?;
        Ok(!self.in_barrier)
    }

    fn step(&mut self) -> Result<()> {
        if self.exchange.is_none() {
            self.begin()?;
        }
        let has_ended = self.leave_barrier()?;
        let Some(exchange) = self.exchange.as_mut().filter(|_| has_ended) else { return Ok(()) };
        let Some(all) = exchange.advance(&mut *self.store)? else {
            self.in_barrier = true;
            return Ok(());
        };
        let round = exchange.first_round;
        (self.next_round, self.exchange) = (exchange.round + 1, None);
        self.listed = all.waiting;
        self.listed.retain(|&world| world != all.world);
        if all.world == self.offered && self.calls.remove(&all.world).is_some() {
            let entries = Arc::new(Entries { round, all: OnceLock::new() });
            self.entries.push((all.world, Arc::downgrade(&entries)));
            self.outcomes.insert(all.world, (all.part, entries));
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        self.fetch_ahead()?;
        let listed = self.calls.iter().find(|(world, _)| self.listed.contains(world));
        let Some((&world, call)) = listed.or(self.calls.first_key_value()) else { return Ok(()) };
        let mine = Summary {
            waiting: self.calls.keys().copied().collect(),
            world,
            is_allgather: call.is_allgather,
            part: call.part.clone(),
        };
        let store = &mut *self.store;
        let exchange = Exchange::begin(store, self.next_round, &mine, call.merge, &call.entry)?;
        (self.exchange, self.in_barrier, self.offered) = (Some(exchange), true, world);
        Ok(())
    }

    /// PMI-1 answers nothing during a barrier, and a rank may come to one world's barrier only
    /// once another world here has answered it. So that world first gets all that it could need.
    fn fetch_ahead(&mut self) -> Result<()> {
        self.entries.retain(|(_, entries)| entries.strong_count() > 0);
        let (store, calls) = (&mut *self.store, &self.calls);
        for (owner, entries) in &self.entries {
            if let Some(entries) = entries.upgrade().filter(|it| it.all.get().is_none())
                && calls.keys().any(|world| world != owner)
                && !store.fetches_in_barrier()
            {
                let ranks = 0..store.place().1;
                let all = ranks.map(|rank| exchange::entry(store, entries.round, rank));
                let all = all.collect::<Result<_>>()?;
                entries.all.get_or_init(|| all);
            }
        }
        Ok(())
    }
}
