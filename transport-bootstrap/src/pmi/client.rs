//! A rank's side of PMI-1.

use std::{
    fmt::Display,
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use transport_core::{Error, Result};

use super::line::{Channel, Line};
use crate::{
    ANSWER_WITHIN, MAX_PART, TICK,
    store::{KeyValueStore, garbled},
    sys,
};

/// How long a rank that is ending waits for an answer.
const LAST_ANSWER_WITHIN: Duration = Duration::from_secs(5);

/// Launchers keep lines in buffers of 1,024 bytes, whatever limits they announce.
const LONGEST_PIECE: usize = 640;

/// The first piece of a value must hold the length of the whole.
const SHORTEST_PIECE: usize = 16;

pub(crate) struct Client {
    channel: Channel,
    place: (usize, usize),
    store: String,
    max_key: usize,
    piece: usize,
    /// Whether the launcher takes `report`, and `abort` with `wait`.
    extended: bool,
}

impl Client {
    pub(crate) fn connect(socket: UnixStream, place: (usize, usize)) -> Result<Self> {
        let channel = Channel::new(socket);
        let mut client =
            Self { channel, place, store: String::new(), max_key: 0, piece: 0, extended: false };
        client.call("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        // The limits count a C string's final NUL.
        let limits = client.call("cmd=get_maxes", "maxes")?;
        client.max_key = limits.parse::<usize>("keylen_max")?.saturating_sub(1);
        client.piece = limits.parse::<usize>("vallen_max")?.saturating_sub(1).min(LONGEST_PIECE);
        if client.piece < SHORTEST_PIECE {
            return Err(Error::Protocol(format!("the launcher's limits are too small: {limits}")));
        }
        client.store = client.call("cmd=get_my_kvsname", "my_kvsname")?.parse("kvsname")?;
        Ok(client)
    }

    /// Tells our own launcher which process this is, since a script may stand between the two.
    pub(crate) fn introduce(&mut self, extended: bool) -> Result<()> {
        self.extended = extended;
        self.channel.send(format_args!("cmd=process pid={}", std::process::id())).map_err(lost)
    }

    fn call(&mut self, request: impl Display, answer: &str) -> Result<Line> {
        self.channel.send(request).map_err(lost)?;
        self.reply(answer, ANSWER_WITHIN)?.ok_or_else(|| lost(io::ErrorKind::TimedOut.into()))
    }

    fn reply(&mut self, answer: &str, within: Duration) -> Result<Option<Line>> {
        let deadline = Instant::now() + within;
        loop {
            if let Some(line) = self.channel.line() {
                if line.field("cmd") == Some(answer) && line.field("rc").is_none_or(|rc| rc == "0")
                {
                    return Ok(Some(line));
                }
                let text = format!("the launcher sent {line} in place of a good `{answer}`");
                return Err(Error::Protocol(text));
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if sys::readable(&[self.channel.socket.as_fd()], Some(left)).map_err(lost)?[0] {
                self.channel.fill().map_err(lost)?;
            } else if left.is_zero() {
                return Ok(None);
            }
        }
    }

    /// The words that name one piece of a rank's value.
    fn address(&self, round: u64, rank: usize, piece: usize) -> Result<String> {
        let key = key(round, rank, piece);
        if key.len() > self.max_key {
            let text = format!("the launcher allows keys of only {} bytes", self.max_key);
            return Err(Error::Protocol(text));
        }
        Ok(format!("kvsname={} key={key}", self.store))
    }

    fn put(&mut self, round: u64, bytes: &[u8]) -> Result<()> {
        let encoded = BASE64.encode(bytes);
        let text = format!("{}.{encoded}", encoded.len());
        for (piece, start) in (0..text.len()).step_by(self.piece).enumerate() {
            let address = self.address(round, self.place.0, piece)?;
            let value = &text[start..text.len().min(start + self.piece)];
            self.call(format_args!("cmd=put {address} value={value}"), "put_result")?;
        }
        Ok(())
    }

    fn get(&mut self, round: u64, rank: usize, piece: usize) -> Result<String> {
        let address = self.address(round, rank, piece)?;
        self.call(format_args!("cmd=get {address}"), "get_result")?.parse("value")
    }
}

impl KeyValueStore for Client {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn begin(&mut self, round: u64, value: Option<&[u8]>) -> Result<()> {
        value.map_or(Ok(()), |value| self.put(round, value))?;
        self.channel.send("cmd=barrier_in").map_err(lost)
    }

    fn ended(&mut self) -> Result<bool> {
        Ok(self.reply("barrier_out", TICK)?.is_some())
    }

    fn fetch(&mut self, round: u64, rank: usize) -> Result<Vec<u8>> {
        let garbled = || garbled(rank);
        let first = self.get(round, rank, 0)?;
        let (length, start) = first.split_once('.').ok_or_else(garbled)?;
        let length = length.parse().ok().filter(|&n| n <= 2 * MAX_PART).ok_or_else(garbled)?;
        let (mut encoded, mut piece) = (start.to_owned(), 0);
        while encoded.len() < length {
            piece += 1;
            let more = self.get(round, rank, piece)?;
            if more.is_empty() {
                return Err(garbled());
            }
            encoded.push_str(&more);
        }
        BASE64.decode(&encoded).ok().filter(|_| encoded.len() == length).ok_or_else(garbled)
    }

    fn finalize(&mut self) -> Result<()> {
        self.channel.send("cmd=finalize").map_err(lost)?;
        self.reply("finalize_ack", LAST_ANSWER_WITHIN).map(drop)
    }

    fn abort(&mut self, status: i32) -> Result<()> {
        if !self.extended {
            return self.channel.send(format_args!("cmd=abort exitcode={status}")).map_err(lost);
        }
        // The answer comes once the other ranks have ended, so none of them reports this one's death.
        self.channel.send(format_args!("cmd=abort exitcode={status} wait=1")).map_err(lost)?;
        self.reply("abort_ack", LAST_ANSWER_WITHIN).map(drop)
    }

    fn claim_report(&mut self, digest: u64, is_effect: bool) -> Option<bool> {
        let request =
            self.extended.then(|| format!("cmd=report digest={digest} effect={is_effect}"));
        self.channel.send(request?).ok()?;
        self.reply("report_result", LAST_ANSWER_WITHIN).ok()??.parse("print").ok()
    }
}

/// Slurm hashes a key by XOR of its groups of four bytes, so keys that differ only in a few digits
/// crowd into few buckets. The scrambled ending spreads them.
pub(super) fn key(round: u64, rank: usize, piece: usize) -> String {
    let seed = rank as u64 ^ round << 24 ^ (piece as u64) << 48;
    let scrambled = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
    format!("tr{round:x}-{rank:x}-{piece:x}-{}", BASE64.encode(&scrambled[..6]))
}

fn lost(error: io::Error) -> Error {
    Error::library("talking to the launcher", error)
}
