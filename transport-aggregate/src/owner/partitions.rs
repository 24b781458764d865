//! Sorting the updates of a large part by where they go, to apply each partition's together.
//!
//! Random updates of such a part miss the TLB as well as the cache. A partition's pages fit in the
//! TLB, and its updates keep their order, so this suits every action.

use bytemuck::{Zeroable, bytes_of};
use transport_core::{Result, extend};

use super::{Action, Deferred};
use crate::push::{AHEAD, Records};

/// A part of fewer bytes gains nothing. Tests cannot afford one that does.
const SMALLEST_PART: usize = if cfg!(test) { 8 << 10 } else { 64 << 20 };

/// With more, the ends of their lists would not stay in the first-level cache.
const MOST_PARTITIONS: usize = 256;

/// Sorting starts after one record for this many bytes, when pages begin to be hit twice.
const BYTES_PER_RECORD: usize = 4096;

/// The indices in a cache line.
const LINE: usize = 16;

pub(super) struct Partitions<A: Action> {
    action: A,
    budget: usize,
    /// The records since the last settling.
    seen: usize,
    /// A partition has 2 to this power cells.
    shift: u32,
    /// Each partition's list takes this many places of `offsets`, of which it has filled `lens`.
    room: usize,
    lens: [usize; MOST_PARTITIONS],
    offsets: Vec<u32>,
    /// None before the first record, one while all are the same, and then one for each offset.
    operands: Vec<A::Operand>,
}

impl<A: Action> Partitions<A> {
    /// `None` unless it can pay for a part of `len` cells, within `budget` bytes.
    pub(super) fn new(action: A, len: usize, budget: usize) -> Option<Self> {
        let shift = len.div_ceil(MOST_PARTITIONS).next_power_of_two().ilog2();
        let least = 2 * LINE * MOST_PARTITIONS * (4 + size_of::<A::Operand>());
        let pays = len * size_of::<A::Cell>() >= SMALLEST_PART && budget >= least;
        (pays && shift <= u32::BITS).then(|| Self {
            action,
            budget,
            seen: 0,
            shift,
            room: 0,
            lens: [0; MOST_PARTITIONS],
            offsets: Vec::new(),
            operands: Vec::new(),
        })
    }

    /// Makes empty lists, for records that have this operand or else any.
    fn start(&mut self, len: usize, uniform: Option<A::Operand>) {
        let partitions = len.div_ceil(1 << self.shift);
        let record = 4 + if uniform.is_some() { 0 } else { size_of::<A::Operand>() };
        // An odd number of lines keeps the lists' ends in different sets of the cache.
        self.room = ((self.budget / record / partitions / LINE - 1) | 1) * LINE;
        let places = self.room * partitions;
        // The old lists go first, to keep within the budget.
        self.offsets = Vec::new();
        self.offsets = vec![0; places];
        self.operands = uniform.map_or_else(|| vec![A::Operand::zeroed(); places], |it| vec![it]);
    }

    #[inline(always)]
    fn sort<const UNIFORM: bool>(
        &mut self,
        cells: &mut [A::Cell],
        records: Records<'_, A::Operand>,
    ) -> Result<()> {
        let (shift, room, len) = (self.shift, self.room, cells.len());
        records.visit(
            self,
            |_, _| (),
            |lists, index, operand| {
                let partition = (index < len).then_some(index >> shift)? % MOST_PARTITIONS;
                let filled = lists.lens[partition];
                let place = partition * room + filled;
                extend::prefetch(&lists.offsets, place + LINE);
                lists.offsets[place] = (index & ((1 << shift) - 1)) as u32;
                if !UNIFORM {
                    extend::prefetch(&lists.operands, place + LINE);
                    lists.operands[place] = operand;
                }
                lists.lens[partition] = filled + 1;
                if filled + 1 == room {
                    lists.apply(cells, partition);
                }
                Some(())
            },
        )
    }

    #[inline(never)]
    fn apply(&mut self, cells: &mut [A::Cell], partition: usize) {
        let (first, len) = (partition * self.room, std::mem::take(&mut self.lens[partition]));
        if len == 0 {
            return;
        }
        let (cells, offsets) =
            (&mut cells[partition << self.shift..], &self.offsets[first..][..len]);
        match (&self.operands[..], self.action.as_constant()) {
            // A loop of its own, which has no jump table in it.
            (&[operand], Some(action)) => apply_all(action, cells, offsets, |_| operand),
            (&[operand], None) => apply_all(self.action, cells, offsets, |_| operand),
            (operands, _) => apply_all(self.action, cells, offsets, |at| operands[first + at]),
        }
    }
}

