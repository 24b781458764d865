//! Puts and gets.

use std::ffi::c_int;

use transport::{AtomicOp, Error, Nbi, Result, Stride};

use crate::{
    context::{Context, ContextHandle, Target},
    routine::{Routine, input, output},
};

/// A batching context copies puts of up to this size, so they need not be non-blocking.
const BATCHED_BYTES: usize = 256;

/// Runs `work` on the `len` bytes at `address` of `pe`. With none, the address may be anything.
#[inline(always)]
fn at(
    (routine, context): (Routine, ContextHandle),
    (address, len, pe): (*const u8, usize, c_int),
    work: impl FnOnce(&Context, Target<'_>) -> Result<()>,
) {
    routine.run(
        #[inline(always)]
        || {
            let context = context.get()?;
            let pe = context.world_pe(pe)?;
            if len == 0 { Ok(()) } else { work(context, context.locate(address, len, pe)?) }
        },
    );
}

/// A word is moved as one, which is faster, and never seen in halves by a PE that waits for it.
#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_put(
    routine: Routine,
    context: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: c_int,
) {
    // SAFETY: the caller's promise.
    at((routine, context), (dest, len, pe), |_, Target { segment, pe, offset }| unsafe {
        let data = input(source, len)?;
        match (data.try_into(), data.try_into()) {
            (Ok(word), _) if offset % 8 == 0 => {
                segment.long_words.put_one(pe, offset / 8, u64::from_ne_bytes(word))
            }
            (_, Ok(word)) if offset % 4 == 0 => {
                segment.words.put_one(pe, offset / 4, u32::from_ne_bytes(word))
            }
            _ => segment.bytes.put(pe, offset, data),
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_get(
    routine: Routine,
    context: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: c_int,
) {
    // SAFETY: the caller's promise.
    at((routine, context), (source, len, pe), |_, Target { segment, pe, offset }| unsafe {
        let data = output(dest, len)?;
        match len {
            8 if offset % 8 == 0 => {
                data.copy_from_slice(&segment.long_words.get_one(pe, offset / 8)?.to_ne_bytes());
            }
            4 if offset % 4 == 0 => {
                data.copy_from_slice(&segment.words.get_one(pe, offset / 4)?.to_ne_bytes());
            }
            _ => segment.bytes.get(pe, offset, data)?,
        }
        Ok(())
    });
}

/// The specification has the program leave a non-blocking operation's buffer alone until a quiet.
pub(crate) fn nbi() -> Nbi<'static> {
    // SAFETY: that is the promise.
    unsafe { Nbi::unscoped() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_put_nbi(
    routine: Routine,
    context: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: c_int,
) {
    at((routine, context), (dest, len, pe), |context, Target { segment, pe, offset }| {
        // SAFETY: the caller's promise.
        let data = unsafe { input(source, len) }?;
        match context.is_batching && len <= BATCHED_BYTES {
            true => segment.bytes.put(pe, offset, data),
            false => nbi().put(&segment.bytes, pe, offset, data),
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_get_nbi(
    routine: Routine,
    context: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: c_int,
) {
    at((routine, context), (source, len, pe), |_, Target { segment, pe, offset }| {
        // SAFETY: the caller's promise.
        nbi().get(&segment.bytes, pe, offset, unsafe { output(dest, len) }?)
    });
}

/// Equal blocks at equal distances, all in bytes.
#[repr(C)]
struct Blocks {
    count: usize,
    len: usize,
    local_stride: isize,
    remote_stride: isize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_strided(
    routine: Routine,
    context: ContextHandle,
    is_put: bool,
    local: *mut u8,
    remote: *mut u8,
    blocks: &Blocks,
    pe: c_int,
) {
    let &Blocks { count, len, local_stride, remote_stride } = blocks;
    let (Ok(near), Ok(far)) = (usize::try_from(local_stride), usize::try_from(remote_stride))
    else {
        let strides = format!("{local_stride} and {remote_stride} bytes");
        routine.fail(Error::Invalid(format!("the strides must not be negative, but are {strides}")))
    };
    let span = |stride: usize| match count.min(len) {
        0 => 0,
        _ => stride.saturating_mul(count - 1).saturating_add(len),
    };
    let levels = [Stride::new(len, 1, 1), Stride::new(count, near, far)];
    // SAFETY: the caller's promise.
    at((routine, context), (remote, span(far), pe), |_, Target { segment, pe, offset }| unsafe {
        match is_put {
            true => segment.bytes.put_strided(pe, offset, &levels, input(local, span(near))?),
            false => segment.bytes.get_strided(pe, offset, &levels, output(local, span(near))?),
        }
    });
}

#[repr(C)]
struct Signal {
    address: *mut u64,
    value: u64,
    op: c_int,
    is_blocking: bool,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_put_signal(
    routine: Routine,
    context: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    signal: &Signal,
    pe: c_int,
) {
    routine.run(|| {
        let (context, value) = (context.get()?, signal.value);
        let pe = context.world_pe(pe)?;
        let op = match signal.op {
            0 => AtomicOp::Store,
            1 => AtomicOp::Add,
            op => return Err(Error::Invalid(format!("{op} is no SHMEM_SIGNAL_* operator"))),
        };
        let cell = context.locate_cells(signal.address, 1, pe)?;
        let cell = (&cell.segment.long_words, cell.offset);
        let dest = if len == 0 { signal.address.cast() } else { dest };
        let Target { segment, offset, .. } = context.locate(dest, len, pe)?;
        // SAFETY: the caller's promise.
        let data = unsafe { input(source, len) }?;
        match signal.is_blocking {
            true => segment.bytes.put_signal(pe, offset, data, cell, op, value),
            false => nbi().put_signal(&segment.bytes, pe, offset, data, cell, op, value),
        }
    });
}
