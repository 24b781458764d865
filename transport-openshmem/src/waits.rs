//! Waiting for and testing this PE's variables.

use std::{
    cell::Cell,
    cmp::Ordering::{self, Equal, Greater, Less},
    ffi::c_int,
    sync::atomic::{Ordering::Acquire, fence},
};

use transport::{Error, Number, Result, extend::Shared};

use crate::{
    context::Target,
    library::Library,
    routine::{Routine, input, output},
};

/// How many of the variables must meet their condition.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
enum Until {
    All,
    Any,
    Some,
}

#[repr(C)]
struct Condition {
    variables: *const u8,
    count: usize,
    /// Null, or nonzero for each variable that is left out.
    status: *const c_int,
    /// One for all, or one for each if it `is_vector`.
    values: *const u8,
    /// Takes those that meet it, for `Until::Some`.
    indices: *mut usize,
    /// Null, or takes the value that last met it.
    seen: *mut u8,
    comparison: c_int,
    until: Until,
    size: u8,
    is_signed: bool,
    is_vector: bool,
    is_blocking: bool,
}

/// Returns whether all meet it, the index of any or else `SIZE_MAX`, or how many do.
#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_wait(routine: Routine, condition: &Condition) -> usize {
    // SAFETY: the caller's promise.
    routine.with(|library| unsafe {
        match (condition.size, condition.is_signed) {
            (2, true) => wait::<i16>(library, condition),
            (2, false) => wait::<u16>(library, condition),
            (4, true) => wait::<i32>(library, condition),
            (4, false) => wait::<u32>(library, condition),
            (_, true) => wait::<i64>(library, condition),
            (_, false) => wait::<u64>(library, condition),
        }
    })
}

/// The results that satisfy a `SHMEM_CMP_*`.
fn accepted(comparison: c_int) -> Result<[Ordering; 2]> {
    Ok(match comparison {
        1 => [Equal; 2],
        2 => [Less, Greater],
        3 => [Greater; 2],
        4 => [Greater, Equal],
        5 => [Less; 2],
        6 => [Less, Equal],
        _ => return Err(Error::Invalid(format!("{comparison} is no SHMEM_CMP_* operator"))),
    })
}

/// A different place to start looking each time, so that no variable is passed over for ever.
fn first_to_look_at(count: usize) -> usize {
    thread_local!(static STATE: Cell<u64> = const { Cell::new(0) });
    STATE.set(STATE.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    (STATE.get() >> 24) as usize % count
}

/// # Safety
/// The pointers of `condition` must be valid, for elements of type `T`.
unsafe fn wait<T: Number + Ord>(library: &Library, condition: &Condition) -> Result<usize> {
    let &Condition { count, until, is_vector, is_blocking, .. } = condition;
    let (variables, accepted) = (condition.variables.cast::<T>(), accepted(condition.comparison)?);
    // SAFETY: the caller's promise.
    let (status, values, indices) = unsafe {
        (
            input(condition.status, if condition.status.is_null() { 0 } else { count })?,
            input(condition.values.cast::<T>(), if is_vector { count } else { 1 })?,
            output(condition.indices, if until == Until::Some { count } else { 0 })?,
        )
    };
    let nothing = match until {
        Until::All => 1,
        Until::Any => usize::MAX,
        Until::Some => 0,
    };
    if count == 0 {
        return Ok(nothing);
    }
    let Target { segment, offset, .. } =
        library.default.locate_cells(variables, count, library.world.rank())?;
    let first = if until == Until::Any { first_to_look_at(count) } else { 0 };
    let set = (first..count).chain(0..first).filter(|&at| status.get(at).is_none_or(|&it| it == 0));
    let meets = |at: usize, value: T| {
        let meets = accepted.contains(&value.cmp(&values[if is_vector { at } else { 0 }]));
        if meets && !condition.seen.is_null() {
            // SAFETY: the caller's promise.
            unsafe { condition.seen.cast::<T>().write(value) };
        }
        meets
    };
    // SAFETY: it is symmetric memory, in bounds and aligned.
    let meets_now = |&at: &usize| meets(at, unsafe { variables.add(at).read_volatile() });
    let mut list = |met: &mut dyn Iterator<Item = usize>| {
        indices.iter_mut().zip(met).map(|(place, at)| *place = at).count()
    };
    let found = match until {
        Until::All => set.clone().all(|at| meets_now(&at)).then_some(1),
        Until::Any => set.clone().find(meets_now),
        Until::Some => Some(list(&mut set.clone().filter(meets_now))).filter(|&met| met > 0),
    };
    fence(Acquire);
    if let Some(found) = found {
        return Ok(found);
    }
    if !library.world.capabilities().progress_thread {
        // Nothing else sends the writes that the network holds back, and a PE may be waiting for them.
        library.world.flush()?;
    }
    if !is_blocking {
        library.world.progress()?;
        // MPI may keep what has arrived in a copy, until the memory is used this way.
        Shared::new(&segment.bytes).with(|_| ())?;
        return Ok(if until == Until::All { 0 } else { nothing });
    }
    let (region, cells) = (segment.bytes.cast::<T>()?, set.map(|at| offset + at));
    let meets = |cell: usize, value| meets(cell - offset, value);
    Ok(match until {
        Until::All => region.wait_until_all(cells, meets).map(|()| 1)?,
        Until::Any => region.wait_until_any(cells, meets)?.map_or(nothing, |met| met.0 - offset),
        Until::Some => {
            list(&mut region.wait_until_some(cells, meets)?.iter().map(|it| it.0 - offset))
        }
    })
}
