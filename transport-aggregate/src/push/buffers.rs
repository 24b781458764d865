//! One buffer for each neighbour of the first hop.
//!
//! A buffer ends in an open *run*: a segment that items join by an inlined append, through the
//! buffer's window. With several hops, each has a tag before it. Anything else takes the slow path,
//! and becomes a segment of its own.

use std::{
    mem::take,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use transport_core::{Error, Result, backend::Work, extend};

use crate::{
    aggregator::{Aggregator, Drain},
    protocol::{AppendBuffer, Axis, Buffer, Format, Label, Router, SharedBuffer, Tag},
    receiver::may_wait_to_push,
};

/// Keeps track of which results a buffer of requests stands for.
pub(crate) trait PendingTable: Sync {
    /// Takes the `positions` of the results of `fetcher` in the buffer `digit`, and returns the token
    /// of the first.
    fn register(&self, fetcher: usize, digit: usize, positions: &mut Vec<u32>) -> u64;
}

/// Whose buffers they are.
#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    /// A pusher's, which runs the user's closure, if there is one, whenever it sends.
    Pusher(Option<&'a dyn Drain>),
    /// Those of the fetcher with this number.
    Fetcher(&'a dyn PendingTable, usize),
    /// The closure's own.
    Closure,
    /// A thread's in a [`Stream`](crate::internal::Stream), which drives progress itself.
    Stream,
}

impl Role<'_> {
    /// Whether it must be dropped before its round ends.
    fn is_counted(self) -> bool {
        matches!(self, Self::Pusher(_) | Self::Fetcher(..))
    }
}

pub(crate) struct SendBuffer<X> {
    pub(crate) bytes: AppendBuffer,
    /// What an item must be like to join the run.
    pub(crate) limits: X,
    /// For a fetcher, where each item's result belongs.
    pub(crate) positions: Vec<u32>,
    /// If a run is open, where its first item was put and an item's size.
    run: Option<(usize, usize)>,
    /// The items before the run.
    items: usize,
    /// For a fetcher, where each token is and how many items come before it.
    tokens: Vec<(u32, u32)>,
}

impl<X> SendBuffer<X> {
    fn close_run(&mut self) {
        let Some((first, stride)) = self.run.take() else { return };
        self.items += (self.bytes.len() - first) / stride;
        self.bytes.close_run();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.len() == 0
    }

    /// The label and the room for any token, for a segment with `len` more bytes that comes next.
    fn begin(&mut self, label: Label, len: usize) -> ([u8; Label::SIZE], &'static [u8]) {
        let token: &[u8] = if label.has_token { &[0; Label::TOKEN] } else { &[] };
        if label.has_token {
            self.tokens.push(((self.bytes.len() + Label::SIZE) as u32, self.items as u32));
        }
        (label.encode(token.len() + len), token)
    }
}

pub(crate) struct SendBuffers<'a, X> {
    pub(crate) all: Box<[SendBuffer<X>]>,
    pub(crate) aggregator: Arc<Aggregator>,
    role: Role<'a>,
    /// Whether items go straight to the buffer of their rank.
    pub(crate) is_one_hop: bool,
    /// How many ranks items can go to with a tag, and the axis of their first hop.
    tagged_ranks: usize,
    axis: Axis,
    /// The router sends from the buffers for as long as this lives.
    _shared: Arc<[Arc<SharedBuffer>]>,
}

impl<'a, X> SendBuffers<'a, X> {
    pub(crate) fn new(
        aggregator: &Arc<Aggregator>,
        role: Role<'a>,
        limits: impl Fn() -> X,
    ) -> Self {
        aggregator.pushers.fetch_add(usize::from(role.is_counted()), Relaxed);
        let buffers = (0..aggregator.plan.grid.side(0)).map(|_| SendBuffer {
            bytes: AppendBuffer::default(),
            limits: limits(),
            positions: Vec::new(),
            run: None,
            items: 0,
            tokens: Vec::new(),
        });
        let buffers: Box<[_]> = buffers.collect();
        let shared = buffers.iter().map(|buffer| buffer.bytes.shared()).collect();
        // A fetcher's requests must be registered, and asking for their results sends them.
        if !matches!(role, Role::Fetcher(..)) {
            // The aggregator keeps any error, for the first push.
            let _ = aggregator.with(|router| router.watch(&shared, matches!(role, Role::Closure)));
        }
        let grid = &aggregator.plan.grid;
        let (is_one_hop, axis) = (grid.hops() == 1, grid.axis(0));
        // This rank's library takes one target's records at a time.
        let has_tags = !is_one_hop && aggregator.with(|router| !router.direct).unwrap_or(true);
        let tagged_ranks = if has_tags { grid.ranks() } else { 0 };
        let aggregator = aggregator.clone();
        Self { all: buffers, aggregator, role, is_one_hop, tagged_ranks, axis, _shared: shared }
    }

    /// The buffer for a tagged item to `rank`, if there can be one.
    #[inline(always)]
    pub(crate) fn towards(&mut self, rank: usize) -> Option<&mut SendBuffer<X>> {
        if rank < self.tagged_ranks { self.all.get_mut(self.axis.digit(rank)) } else { None }
    }

    fn drain(&self) -> Option<(&'a dyn Drain, bool)> {
        if let Role::Pusher(Some(drain)) = self.role { Some((drain, false)) } else { None }
    }

