//! Files that live in memory, have no name, and vanish with their last user.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    ops::Range,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::fs::MetadataExt,
    },
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{self, FallocateFlags, MemfdFlags, Mode},
    io::{Errno, retry_on_intr},
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
        SocketType,
    },
    rand::{GetRandomFlags, getrandom},
};
use transport_core::{Error, Result, limits};

use super::Collected;

pub(crate) const NAME: &str = "memfd";

/// Whether a rank gets a file only once its owner has begun to collect.
pub(crate) const HANDS_OVER: bool = true;

/// A key is a socket's name, which every user can list, and as many secret bytes.
const NAME_BYTES: usize = 16;
type Key = [u8; 2 * NAME_BYTES];

/// The keys of its sender and its receiver, and a file.
type Message = ([Key; 2], Option<File>);

const RETRY_AFTER: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

/// A socket in the abstract namespace, over which ranks send each other their files.
///
/// Any user can send to it, so a file counts only if it is this user's and comes with the keys of
/// both ends. A stranger can take the name only once this is closed, and by then either every peer
/// has sent its file, or the world will not start.
pub(crate) struct Handover {
    socket: OwnedFd,
    key: Key,
    /// Files that came before they were asked for, by their owners' keys.
    early: HashMap<Key, File>,
}

impl Handover {
    /// Also makes the empty file to hand over.
    pub(crate) fn create() -> io::Result<(Self, File)> {
        let file = File::from(fs::memfd_create("transport", MemfdFlags::CLOEXEC)?);
        fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        let mut key = Key::default();
        // A request this short is met in full.
        retry_on_intr(|| getrandom(&mut key, GetRandomFlags::empty()))?;
        let socket = datagram_socket()?;
        net::bind(&socket, &address(&key)?)?;
        Ok((Self { socket, key, early: HashMap::new() }, file))
    }

    pub(crate) fn key(&self) -> &[u8] {
        &self.key
    }

    /// What becomes of the socket once every rank has every file.
    pub(crate) fn into_wake_socket(self) -> Option<WakeSocket> {
        Some(WakeSocket(self.socket))
    }

    /// Gives `own` to the peers with `keys`, which do the same, and takes theirs. Calls `waiting`
    /// with the position of a peer that holds this up.
    pub(crate) fn collect(
        &mut self,
        own: &File,
        keys: &[&[u8]],
        mut waiting: impl FnMut(usize) -> Result<()>,
    ) -> Result<Collected> {
        let failed = |error: Errno| {
            Error::library("passing shared memory", limits::explain_io(error.into(), 0))
        };
        let mut missing: HashMap<_, _> = keys.iter().copied().zip(0..).collect();
        let mut files: Vec<_> = keys.iter().map(|&key| self.early.remove(key)).collect();
        missing.retain(|_, peer: &mut usize| files[*peer].is_none());
        let mut sent = 0;
        loop {
            while let Some(([from, to], file)) = self.receive().map_err(failed)? {
                if let Some(file) = file.filter(|file| to == self.key && is_ours(file)) {
                    match missing.remove(&from[..]) {
                        Some(peer) => files[peer] = Some(file),
                        None => drop(self.early.insert(from, file)),
                    }
                }
            }
            let peer = match missing.values().next() {
                _ if sent < keys.len() => sent,
                Some(&peer) => peer,
                None => return Ok(Collected::All(files.into_iter().flatten().collect())),
            };
            let outcome = if sent < keys.len() {
                self.send(keys[peer], own.as_fd()).map(|()| sent += 1)
            } else {
                waiting(peer)?;
                // Only after a silence, or probes would wake each other's senders without end.
                let woken = self.await_message().map_err(failed)?;
                if woken { Ok(()) } else { self.probe(keys[peer]) }
            };
            match outcome {
                Ok(()) => {}
                // A queue is full, or the user's descriptors on the way outnumber `ulimit -n`.
                Err(Errno::AGAIN | Errno::TOOMANYREFS) => {
                    waiting(peer)?;
                    self.await_message().map_err(failed)?;
                }
                Err(Errno::CONNREFUSED) => return Ok(Collected::Gone(peer)),
                Err(error) => return Err(failed(error)),
            }
        }
    }

    /// Waits briefly, and says whether a message has come.
    fn await_message(&self) -> Result<bool, Errno> {
        match poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&RETRY_AFTER)) {
            Err(Errno::INTR) => Ok(false),
            ready => Ok(ready? > 0),
        }
    }

    /// Fails if the socket of `key` has been closed.
    fn probe(&self, key: &[u8]) -> Result<(), Errno> {
        net::sendto(&self.socket, &[], SendFlags::empty(), &address(key)?).map(drop)
    }

    fn send(&self, to: &[u8], file: BorrowedFd<'_>) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, files) = (SendAncillaryBuffer::new(&mut space), [file]);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let (to, data) = (address(to)?, [IoSlice::new(&self.key), IoSlice::new(to)]);
        net::sendmsg_addr(&self.socket, &to, &data, &mut control, SendFlags::empty()).map(drop)
    }

    fn receive(&self) -> Result<Option<Message>, Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut keys) = (RecvAncillaryBuffer::new(&mut space), [Key::default(); 2]);
        let data = &mut [IoSliceMut::new(keys.as_flattened_mut())];
        let flags = match net::recvmsg(&self.socket, data, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::AGAIN) => return Ok(None),
            message => message?.flags,
        };
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        match file {
            // The kernel drops a descriptor that it has no number for.
            None if flags.contains(ReturnFlags::CTRUNC) => Err(Errno::MFILE),
            file => Ok(Some((keys, file.map(File::from)))),
        }
    }
}

