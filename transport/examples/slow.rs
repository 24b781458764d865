//! Four ways to be slow. Run one with `TRANSPORT_REPORT=1`, and the report says what to change.
//!
//! `transport run -n 4 --backend ofi:tcp -- slow small|flush|hot|late`

use std::{thread::sleep, time::Duration};

use transport::{Error, Result, prelude::*};

const CELLS: usize = 1000;

pub(crate) fn be_slow(world: &World, habit: &str) -> Result<()> {
    let counts = world.atomics::<u64>(CELLS, Ops::ADD)?;
    let right = (world.rank() + 1) % world.size();
    match habit {
        "small" => (0..CELLS).try_for_each(|cell| counts.put_one(right, cell, 2))?,
        "flush" => {
            for cell in 0..CELLS {
                counts.put_one(right, cell, 1)?;
                counts.flush(right)?;
            }
        }
        "hot" => (0..CELLS).try_for_each(|_| counts.fetch_add(0, 0, 1).map(drop))?,
        "late" if world.rank() == 1 => sleep(Duration::from_secs(1)),
        "late" => {}
        _ => return Err(Error::other("name a habit: small, flush, hot or late")),
    }
    world.barrier()
}

fn main() -> Result<()> {
    let habit = std::env::args().nth(1).unwrap_or_default();
    transport::run(|world| be_slow(world, &habit))
}
