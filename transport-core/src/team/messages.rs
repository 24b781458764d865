//! Tagged messages, for a runtime's own protocols.

use super::Team;
use crate::{
    backend::lock,
    engine::{Arrival, Engine, Envelope, Progress, Stream},
    error::{Error, Result},
    record::{Kind, Route},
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
    #[track_caller]
    pub fn send<T: Value>(&self, rank: usize, tag: u64, data: &[T]) -> Result<()> {
        let _call = self.engine().enter("send", Kind::Other);
        let (engine, peer) = (self.engine(), self.0.rank_of(rank)?);
        engine.alive()?;
        self.record_send(peer, size_of_val(data));
        let mut pieces = engine.pieces(Stream::Tagged.of(self.0.id), tag, bytes_of(data));
        pieces.try_for_each(|(header, piece)| {
            let number = engine.post(peer, header, [piece, &[]])?;
            engine.block_on(
                engine.call("send").until_sent(peer, || Ok(engine.has_sent(peer, number))),
            )
        })?;
        engine.block_on(self.sent("send", peer, 0))
    }

    /// [`send`](Self::send), without blocking. The data is copied at once.
    #[track_caller]
    pub fn send_async<T: Value>(&self, rank: usize, tag: u64, data: &[T]) -> Request<()> {
        let _call = self.engine().enter("send_async", Kind::Other);
        Request::checked(|| {
            let (peer, last) = self.post(Stream::Tagged, rank, tag, bytes_of(data))?;
            let team = self.clone();
            Ok(Request::start(self.engine(), async move { team.sent("send", peer, last).await }))
        })
    }

    /// Sends a message, or queues a copy. Returns the world rank, and the number of the last piece.
    pub(super) fn post(
        &self,
        stream: Stream,
        rank: usize,
        tag: u64,
        bytes: &[u8],
    ) -> Result<(usize, u64)> {
        let (engine, peer) = (self.engine(), self.0.rank_of(rank)?);
        engine.alive()?;
        self.record_send(peer, bytes.len());
        let mut pieces = engine.pieces(stream.of(self.0.id), tag, bytes);
        let last = pieces.try_fold(0, |_, (header, piece)| engine.post(peer, header, [piece, &[]]));
        Ok((peer, last?))
    }

    fn record_send(&self, peer: usize, bytes: usize) {
        let target = (peer != self.engine().startup.rank).then_some(peer);
        self.engine().record(|figures| figures.add(Route::Owner, target, bytes));
    }

    pub(super) async fn sent(&self, call: &'static str, peer: usize, number: u64) -> Result<()> {
        let engine = self.engine();
        let gone = || Ok(engine.has_sent(peer, number) && !engine.is_sending(peer));
        engine.call(call).until_sent(peer, gone).await
    }

    /// Waits for a message under `tag`, from the member `from` or else from any.
    ///
    /// A message goes to the earliest receive that accepts it. A receive takes its place when it is
    /// called, even if it is an `_async` one.
    #[track_caller]
    pub fn receive(&self, from: Option<usize>, tag: u64) -> Result<Message> {
        let _call = self.engine().enter("receive", Kind::Other);
        let arrival = self.engine().block_on(self.receiving(self.envelope(from, tag)?))?;
        Ok(self.message(arrival))
    }

    /// [`receive`](Self::receive), without blocking. Dropping the request loses no message: the
    /// next receive gets it.
    #[track_caller]
    pub fn receive_async(&self, from: Option<usize>, tag: u64) -> Request<Message> {
        let _call = self.engine().enter("receive_async", Kind::Other);
        Request::checked(|| {
            let envelope = self.envelope(from, tag)?;
            let (team, keeper, reader) = (self.clone(), self.clone(), self.clone());
            let request =
                Request::start(self.engine(), async move { team.receiving(envelope).await });
            let give_back = move |arrival| {
                lock(&keeper.engine().mailbox).tagged.offer(envelope, arrival);
                keeper.engine().notify();
            };
            Ok(request.cancel_on_drop(give_back).map(move |arrival| reader.message(arrival)))
        })
    }

    /// Drives progress once, and takes a message under `tag` if one has arrived that no earlier
    /// receive accepts.
    pub fn try_receive(&self, from: Option<usize>, tag: u64) -> Result<Option<Message>> {
        let envelope = self.envelope(from, tag)?;
        self.progress()?;
        let arrival = lock(&self.engine().mailbox).tagged.take(envelope);
        arrival
            .map(|arrival| self.checked(arrival).map(|arrival| self.message(arrival)))
            .transpose()
    }

    fn envelope(&self, from: Option<usize>, tag: u64) -> Result<Envelope> {
        let source = from.map(|member| self.0.rank_of(member)).transpose()?;
        Ok(Envelope { team: self.0.id, tag, source })
    }

    /// Posts the receive in its first poll.
    async fn receiving(&self, envelope: Envelope) -> Result<Arrival> {
        let engine = self.engine();
        engine.alive()?;
        let found = {
            let tagged = &mut lock(&engine.mailbox).tagged;
            tagged.take(envelope).ok_or_else(|| tagged.post(envelope))
        };
        let posted = match found {
            Ok(arrival) => return self.checked(arrival),
            Err(number) => PostedReceive { engine, envelope, number },
        };
        let (mut wait, peer) =
            (engine.call("receive").wait_for_message(), envelope.source.or(self.0.only_peer()));
        loop {
            let progress = || Progress::new(lock(&engine.mailbox).steps_towards(envelope), peer);
            wait.pause_with(progress).await?;
            let arrival = lock(&engine.mailbox).tagged.complete(posted.number);
            if let Some(arrival) = arrival {
                std::mem::forget(posted);
                return self.checked(arrival);
            }
        }
    }

    fn checked(&self, arrival: Arrival) -> Result<Arrival> {
        if self.0.member_of(arrival.source).is_some() {
            return Ok(arrival);
        }
        let reason = format!("rank {} wrote to a team it is not in", arrival.source);
        Err(self.engine().fail(Error::Protocol(reason)))
    }

    fn message(&self, Arrival { source, bytes, .. }: Arrival) -> Message {
        Message { source: self.0.member_of(source).expect("the source has been checked"), bytes }
    }
}

/// Cancels a receive that has not completed.
struct PostedReceive<'a> {
    engine: &'a Engine,
    envelope: Envelope,
    number: u64,
}

impl Drop for PostedReceive<'_> {
    fn drop(&mut self) {
        lock(&self.engine.mailbox).tagged.cancel(self.envelope, self.number);
        // Its message may have passed to another thread's receive.
        self.engine.notify();
    }
}
