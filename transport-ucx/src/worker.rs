//! All that a worker's lock guards: progress, failure and shutdown.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use transport_core::{
    Error, Result,
    backend::{Bootstrap, Ticket, lock},
    rdma::PerEndpoint,
};
use ucx_sys::ucs_status_ptr_t;

use crate::{
    capabilities::MAX_MESSAGE,
    library::Library,
    memory::Key,
    peers::{Closing, Peers},
    pool::Pool,
    registry::Registry,
    rx_queue::{Arrivals, RxQueue},
};

/// The largest put or get that goes through a slot's buffer.
const BOUNCE_BYTES: usize = 1024;

/// The same with an adapter, where a larger one must be registered.
const ADAPTER_BOUNCE_BYTES: usize = 4096;

/// How many messages may be on their way out.
const SEND_SLOTS: usize = 32;

const OPERATION_SLOTS: usize = 256;

/// Where UCX emulates an operation, the target answers it, and queues answers without limit if we
/// do not read them. So after this many posts without a flush, we read before posting more.
const POSTS_BETWEEN_READS: usize = 64;

/// Shared memory yields 16 answers a round, so this many rounds outpace the posts.
const READ_ROUNDS: usize = 8;

/// How long closing an endpoint may wait for a peer that does not help.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
enum Stage {
    Running,
    Finalizing,
    /// Every rank has stopped communicating.
    Finalized,
}

pub(crate) struct Worker {
    pub(crate) library: Library,
    pub(crate) peers: Peers,
    pub(crate) registry: Registry,
    pub(crate) operations: Pool,
    pub(crate) messages: Pool,
    pub(crate) rx_queue: RxQueue,
    pub(crate) unread_posts: usize,
    failure: Option<Error>,
    stage: Stage,
}

// SAFETY: UCX's worker may move between threads, and every pointer and `Rc` in here moves with it.
unsafe impl Send for Worker {}

impl Worker {
    /// Drives UCX and collects what has completed. A failure is kept for [`check`](Self::check).
    #[inline]
    pub(crate) fn advance(&mut self) -> bool {
        let mut moved = self.library.progress();
        if self.must_read() {
            (1..READ_ROUNDS).take_while(|_| self.library.progress()).for_each(drop);
            self.unread_posts = 0;
        }
        // A lost peer comes first, as it explains whatever else went wrong.
        let outcomes = [
            self.peers.check(&self.library).map(|()| false),
            self.operations.reap(&self.library),
            self.messages.reap(&self.library),
            self.rx_queue.fetch(&self.library).map(|()| false),
        ];
        for outcome in outcomes {
            match outcome {
                Ok(reaped) => moved |= reaped,
                Err(error) => self.fail(error),
            }
        }
        moved
    }

