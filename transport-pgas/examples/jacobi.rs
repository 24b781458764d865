//! Solves for the heat in a plate whose top edge is hot, and saves it to the `.npy` file that the
//! argument names.

use transport::prelude::*;

const ROWS: usize = 23;
const COLUMNS: usize = 17;

fn main() -> transport::Result<()> {
    let path = std::env::args_os().nth(1).unwrap_or("plate.npy".into());
    transport::run(|world| {
        let plate = || world.array::<f64>([ROWS, COLUMNS]).halo(1).build();
        let (mut now, mut next) = (plate()?, plate()?);
        for _ in 0..100 {
            now.exchange_halos()?;
            now.with(|old| {
                let heat = |i: usize, j: usize| match (i, j) {
                    (0, _) => 100.0,
                    _ if j == 0 || i == ROWS - 1 || j == COLUMNS - 1 => 0.0,
                    _ => {
                        (old[[i - 1, j]] + old[[i + 1, j]] + old[[i, j - 1]] + old[[i, j + 1]])
                            / 4.0
                    }
                };
                next.with(|mut new| new.for_each(|at, cell| *cell = heat(at[0], at[1])))
            })??;
            std::mem::swap(&mut now, &mut next);
        }
        now.save(&path)
    })
}
