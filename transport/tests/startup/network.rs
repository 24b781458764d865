//! A network in memory, which starts and ends with the calls of `shm+ofi`.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use transport::{
    Result,
    backend::{Bootstrap, Capabilities, Directory, Scope, Startup, Transport, lock},
};
use transport_core::{
    census::Census,
    rdma::{Candidate, negotiate},
};

use crate::heap::uncounted;

type Queue = (Mutex<VecDeque<Vec<u8>>>, Condvar);

struct Network {
    bootstrap: Arc<dyn Bootstrap>,
    queues: Arc<[Queue]>,
    addresses: Directory,
    connected: Mutex<HashSet<usize>>,
}

pub(crate) fn starter(ranks: usize) -> impl Fn(&Startup) -> Result<Box<dyn Transport>> {
    let queues: Arc<[Queue]> = (0..ranks).map(|_| Queue::default()).collect();
    move |startup| {
        let rank = startup.rank;
        // Two adapters, each near one half of a node's ranks.
        let adapter = |socket| {
            let distance = if rank / 16 % 2 == socket { 10 } else { 32 };
            Candidate { kind: "verbs".into(), network: "one".into(), speed: 200, distance }
        };
        let device = negotiate(startup, Ok(vec![adapter(0), adapter(1)]))?.next();
        assert_eq!(device, Some(rank / 16 % 2));
        let addresses = startup.publish(Ok(rank.to_le_bytes().repeat(2)))?;
        // The vote on the greeting.
        Census::take(startup, Ok(Vec::new()))?;

        // Shared memory's keys, which a node's first rank fetches for all, and the vote on them.
        let keys = startup.publish(Ok(rank.to_le_bytes().repeat(7)))?;
        let node: Vec<_> = (0..ranks).filter(|&peer| startup.is_local(peer)).collect();
        for &peer in if rank == node[0] { &node[..] } else { &node[..1] } {
            assert_eq!(keys.get(peer)?, peer.to_le_bytes().repeat(7));
        }
        Census::take(startup, Ok(Vec::new()))?;

        let (bootstrap, connected) = (startup.bootstrap.clone(), Mutex::default());
        Ok(Box::new(Network { bootstrap, queues: queues.clone(), addresses, connected }))
    }
}

// SAFETY: the queues hold what was sent.
unsafe impl Transport for Network {
    fn capabilities(&self, scope: Scope) -> Capabilities {
        let mut capabilities = Capabilities::new("mock");
        capabilities.mapped = scope.same_node;
        capabilities
    }

    fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        if lock(&self.connected).insert(peer) {
            assert_eq!(self.addresses.get(peer)?, peer.to_le_bytes().repeat(2));
        }
        let (queue, arrived) = &self.queues[peer];
        uncounted(|| lock(queue).push_back(parts.concat()));
        arrived.notify_one();
        Ok(true)
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let (queue, _) = &self.queues[self.bootstrap.rank()];
        let Some(message) = lock(queue).pop_front() else { return Ok(false) };
        deliver(&message);
        uncounted(|| drop(message));
        Ok(true)
    }

    fn idle(&self) -> bool {
        let (queue, arrived) = &self.queues[self.bootstrap.rank()];
        drop(arrived.wait_timeout_while(lock(queue), Duration::from_secs(1), |it| it.is_empty()));
        true
    }

    fn never_blocks(&self) -> bool {
        true
    }

    fn finalize(&self) -> Result<()> {
        self.bootstrap.allgather(&[], &mut || Ok(())).map(drop)
    }
}
