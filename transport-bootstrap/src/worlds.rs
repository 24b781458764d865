//! The bootstraps of the worlds that a launcher's process holds.
//!
//! A launcher accepts only one `finalize`. It is sent when the process exits, if every world has
//! ended well, so that one world can start after another.

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Instant,
};

use transport_core::{
    Error, Result,
    backend::{Bootstrap, Directory, Merge, lock},
};

use crate::{
    ANSWER_WITHIN, MAX_PART,
    connection::{Call, Connection},
    store::KeyValueStore,
    sys,
};

/// An allgather's parts are compared up to this length, so that a barrier fetches nothing.
const LONGEST_COMPARED: usize = 64;

/// One world's share of the connection.
struct Share {
    connection: Arc<Mutex<Connection>>,
    world: u64,
    place: (usize, usize),
    finalized: OnceLock<()>,
}

impl Share {
    fn new(connection: Arc<Mutex<Connection>>) -> Self {
        let mut guard = lock(&connection);
        let (world, place) = (guard.start_world(), guard.store.place());
        drop(guard);
        Self { connection, world, place, finalized: OnceLock::new() }
    }

    fn run(
        &self,
        call: Call,
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(Option<Vec<u8>>, Directory)> {
        let bytes = call.entry.len() + call.part.as_ref().map_or(0, Vec::len);
        if bytes > MAX_PART {
            let text = format!("a launcher cannot carry {bytes} bytes: the limit is {MAX_PART}");
            return Err(Error::Invalid(text));
        }
        lock(&self.connection).add(self.world, call);
        let (merged, entries) = loop {
            if let Some(outcome) = lock(&self.connection).poll(self.world)? {
                break outcome;
            }
            progress().inspect_err(|_| lock(&self.connection).give_up(self.world))?;
            // Lets another world's thread have the lock.
            std::thread::yield_now();
        };
        let connection = self.connection.clone();
        let fetch = move |rank| {
            let start = Instant::now();
            while start.elapsed() < ANSWER_WITHIN {
                if let Some(entry) = lock(&connection).fetch(&entries, rank)? {
                    return Ok(entry);
                }
            }
            let (call, waited) = ("asking the launcher for an address", start.elapsed());
            Err(Error::Timeout { call, peer: None, waited })
        };
        Ok((merged, Directory::new(fetch)))
    }
}

impl Bootstrap for Share {
    fn rank(&self) -> usize {
        self.place.0
    }

    fn size(&self) -> usize {
        self.place.1
    }

