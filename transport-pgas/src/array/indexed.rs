//! Operations on listed elements, by calls to the ranks that own them.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{bytes_of, cast_slice_mut, pod_read_unaligned};
use transport_core::{AtomicOp, Element, Error, Number, Request, Result, Scalar, record, runtime};

use super::{Array, Coordinates};
use crate::PlainVec;

/// What one call carries at most, and how many may be on their way.
const CALL_BYTES: usize = 64 << 10;
const WINDOW: usize = 64;

/// Starts a request for listed elements. The header of a rectangle's starts with a smaller number.
pub(super) const MARK: [u8; size_of::<usize>()] = usize::MAX.to_ne_bytes();

/// Does a request, less its mark: an operation, its type, and records of an offset and operands.
/// The reply is what the elements held.
pub(super) fn serve<T: Element>(cells: &mut [T], request: &[u8]) -> Option<Vec<u8>> {
    let (&[op, scalar], records) = request.split_first_chunk()?;
    let (op, size) = (*AtomicOp::ALL.get(usize::from(op))?, size_of::<T>());
    let (mut reply, stride) = (Vec::new(), size_of::<usize>() + operands(op) * size);
    for record in records.chunks_exact(stride) {
        let (offset, operands) = record.split_first_chunk()?;
        let cell: &mut [u8] =
            cast_slice_mut(cells.get_mut(usize::from_ne_bytes(*offset)..)?.get_mut(..1)?);
        if op != AtomicOp::Store {
            reply.extend_from_slice(cell);
        }
        match op {
            AtomicOp::Load => {}
            AtomicOp::CompareSwap if *cell != operands[size..] => {}
            AtomicOp::Store | AtomicOp::Swap | AtomicOp::CompareSwap => {
                cell.copy_from_slice(&operands[..size]);
            }
            _ => combine(*Scalar::ALL.get(usize::from(scalar))?, op, cell, operands)?,
        }
    }
    Some(reply)
}

fn operands(op: AtomicOp) -> usize {
    match op {
        AtomicOp::Load => 0,
        AtomicOp::CompareSwap => 2,
        _ => 1,
    }
}

/// An array's handler is made for any element, so a request says which numbers these are.
fn combine(scalar: Scalar, op: AtomicOp, cell: &mut [u8], operand: &[u8]) -> Option<()> {
    fn typed<N: Number>(op: AtomicOp, cell: &mut [u8], operand: &[u8]) -> Option<()> {
        let old: N = bytemuck::try_pod_read_unaligned(cell).ok()?;
        cell.copy_from_slice(bytes_of(&old.after(op, pod_read_unaligned(operand))));
        Some(())
    }
    let combine = match scalar {
        Scalar::U8 => typed::<u8>,
        Scalar::U16 => typed::<u16>,
        Scalar::U32 => typed::<u32>,
        Scalar::U64 => typed::<u64>,
        Scalar::I8 => typed::<i8>,
        Scalar::I16 => typed::<i16>,
        Scalar::I32 => typed::<i32>,
        Scalar::I64 => typed::<i64>,
        Scalar::F32 => typed::<f32>,
        Scalar::F64 => typed::<f64>,
        _ => return None,
    };
    combine(op, cell, operand)
}

impl<T: Element> Array<T> {
    /// Reads the element at each index. Unlike in a [`gather`](Self::gather), only their owners
    /// take part, and an index that is out of bounds fails the call before anything is done.
    #[track_caller]
    pub fn get_indexed<C: Coordinates>(
        &self,
        indices: impl IntoIterator<Item = C>,
    ) -> Result<Vec<T>> {
        let _call = record::enter(self.team(), "get_indexed");
        self.at_owners((AtomicOp::Load, Scalar::U8), indices.into_iter().map(|index| (index, [])))
    }

    /// Writes each value to its index, in order, on the terms of [`get_indexed`](Self::get_indexed).
    #[track_caller]
    pub fn put_indexed<C: Coordinates>(
        &self,
        values: impl IntoIterator<Item = (C, T)>,
    ) -> Result<()> {
        let _call = record::enter(self.team(), "put_indexed");
        let records = values.into_iter().map(|(index, value)| (index, [value]));
        self.at_owners((AtomicOp::Store, Scalar::U8), records).map(drop)
    }