    pub(crate) fn must_read(&self) -> bool {
        self.unread_posts >= POSTS_BETWEEN_READS
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// The first failure, if there has been one.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Whether the memory that `rank` gave a sample key for can be mapped.
    pub(crate) fn can_map(&mut self, rank: usize) -> Result<bool> {
        let key = self.peers.address(rank)?.sample_key;
        // SAFETY: the key came from that rank's worker address, and nothing else uses it or its mapping.
        unsafe {
            let key = Key::decode(rank, &key)?;
            let mapped = key.map(&self.library, self.peers.unpack(&self.library, &key)?);
            self.peers.forget(&self.library, &key);
            Ok(mapped?.is_some())
        }
    }

    /// Lets a worker that has met no peer be destroyed.
    pub(crate) fn discard(&mut self) {
        self.stage = Stage::Finalized;
    }

    /// Says whether UCX will leave the caller's memory alone from now on.
    pub(crate) fn abandon(&mut self, ticket: Ticket) -> bool {
        let Some(peer) = self.operations.disown(ticket) else { return true };
        if !self.peers.is_watched(peer) {
            return false;
        }
        // UCX cannot cancel one transfer, but completes them all when their endpoint is cut.
        let reason = "was disconnected, to cancel a transfer after a failure".into();
        self.fail(Error::PeerFailed { rank: peer, reason });
        let mut closing = self.start_closing(&[peer], Closing::Force);
        within_close_timeout(|| {
            self.advance_closing(&mut closing) && !self.operations.is_pending(ticket)
        });
        !self.operations.is_pending(ticket)
    }

    fn start_closing(&mut self, ranks: &[usize], how: Closing) -> Vec<ucs_status_ptr_t> {
        ranks.iter().for_each(|&rank| self.operations.cancel_read_backs(rank));
        ranks.iter().map(|&rank| self.peers.close(&self.library, rank, how)).collect()
    }

    /// Says whether all that this worker's [`start_closing`](Self::start_closing) began has ended.
    /// The statuses tell only whether the peer hung up first, which it is free to do.
    fn advance_closing(&mut self, closing: &mut Vec<ucs_status_ptr_t>) -> bool {
        self.advance();
        // SAFETY: each is dropped from the list once collected.
        closing.retain(|&returned| unsafe { self.library.collect(returned) }.is_none());
        closing.is_empty()
    }
}

/// Repeats `step` until it says true. Whatever has not closed in time goes with its worker.
fn within_close_timeout(mut step: impl FnMut() -> bool) {
    let start = Instant::now();
    while !step() && start.elapsed() < CLOSE_TIMEOUT {
        std::thread::yield_now();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.stage == Stage::Finalized {
            // SAFETY: a window that keeps a key or memory also keeps this worker alive.
            unsafe { self.library.destroy() };
        }
    }
}

/// A worker, shared by the transport and its windows. UCX is torn down when the last of them
/// goes, because a window's mappings belong to keys that belong to the worker.
pub(crate) struct Shared {
    /// The further workers of the rank, if this is its main one.
    pub(crate) dedicated: PerEndpoint<Arc<Shared>>,
    worker: Mutex<Worker>,
}

impl Shared {
    pub(crate) fn new(library: Library, has_adapter: bool) -> Result<Self> {
        let bounce_bytes = if has_adapter { ADAPTER_BOUNCE_BYTES } else { BOUNCE_BYTES };
        let worker = Mutex::new(Worker {
            rx_queue: RxQueue::open(&library)?,
            library,
            peers: Peers::default(),
            registry: Registry::new(has_adapter),
            operations: Pool::new(OPERATION_SLOTS, bounce_bytes),
            messages: Pool::new(SEND_SLOTS, MAX_MESSAGE),
            unread_posts: 0,
            failure: None,
            stage: Stage::Running,
        });
        Ok(Self { dedicated: PerEndpoint::default(), worker })
    }

    /// The worker in any state.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Worker> {
        lock(&self.worker)
    }

    #[inline]
    pub(crate) fn enter_even_if_failed(&self) -> Result<MutexGuard<'_, Worker>> {
        let worker = self.lock();
        if worker.stage != Stage::Running {
            return Err(Error::Closed("the UCX backend has been finalized".into()));
        }
        Ok(worker)
    }

    /// The worker, if it can still communicate.
    #[inline]
    pub(crate) fn enter(&self) -> Result<MutexGuard<'_, Worker>> {
        let worker = self.enter_even_if_failed()?;
        worker.check().map(|()| worker)
    }

    /// Closes the endpoints between two barriers. Without the first, a rank that is
    /// still busy would take our hanging up for a death; without the second, a peer could be left
    /// closing an endpoint to a worker that is gone.
    pub(crate) fn finalize(&self, bootstrap: &dyn Bootstrap) -> Result<()> {
        self.enter_even_if_failed()?.stage = Stage::Finalizing;
        self.dedicated.iter().for_each(|shared| shared.lock().stage = Stage::Finalizing);
        let all = || self.dedicated.iter().map(|shared| &**shared).chain([self]).map(Self::lock);
        let mut unwanted = Arrivals::default();
        let mut serve = || {
            for mut worker in all() {
                worker.advance();
                worker.rx_queue.swap(&mut unwanted);
            }
            Ok(())
        };
        bootstrap.allgather(&[], &mut serve)?;
        let mut closing = Vec::from_iter(all().map(|mut worker| {
            let ranks = worker.peers.without_keys();
            worker.start_closing(&ranks, Closing::Flush)
        }));
        // All at once, because a dedicated worker's peers are main ones.
        within_close_timeout(|| {
            let closed = all().zip(&mut closing).map(|(mut w, own)| w.advance_closing(own));
            closed.filter(|closed| !closed).count() == 0
        });
        bootstrap.allgather(&[], &mut serve)?;
        all().for_each(|mut worker| worker.stage = Stage::Finalized);
        Ok(())
    }
}
