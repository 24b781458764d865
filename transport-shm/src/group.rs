//! Collectives on one node, as steps on a [`Board`].

use std::ops::Range;

use transport_core::{
    Result,
    backend::{Collective, Combine, Group, Members, Step, Support},
};

use crate::board::{Board, STAGE};

/// A step reads every member's flag. Beyond this the safe layer's logarithmic algorithms win.
const MAX_MEMBERS: usize = 64;

/// Up to this many bytes from all members together, each reduces everything and saves a step.
const REDUCE_EVERYWHERE: usize = 8 << 10;

pub(crate) struct ShmGroup {
    board: Board,
    /// How many bytes of the current call are done.
    done: usize,
    phase: Phase,
}

/// How far the current chunk has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Fresh,
    Posted,
    /// Each member has been told to reduce its share, and this one has posted the result.
    Reduced,
}

impl ShmGroup {
    pub(crate) fn new(members: Members<'_>) -> Result<Option<Self>> {
        let board =
            (members.ranks.len() <= MAX_MEMBERS).then(|| Board::new(members)).transpose()?;
        Ok(board.map(|board| Self { board, done: 0, phase: Phase::Fresh }))
    }

    /// The length that the call is cut along, and the bytes of it that the current chunk covers.
    #[inline]
    fn chunk(&self, call: &Collective<'_>) -> (usize, Range<usize>) {
        let size = self.board.size();
        let (total, most) = match call {
            Collective::Broadcast { data, .. } => (data.len(), STAGE),
            Collective::Allreduce { data, .. } if data.len() <= STAGE => (data.len(), STAGE),
            Collective::Allreduce { data, element, .. } => (data.len(), STAGE / element * element),
            Collective::Allgather { input, .. } => (input.len(), STAGE),
            Collective::Alltoall { input, .. } => (input.len() / size, STAGE / size),
            _ => (0, 0),
        };
        (total, self.done..total.min(self.done + most))
    }

    #[inline]
    fn post(&mut self, call: &Collective<'_>, fingerprint: u64, total: usize, chunk: Range<usize>) {
        let (board, len) = (&mut self.board, chunk.len());
        let whole = |board: &mut Board, bytes: &[u8]| {
            board.post(fingerprint, len, |_, stage| stage.copy_from_slice(&bytes[chunk.clone()]));
        };
        match call {
            Collective::Broadcast { root, data, .. } if *root == board.me => whole(board, data),
            Collective::Allgather { input, .. } => whole(board, input),
            Collective::Allreduce { input, data, element, .. } => {
                let input = input.unwrap_or(data);
                if !is_shared_out(board, len) {
                    return whole(board, input);
                }
                let (input, mine) = (&input[chunk.clone()], share(board, board.me, len, *element));
                board.post(fingerprint, len, |_, stage| {
                    stage[..mine.start].copy_from_slice(&input[..mine.start]);
                    stage[mine.end..].copy_from_slice(&input[mine.end..]);
                });
            }
            Collective::Alltoall { input, .. } => {
                board.post(fingerprint, len * board.size(), |_, stage| {
                    for (to, block) in stage.chunks_mut(len).zip(input.chunks(total)) {
                        to.copy_from_slice(&block[chunk.clone()]);
                    }
                });
            }
            _ => board.post(fingerprint, 0, |_, _| ()),
        }
    }

    /// Reads the step that all have posted, and returns the chunk's next phase.
    #[inline]
    fn read(
        &mut self,
        call: &mut Collective<'_>,
        fingerprint: u64,
        total: usize,
        chunk: Range<usize>,
    ) -> Phase {
        let (board, len) = (&mut self.board, chunk.len());
        let (me, size) = (board.me, board.size());
        match call {
            Collective::Broadcast { root, data, .. } if *root != me => {
                data[chunk].copy_from_slice(board.read(*root, len));
            }
            Collective::Allgather { output, .. } => {
                for (member, block) in output.chunks_mut(total).enumerate() {
                    block[chunk.clone()].copy_from_slice(board.read(member, len));
                }
            }
            Collective::Alltoall { output, .. } => {
                for (member, block) in output.chunks_mut(total).enumerate() {
                    let theirs = &board.read(member, len * size)[me * len..][..len];
                    block[chunk.clone()].copy_from_slice(theirs);
                }
            }
            Collective::Allreduce { data, combine, .. } if !is_shared_out(board, len) => {
                fold(&mut data[chunk], (0..size).map(|member| board.read(member, len)), *combine);
            }
            Collective::Allreduce { input, data, element, combine, .. }
                if self.phase == Phase::Posted =>
            {
                let mine = share(board, me, len, *element);
                let own = &input.unwrap_or(data)[chunk][mine.clone()];
                board.post(fingerprint, len, |board, stage| {
                    let part = |member| match member == me {
                        true => own,
                        false => &board.read(member, len)[mine.clone()],
                    };
                    fold(&mut stage[mine.clone()], (0..size).map(part), *combine);
                });
                return Phase::Reduced;
            }
            Collective::Allreduce { data, element, .. } => {
                for member in (me..size).chain(0..me) {
                    let theirs = share(board, member, len, *element);
                    let result = &board.read(member, len)[theirs.clone()];
                    data[chunk.clone()][theirs].copy_from_slice(result);
                }
            }
            _ => {}
        }
        Phase::Fresh
    }
}

/// Whether each member reduces only its share of a chunk of `len` bytes.
#[inline]
fn is_shared_out(board: &Board, len: usize) -> bool {
    len * board.size() > REDUCE_EVERYWHERE
}

/// The bytes of a chunk that `member` reduces.
fn share(board: &Board, member: usize, len: usize, element: usize) -> Range<usize> {
    let start = |member| len / element * member / board.size() * element;
    start(member)..start(member + 1)
}

#[inline]
fn fold<'a>(into: &mut [u8], mut parts: impl Iterator<Item = &'a [u8]>, combine: Combine<'_>) {
    parts.next().into_iter().for_each(|first| into.copy_from_slice(first));
    parts.for_each(|next| combine(into, next));
}

// SAFETY: the caller's buffers are touched only inside `poll`, through checked slices.
unsafe impl Group for ShmGroup {
    fn key(&self) -> Vec<u8> {
        self.board.key()
    }

    unsafe fn connect(&mut self, keys: &[Vec<u8>]) -> Result<()> {
        self.board.connect(keys)
    }

    fn connected(&mut self) -> Result<()> {
        self.board.connected()
    }

    fn supports(&self, call: &Collective<'_>) -> Support {
        match call {
            Collective::Allreduce { element, .. } if *element > STAGE => Support::No,
            Collective::Barrier
            | Collective::Broadcast { .. }
            | Collective::Allreduce { .. }
            | Collective::Allgather { .. }
            | Collective::Alltoall { .. } => Support::Yes,
            _ => Support::No,
        }
    }

    unsafe fn poll(&mut self, call: &mut Collective<'_>, fingerprint: u64) -> Result<Step> {
        loop {
            let (total, chunk) = self.chunk(call);
            if self.phase == Phase::Fresh {
                self.post(call, fingerprint, total, chunk.clone());
                self.phase = Phase::Posted;
            }
            if let Some(member) = self.board.missing(fingerprint)? {
                return Ok(Step::Waiting(Some(member)));
            }
            self.phase = self.read(call, fingerprint, total, chunk.clone());
            if self.phase == Phase::Fresh {
                self.done = if chunk.end == total { 0 } else { chunk.end };
                if chunk.end == total {
                    return Ok(Step::Done);
                }
            }
        }
    }

    fn abandon(&mut self) -> bool {
        true
    }
}
