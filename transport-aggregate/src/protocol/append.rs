//! A buffer that a pusher fills without a lock, and that the router may send from meanwhile.
//!
//! 1. The bytes from `filled` on are the pusher's alone. It moves `filled` past whole segments and
//!    whole items only.
//! 2. The bytes before `filled` belong to whoever holds the lock.
//! 3. The pusher holds the lock to open or close a run, and to change the buffer.

use std::{
    mem::take,
    ptr::NonNull,
    slice,
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use transport_core::backend::lock;

use super::{Buffer, Format, Label, Pool};

/// A segment at the end of the buffer that items still join, so its label has no length yet.
#[derive(Clone, Copy)]
struct Run {
    label: Label,
    /// Where the label and the first item are.
    start: usize,
    first: usize,
}

impl Run {
    /// Completes the label, and returns where the segments end. A run without items is left out.
    fn close(self, bytes: &mut [u8]) -> usize {
        let Self { label, start, first } = self;
        let (end, payload) = (bytes.len(), bytes.len() - start - Label::SIZE);
        bytes[start..][..Label::SIZE].copy_from_slice(&label.encode(payload));
        if first == end { start } else { end }
    }
}

/// The start of a buffer's bytes.
#[derive(Clone, Copy)]
struct Base(NonNull<u8>);

// SAFETY: the bytes are used by the rules above, whatever the thread.
unsafe impl Send for Base {}
// SAFETY: as for `Send`.
unsafe impl Sync for Base {}

impl Default for Base {
    fn default() -> Self {
        Self(NonNull::dangling())
    }
}

#[derive(Default)]
struct State {
    /// Owns the bytes, which are reached only through `base` while it is here.
    buffer: Buffer,
    base: Base,
    /// The router has sent all before this. It is never past the start of the run.
    sent: usize,
    run: Option<Run>,
}

impl State {
    /// # Safety
    /// `filled` must be a value that the pusher has published for this buffer.
    unsafe fn bytes(&mut self, filled: usize) -> &mut [u8] {
        // SAFETY: rule 2, as the state is reached only under the lock.
        unsafe { slice::from_raw_parts_mut(self.base.0.as_ptr(), filled) }
    }
}

/// The router's side.
#[derive(Default)]
pub(crate) struct SharedBuffer {
    filled: AtomicUsize,
    state: Mutex<State>,
}

impl SharedBuffer {
    /// Changes with almost every push.
    pub(super) fn filled(&self) -> usize {
        self.filled.load(Relaxed)
    }

    /// A copy of what has not been sent yet, which the pusher then leaves out.
    pub(super) fn take_unsent(&self, pool: &mut Pool) -> Option<Buffer> {
        let mut state = lock(&self.state);
        let (filled, sent, run) = (self.filled.load(Acquire), state.sent, state.run);
        // SAFETY: by rule 3 the value is for this buffer.
        let bytes = unsafe { state.bytes(filled) };
        let end = run.map_or(filled, |run| run.close(bytes));
        if end == sent {
            return None;
        }
        let mut unsent = pool.take();
        unsent.extend(&bytes[sent..end]);
        // The run goes on as a new one, with its label just before the next item.
        let run = run.map(|Run { label, start, first }| {
            let moved = filled - (first - start);
            bytes.copy_within(start..first, moved);
            Run { label, start: moved, first: filled }
        });
        (state.sent, state.run) = (run.map_or(filled, |run| run.start), run);
        Some(unsent)
    }
}

/// The pusher's side. A default one has no room.
#[derive(Default)]
pub(crate) struct AppendBuffer {
    base: Base,
    len: usize,
    /// How far [`try_push`](Self::try_push) may go. Never beyond `capacity`.
    window: usize,
    /// The same for [`try_push_slice`](Self::try_push_slice). At most one of the two is not zero.
    slice_window: usize,
    shared: Arc<SharedBuffer>,
    capacity: usize,
}

impl AppendBuffer {
    pub(crate) fn shared(&self) -> Arc<SharedBuffer> {
        self.shared.clone()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn spare(&self) -> usize {
        self.capacity - self.len
    }

    /// Goes on in `next`, which is empty, and returns the old buffer with what is still to be sent.
    pub(crate) fn replace(&mut self, next: Buffer) -> Buffer {
        let state = &mut *lock(&self.shared.state);
        let mut old = std::mem::replace(&mut state.buffer, next);
        old.keep(take(&mut state.sent)..self.len);
        let room = state.buffer.room();
        (self.len, self.window, self.slice_window, self.capacity) = (0, 0, 0, room.len());
        self.base = Base(NonNull::from(room).cast());
        (state.base, state.run) = (self.base, None);
        self.shared.filled.store(0, Relaxed);
        old
    }

    /// Adds a whole segment, made of `parts`. No run may be open.
    #[inline]
    pub(crate) fn add<const N: usize>(&mut self, parts: [&[u8]; N]) {
        self.write(parts);
        self.shared.filled.store(self.len, Release);
    }

    /// Adds the `parts` that come before a run's items, and lets `try_push` add `room` more bytes.
    pub(crate) fn open_run(&mut self, label: Label, parts: [&[u8]; 4], room: usize) {
        let start = self.len;
        self.write(parts);
        let end = self.len + room.min(self.spare());
        (self.window, self.slice_window) =
            if label.format == Format::Slices { (0, end) } else { (end, 0) };
        let mut state = lock(&self.shared.state);
        state.run = Some(Run { label, start, first: self.len });
        self.shared.filled.store(self.len, Release);
    }

    pub(crate) fn close_run(&mut self) {
        let mut state = lock(&self.shared.state);
        if let Some(run) = state.run.take() {
            // SAFETY: every change of the length has been published.
            self.len = run.close(unsafe { state.bytes(self.len) });
            self.shared.filled.store(self.len, Release);
        }
        (self.window, self.slice_window) = (0, 0);
    }

    /// Appends an item in parts if the run has room. This is the whole cost of most pushes.
    #[inline(always)]
    pub(crate) fn try_push(&mut self, [first, second, third]: [&[u8]; 3]) -> bool {
        self.push_within(self.window, [first, second, third, &[]])
    }

    /// The same for a run of slices.
    #[inline(always)]
    pub(crate) fn try_push_slice(&mut self, parts: [&[u8]; 4]) -> bool {
        self.push_within(self.slice_window, parts)
    }

    #[inline(always)]
    fn push_within(&mut self, window: usize, [first, second, third, fourth]: [&[u8]; 4]) -> bool {
        let start = self.len;
        let end = start + first.len() + second.len() + third.len() + fourth.len();
        if end > window {
            return false;
        }
        // SAFETY: rule 1, and `end <= window <= capacity`; lengths of live slices cannot overflow.
        let place =
            unsafe { slice::from_raw_parts_mut(self.base.0.as_ptr().add(start), end - start) };
        let (place, last) = place.split_at_mut(first.len() + second.len() + third.len());
        let (left, rest) = place.split_at_mut(first.len());
        let (middle, right) = rest.split_at_mut(second.len());
        left.copy_from_slice(first);
        middle.copy_from_slice(second);
        right.copy_from_slice(third);
        last.copy_from_slice(fourth);
        self.len = end;
        self.shared.filled.store(end, Release);
        true
    }

    #[inline]
    fn write<const N: usize>(&mut self, parts: [&[u8]; N]) {
        for part in parts {
            // SAFETY: rule 1, and the spare bytes are within the buffer.
            let spare = unsafe {
                slice::from_raw_parts_mut(self.base.0.as_ptr().add(self.len), self.spare())
            };
            spare[..part.len()].copy_from_slice(part);
            self.len += part.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;
    use crate::protocol::Segment;

    #[test]
    fn every_item_is_sent_once_and_in_order_while_the_router_takes_some() {
        const PREFIX: &[u8] = b"pre";
        let (format, has_token, is_tagged) = (Format::Uniform, false, false);
        let label = Label { source: 0, target: 0, format, has_token, is_tagged };
        let (mut pusher, is_done) = (AppendBuffer::default(), AtomicBool::new(false));
        // Stands for the router, whose lock is held from a taking to its sending.
        let router = Mutex::new((Pool::new(100), Vec::<Buffer>::new()));
        let take_unsent = |shared: &SharedBuffer| {
            let (pool, sent) = &mut *lock(&router);
            sent.extend(shared.take_unsent(pool));
        };
        let (shared, mut random, mut next) = (pusher.shared(), fastrand::Rng::with_seed(1), 0_u32);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    take_unsent(&shared);
                    std::thread::yield_now();
                }
            });
            for _ in 0..20_000 {
                if pusher.spare() < Label::SIZE + PREFIX.len() + 4 {
                    let old = pusher.replace(Buffer::default());
                    lock(&router).1.push(old);
                    let empty = lock(&router).0.take();
                    pusher.replace(empty);
                }
                if random.bool() {
                    pusher.add([&label.encode(PREFIX.len() + 4), PREFIX, &next.to_ne_bytes(), &[]]);
                    next += 1;
                    continue;
                }
                pusher.open_run(
                    label,
                    [&label.encode(0), PREFIX, &[], &[]],
                    4 * random.usize(1..9),
                );
                while pusher.try_push([&next.to_ne_bytes(), &[], &[]]) {
                    next += 1;
                    if random.u8(..4) == 0 {
                        take_unsent(&shared);
                    }
                }
                pusher.close_run();
            }
            is_done.store(true, Relaxed);
        });
        take_unsent(&shared);

        let mut items = Vec::new();
        for buffer in &lock(&router).1 {
            let mut body = buffer.filled();
            while !body.is_empty() {
                let payload = Segment::take(&mut body).unwrap().payload;
                let some = payload.strip_prefix(PREFIX).filter(|some| !some.is_empty()).unwrap();
                items.extend(some.chunks(4).map(bytemuck::pod_read_unaligned::<u32>));
            }
        }
        assert!(items.into_iter().eq(0..next));
    }
}
