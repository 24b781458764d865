//! Single operations, timed as the C programs in `peers/` time theirs.
//!
//! Rank 0 is the origin, and the next rank is the target, which waits in a barrier.

mod atomics;
mod calls;
mod collectives;
mod idle;
mod indexed;
mod passive;
mod phases;
mod requests;
mod signals;
mod timing;
mod transfers;

pub(crate) use atomics::{compare_swap, fetch_add};
pub(crate) use calls::rpc_latency;
pub(crate) use collectives::{allreduce, barrier};
pub(crate) use idle::wait_cpu;
pub(crate) use indexed::get_indexed;
pub(crate) use passive::passive_put;
pub(crate) use phases::{empty_phase, small_region};
pub(crate) use requests::request_rate;
pub(crate) use signals::signal_latency;
pub(crate) use transfers::{get_bandwidth, get_latency, put_bandwidth, put_latency, put_rate};
use transport::{Element, Error, Result, World};

use crate::Options;

fn target(world: &World) -> usize {
    1 % world.size()
}

/// The user's size, or the powers of two from `least` to 4 MiB.
fn sizes(options: &Options, least: usize) -> Result<Vec<usize>> {
    match options.bytes {
        Some(0) if least > 0 => Err(Error::Invalid("this benchmark needs at least 1 byte".into())),
        Some(bytes) => Ok(vec![bytes]),
        None => Ok((0..=23).map(|power| (1 << power) / 2).filter(|&size| size >= least).collect()),
    }
}

/// Zeroed elements that start on a page, as the peers' do.
struct Buffer<T> {
    padded: Vec<T>,
    len: usize,
}

impl<T: Element> Buffer<T> {
    fn new(len: usize) -> Result<Self> {
        let (mut padded, room) = (Vec::new(), len + 4096 / size_of::<T>());
        padded.try_reserve_exact(room).map_err(|error| {
            Error::other(format!("cannot make a buffer of {} bytes: {error}", len * size_of::<T>()))
        })?;
        padded.resize(room, T::zeroed());
        Ok(Self { padded, len })
    }

    fn slice(&mut self) -> &mut [T] {
        let skip = self.padded.as_ptr().addr().wrapping_neg() % 4096 / size_of::<T>();
        &mut self.padded[skip..][..self.len]
    }
}
