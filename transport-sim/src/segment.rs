//! Memory that a rank has exposed, and the only code that touches it.

use std::ptr::{self, NonNull};

use transport_core::backend::{self, Atomic, AtomicOp};

use crate::{
    audit::Audit,
    packet::{Access, Action},
};

pub(crate) struct Segment {
    base: NonNull<u8>,
    len: usize,
    /// Its owner has looked at it since it was last written, so it may be waiting for a write.
    pub(crate) watched: bool,
    pub(crate) audit: Audit,
}

// SAFETY: the memory is only touched by means that allow for other threads.
unsafe impl Send for Segment {}

impl Segment {
    /// # Safety
    /// `base` must be valid for `len` bytes for as long as the segment exists.
    pub(crate) unsafe fn new(base: NonNull<u8>, len: usize) -> Self {
        Self { base, len, watched: false, audit: Audit::default() }
    }

    pub(crate) fn address(&self) -> usize {
        self.base.as_ptr().addr()
    }

    /// Runs `access` with the inputs in `bytes`, and leaves any result there in their place.
    ///
    /// # Panics
    /// If the safe layer has broken its promises about bounds or alignment.
    pub(crate) fn run(&self, access: Access, bytes: &mut Vec<u8>) {
        let Access { action, offset, len, .. } = access;
        assert!(offset <= self.len && len <= self.len - offset, "{access:?} is out of bounds");
        let (at, inputs) = (self.base.as_ptr().wrapping_add(offset), bytes.len());
        let outputs = if action.is_write() { 0 } else { len };
        bytes.resize(inputs + outputs, 0);
        let (input, output) = bytes.split_at_mut(inputs);
        match action {
            // SAFETY: `at` is in bounds for `len` bytes, and so is the slice.
            Action::Put => unsafe { backend::copy(at, input[..len].as_ptr(), len) },
            // SAFETY: as for a put.
            Action::Get => unsafe { backend::copy(output.as_mut_ptr(), at, len) },
            Action::Atomic { scalar, op, fetches } => {
                assert!(at.addr().is_multiple_of(scalar.size()), "{access:?} is not aligned");
                let part = |wanted, skip| match wanted {
                    true => input[skip..][..len].as_ptr(),
                    false => ptr::null(),
                };
                let mut atomic = Atomic::new(scalar, op, len / scalar.size());
                atomic.operand = part(op != AtomicOp::Load, 0);
                atomic.expected = part(op == AtomicOp::CompareSwap, len);
                if fetches {
                    atomic.result = output.as_mut_ptr();
                }
                // SAFETY: the cells are in bounds and aligned, and each buffer has `len` bytes.
                unsafe { backend::execute_atomic(at, &atomic) };
            }
        }
        bytes.drain(..inputs);
    }
}