    fn allgather(
        &self,
        mine: &[u8],
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Vec<u8>>> {
        let merge: Merge =
            |parts, _| parts.iter().all(|it| *it == parts[0]).then(|| parts[0].into());
        let part = (mine.len() <= LONGEST_COMPARED).then(|| mine.to_vec());
        match self.run(Call { is_allgather: true, part, merge, entry: mine.into() }, progress)? {
            (Some(same), _) => Ok(vec![same; self.size()]),
            (None, directory) => (0..self.size()).map(|rank| directory.get(rank)).collect(),
        }
    }

    fn allreduce(
        &self,
        part: &[u8],
        merge: Merge,
        entry: &[u8],
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<(Vec<u8>, Directory)>> {
        let call =
            Call { is_allgather: false, part: Some(part.into()), merge, entry: entry.into() };
        self.run(call, progress).map(|(merged, directory)| merged.zip(Some(directory)))
    }

    fn finalize(&self) -> Result<()> {
        if self.finalized.set(()).is_ok() {
            lock(&self.connection).finalize_world(self.world);
        }
        Ok(())
    }

    fn abort(&self, status: i32) {
        if let Err(error) = lock(&self.connection).store.abort(status) {
            tracing::debug!(%error, "the launcher did not take the abort");
        }
    }
}

/// The bootstrap of a world that has `store` to itself, and leaves it unfinalized.
pub fn sole_world(store: Box<dyn KeyValueStore>) -> Arc<dyn Bootstrap> {
    Arc::new(Share::new(Arc::new(Mutex::new(Connection::new(store)))))
}

/// The connection, and the process that made it: a forked child must not finalize it.
static CONNECTION: OnceLock<Result<(Arc<Mutex<Connection>>, u32)>> = OnceLock::new();

/// Starts the next world of this process. The first one calls `connect`.
pub(crate) fn join(
    connect: impl FnOnce() -> Result<Box<dyn KeyValueStore>>,
) -> Result<Arc<dyn Bootstrap>> {
    let connection = CONNECTION.get_or_init(|| {
        let connection = Connection::new(connect()?);
        sys::at_exit(finalize)?;
        Ok((Arc::new(Mutex::new(connection)), std::process::id()))
    });
    Ok(Arc::new(Share::new(connection.clone()?.0)))
}

/// See [`KeyValueStore::claim_report`]. A process that has not joined its launcher does not ask.
pub(crate) fn claim_report(digest: u64, is_effect: bool) -> Option<bool> {
    let (connection, _) = CONNECTION.get()?.as_ref().ok()?;
    lock(connection).store.claim_report(digest, is_effect)
}

extern "C" fn finalize() {
    let Some(Ok((connection, owner))) = CONNECTION.get() else { return };
    if *owner == std::process::id()
        && let Ok(mut connection) = connection.try_lock()
        && connection.has_ended_well()
    {
        // A launcher that misses this says so itself, and a host's MPI may have sent its own.
        let _ = connection.store.finalize();
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, thread::scope, time::Duration};

    use super::*;

    /// For each of `ranks` processes, its share in each of `WORLDS`.
    fn job<const WORLDS: usize>(ranks: usize) -> Vec<[Share; WORLDS]> {
        let process = |client| {
            let connection = Arc::new(Mutex::new(Connection::new(Box::new(client))));
            [(); WORLDS].map(|()| Share::new(connection.clone()))
        };
        crate::pmi::tests::clients(ranks).into_iter().map(process).collect()
    }

    /// Fails rather than waits for ever.
    fn patience() -> impl FnMut() -> Result<()> {
        let start = Instant::now();
        move || match start.elapsed() < Duration::from_secs(60) {
            true => Ok(()),
            false => Err(Error::other("the exchange is stuck")),
        }
    }

    fn publish(share: &Share) -> Option<(Vec<u8>, Directory)> {
        let (mine, merge): (_, Merge) = ([share.rank() as u8], |parts, _| Some(parts.concat()));
        share.allreduce(&mine, merge, &[mine[0] + 10], &mut patience()).unwrap()
    }

    #[test]
    fn worlds_may_reach_the_launcher_in_any_order() {
        scope(|scope| {
            for (world, share) in job::<3>(3).into_iter().flat_map(|worlds| (0..).zip(worlds)) {
                scope.spawn(move || {
                    for call in 0..5 {
                        let part = |rank| vec![10 * world + call; 900 * rank];
                        let all = share.allgather(&part(share.rank()), &mut patience()).unwrap();
                        assert_eq!(all, [part(0), part(1), part(2)]);
                        let (merged, directory) = publish(&share).unwrap();
                        assert_eq!((merged, directory.get(2).unwrap()), (vec![0, 1, 2], vec![12]));
                    }
                });
            }
        });
    }

    #[test]
    fn a_call_that_all_have_made_is_not_held_up_by_an_earlier_world_s() {
        let job = job::<2>(2);
        let (waiting, is_waiting) = mpsc::channel();
        scope(|scope| {
            scope.spawn(|| {
                let mut patience = patience();
                let mut announce = || {
                    waiting.send(()).unwrap();
                    patience()
                };
                job[0][0].allgather(&[], &mut announce).unwrap();
            });
            is_waiting.recv().unwrap();
            scope.spawn(|| publish(&job[0][1]).unwrap());
            publish(&job[1][1]).unwrap();
            job[1][0].allgather(&[], &mut patience()).unwrap();
        });
    }

    #[test]
    fn a_world_finds_an_address_while_another_waits_in_the_barrier() {
        let job = job::<2>(2);
        let (found, is_found) = mpsc::channel();
        scope(|scope| {
            scope.spawn(|| {
                let (_, directory) = publish(&job[0][0]).unwrap();
                let mut serve = || directory.get(1).map(|entry| found.send(entry).unwrap());
                job[0][1].allgather(&[], &mut serve).unwrap();
            });
            publish(&job[1][0]).unwrap();
            let entry = is_found.recv_timeout(Duration::from_secs(60));
            job[1][1].allgather(&[], &mut patience()).unwrap();
            assert_eq!(entry, Ok(vec![11]));
        });
    }

    #[test]
    fn an_allreduce_that_meets_an_allgather_declines() {
        let job = job::<1>(2);
        scope(|scope| {
            scope.spawn(|| assert!(publish(&job[0][0]).is_none()));
            assert_eq!(job[1][0].allgather(&[1], &mut patience()).unwrap(), [[10], [1]]);
        });
    }
}