    /// Applies `op` with each operand to the element at its index, and returns what those held. It
    /// is on the terms of [`get_indexed`](Self::get_indexed), and each step is atomic.
    #[track_caller]
    pub fn fetch<C: Coordinates>(
        &self,
        op: impl Into<AtomicOp>,
        operands: impl IntoIterator<Item = (C, T)>,
    ) -> Result<Vec<T>>
    where
        T: Number,
    {
        let (_call, op) = (record::enter(self.team(), "fetch"), op.into());
        if matches!(op, AtomicOp::Load | AtomicOp::Store | AtomicOp::CompareSwap)
            || !T::SCALAR.ops().has(op)
        {
            return Err(Error::Invalid(format!(
                "an array of {} cannot fetch by {op}",
                T::SCALAR.name()
            )));
        }
        self.at_owners((op, T::SCALAR), operands.into_iter().map(|(index, value)| (index, [value])))
    }

    /// [`fetch`](Self::fetch) for items of an index, the bits that are expected there, and the value
    /// to write if they are.
    #[track_caller]
    pub fn compare_swap<C: Coordinates>(
        &self,
        items: impl IntoIterator<Item = (C, T, T)>,
    ) -> Result<Vec<T>> {
        let _call = record::enter(self.team(), "compare_swap");
        let records = items.into_iter().map(|(index, expected, value)| (index, [value, expected]));
        self.at_owners((AtomicOp::CompareSwap, Scalar::U8), records)
    }

    fn at_owners<C: Coordinates, const N: usize>(
        &self,
        (op, scalar): (AtomicOp, Scalar),
        records: impl Iterator<Item = (C, [T; N])>,
    ) -> Result<Vec<T>> {
        let (mut lists, mut count) = (BTreeMap::<_, List>::new(), 0);
        for (index, operands) in records {
            let (rank, offset) = self.geometry.locate(index.coordinates())?;
            let list = lists.entry(rank).or_default();
            list.records.extend(offset.to_ne_bytes());
            list.records.extend_from_slice(bytemuck::cast_slice(&operands));
            list.positions.push(count);
            count += 1;
        }
        record::note_by_owner(self.team(), count * size_of::<T>());
        let mut results = vec![T::zeroed(); if op == AtomicOp::Store { 0 } else { count }];
        self.send_lists((op, scalar), &lists, &mut results).map(|()| results)
    }

    /// Waits for every call that it starts, since the array may be freed once it has returned.
    fn send_lists(
        &self,
        (op, scalar): (AtomicOp, Scalar),
        lists: &BTreeMap<usize, List>,
        results: &mut [T],
    ) -> Result<()> {
        runtime::check_may_wait()?;
        let stride = size_of::<usize>() + operands(op) * size_of::<T>();
        let most = (CALL_BYTES / stride.max(size_of::<T>())).max(1);
        let (mut calls, mut outcome) = (VecDeque::new(), Ok(()));
        let mut end = |(positions, call): (&[usize], Request<PlainVec<u8>>)| match call.wait() {
            Ok(reply) => {
                let values = reply.0.chunks_exact(size_of::<T>()).map(pod_read_unaligned);
                positions.iter().zip(values).for_each(|(&at, value)| results[at] = value);
            }
            Err(error) => outcome = Err(error),
        };
        for (&rank, List { records, positions }) in lists {
            for (records, positions) in records.chunks(most * stride).zip(positions.chunks(most)) {
                let request = [&MARK[..], &[op as u8, scalar as u8], records].concat();
                calls.push_back((positions, self.serve.call(rank, request)));
                if calls.len() > WINDOW {
                    calls.pop_front().into_iter().for_each(&mut end);
                }
            }
        }
        calls.into_iter().for_each(end);
        outcome
    }
}

/// What one rank is asked, and where each of its answers belongs.
#[derive(Default)]
struct List {
    records: Vec<u8>,
    positions: Vec<usize>,
}
