//! A launcher in memory, which counts the requests that PMI-1 would take.

use std::{
    collections::HashMap,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use transport::{
    Result,
    backend::{Bootstrap, lock},
};
use transport_bootstrap::{KeyValueStore, sole_world};

use crate::heap::uncounted;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) rounds: usize,
    /// Puts, gets and barriers.
    pub(crate) requests: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Counter(Arc<Mutex<Counts>>);

impl Counter {
    pub(crate) fn read(&self) -> Counts {
        *lock(&self.0)
    }

    /// A request carries 640 characters of base 64, of which the first few give the length.
    fn carry(&self, value: &[u8]) {
        let encoded = (4 * value.len()).div_ceil(3);
        lock(&self.0).requests += (encoded + encoded.ilog10() as usize + 2).div_ceil(640);
    }
}

pub(crate) struct Launcher {
    size: usize,
    barrier: Barrier,
    values: Mutex<HashMap<(u64, usize), Vec<u8>>>,
}

impl Launcher {
    pub(crate) fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { size, barrier: Barrier::new(size), values: Mutex::default() })
    }

    pub(crate) fn join(self: &Arc<Self>, rank: usize) -> (Arc<dyn Bootstrap>, Counter) {
        let counter = Counter::default();
        let client = Client { launcher: self.clone(), rank, counter: counter.clone(), wait: None };
        (sole_world(Box::new(client)), counter)
    }
}

struct Client {
    launcher: Arc<Launcher>,
    rank: usize,
    counter: Counter,
    /// The round whose barrier it is in.
    wait: Option<u64>,
}

impl KeyValueStore for Client {
    fn place(&self) -> (usize, usize) {
        (self.rank, self.launcher.size)
    }

    fn begin(&mut self, round: u64, value: Option<&[u8]>) -> Result<()> {
        if let Some(value) = value {
            self.counter.carry(value);
            uncounted(|| lock(&self.launcher.values).insert((round, self.rank), value.to_vec()));
        }
        let mut counts = lock(&self.counter.0);
        (counts.rounds, counts.requests) = (counts.rounds + 1, counts.requests + 1);
        self.wait = Some(round);
        self.launcher.barrier.enter();
        Ok(())
    }

    fn ended(&mut self) -> Result<bool> {
        self.wait.take_if(|round| self.launcher.barrier.has_ended(*round));
        Ok(self.wait.is_none())
    }

    fn fetch(&mut self, round: u64, rank: usize) -> Result<Vec<u8>> {
        assert!(self.wait.is_none(), "PMI-1 takes one request at a time");
        let value = lock(&self.launcher.values)[&(round, rank)].clone();
        self.counter.carry(&value);
        Ok(value)
    }

    fn finalize(&mut self) -> Result<()> {
        Ok(())
    }

    fn abort(&mut self, status: i32) -> Result<()> {
        panic!("rank {} ended the job with status {status}", self.rank)
    }
}

/// One that a rank can leave to drive its backend.
struct Barrier {
    size: usize,
    /// How many ranks have entered, in all rounds.
    entered: Mutex<usize>,
    ended: Condvar,
}

impl Barrier {
    fn new(size: usize) -> Self {
        Self { size, entered: Mutex::new(0), ended: Condvar::new() }
    }

    fn enter(&self) {
        let mut entered = lock(&self.entered);
        *entered += 1;
        if entered.is_multiple_of(self.size) {
            self.ended.notify_all();
        }
    }

    /// Waits longer in a larger job, so that its many threads leave the cores to those with work.
    fn has_ended(&self, round: u64) -> bool {
        let is_waiting = |entered: &mut usize| *entered < (round as usize + 1) * self.size;
        let patience = Duration::from_micros(250 * self.size as u64);
        let woken = self.ended.wait_timeout_while(lock(&self.entered), patience, is_waiting);
        !woken.unwrap().1.timed_out()
    }
}
