//! Jacobi steps of a five-point stencil on a square, outside which everything is zero.

use transport::{Result, pgas::Array, prelude::*};

use crate::{
    Options, Report, Row, Unit,
    arrays::{rate, reserved, timed},
};

const SCALE: usize = 10;

/// About how many cells all steps update together, unless the user says how many steps there are.
const UPDATES: usize = 1 << 28;

fn initial(row: usize, column: usize) -> f64 {
    (1 + (row * 7 + column * 13) % 100) as f64
}

/// One step, on rows of `width` cells that have a frame of one around them.
#[inline(never)]
fn relax(old: &[f64], new: &mut [f64], width: usize) {
    let rows = old.chunks_exact(width + 2);
    let neighbours = rows.clone().zip(rows.clone().skip(1)).zip(rows.skip(2));
    for (((above, row), below), new) in neighbours.zip(new.chunks_exact_mut(width + 2).skip(1)) {
        let (above, below) = (&above[1..][..width], &below[1..][..width]);
        let (left, right, new) = (&row[..width], &row[2..][..width], &mut new[1..][..width]);
        (0..width).for_each(|at| new[at] = 0.25 * (above[at] + below[at] + left[at] + right[at]));
    }
}

fn run([now, next]: &mut [Array<f64>; 2], steps: usize) -> Result<()> {
    for _ in 0..steps {
        now.exchange_halos()?;
        now.with(|old| {
            next.with(|mut new| relax(old.as_slice(), new.as_mut_slice(), old.shape()[1]))
        })??;
        std::mem::swap(now, next);
    }
    Ok(())
}

pub(crate) fn stencil(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let is_modelled = world.capabilities().modelled;
    let side = 1 << options.scale.unwrap_or(if is_modelled { SCALE / 2 } else { SCALE });
    let most = if is_modelled { 10 } else { 5000 };
    let steps = options.iterations.unwrap_or((UPDATES / side / side).clamp(10, most));
    let plate = || world.array([side, side]).halo(1).build();
    let (mut plates, warm_up) = ([plate()?, plate()?], steps.div_ceil(10));
    plates[0].with(|mut local| local.for_each(|at, cell| *cell = initial(at[0], at[1])))?;
    run(&mut plates, warm_up)?;
    let ((), time) = timed(world, || run(&mut plates, steps))?;

    // The serial answer.
    let (mut serial, mut spare) = (reserved((side + 2).pow(2))?, reserved((side + 2).pow(2))?);
    let is_inside = |at: &usize| (1..=side).contains(at);
    let indices = (0..side + 2).flat_map(|row| (0..side + 2).map(move |column| [row, column]));
    serial.extend(
        indices
            .map(|at| if at.iter().all(is_inside) { initial(at[0] - 1, at[1] - 1) } else { 0.0 }),
    );
    spare.resize(serial.len(), 0.0);
    for _ in 0..warm_up + steps {
        relax(&serial, &mut spare, side);
        std::mem::swap(&mut serial, &mut spare);
    }
    let mut right = true;
    plates[0].with(|mut local| {
        local.for_each(|at, cell| right &= *cell == serial[(at[0] + 1) * (side + 2) + at[1] + 1]);
    })?;
    let rate = rate(side * side, time) * steps as f64 / world.size() as f64;
    report(Row::new(world, rate, Unit::Millions, right)?.with("side", side).with("steps", steps))
}
