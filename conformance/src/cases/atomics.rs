//! Every atomic operation on every type, in every form, against a serial model.

use transport::{AtomicOp, Atomics, Number, Ops, Result};

use crate::{
    sample::{Sample, samples},
    trial::{Trial, part},
};

cases! {
    "atomic/u8" => every_operation::<u8>,
    "atomic/u16" => every_operation::<u16>,
    "atomic/u32" => every_operation::<u32>,
    "atomic/u64" => every_operation::<u64>,
    "atomic/i8" => every_operation::<i8>,
    "atomic/i16" => every_operation::<i16>,
    "atomic/i32" => every_operation::<i32>,
    "atomic/i64" => every_operation::<i64>,
    "atomic/f32" => every_operation::<f32>,
    "atomic/f64" => every_operation::<f64>,
    "atomic/float-edges" => float_edges,
}

/// The cells that each form of call is applied to.
const RUN: usize = 5;

#[derive(Debug, Clone, Copy)]
enum Form {
    Single,
    SingleAsync,
    Slice,
    SliceAsync,
    Indexed,
    IndexedAsync,
}

const FORMS: [Form; 6] = {
    use Form::{Indexed, IndexedAsync, Single, SingleAsync, Slice, SliceAsync};
    [Single, SingleAsync, Slice, SliceAsync, Indexed, IndexedAsync]
};

/// Each operation gets a domain of its own, since one that the library lacks would send all the
/// others to the owner. Then one domain has them all.
fn every_operation<T: Number + Sample>(t: &Trial<'_>) -> Result<()> {
    // An untouched cell follows each run.
    let region = t.region::<T>(2 * FORMS.len() * (RUN + 1))?;
    for op in T::SCALAR.ops().each() {
        exercise(t, &region.atomics(op.into())?, op, t.right(), &FORMS)?;
    }
    let cells = region.atomics(T::SCALAR.ops())?;
    T::SCALAR.ops().each().try_for_each(|op| exercise(t, &cells, op, t.right(), &[Form::Slice]))?;
    for op in T::SCALAR.ops().each().filter(|_| !t.is_crowd()) {
        exercise(t, &region.atomics(op.into())?, op, t.rank(), &[Form::Single])?;
    }
    Ok(())
}

fn exercise<T: Number + Sample>(
    t: &Trial<'_>,
    cells: &Atomics<T>,
    op: AtomicOp,
    rank: usize,
    forms: &[Form],
) -> Result<()> {
    let mut model = samples::<T>(&[rank, op as usize], cells.len_at(rank)?);
    cells.put(rank, 0, &model)?;
    cells.flush(rank)?;
    let fetching: &[bool] = match op {
        AtomicOp::Store => &[false],
        AtomicOp::Load | AtomicOp::Swap | AtomicOp::CompareSwap => &[true],
        _ => &[false, true],
    };
    let calls = forms.iter().flat_map(|&form| fetching.iter().map(move |&fetch| (form, fetch)));
    for (at, (form, fetch)) in (0..).step_by(RUN + 1).zip(calls) {
        let (operands, before) = (samples::<T>(&[at, rank], RUN), model[at..][..RUN].to_vec());
        // Every other compare-swap is meant to miss.
        let expected: Vec<_> = (0..RUN).map(|i| [before[i], operands[i]][i % 2]).collect();
        let old = match (op, fetch) {
            (AtomicOp::CompareSwap, _) => compare(cells, (rank, at), form, &expected, &operands)?,
            (_, true) => fetch_run(cells, (rank, at), form, op, &operands)?,
            (_, false) => {
                update_run(cells, (rank, at), form, op, &operands).map(|()| before.clone())?
            }
        };
        t.same(format_args!("what {op} fetched as {form:?}"), &old, &before);
        for i in (0..RUN).filter(|&i| op != AtomicOp::CompareSwap || expected[i] == before[i]) {
            model[at + i] = before[i].updated(op, operands[i]);
        }
    }
    cells.flush(rank)?;
    t.same(format_args!("rank {rank}'s cells after {op}"), &part(cells, rank)?, &model);
    Ok(())
}

fn update_run<T: Number>(
    cells: &Atomics<T>,
    (rank, at): (usize, usize),
    form: Form,
    op: AtomicOp,
    operands: &[T],
) -> Result<()> {
    let (mut each, (indices, reversed)) = ((at..).zip(operands), backwards(at, operands));
    match form {
        Form::Single => each.try_for_each(|(i, &value)| cells.update(rank, i, op, value)),
        Form::SingleAsync => {
            each.try_for_each(|(i, &value)| cells.update_async(rank, i, op, value).wait())
        }
        Form::Slice => cells.update_slice(rank, at, op, operands),
        Form::SliceAsync => cells.update_slice_async(rank, at, op, operands.to_vec()).wait(),
        Form::Indexed => cells.update_indexed(rank, &indices, op, &reversed),
        Form::IndexedAsync => cells.update_indexed_async(rank, indices, op, reversed).wait(),
    }
}

