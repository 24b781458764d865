//! Tries a provider on this rank's own memory, because some advertise what they cannot do.

use std::{
    ptr::{self, NonNull},
    sync::Arc,
    time::Duration,
};

use transport_core::{
    Error, Ops, Result,
    backend::{AtomicOp, Place, Posted, Scalar, Window},
};

use crate::{
    atomic::{Native, Operands},
    capabilities::Atomics,
    endpoint::{Endpoint, State},
    rma::Remote,
    window::OfiWindow,
};

/// One atomic operation on one cell, with all values as bits.
struct Case {
    scalar: Scalar,
    op: AtomicOp,
    fetches: bool,
    before: u64,
    operand: u64,
    expected: u64,
}

impl Case {
    /// Every form of every operation, with two values each way round. The values tell signed from
    /// unsigned, their sum wraps, and one compare-swap of the two succeeds.
    fn all() -> Vec<Self> {
        let mut cases = Vec::new();
        for &scalar in Scalar::ALL {
            let (a, b) = match scalar {
                Scalar::F32 => ((-1.5f32).to_bits().into(), 2.25f32.to_bits().into()),
                Scalar::F64 => ((-1.5f64).to_bits(), 2.25f64.to_bits()),
                _ => (0xf1e2_d3c4_b5a6_97f5 & mask(scalar), 0x3657_4839_2a1b_6c36 & mask(scalar)),
            };
            for op in scalar.ops().each() {
                let forms: &[bool] = match op {
                    AtomicOp::Store => &[false],
                    AtomicOp::Load | AtomicOp::Swap | AtomicOp::CompareSwap => &[true],
                    _ => &[false, true],
                };
                for &fetches in forms {
                    let case = |(before, operand)| Self {
                        scalar,
                        op,
                        fetches,
                        before,
                        operand,
                        expected: a,
                    };
                    cases.extend([(a, b), (b, a)].map(case));
                }
            }
        }
        cases
    }

    fn after(&self) -> u64 {
        let Self { scalar, before, operand, .. } = *self;
        let signed = matches!(scalar, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64);
        let order = |bits: &u64| if signed { bits ^ (mask(scalar) / 2 + 1) } else { *bits };
        match (self.op, scalar) {
            (AtomicOp::Load, _) => before,
            (AtomicOp::CompareSwap, _) if before != self.expected => before,
            (AtomicOp::Add, Scalar::F32) => 0.75f32.to_bits().into(),
            (AtomicOp::Add, Scalar::F64) => 0.75f64.to_bits(),
            (AtomicOp::Add, _) => before.wrapping_add(operand) & mask(scalar),
            (AtomicOp::Min, _) => std::cmp::min_by_key(before, operand, order),
            (AtomicOp::Max, _) => std::cmp::max_by_key(before, operand, order),
            (AtomicOp::And, _) => before & operand,
            (AtomicOp::Or, _) => before | operand,
            (AtomicOp::Xor, _) => before ^ operand,
            _ => operand,
        }
    }
}

fn mask(scalar: Scalar) -> u64 {
    u64::MAX >> (64 - 8 * scalar.size())
}

/// A window of one rank.
struct Probe<'a> {
    endpoint: &'a Endpoint,
    first: Remote,
    timeout: Duration,
}

