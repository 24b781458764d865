//! One thread's way into a stream.

use std::{
    cell::{Cell, RefCell},
    panic::Location,
    sync::{Arc, atomic::AtomicU64},
};

use transport_core::{Result, extend, record};

use crate::{
    aggregator::Aggregator,
    push::{Part, Role, SendBuffers, cut},
    receiver::may_wait_to_push,
};

type Site = &'static Location<'static>;

/// What it sends to a rank arrives there once, and in order.
///
/// Its buffers are not borrowed while it drives progress, so the server may use it meanwhile.
pub struct Writer {
    buffers: RefCell<SendBuffers<'static, ()>>,
    aggregator: Arc<Aggregator>,
    long_messages: Arc<AtomicU64>,
    /// Whether any buffer has been opened since the last flush.
    is_dirty: Cell<bool>,
    /// Whether the progress that runs is that of a send, which more are likely to follow.
    is_sending: Cell<bool>,
}

impl Writer {
    pub(super) fn new(aggregator: &Arc<Aggregator>, long_messages: Arc<AtomicU64>) -> Self {
        let buffers = RefCell::new(SendBuffers::new(aggregator, Role::Stream, || ()));
        let (aggregator, (is_dirty, is_sending)) = (aggregator.clone(), Default::default());
        Self { buffers, aggregator, long_messages, is_dirty, is_sending }
    }

    /// Sends a body and a trailer of 1 to 8 bytes as one message. Where waits are allowed, it waits
    /// while too much is on its way, for the user's call at `site`.
    #[inline(always)]
    pub fn send(&self, rank: usize, message: [&[u8]; 2], site: Site) -> Result<()> {
        if self.buffers.borrow_mut().join_slice(rank, message) {
            return Ok(());
        }
        self.send_slowly(rank, message[0], message[1], may_wait_to_push().then_some(site))
    }

    /// [`send`](Self::send), which never waits.
    pub fn post(&self, rank: usize, message: [&[u8]; 2]) -> Result<()> {
        if self.buffers.borrow_mut().join_slice(rank, message) {
            return Ok(());
        }
        self.send_slowly(rank, message[0], message[1], None)
    }

    #[cold]
    #[inline(never)]
    fn send_slowly(
        &self,
        rank: usize,
        body: &[u8],
        trailer: &[u8],
        waiter: Option<Site>,
    ) -> Result<()> {
        self.buffers.borrow().check_rank(rank)?;
        let was_sending = self.is_sending.replace(true);
        let mut parts = cut([body, trailer], &self.aggregator.plan, &self.long_messages);
        let sent = parts.try_for_each(|part| self.write(rank, part, waiter));
        self.is_sending.set(was_sending);
        sent
    }

    fn write(&self, rank: usize, part: Part<'_>, waiter: Option<Site>) -> Result<()> {
        let digit = self.aggregator.plan.grid.digit(0, rank);
        // A lone message has no buffer to hand over, and so does not pay for progress.
        let has_filled_one = !self.buffers.borrow().all[digit].is_empty();
        let may_wait = waiter.is_some();
        while !self.buffers.borrow_mut().write_part(rank, part, !may_wait)? {
            let _call = waiter.map(|site| record::enter_at(self.aggregator.team(), "send", site));
            self.aggregator.wait_for_room("send", None)?;
        }
        self.is_dirty.set(true);
        if may_wait && has_filled_one { extend::progress(self.aggregator.team()) } else { Ok(()) }
    }

    /// Starts everything on its way, and says whether there was anything.
    #[inline]
    pub fn flush(&self) -> Result<bool> {
        if !self.is_dirty.take() {
            return Ok(false);
        }
        self.buffers.borrow_mut().flush().map(|()| true)
    }

    /// [`flush`](Self::flush), unless the thread is in the middle of a send.
    pub fn flush_if_idle(&self) -> Result<bool> {
        if self.is_sending.get() { Ok(false) } else { self.flush() }
    }
}