fn fetch_run<T: Number>(
    cells: &Atomics<T>,
    (rank, at): (usize, usize),
    form: Form,
    op: AtomicOp,
    operands: &[T],
) -> Result<Vec<T>> {
    let (each, (indices, reversed)) = ((at..).zip(operands), backwards(at, operands));
    let (mut old, forwards) = (operands.to_vec(), |old: Vec<T>| backwards(at, &old).1);
    match form {
        Form::Single => each.map(|(i, &value)| cells.fetch(rank, i, op, value)).collect(),
        Form::SingleAsync => {
            each.map(|(i, &value)| cells.fetch_async(rank, i, op, value).wait()).collect()
        }
        Form::Slice => cells.fetch_slice(rank, at, op, operands, &mut old).map(|()| old),
        Form::SliceAsync => cells.fetch_slice_async(rank, at, op, operands.to_vec()).wait(),
        Form::Indexed => {
            cells.fetch_indexed(rank, &indices, op, &reversed, &mut old).map(|()| forwards(old))
        }
        Form::IndexedAsync => {
            cells.fetch_indexed_async(rank, indices, op, reversed).wait().map(forwards)
        }
    }
}

fn compare<T: Number>(
    cells: &Atomics<T>,
    (rank, at): (usize, usize),
    form: Form,
    expected: &[T],
    values: &[T],
) -> Result<Vec<T>> {
    let mut old = values.to_vec();
    match form {
        Form::Single => {
            (0..RUN).map(|i| cells.compare_swap(rank, at + i, expected[i], values[i])).collect()
        }
        Form::SingleAsync => (0..RUN)
            .map(|i| cells.compare_swap_async(rank, at + i, expected[i], values[i]).wait())
            .collect(),
        Form::Slice | Form::Indexed => {
            cells.compare_swap_slice(rank, at, expected, values, &mut old).map(|()| old)
        }
        Form::SliceAsync | Form::IndexedAsync => {
            cells.compare_swap_slice_async(rank, at, expected.to_vec(), old).wait()
        }
    }
}

fn backwards<T: Copy>(at: usize, values: &[T]) -> (Vec<usize>, Vec<T>) {
    (at..at + values.len()).zip(values.iter().copied()).rev().unzip()
}

/// NaN and signed zeros in min and max, and compare-swap by bits.
fn float_edges(t: &Trial<'_>) -> Result<()> {
    fn of<T: Number + Sample + From<f32>>(t: &Trial<'_>) -> Result<()> {
        let edges = [f32::NAN, 0.0, -0.0, 1.0, f32::NEG_INFINITY].map(T::from);
        let (held, given): (Vec<_>, Vec<_>) =
            edges.iter().flat_map(|&a| edges.map(|b| (a, b))).unzip();
        let bits = |value: &T| transport::bytemuck::bytes_of(value).to_vec();
        let region = t.region::<T>(held.len())?;
        for op in [AtomicOp::Min, AtomicOp::Max, AtomicOp::CompareSwap] {
            let (cells, mut old) = (region.atomics(Ops::from(op))?, held.clone());
            cells.put(t.right(), 0, &held)?;
            cells.flush(t.right())?;
            let new = vec![T::from(7.0); held.len()];
            match op {
                AtomicOp::CompareSwap => {
                    cells.compare_swap_slice(t.right(), 0, &given, &new, &mut old)?
                }
                _ => cells.fetch_slice(t.right(), 0, op, &given, &mut old)?,
            }
            for (i, got) in part(&cells, t.right())?.into_iter().enumerate() {
                let expected = match op {
                    AtomicOp::CompareSwap if bits(&held[i]) == bits(&given[i]) => new[i],
                    AtomicOp::CompareSwap => held[i],
                    _ => held[i].updated(op, given[i]),
                };
                // As text, all NaNs are alike and the zeros are not.
                let (got, expected) = (format!("{got:?}"), format!("{expected:?}"));
                t.equal(format_args!("{op} of {:?} and {:?}", held[i], given[i]), got, expected);
            }
        }
        Ok(())
    }
    of::<f32>(t)?;
    of::<f64>(t)
}