#[inline(always)]
fn apply_all<A: Action>(
    action: A,
    cells: &mut [A::Cell],
    offsets: &[u32],
    operand: impl Fn(usize) -> A::Operand,
) {
    offsets.iter().take(AHEAD).for_each(|&offset| extend::prefetch(cells, offset as usize));
    for (at, &offset) in offsets.iter().enumerate() {
        if let Some(&next) = offsets.get(at + AHEAD) {
            extend::prefetch(cells, next as usize);
        }
        action.plain(&mut cells[offset as usize], operand(at));
    }
}

impl<A: Action> Deferred<A::Cell, A::Operand> for Partitions<A> {
    fn try_defer(
        &mut self,
        cells: &mut [A::Cell],
        records: Records<'_, A::Operand>,
    ) -> Result<bool> {
        let (seen, uniform) = (self.seen + records.len(), records.uniform_operand());
        self.seen = seen;
        if seen < size_of_val(cells) / BYTES_PER_RECORD {
            return Ok(false);
        }
        match &self.operands[..] {
            [] => self.start(cells.len(), uniform),
            [only] if uniform.is_none_or(|it| bytes_of(&it) != bytes_of(only)) => {
                self.settle(cells);
                self.start(cells.len(), None);
                self.seen = seen;
            }
            _ => {}
        }
        match self.operands.len() {
            1 => self.sort::<true>(cells, records),
            _ => self.sort::<false>(cells, records),
        }
        .map(|()| true)
    }

    fn settle(&mut self, cells: &mut [A::Cell]) {
        if std::mem::take(&mut self.seen) > 0 {
            (0..MOST_PARTITIONS).for_each(|partition| self.apply(cells, partition));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::marker::PhantomData;

    use proptest::prelude::*;
    use transport_core::AtomicOp;

    use super::*;
    use crate::{
        owner::{Assign, Update},
        protocol::Format,
    };

    /// Each segment is a count of records, and any operand that they share.
    fn check<A>(action: A, len: usize, segments: &[(usize, Option<u64>)], seed: u64)
    where
        A: Action<Cell = u64, Operand = u64>,
    {
        let (mut random, budget) = (fastrand::Rng::with_seed(seed), 100_000);
        let (mut cells, mut expected) = (vec![0; len], vec![0; len]);
        let mut partitions = Partitions::new(action, len, budget).unwrap();
        for &(count, uniform) in segments {
            let mut payload = uniform.map_or(vec![], |it| it.to_ne_bytes().to_vec());
            for _ in 0..count {
                let (index, operand) = (random.usize(..len), uniform.unwrap_or(random.u64(..)));
                payload.extend((index as u32).to_ne_bytes());
                payload.extend(operand.to_ne_bytes().into_iter().filter(|_| uniform.is_none()));
                action.plain(&mut expected[index], operand);
            }
            let format = if uniform.is_some() { Format::Uniform } else { Format::Pairs };
            let records = Records::parse(format, &payload).unwrap();
            assert!(partitions.try_defer(&mut cells, records).unwrap());
            assert!(4 * partitions.offsets.len() + 8 * partitions.operands.len() <= budget + 8);
        }
        partitions.settle(&mut cells);
        assert_eq!(cells, expected);

        let beyond = [&[0; 8][..], &(len as u32).to_ne_bytes().repeat(100)].concat();
        let beyond = Records::parse(Format::Uniform, &beyond).unwrap();
        assert!(partitions.try_defer(&mut cells, beyond).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

        #[test]
        fn cells_end_as_if_each_record_had_been_applied_at_once(
            len in 1024..5000_usize, seed: u64,
            segments in prop::collection::vec((10..30_000_usize, prop::option::weighted(0.8, 1..3_u64)), 1..5),
        ) {
            check(Update(AtomicOp::Add, PhantomData), len, &segments, seed);
            check(Update(AtomicOp::Xor, PhantomData), len, &segments, seed);
            check(Assign(PhantomData), len, &segments, seed);
        }
    }
}
