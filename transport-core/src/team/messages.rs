//! Tagged messages, for a runtime's own protocols.

use super::Team;
use crate::{
    backend::lock,
    engine::{Letter, Stream},
    error::{Error, Result},
    request::Request,
    value::{Value, bytes_of, decode},
};

/// A message that has been received.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The member that sent it.
    pub source: usize,
    /// What it sent.
    pub bytes: Vec<u8>,
}

impl Message {
    /// The bytes as values, if they are a whole number of valid ones.
    pub fn values<T: Value>(&self) -> Result<Vec<T>> {
        decode(&self.bytes)
    }
}

impl Team {
    /// Sends `data`, of any length, to `rank` under `tag`.
    ///
    /// This does not wait for a matching receive: the receiver keeps the message until it is
    /// asked for. One thread's messages to one rank under one tag are received in order.
    pub fn send<T: Value>(&self, rank: usize, tag: u64, data: &[T]) -> Result<()> {
        let (engine, peer) = (self.engine(), self.0.rank_of(rank)?);
        engine.alive()?;
        let mut pieces = engine.pieces(Stream::Tagged.of(self.0.id), tag, bytes_of(data));
        pieces.try_for_each(|(header, piece)| {
            let number = engine.post(peer, header, [piece, &[]])?;
            engine.block_on(
                engine.call("send").until(Some(peer), || Ok(engine.has_sent(peer, number))),
            )
        })?;
        engine.block_on(self.sent(peer, 0))
    }

    /// [`send`](Self::send), without blocking. The data is copied at once.
    pub fn send_async<T: Value>(&self, rank: usize, tag: u64, data: &[T]) -> Request<()> {
        Request::checked(|| {
            let (team, engine, peer) = (self.clone(), self.engine(), self.0.rank_of(rank)?);
            engine.alive()?;
            let mut pieces = engine.pieces(Stream::Tagged.of(self.0.id), tag, bytes_of(data));
            let last =
                pieces.try_fold(0, |_, (header, piece)| engine.post(peer, header, [piece, &[]]))?;
            Ok(Request::start(engine, None, async move { team.sent(peer, last).await }))
        })
    }

    async fn sent(&self, peer: usize, number: u64) -> Result<()> {
        let engine = self.engine();
        let gone = || Ok(engine.has_sent(peer, number) && !engine.is_sending(peer));
        engine.call("send").until(Some(peer), gone).await
    }

    /// Waits for a message under `tag`, from the member `from` or else from any.
    pub fn receive(&self, from: Option<usize>, tag: u64) -> Result<Message> {
        self.engine().block_on(self.receiving(from, tag))
    }

    /// [`receive`](Self::receive), without blocking. Dropping the request loses no message.
    pub fn receive_async(&self, from: Option<usize>, tag: u64) -> Request<Message> {
        let (team, keeper) = (self.clone(), self.clone());
        let request =
            Request::start(self.engine(), None, async move { team.receiving(from, tag).await });
        request.cancel_on_drop(move |Message { source, bytes }| {
            let letter = Letter { source: keeper.0.ranks[source], tag, bytes };
            lock(&keeper.engine().mailbox).put_back(Stream::Tagged.of(keeper.0.id), letter);
        })
    }

    /// Drives progress once, and takes a message under `tag` if one has arrived.
    pub fn try_receive(&self, from: Option<usize>, tag: u64) -> Result<Option<Message>> {
        let peer = from.map(|member| self.0.rank_of(member)).transpose()?;
        self.progress()?;
        self.take(peer, tag)
    }

    async fn receiving(&self, from: Option<usize>, tag: u64) -> Result<Message> {
        let peer = from.map(|member| self.0.rank_of(member)).transpose()?;
        self.engine().alive()?;
        let mut wait = self.engine().call("receive").wait();
        loop {
            match self.take(peer, tag)? {
                Some(message) => return Ok(message),
                None => wait.pause(peer).await?,
            }
        }
    }

    fn take(&self, peer: Option<usize>, tag: u64) -> Result<Option<Message>> {
        let wanted = |letter: &Letter| peer.is_none_or(|peer| peer == letter.source);
        let letter = lock(&self.engine().mailbox).take((Stream::Tagged.of(self.0.id), tag), wanted);
        let Some(Letter { source, bytes, .. }) = letter else { return Ok(None) };
        let ranks = &self.0.ranks;
        let same = Some(source).filter(|&source| ranks.get(source) == Some(&source));
        match same.or_else(|| ranks.iter().position(|&rank| rank == source)) {
            Some(source) => Ok(Some(Message { source, bytes })),
            None => Err(self
                .engine()
                .fail(Error::Protocol(format!("rank {source} wrote to a team it is not in")))),
        }
    }
}
