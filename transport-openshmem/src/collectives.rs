//! Barriers, and the collectives that move data.

use std::{ffi::c_int, ptr};

use transport::{Error, Result};

use crate::{
    library::Library,
    routine::{Routine, checked_pe, input, output},
    teams::TeamHandle,
};

/// The collectives could use any memory, but a program that relies on that is wrong elsewhere.
pub(crate) fn require_symmetric(address: *const u8, len: usize) -> Result<()> {
    let library = Library::get()?;
    if len == 0 {
        Ok(())
    } else {
        library.default.locate(address, len, library.world.rank()).map(drop)
    }
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_barrier(routine: Routine, team: TeamHandle) {
    routine.run(|| team.get()?.barrier());
}

#[unsafe(no_mangle)]
extern "C" fn transport_shmem_sync(routine: Routine, team: TeamHandle) {
    routine.run(|| team.get()?.sync());
}

/// The deprecated form leaves the root's `dest` alone.
#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_broadcast(
    routine: Routine,
    team: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    len: usize,
    root: c_int,
    writes_at_root: bool,
) {
    routine.run(|| {
        let team = team.get()?;
        let root = checked_pe(root, team.size())?;
        let is_root = team.rank() == root;
        require_symmetric(dest, len).and_then(|()| require_symmetric(source, len))?;
        // SAFETY: both are symmetric memory, and one slice exists at a time.
        unsafe {
            team.broadcast(root, output(if is_root { source } else { dest }, len)?)?;
            if is_root && writes_at_root && len > 0 {
                ptr::copy(source, dest, len);
            }
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_collect(
    routine: Routine,
    team: TeamHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    is_fixed: bool,
) {
    routine.run(|| {
        let team = team.get()?;
        require_symmetric(source, len)?;
        // SAFETY: it is symmetric memory.
        let own = unsafe { input(source, len) }?;
        let blocks = if is_fixed { vec![team.allgather(own)?] } else { team.allgatherv(own)? };
        let total = blocks.iter().map(Vec::len).sum();
        require_symmetric(dest, total)?;
        // SAFETY: so is this, and the source is no longer used.
        let dest = unsafe { output(dest, total) }?;
        blocks.iter().fold(0, |start, block| {
            dest[start..][..block.len()].copy_from_slice(block);
            start + block.len()
        });
        Ok(())
    });
}

/// Each member gets `count` elements of `size` bytes. The strides count elements.
#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_alltoall(
    routine: Routine,
    team: TeamHandle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    size: usize,
    &[dest_stride, source_stride]: &[isize; 2],
) {
    routine.run(|| {
        let team = team.get()?;
        if dest_stride < 1 || source_stride < 1 {
            let strides = format!("{dest_stride} and {source_stride}");
            return Err(Error::Invalid(format!(
                "the strides must be 1 or more, but are {strides}"
            )));
        }
        let [dest_step, source_step] =
            [dest_stride, source_stride].map(|it| size.saturating_mul(it as usize));
        let last = count.saturating_mul(team.size()).checked_sub(1);
        let span =
            |step: usize| last.map_or(0, |last| last.saturating_mul(step).saturating_add(size));
        require_symmetric(source, span(source_step))?;
        require_symmetric(dest, span(dest_step))?;
        // SAFETY: it is symmetric memory.
        let source = unsafe { input(source, span(source_step)) }?;
        let all = match source_stride {
            1 => team.alltoall(source)?,
            _ => team.alltoall(&Vec::from_iter(
                source.chunks(source_step).flat_map(|it| &it[..size]).copied(),
            ))?,
        };
        // SAFETY: so is this, and the source is no longer used.
        let dest = unsafe { output(dest, span(dest_step)) }?;
        match dest_stride {
            1 => dest.copy_from_slice(&all),
            _ => dest
                .chunks_mut(dest_step)
                .zip(all.chunks(size))
                .for_each(|(to, it)| to[..size].copy_from_slice(it)),
        }
        Ok(())
    });
}
