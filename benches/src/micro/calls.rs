//! A remote call there and back.

use transport::{Result, pgas::Plain, prelude::*};

use super::{
    Buffer, sizes, target,
    timing::{Who::Origin, time},
    transfers::{fill, is_filled},
};
use crate::{Options, Report};

/// The argument has the size, and the reply 8 bytes.
pub(crate) fn rpc_latency(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let (calls, target) = (world.object(0_u64)?, target(world));
    let check = calls.slice_handler("check", |_, data: &[u8]| Ok(is_filled(data)))?;
    let add = calls.slice_handler("add", |total, data: &[u8]| {
        *total += data.len() as u64;
        Ok(Plain(*total))
    })?;
    let mut sent = 0;
    for bytes in sizes(options, 1)? {
        let mut buffer = Buffer::new(if world.rank() == 0 { bytes } else { 0 })?;
        let (data, mut right) = (buffer.slice(), true);
        fill(data);
        let times = time(world, Origin, options.iterations, || {
            sent += bytes as u64;
            add.call(target, &*data).wait().map(|total| right &= total.0 == sent)
        })?;
        right &= check.call(target, &*data).wait()?;
        report(times.latency(world, right)?.with("bytes", bytes))?;
    }
    Ok(())
}
