//! Heat spreads over a torus whose rows are divided among the ranks.
//!
//! Each step, a rank puts its edge rows into its neighbours' halos with a signal, and waits only
//! for their two signals: there is no barrier in the loop.
//!
//! ```sh
//! cargo build --example halo && transport run -n 4 -- target/debug/examples/halo
//! ```

use transport::{Add, And, Error, Ops, Result, World};

const WIDTH: usize = 64;
const ROWS_PER_RANK: usize = 16;
const STEPS: usize = 100;

const ABOVE: usize = 0;
const BELOW: usize = 1;

type Row = [f64; WIDTH];

fn initial(row: usize) -> Row {
    std::array::from_fn(|column| ((row * 31 + column * 17) % 101) as f64)
}

/// One step of the five-point stencil on `rows`, which lie between `above` and `below`.
fn relax(above: &Row, rows: &[Row], below: &Row) -> Vec<Row> {
    let all: Vec<_> = [above].into_iter().chain(rows).chain([below]).collect();
    let next = |near: &[&Row]| {
        std::array::from_fn(|x| {
            let (left, right) = (near[1][(x + WIDTH - 1) % WIDTH], near[1][(x + 1) % WIDTH]);
            (near[0][x] + left + near[1][x] + right + near[2][x]) / 5.0
        })
    };
    all.windows(3).map(next).collect()
}

fn simulate(world: &World, mut rows: Vec<Row>) -> Result<Vec<Row>> {
    let (me, ranks) = (world.rank(), world.size());
    let (up, down) = ((me + ranks - 1) % ranks, (me + 1) % ranks);
    // A neighbour can be one step ahead, so even and odd steps each have a pair of halos.
    let halos = world.region::<Row>(4)?;
    let arrived = world.atomics::<u64>(2, Ops::ADD)?;

    for step in 0..STEPS {
        let pair = step % 2 * 2;
        halos.put_signal(up, pair + BELOW, &rows[..1], (&arrived, BELOW), Add, 1)?;
        halos.put_signal(down, pair + ABOVE, &rows[rows.len() - 1..], (&arrived, ABOVE), Add, 1)?;
        for side in [ABOVE, BELOW] {
            arrived.wait_until(side, |count| count > step as u64)?;
        }
        rows = relax(&halos.get_one(me, pair + ABOVE)?, &rows, &halos.get_one(me, pair + BELOW)?);
    }
    Ok(rows)
}

fn main() -> Result<()> {
    transport::run(|world| {
        let mine = world.rank() * ROWS_PER_RANK..(world.rank() + 1) * ROWS_PER_RANK;
        let rows = simulate(world, mine.clone().map(initial).collect())?;

        let mut whole: Vec<_> = (0..world.size() * ROWS_PER_RANK).map(initial).collect();
        for _ in 0..STEPS {
            whole = relax(&whole[whole.len() - 1], &whole, &whole[0]);
        }
        if !world.allreduce_one(rows == whole[mine], And)? {
            return Err(Error::other("the grid differs from the serial one"));
        }
        if world.rank() == 0 {
            println!("halo: {} rows match the serial grid after {STEPS} steps", whole.len());
        }
        Ok(())
    })
}