/// A rank's socket, which peers make readable. A stranger can too, which only wakes it in vain.
pub(crate) struct WakeSocket(OwnedFd);

impl WakeSocket {
    pub(crate) fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Wakes the rank whose handover had `key`.
    #[cold]
    pub(crate) fn wake(&self, key: &[u8]) {
        let send = |from: &OwnedFd| net::sendto(from, &[], SendFlags::empty(), &address(key)?);
        // A socket pays for its datagrams until they are read, and has room for a few hundred.
        let sent = match send(&self.0) {
            Err(Errno::AGAIN) => datagram_socket().and_then(|fresh| send(&fresh)),
            sent => sent,
        };
        // Its queue is full, or it has died, or else it wakes by its timer.
        if let Err(error) = sent {
            tracing::debug!(%error, "cannot wake a peer");
        }
    }

    /// Takes one message, and says whether there was one.
    pub(crate) fn clear(&self) -> bool {
        net::recv(&self.0, &mut [0_u8; 0], RecvFlags::empty()).is_ok()
    }
}

fn datagram_socket() -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)
}

fn address(key: &[u8]) -> Result<SocketAddrUnix, Errno> {
    let name = u128::from_le_bytes(*key.first_chunk::<NAME_BYTES>().ok_or(Errno::INVAL)?);
    // On the stack, because waking a peer is part of a send, which allocates nothing.
    let mut text = [0; "transport-".len() + 2 * NAME_BYTES];
    write!(&mut text[..], "transport-{name:032x}").map_err(|_| Errno::NAMETOOLONG)?;
    SocketAddrUnix::new_abstract_name(&text)
}

fn is_ours(file: &File) -> bool {
    file.metadata().is_ok_and(|file| file.uid() == rustix::process::geteuid().as_raw())
}

/// Takes pages for `range`, which is new or was discarded. That turns a later SIGBUS into an error.
pub(crate) fn back(file: &File, range: Range<usize>) -> io::Result<()> {
    fallocate(file, FallocateFlags::empty(), range)
}

/// Gives the pages of `range` back to the system.
pub(crate) fn discard(file: &File, range: Range<usize>) -> io::Result<()> {
    fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range)
}

fn fallocate(file: &File, flags: FallocateFlags, range: Range<usize>) -> io::Result<()> {
    Ok(retry_on_intr(|| fs::fallocate(file, flags, range.start as u64, range.len() as u64))?)
}

/// # Safety
/// The range must be mapped.
pub(crate) unsafe fn use_huge_pages(start: *mut u8, len: usize) {
    /// Works where huge pages are off for shared memory, as they are by default.
    const MADV_COLLAPSE: libc::c_int = 25;
    // SAFETY: the advice keeps the contents. It only saves TLB misses, so a refusal is harmless.
    if unsafe { libc::madvise(start.cast(), len, MADV_COLLAPSE) } != 0 {
        tracing::debug!(error = %io::Error::last_os_error(), "no huge pages");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_counts_only_with_its_owners_key() {
        let [(mut first, own), (second, theirs), (mut stranger, forged)] =
            [(); 3].map(|()| Handover::create().unwrap());
        stranger.key[..NAME_BYTES].copy_from_slice(&second.key[..NAME_BYTES]);
        stranger.send(first.key(), forged.as_fd()).unwrap();
        second.send(first.key(), theirs.as_fd()).unwrap();
        let Ok(Collected::All(files)) = first.collect(&own, &[second.key()], |_| Ok(())) else {
            panic!("no file arrived");
        };
        assert_eq!(files[0].metadata().unwrap().ino(), theirs.metadata().unwrap().ino());
    }

    #[test]
    fn an_early_file_is_kept_only_if_its_sender_knows_our_key() {
        let [(mut first, own), (second, theirs), (stranger, forged)] =
            [(); 3].map(|()| Handover::create().unwrap());
        stranger.send(&first.key()[..NAME_BYTES], forged.as_fd()).unwrap();
        second.send(first.key(), theirs.as_fd()).unwrap();
        first.collect(&own, &[], |_| Ok(())).unwrap();
        assert_eq!(Vec::from_iter(first.early.keys()), [&second.key]);
        let collected = first.collect(&own, &[second.key()], |_| Err(Error::other("it waited")));
        assert!(matches!(collected, Ok(Collected::All(files)) if files.len() == 1));
    }

    #[test]
    fn a_peer_that_gives_up_ends_the_wait() {
        let [(mut first, own), (second, _)] = [(); 2].map(|()| Handover::create().unwrap());
        let (key, mut second) = (second.key, Some(second));
        let collected = first.collect(&own, &[&key], |_| {
            second = None;
            Ok(())
        });
        assert!(matches!(collected, Ok(Collected::Gone(0))));
    }
}
