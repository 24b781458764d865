//! Aggregated updates, scatter and gather.

use std::{ffi::c_void, mem::MaybeUninit, ptr, sync::Arc};

use transport::{
    Error, Result, Team,
    aggregate::{Mode, Options},
};

use crate::{
    arguments::{Out, Span, given},
    atomics::cells_of,
    enums::{atomic_op, number, transport_op},
    erased::{Cells, Open, Stream},
    messages::transport_buffer,
    region::transport_region,
    request::{transport_request, waiting},
    status::{call, free, transport_status},
};

/// A time in which all ranks push small operations of one kind, which travel in bulk.
pub struct transport_phase {
    open: Arc<dyn Open>,
    team: Team,
    exclusive: bool,
}

/// One thread's way into a phase.
pub struct transport_pusher {
    stream: Box<dyn Stream>,
    team: Team,
}

fn give_back(out: &Out<*mut transport_region>, cells: Box<dyn Cells>) -> Result<()> {
    out.give(transport_region { bytes: cells.bytes()?, cells: Some(cells) })
}

/// Takes the handle at `place`, and leaves null there.
unsafe fn take<T>(place: *mut *mut T) -> Box<T> {
    // SAFETY: the caller has seen a handle there, and a handle is a box.
    unsafe { Box::from_raw(place.replace(ptr::null_mut())) }
}

unsafe fn peek<'a, T>(place: *mut *mut T, name: &str) -> Result<&'a T> {
    // SAFETY: the header's rules.
    given(unsafe { place.as_ref().and_then(|handle| handle.as_ref()) }, name)
}

/// Begins a phase on `*cells`. Collective. `op` is TRANSPORT_LOAD to gather, TRANSPORT_STORE to
/// scatter, or else a declared operation to update by, other than compare-swap.
///
/// An `exclusive` phase is the fastest. It needs the rank's only handle to the region, and takes it:
/// `*cells` is NULL unless the call fails. Otherwise direct operations may run meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_phase_begin(
    cells: *mut *mut transport_region,
    op: MaybeUninit<transport_op>,
    exclusive: bool,
    phase: *mut *mut transport_phase,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let (out, op) = (Out::handle(phase, "phase")?, atomic_op(number(&op))?);
            let region = peek(cells, "cells")?;
            let (own, team) = (cells_of(Some(region))?.bind(None), region.bytes.team().clone());
            let back = exclusive.then(|| Out::new(cells, "cells")).transpose()?;
            if exclusive {
                drop(take(cells));
            }
            let mode = if exclusive { Mode::Exclusive } else { Mode::Shared };
            let opening = own.begin(op, Options::new().mode(mode));
            ending.deliver_future((&team.clone(), "phase_begin"), opening, move |opened| {
                match opened {
                    Ok(open) => out.give(transport_phase { open, team, exclusive }),
                    Err((error, own)) => {
                        back.map_or(Ok(()), |back| give_back(&back, own)).and(Err(error))
                    }
                }
            })
        })
    }
}

/// Waits until all that any rank has pushed is applied. Collective. The phase's pushers must be gone.
///
/// It frees `*phase` and sets it to NULL. An exclusive phase gives its handle back in `cells`, which
/// any other ignores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_phase_finish(
    phase: *mut *mut transport_phase,
    cells: *mut *mut transport_region,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let busy = || Error::Invalid("free the phase's pushers before finishing it".into());
            let transport_phase { open, exclusive, .. } = peek(phase, "phase")?;
            let back = exclusive.then(|| Out::handle(cells, "cells")).transpose()?;
            if Arc::strong_count(open) > 1 {
                return Err(busy());
            }
            let transport_phase { open, team, .. } = *take(phase);
            ending.deliver(&team, open.finish().ok_or_else(busy)?, |own| {
                back.map_or(Ok(()), |back| give_back(&back, own))
            })
        })
    }
}

/// Abandons a phase, so that the other ranks' calls on it fail. After an exclusive one the region
/// stays closed; after any other, this rank's world fails.
#[unsafe(no_mangle)]
pub extern "C" fn transport_phase_free(phase: Option<Box<transport_phase>>) -> transport_status {
    free(phase)
}

/// Makes a pusher. One that is `fetching`, and any of a gather, keeps what each cell held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_pusher_create(
    phase: Option<&transport_phase>,
    fetching: bool,
    pusher: *mut *mut transport_pusher,
) -> transport_status {
    call(|| {
        // SAFETY: the header's rules.
        let (out, phase) = (unsafe { Out::handle(pusher, "pusher") }?, given(phase, "phase")?);
        out.give(transport_pusher {
            stream: phase.open.clone().stream(fetching),
            team: phase.team.clone(),
        })
    })
}

/// Sends `operands[i]` to cell `indices[i]` of `ranks[i]`, for `count` items in order. A gather
/// ignores `operands`. An item that is out of range is an error, and ends the call there.
///
/// With `pushed` NULL it waits while too much is on its way. Otherwise it stops instead, and stores
/// how many items it took; call transport_progress before trying the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_push(
    pusher: Option<&mut transport_pusher>,
    count: usize,
    ranks: *const usize,
    indices: *const usize,
    operands: *const c_void,
    pushed: *mut usize,
) -> transport_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let out = (!pushed.is_null()).then(|| Out::new(pushed, "pushed")).transpose()?;
        let targets = [Span::new(ranks, count, "ranks")?, Span::new(indices, count, "indices")?];
        let (stream, mut taken) = (&mut given(pusher, "pusher")?.stream, 0);
        let result =
            stream.push(targets.each_ref().map(Span::as_ref), operands, out.is_none(), &mut taken);
        out.map_or(Ok(()), |out| out.set(taken)).and(result)
    })
}

/// Waits for what the cells held, and gives it in the order of the pushes. It frees `*pusher` and
/// sets it to NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_pusher_results(
    pusher: *mut *mut transport_pusher,
    results: *mut *mut transport_buffer,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let out = Out::handle(results, "results")?;
            peek(pusher, "pusher")?;
            let transport_pusher { stream, team } = *take(pusher);
            ending.deliver_future((&team, "pusher_results"), stream.results(), move |all| {
                out.give(all?)
            })
        })
    }
}

/// Hands over what the pusher still holds, discards any results, and frees it.
#[unsafe(no_mangle)]
pub extern "C" fn transport_pusher_free(pusher: Option<Box<transport_pusher>>) -> transport_status {
    free(pusher)
}
