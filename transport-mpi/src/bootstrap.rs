//! A session's private communicator, as the channel that starts and ends a world.

use std::{ffi::c_int, mem, slice, time::Duration};

use transport_core::{Error, Result, backend::Bootstrap};

use crate::{
    buffer::Buffer,
    ffi::{self, Comm, constant},
    library::{Guarded, Library},
    process::Lease,
};

pub(crate) struct Shared {
    pub(crate) library: Library,
    pub(crate) lease: Lease,
    pub(crate) comm: Guarded<Comm>,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

impl Shared {
    /// Gathers `counts[rank]` bytes from each rank.
    fn gather(
        &self,
        mine: &[u8],
        counts: &[u32],
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Vec<u8>>> {
        let total: usize = counts.iter().map(|&count| count as usize).sum();
        if c_int::try_from(total).is_err() {
            return Err(Error::Invalid(format!("cannot gather {total} bytes: the limit is 2 GiB")));
        }
        let starts = counts.iter().scan(0, |next, count| Some(mem::replace(next, *next + count)));
        let layout: Vec<u32> = counts.iter().copied().chain(starts).collect();
        let table: Vec<u8> = layout.iter().flat_map(|number| number.to_ne_bytes()).collect();
        let (input, table) = (Buffer::copy_of(mine), Buffer::copy_of(&table));
        let (output, byte) = (Buffer::new(total), constant!(RSMPI_UINT8_T));
        let mut request = constant!(RSMPI_REQUEST_NULL);
        // SAFETY: the buffers fit the counts, and are read and freed only once the request is done.
        unsafe {
            self.comm.with(&self.library, |mpi, comm| {
                let (from, len, to) = (input.at(0), mine.len() as c_int, output.at(0));
                let (counts, starts, request) =
                    (table.at(0), table.at(4 * self.size), &mut request);
                call!(
                    mpi,
                    MPI_Iallgatherv(from, len, byte, to, counts, starts, byte, **comm, request)
                )
            })?;
            self.library.wait_until("MPI_Iallgatherv", None, || {
                progress()?;
                self.library.enter()?.test(&mut request)
            })?;
            let part = |(&count, &start): (&u32, &u32)| {
                slice::from_raw_parts(output.at(start as usize), count as usize).to_vec()
            };
            let all = counts.iter().zip(&layout[self.size..]).map(part).collect();
            [input, table, output].into_iter().for_each(|buffer| buffer.free());
            Ok(all)
        }
    }
}

impl Bootstrap for Shared {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(
        &self,
        mine: &[u8],
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Vec<u8>>> {
        let len = u32::try_from(mine.len()).unwrap_or(u32::MAX);
        let lens = self.gather(&len.to_le_bytes(), &vec![4; self.size], progress)?.concat();
        let lens: Vec<_> = lens.as_chunks().0.iter().map(|&len| u32::from_le_bytes(len)).collect();
        self.gather(mine, &lens, progress)
    }

    fn finalize(&self) -> Result<()> {
        let mut comm = self.comm.close(&self.library)?;
        let mpi = self.library.enter()?;
        // SAFETY: the communicator is ours, and was live until now.
        unsafe { call!(mpi, MPI_Comm_free(&mut comm.0)) }?;
        self.lease.end(true);
        Ok(())
    }

    fn abort(&self, status: i32) {
        let Some(mpi) = self.library.try_enter(Duration::from_millis(500)) else { return };
        let mut ended = 0;
        // SAFETY: the world communicator is live unless MPI has ended.
        let aborted = unsafe {
            call!(mpi, MPI_Finalized(&mut ended)).and_then(|()| match ended {
                0 => call!(mpi, MPI_Abort(ffi::RSMPI_COMM_WORLD, status)),
                _ => Ok(()),
            })
        };
        if let Err(error) = aborted {
            transport_core::backend::warn(error);
        }
    }
}
