//! The files of the ranks on this node, and the keys that lead to segments in them.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::{Arc, Mutex, Weak},
    time::Instant,
};

use transport_core::{
    Error, Result,
    backend::{Startup, lock, warn},
    limits,
};

use crate::{
    file::SharedFile,
    peers::Peers,
    segment::Segment,
    sys::{Collected, Handover},
};

/// The files of this process, by their handovers' keys. Ranks that are its threads share them: a
/// descriptor for each pair would soon be too many, and closing one would drop the owner's lock.
static OWN_FILES: Mutex<BTreeMap<Vec<u8>, Weak<SharedFile>>> = Mutex::new(BTreeMap::new());

/// The owner's world rank, and the segment's start and end in its file.
pub(crate) type Key = [[u8; 8]; 3];

pub(crate) struct Node {
    me: usize,
    /// By world rank, this one included.
    files: HashMap<usize, Arc<SharedFile>>,
    pub(crate) peers: Peers,
}

impl Node {
    /// A node with only this rank so far, and the way for others to get its file.
    pub(crate) fn new(me: usize) -> Result<(Self, Handover)> {
        let (handover, file) = Handover::create().map_err(cannot_allocate)?;
        let file = SharedFile::own(file).map_err(cannot_allocate)?;
        let mut own = lock(&OWN_FILES);
        own.retain(|_, file| file.strong_count() > 0);
        own.insert(handover.key().to_vec(), Arc::downgrade(&file));
        Ok((Self { me, files: [(me, file)].into(), peers: Peers::default() }, handover))
    }

    /// Gets the files of `peers`, which are ranks and the keys of their handovers. They must all be
    /// doing the same. Returns a rank that has given up, if one has.
    pub(crate) fn connect(
        &mut self,
        handover: &mut Handover,
        peers: &[(usize, &[u8])],
        startup: &Startup,
    ) -> Result<Option<usize>> {
        const CALL: &str = "the start of shared memory";
        let (mut ranks, mut keys) = (Vec::new(), Vec::new());
        for &(rank, key) in peers {
            if let Some(file) = lock(&OWN_FILES).get(key).and_then(Weak::upgrade) {
                self.files.insert(rank, file);
            } else {
                ranks.push(rank);
                keys.push(key);
            }
        }
        let (began, timeout) = (Instant::now(), startup.settings.timeout()?);
        let mut warn_after = startup.settings.warn_after()?;
        let waiting = |peer: usize| {
            let (me, peer, waited) = (startup.rank, ranks[peer], began.elapsed());
            if warn_after.take_if(|limit| waited >= *limit).is_some() {
                let seconds = waited.as_secs_f64();
                warn(format_args!("rank {me}: {CALL} has waited {seconds:.1} s for rank {peer}"));
            }
            match timeout.is_some_and(|limit| waited >= limit) {
                true => Err(Error::Timeout { call: CALL, peer: Some(peer), waited }),
                false => Ok(()),
            }
        };
        match handover.collect(&self.files[&self.me].file, &keys, waiting)? {
            Collected::Gone(peer) => Ok(Some(ranks[peer])),
            Collected::All(files) => {
                self.files
                    .extend(ranks.into_iter().zip(files.into_iter().map(SharedFile::foreign)));
                Ok(None)
            }
        }
    }

    pub(crate) fn file(&self, rank: usize) -> Option<&SharedFile> {
        Some(self.files.get(&rank)?)
    }

    /// The file of each other rank.
    pub(crate) fn other_files(&self) -> impl Iterator<Item = (usize, Arc<SharedFile>)> {
        let others = self.files.iter().filter(|&(&rank, _)| rank != self.me);
        others.map(|(&rank, file)| (rank, file.clone()))
    }

    /// Makes `bytes` zeroed bytes, and the key by which other ranks [`open`](Self::open) them.
    pub(crate) fn create(&self, bytes: usize) -> Result<(Segment, Vec<u8>)> {
        let segment = Segment::create(&self.files[&self.me], bytes).map_err(cannot_allocate)?;
        let range = segment.range();
        let key: Key = [self.me, range.start, range.end].map(|word| (word as u64).to_le_bytes());
        Ok((segment, key.concat()))
    }

    /// Maps the segment of `key`, which must have at least `bytes`.
    pub(crate) fn open(&self, key: &[u8], bytes: usize) -> Result<Segment> {
        let malformed = || Error::Protocol("a key to shared memory is malformed".into());
        let (&[rank, start, end], []) = key.as_chunks() else { return Err(malformed()) };
        let [rank, start, end] = [rank, start, end].map(|word| u64::from_le_bytes(word) as usize);
        Segment::open(self.files.get(&rank).ok_or_else(malformed)?, start..end, bytes)
            .map_err(|error| Error::library("mapping a peer's memory", error))
    }
}

fn cannot_allocate(error: io::Error) -> Error {
    Error::library("allocating shared memory", limits::explain_io(error, 0))
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_bad_key_maps_nothing() {
        let (node, _) = Node::new(3).unwrap();
        let (_segment, mut key) = node.create(100).unwrap();
        assert!(node.open(&key, 100).is_ok());
        assert!((0..key.len()).all(|len| node.open(&key[..len], 1).is_err()));
        key[0] = 4;
        assert!(node.open(&key, 1).is_err());
    }
}