impl Probe<'_> {
    fn post(&self, mut post: impl FnMut(&mut State) -> Result<Posted>) -> Result<()> {
        let posted = |state: &mut State| match post(state)? {
            Posted::Split(_) => Err(Error::library("fi_mr_reg", "a buffer was refused")),
            posted => Ok(posted != Posted::TryAgain),
        };
        self.endpoint.wait("a transfer to itself", Some(self.timeout), posted)
    }

    fn flush(&self) -> Result<()> {
        let done = |state: &mut State| Ok(self.endpoint.flush(state, self.first)? == Posted::Done);
        self.endpoint.wait("a transfer to itself", Some(self.timeout), done)
    }

    /// Posts `case`, and gives the count that the provider advertises, or zero if it refuses.
    ///
    /// # Safety
    ///
    /// `cell` must be in the window, and `result` valid until a flush or the endpoint's end.
    unsafe fn atomic(&self, case: &Case, cell: Remote, result: *mut u64) -> Result<usize> {
        let Some(native) = Native::new(case.scalar, case.op, case.fetches) else { return Ok(0) };
        let advertised = native.advertised(&*self.endpoint.enter()?);
        if advertised == 0 {
            return Ok(0);
        }
        let (operand, expected) = (ptr::from_ref(&case.operand), ptr::from_ref(&case.expected));
        let operands = Operands {
            count: 1,
            operand: operand.cast(),
            expected: expected.cast(),
            result: result.cast(),
        };
        // SAFETY: by the contract; the inputs are copied at once.
        match self.post(|state| unsafe { self.endpoint.atomic(state, cell, native, operands) }) {
            Err(Error::Library { .. }) => Ok(0),
            outcome => outcome.map(|()| advertised),
        }
    }
}

/// Checks that a put and a get move data, and finds the atomics that give the right answers.
pub(crate) fn probe(
    endpoint: &Arc<Endpoint>,
    rank: usize,
    atomics: bool,
    timeout: Duration,
) -> Result<Atomics> {
    let cases = Case::all();
    let (count, bytes) = (cases.len(), cases.len() * size_of::<u64>());
    // Four rows: what is put, the window, the fetched values, and what is got back. An early
    // return leaks them, since operations may still be in flight.
    let mut rows: Vec<u64> = cases.iter().map(|case| case.before).collect();
    rows.resize(4 * count, 0);
    let memory = NonNull::from(rows.leak());
    // SAFETY: the rows lie within `memory`.
    let [initial, cells, fetched, last] =
        [0, 1, 2, 3].map(|row| unsafe { memory.cast::<u64>().add(row * count) });

    let mut counts = vec![0; count];
    // SAFETY: each operation stays within its row, and `memory` is freed only once all are done
    // and the window is closed.
    let rows = unsafe {
        let mut window = OfiWindow::attach(endpoint, cells.cast(), bytes, &[rank], 0)?;
        window.require_registered()?;
        window.connect(0, &window.key())?;
        let first = window.enter(Place { member: 0, offset: 0 })?.1;
        let probe = Probe { endpoint, first, timeout };
        probe.post(|state| endpoint.put(state, first, initial.as_ptr().cast(), bytes))?;
        probe.flush()?;
        for (index, case) in cases.iter().enumerate().filter(|_| atomics) {
            counts[index] = probe.atomic(
                case,
                first.at(index * size_of::<u64>()),
                fetched.add(index).as_ptr(),
            )?;
        }
        probe.flush()?;
        probe.post(|state| endpoint.get(state, first, last.as_ptr().cast(), bytes))?;
        probe.flush()?;
        window.close()?;
        Box::from_raw(memory.as_ptr())
    };

    let [_, cells, fetched, last] = [0, 1, 2, 3].map(|row| &rows[row * count..][..count]);
    let untouched = |index: usize| counts[index] > 0 || cells[index] == cases[index].before;
    if cells != last || !(0..count).all(untouched) {
        return Err(Error::library("a transfer to itself", "the data did not arrive"));
    }
    let mut working = Atomics::all();
    for (index, case) in cases.iter().enumerate() {
        let right =
            cells[index] == case.after() && (!case.fetches || fetched[index] == case.before);
        if counts[index] > 0 && right {
            // It has room for fewer, and is only ever given one cell.
            if case.op != AtomicOp::CompareSwap {
                working.count = working.count.min(counts[index]);
            }
        } else {
            working.ops[case.scalar as usize].remove(Ops::from(case.op));
        }
    }
    Ok(working)
}
