//! Start-up: the ranks of a node get each other's files and receive rings.
//!
//! Only the node's first rank, its *leader*, asks the launcher for the keys of all. It lists them
//! at the start of its file, and the others get that file first.

use std::os::unix::fs::FileExt;

use transport_core::{
    Error, Result,
    backend::{Directory, Startup},
    census::Census,
};

use crate::{
    node::{Key, Node},
    peers::{Peer, Peers},
    rx_ring::RxRing,
    sys::{self, Handover},
};

/// Gives this rank's ring, and a node that knows all its ranks. Collective.
pub(crate) fn start(startup: &Startup) -> Result<(RxRing, Node)> {
    let ranks: Vec<_> = (0..startup.size()).filter(|&rank| startup.is_local(rank)).collect();
    let is_leader = startup.rank == ranks[0];
    let created = Node::new(startup.rank).and_then(|(node, handover)| {
        // The first segment of a file lies at its start.
        let bytes = ranks.len() * (size_of::<Key>() + handover.key().len());
        let list = (is_leader && sys::HANDS_OVER).then(|| node.create(bytes)).transpose()?;
        let (ring, key) = RxRing::create(&node)?;
        Ok(([&key, handover.key()].concat(), ring, list, node, handover))
    });
    let entry = created.as_ref().map(|(entry, ..)| entry.clone());
    let directory = startup.publish(entry.map_err(Error::clone))?;
    let (_, mine, _list, mut node, mut handover) = created?;

    let gone = connect(&mut node, &mut handover, &ranks, &directory, startup);
    // Closing it early is what tells the peers to stop waiting for this rank.
    let handover = matches!(gone, Ok(None)).then_some(handover);
    // A rank that has given up says why itself, so that every rank gets the cause.
    let gone = gone.map(|gone| gone.map(|rank| rank.to_string()).unwrap_or_default().into());
    if let Some((rank, peer)) = Census::take(startup, gone)?.values().find(|it| !it.1.is_empty()) {
        let peer = String::from_utf8_lossy(peer);
        let reason = format!("rank {rank} cannot reach the shared memory of rank {peer}");
        return Err(Error::Unavailable(reason));
    }
    node.peers.socket = handover.and_then(Handover::into_wake_socket);
    Ok((mine, node))
}

/// Gets the files and rings of the node's `ranks`. Returns a rank that has given up, if one has.
fn connect(
    node: &mut Node,
    handover: &mut Handover,
    ranks: &[usize],
    directory: &Directory,
    startup: &Startup,
) -> Result<Option<usize>> {
    let (me, leader) = (startup.rank, ranks[0]);
    if me != leader {
        let entry = directory.get(leader)?;
        if let Some(gone) = node.connect(handover, &[(leader, split(&entry).1)], startup)? {
            return Ok(Some(gone));
        }
    }
    let entry_len = size_of::<Key>() + handover.key().len();
    let file = node.file(leader).filter(|_| sys::HANDS_OVER);
    let entries: Vec<Vec<u8>> = match file {
        // Only a file that its owner has sent is known to hold the list yet.
        Some(file) if !file.is_own() => {
            let mut list = vec![0; ranks.len() * entry_len];
            let read = file.file.read_exact_at(&mut list, 0);
            read.map_err(|error| Error::library("reading a peer's memory", error))?;
            list.chunks(entry_len).map(<[u8]>::to_vec).collect()
        }
        _ => ranks.iter().map(|&rank| directory.get(rank)).collect::<Result<_>>()?,
    };
    if let Some(file) = file.filter(|_| me == leader) {
        if let Some(at) = entries.iter().position(|entry| entry.len() != entry_len) {
            let rank = ranks[at];
            return Err(Error::Protocol(format!("rank {rank} sent a malformed key to its memory")));
        }
        let written = file.file.write_all_at(&entries.concat(), 0);
        written.map_err(|error| Error::library("writing to shared memory", error))?;
    }

    // Each rank begins with the next, so that they do not all crowd one.
    let mut others: Vec<_> = ranks.iter().copied().zip(&entries).filter(|it| it.0 != me).collect();
    others.rotate_left(ranks.partition_point(|&rank| rank < me));
    let missing = others.iter().filter(|&&(rank, _)| rank != leader);
    let missing: Vec<_> = missing.map(|&(rank, entry)| (rank, split(entry).1)).collect();
    if let Some(gone) = node.connect(handover, &missing, startup)? {
        return Ok(Some(gone));
    }
    node.peers = Peers::between(leader, ranks[ranks.len() - 1]);
    for (rank, entry) in others {
        let (ring, socket) = split(entry);
        let peer = Peer { ring: RxRing::open(node, ring)?, key: socket.to_vec() };
        node.peers.insert(rank, peer);
    }
    Ok(None)
}

/// An entry's keys to its rank's ring and handover.
fn split(entry: &[u8]) -> (&[u8], &[u8]) {
    entry.split_at(size_of::<Key>().min(entry.len()))
}