    pub(crate) fn has_runs(&self) -> bool {
        self.is_one_hop || self.tagged_ranks > 0
    }

    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        let size = self.aggregator.plan.grid.ranks();
        if rank < size { Ok(()) } else { Err(Error::RankOutOfRange { rank, size }) }
    }

    fn label(&self, target: usize, format: Format) -> Label {
        let has_token = matches!(self.role, Role::Fetcher(..));
        Label { source: self.aggregator.team().rank(), target, format, has_token, is_tagged: false }
    }

    /// The buffer towards `rank`, with room for a segment of `payload` bytes. `None` if that would
    /// take waiting, unless it is to `force`.
    pub(crate) fn reserve(
        &mut self,
        rank: usize,
        payload: usize,
        force: bool,
    ) -> Result<Option<usize>> {
        let plan = &self.aggregator.plan;
        let digit = plan.grid.digit(0, rank);
        let buffer = &mut self.all[digit];
        buffer.close_run();
        if buffer.items < plan.items && buffer.bytes.spare() >= Label::SIZE + Label::TOKEN + payload
        {
            return Ok(Some(digit));
        }
        self.submit(digit)?;
        let aggregator = &self.aggregator;
        if !matches!(self.role, Role::Stream) {
            extend::progress(aggregator.team())?;
        }
        self.drain().map_or(Ok(()), |(drain, ending)| drain.drain(ending))?;
        let force = force || matches!(self.role, Role::Closure) || !may_wait_to_push();
        let fresh =
            |router: &mut Router| (force || router.allows_pushing()).then(|| router.pool().take());
        let Some(buffer) = aggregator.with(fresh)? else { return Ok(None) };
        self.all[digit].bytes.replace(buffer);
        Ok(Some(digit))
    }

    /// Adds a whole segment, which counts as one item, to a buffer that has been reserved.
    pub(crate) fn add(&mut self, digit: usize, rank: usize, format: Format, parts: [&[u8]; 3]) {
        let (label, buffer) = (self.label(rank, format), &mut self.all[digit]);
        let (label, token) = buffer.begin(label, parts.iter().map(|part| part.len()).sum());
        buffer.bytes.add([&label, token, parts[0], parts[1], parts[2]]);
        buffer.items += 1;
    }

    /// Opens a run of at most `most` items of `size` bytes in a buffer that has been reserved.
    pub(crate) fn open_run(
        &mut self,
        digit: usize,
        format: Format,
        prefix: &[u8],
        (size, most): (usize, usize),
    ) -> &mut SendBuffer<X> {
        let next = self.aggregator.plan.grid.next(0, self.aggregator.team().rank(), digit);
        let label = Label { is_tagged: !self.is_one_hop, ..self.label(next, format) };
        let stride = size + usize::from(label.is_tagged) * Tag::SIZE;
        let buffer = &mut self.all[digit];
        let room =
            self.aggregator.plan.items.min(most).saturating_sub(buffer.items).max(1) * stride;
        let (encoded, token) = buffer.begin(label, prefix.len());
        buffer.bytes.open_run(label, [&encoded, token, prefix, &[]], room);
        buffer.run = Some((buffer.bytes.len(), stride));
        buffer
    }

    /// Hands a buffer over. It never waits.
    fn submit(&mut self, digit: usize) -> Result<()> {
        let buffer = &mut self.all[digit];
        if !buffer.is_empty() {
            buffer.close_run();
        }
        if buffer.is_empty() && buffer.items == 0 {
            return Ok(());
        }
        self.aggregator.note_buffer(buffer.items, buffer.bytes.len());
        if let Role::Stream = self.role {
            extend::charge(self.aggregator.team(), Work::Push, take(&mut buffer.items));
            // Under the router's lock, so that the end of a round finds the items in one place or
            // the other.
            return self.aggregator.drive(|router| match buffer.bytes.replace(Buffer::default()) {
                full if full.len() == 0 => router.pool().give(full),
                full => router.submit_pushed(digit, full),
            });
        }
        let mut full = buffer.bytes.replace(Buffer::default());
        if let Role::Fetcher(table, fetcher) = self.role {
            let first = table.register(fetcher, digit, &mut buffer.positions);
            for (at, before) in buffer.tokens.drain(..) {
                full.filled_mut()[at as usize..][..Label::TOKEN]
                    .copy_from_slice(&(first + u64::from(before)).to_ne_bytes());
            }
        }
        extend::charge(self.aggregator.team(), Work::Push, take(&mut buffer.items));
        self.aggregator.drive(|router| match self.role {
            _ if full.len() == 0 => router.pool().give(full),
            Role::Closure => router.submit(digit, full),
            _ => router.submit_pushed(digit, full),
        })
    }

    /// Hands every buffer over. It never waits.
    pub(crate) fn flush(&mut self) -> Result<()> {
        // Starting at different neighbours keeps all ranks from sending to one at once.
        let (count, me) = (self.all.len(), self.aggregator.team().rank());
        (1..=count).try_for_each(|offset| self.submit((me + offset) % count))
    }

    /// Waits until [`reserve`](Self::reserve) is worth trying again.
    #[track_caller]
    pub(crate) fn wait(&self) -> Result<()> {
        self.aggregator.wait_for_room("push", self.drain())
    }

    pub(crate) fn wait_async(&self) -> impl Future<Output = Result<()>> + Send {
        self.aggregator.wait_for_room_async(self.drain())
    }
}

impl<X> Drop for SendBuffers<'_, X> {
    fn drop(&mut self) {
        if self.role.is_counted() {
            // The aggregator keeps any error, for the call that ends the round.
            let _ = self.flush();
            self.aggregator.pushers.fetch_sub(1, Relaxed);
        }
    }
}
