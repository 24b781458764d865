//! A whole backend: messages over Unix datagram sockets, between the ranks of one machine.

use std::{
    ffi::OsString,
    fs::Permissions,
    io::{self, ErrorKind},
    os::unix::{ffi::OsStringExt, fs::PermissionsExt, net::UnixDatagram},
    path::PathBuf,
};

use tempfile::TempDir;
use transport::{
    Error, Result,
    backend::{Capabilities, Scope, Startup, Transport},
};

const MAX_MESSAGE: usize = 16 << 10;

struct Datagram {
    socket: UnixDatagram,
    peers: Vec<PathBuf>,
    _directory: TempDir,
}

pub fn start(startup: &Startup) -> Result<Box<dyn Transport>> {
    let bound = bind().map_err(|error| Error::library("bind", error));
    // A rank that failed takes part too, so that the others fail with it instead of waiting.
    let address = bound.as_ref().map(|(directory, _)| address(directory).into_os_string());
    let all = startup.exchange(address.map(OsString::into_vec).map_err(Error::clone))?;
    let peers = all.into_iter().map(|bytes| OsString::from_vec(bytes).into()).collect();
    let (_directory, socket) = bound?;
    Ok(Box::new(Datagram { socket, peers, _directory }))
}

fn address(directory: &TempDir) -> PathBuf {
    directory.path().join("socket")
}

fn bind() -> io::Result<(TempDir, UnixDatagram)> {
    let directory =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let socket = UnixDatagram::bind(address(&directory))?;
    socket.set_nonblocking(true)?;
    Ok((directory, socket))
}

// SAFETY: the kernel delivers datagrams unchanged, and no other user can reach the socket.
unsafe impl Transport for Datagram {
    fn capabilities(&self, _: Scope) -> Capabilities {
        let mut capabilities = Capabilities::new("datagram");
        capabilities.max_message = MAX_MESSAGE;
        capabilities
    }

    fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        match self.socket.send_to(&parts.concat(), &self.peers[peer]) {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => {
                Err(Error::PeerFailed { rank: peer, reason: format!("is gone: {error}") })
            }
        }
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut message = [0; MAX_MESSAGE];
        match self.socket.recv(&mut message) {
            Ok(len) => deliver(&message[..len]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(Error::library("recv", error)),
        }
        Ok(true)
    }
}
