//! The sweep of `transport tune`: every strategy and buffer size, for each kind of traffic.

use std::time::Duration;

use transport::{
    Result,
    aggregate::{Choice, Kind, Layout, Mode, Options, Profile, Strategy, Tuned},
    prelude::*,
};

use crate::arrays::{Input, count_all, rate, read_all, timed};

/// Each kind of traffic in each mode.
pub const SUBJECTS: [(Kind, Mode); 6] = [
    (Kind::Atomics, Mode::Exclusive),
    (Kind::Atomics, Mode::Shared),
    (Kind::Assignments, Mode::Exclusive),
    (Kind::Assignments, Mode::Shared),
    (Kind::Gathers, Mode::Exclusive),
    (Kind::Gathers, Mode::Shared),
];

/// The direct strategy, and then each buffer size.
pub const CANDIDATES: [Option<usize>; 8] =
    [None, Some(16), Some(64), Some(256), Some(1024), Some(4096), Some(16_384), Some(65_536)];

/// A run that lasts this long needs no more items.
const LONG_ENOUGH: Duration = Duration::from_millis(10);

/// What one candidate did.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Trial {
    /// What was used, which may be a smaller buffer than was asked for.
    pub tuned: Tuned,
    /// The median of millions of items a second on each rank.
    pub rate: f64,
}

/// A trial for each of the [`CANDIDATES`], for each of the [`SUBJECTS`].
#[derive(Debug, Clone)]
pub struct Sweep(pub Vec<Vec<Trial>>);

impl Sweep {
    /// Measures on `world`, and gives every rank the same figures. Collective. `progress` is told
    /// how many runs are done, and how many there are.
    pub fn run(world: &World, progress: impl FnMut(usize, usize)) -> Result<Self> {
        // Virtual time has no noise.
        let is_modelled = world.capabilities().modelled;
        let (items, rounds) = if is_modelled { (1 << 17, 1) } else { (1 << 21, 5) };
        Self::sized(world, items, rounds, progress)
    }

    fn sized(
        world: &World,
        items: usize,
        rounds: usize,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let input = Input::new(world, items, items / 2)?;
        let cells = world.atomics::<u64>(input.layout.len_at(world.rank()), Ops::ADD)?;
        let mut bench = Bench { world, input, cells, results: Vec::new() };
        let (mut done, total) = (0, SUBJECTS.len() * CANDIDATES.len() * rounds);
        let mut sweep = Vec::new();
        for subject in SUBJECTS {
            let mut counts = [items.min(2048); CANDIDATES.len()];
            let mut trials = CANDIDATES.map(|_| Vec::new());
            // Interleaved, so that a slow spell of the machine harms all candidates alike.
            for at in (0..rounds).flat_map(|_| 0..CANDIDATES.len()) {
                trials[at].push(bench.trial(subject, CANDIDATES[at], &mut counts[at])?);
                done += 1;
                progress(done, total);
            }
            let median = |mut trials: Vec<Trial>| {
                trials.sort_by(|a, b| a.rate.total_cmp(&b.rate));
                trials[rounds / 2]
            };
            sweep.push(trials.map(median).into());
        }
        Ok(Self(sweep))
    }

    /// The fastest candidate of each subject.
    pub fn profile(&self, backend: &str) -> Result<Profile> {
        let mut profile = Profile::new(backend);
        for ((kind, mode), trials) in SUBJECTS.into_iter().zip(&self.0) {
            let best = trials.iter().max_by(|a, b| a.rate.total_cmp(&b.rate));
            best.map_or(Ok(()), |best| profile.set(kind, mode, best.tuned))?;
        }
        Ok(profile)
    }
}

struct Bench<'a> {
    world: &'a World,
    input: Input,
    cells: Atomics<u64>,
    results: Vec<u64>,
}

impl Bench<'_> {
    /// Raises `count` until the run is long enough, or the input is used up.
    fn trial(
        &mut self,
        (kind, mode): (Kind, Mode),
        buffer: Option<usize>,
        count: &mut usize,
    ) -> Result<Trial> {
        let strategy = if buffer.is_some() { Strategy::Buffered } else { Strategy::Direct };
        let options = Options::new().mode(mode).strategy(strategy).buffer(buffer);
        loop {
            let (choice, time) = self.measure(kind, options, *count)?;
            let time = Duration::from_secs_f64(self.world.allreduce_one(time.as_secs_f64(), Max)?);
            if time >= LONG_ENOUGH || *count == self.input.indices.len() {
                let tuned = Tuned::new(strategy, buffer.map(|_| choice.buffer));
                return Ok(Trial { tuned, rate: rate(*count, time) });
            }
            *count = self.input.indices.len().min(4 * *count);
        }
    }

    fn measure(
        &mut self,
        kind: Kind,
        options: Options,
        count: usize,
    ) -> Result<(Choice, Duration)> {
        let Self { world, input: Input { layout, indices }, cells, results } = self;
        let indices = &indices[..count];
        timed(world, || match kind {
            Kind::Atomics => count_all(cells, *layout, indices, options),
            Kind::Assignments => assign_all(cells, *layout, indices, options),
            _ => {
                let read = read_all(cells, *layout, indices, std::mem::take(results), options)?;
                *results = read.0;
                Ok(read.1)
            }
        })
    }
}

/// Writes each of `indices` into its own cell. Collective.
fn assign_all(
    cells: &mut Atomics<u64>,
    layout: Layout,
    indices: &[usize],
    options: Options,
) -> Result<Choice> {
    let phase = cells.phase(options).scatter()?;
    let mut writes = phase.pusher();
    for &global in indices {
        let (rank, index) = layout.locate(global);
        writes.push(rank, index, global as u64)?;
    }
    drop(writes);
    let choice = phase.choice().clone();
    phase.finish().map(|()| choice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sweep_finds_what_suits_an_incoherent_adapter() {
        let profiles = transport::Builder::new().backend("sim:aries").test(2, |world| {
            let mut last = (0, 0);
            let sweep = Sweep::sized(world, 2048, 1, |done, total| last = (done, total))?;
            assert_eq!(last, (48, 48));
            sweep.profile("sim:aries")
        });
        assert_eq!(profiles[0], profiles[1]);
        for (kind, mode) in SUBJECTS {
            let is_direct = profiles[0].get(kind, mode).unwrap().strategy == Strategy::Direct;
            assert_eq!(is_direct, (kind, mode) == (Kind::Atomics, Mode::Shared), "{kind}, {mode}");
        }
    }
}
