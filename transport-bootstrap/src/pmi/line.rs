//! Reading and writing the protocol's lines.

use std::{
    fmt::{self, Display},
    io::{self, Read},
    os::unix::net::UnixStream,
    str::FromStr,
};

use transport_core::{Error, Result};

use crate::sys;

const MAX_LINE: usize = 4096;

/// One request or reply.
#[derive(Debug)]
pub(crate) struct Line(pub(crate) String);

impl Line {
    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    pub(crate) fn parse<T: FromStr>(&self, name: &str) -> Result<T> {
        let value = self.field(name).and_then(|value| value.parse().ok());
        value.ok_or_else(|| Error::Protocol(format!("the PMI line {self} has no valid `{name}`")))
    }
}

impl Display for Line {
    /// The start of the line, quoted: it may hold anything.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0.chars().take(100).collect::<String>())
    }
}

/// A socket that carries lines.
#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) socket: UnixStream,
    unread: Vec<u8>,
}

impl Channel {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self { socket, unread: Vec::new() }
    }

    pub(crate) fn send(&self, line: impl Display) -> io::Result<()> {
        sys::send_all(&self.socket, format!("{line}\n").as_bytes())
    }

    /// Reads once from the socket. Its end is an error.
    pub(crate) fn fill(&mut self) -> io::Result<()> {
        if self.unread.len() > MAX_LINE {
            let text = format!("a line is longer than {MAX_LINE} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidData, text));
        }
        let mut bytes = [0; MAX_LINE];
        match self.socket.read(&mut bytes) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => self.unread.extend(&bytes[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The next whole line among those read.
    pub(crate) fn line(&mut self) -> Option<Line> {
        let end = self.unread.iter().position(|&byte| byte == b'\n')?;
        let line = Line(String::from_utf8_lossy(&self.unread[..end]).into_owned());
        self.unread.drain(..=end);
        Some(line)
    }
}
