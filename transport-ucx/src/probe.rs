//! Tries each atomic on this rank's own memory. In Debian 12's build of UCX 1.13, for one, the
//! shared-memory transports ignore the operand of a fetching and, or and xor.

use std::{
    ptr,
    sync::Arc,
    time::{Duration, Instant},
};

use transport_core::{
    AtomicOp, Error, Ops, Result, Scalar,
    backend::{Atomic, Place, Posted, Startup, Window, execute_atomic},
};

use crate::{atomic::supported, memory::Memory, window::UcxWindow, worker::Shared};

const CALL: &str = "an atomic on this rank's own memory";
const PATIENCE: Duration = Duration::from_secs(30);
const CELL: Place = Place { member: 0, offset: 0 };

/// No two operations give the same result on these.
const BEFORE: u64 = 0xf1e2_d3c4_b5a6_97f5;
const OPERAND: u64 = 0x3657_4839_2a1b_6c36;

/// The operations that give the CPU's answer at both widths, fetching or not.
pub(crate) fn working_atomics(shared: &Arc<Shared>, startup: &Startup) -> Result<Ops> {
    let memory = Memory::allocate(&shared.enter()?.library, size_of::<u64>())?;
    let mut window = UcxWindow::open(shared, memory, &[startup.rank], 0, false, Ops::all())?;
    // SAFETY: the key is the window's own.
    unsafe { window.connect(0, &window.key()) }?;
    let patience = startup.settings.timeout()?.unwrap_or(PATIENCE);
    let probe = Probe { shared, window, patience };

    let mut working = supported(Scalar::U64);
    for op in supported(Scalar::U64).each() {
        let forms: &[bool] = match op {
            AtomicOp::Store => &[false],
            AtomicOp::Load | AtomicOp::Swap | AtomicOp::CompareSwap => &[true],
            _ => &[false, true],
        };
        for scalar in [Scalar::U32, Scalar::U64] {
            for &fetches in forms {
                if !probe.agrees_with_cpu(scalar, op, fetches)? {
                    tracing::debug!(%scalar, %op, fetches, "UCX gave a wrong answer");
                    working.remove(op.into());
                }
            }
        }
    }
    probe.window.close().map(|()| working)
}

struct Probe<'a> {
    shared: &'a Shared,
    window: UcxWindow,
    patience: Duration,
}

impl Probe<'_> {
    fn agrees_with_cpu(&self, scalar: Scalar, op: AtomicOp, fetches: bool) -> Result<bool> {
        let (operand, expected) = (OPERAND, BEFORE);
        let describe = |result: &mut u64| {
            let mut atomic = Atomic::new(scalar, op, 1);
            if op != AtomicOp::Load {
                atomic.operand = ptr::from_ref(&operand).cast();
            }
            if op == AtomicOp::CompareSwap {
                atomic.expected = ptr::from_ref(&expected).cast();
            }
            if fetches {
                atomic.result = ptr::from_mut(result).cast();
            }
            atomic
        };
        let (cell, mut model) = (self.window.base().cast::<u64>(), BEFORE);
        let (mut fetched, mut model_fetched) = (0, 0);
        let atomic = describe(&mut fetched);
        // SAFETY: every buffer is an aligned word that outlives its operation, and the cell is
        // touched only while none is in flight.
        unsafe {
            execute_atomic(ptr::from_mut(&mut model).cast(), &describe(&mut model_fetched));
            cell.write_unaligned(BEFORE);
            self.complete(|| self.window.atomic(CELL, &atomic))?;
            self.complete(|| self.window.flush(0))?;
            Ok((cell.read_unaligned(), fetched) == (model, model_fetched))
        }
    }

    /// Posts an operation that UCX sees only copies of, and waits for it.
    fn complete(&self, post: impl Fn() -> Result<Posted>) -> Result<()> {
        let (start, mut posted) = (Instant::now(), post()?);
        loop {
            let done = match posted {
                // SAFETY: the ticket is spent only on the way out.
                Posted::Pending(ticket) => unsafe { self.window.test(ticket) },
                Posted::TryAgain => {
                    posted = post()?;
                    Ok(false)
                }
                _ => return Ok(()),
            };
            let waited = start.elapsed();
            match done {
                Ok(false) if waited < self.patience => self.shared.lock().advance(),
                Ok(true) => return Ok(()),
                Ok(false) | Err(_) => {
                    if let Posted::Pending(ticket) = posted {
                        self.shared.lock().abandon(ticket);
                    }
                    return done.and(Err(Error::Timeout { call: CALL, peer: None, waited }));
                }
            };
        }
    }
}
