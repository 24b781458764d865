//! Counts what each step costs a rank on simulated jobs of the given sizes, and fails if a count
//! grows faster than its budget.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicIsize, Ordering::Relaxed},
    time::Duration,
};

use transport::{Builder, Counters, Error, Result, prelude::*};

use self::Growth::{Constant, Linear, Logarithmic, SquareRoot};

/// So long that nothing else counts, and a time in these units is a number of hops.
const LATENCY: Duration = Duration::from_millis(10);
const PROJECTED: usize = 100_000;
/// How many ranks each writes to.
const PEERS: usize = 8;

/// The fastest that a count may grow with the ranks.
#[derive(Debug, Clone, Copy)]
enum Growth {
    Constant,
    Logarithmic,
    SquareRoot,
    /// By this much for each rank, besides what is logarithmic.
    Linear(f64),
}

/// Each with the excess that is taken for noise.
const COUNTS: [(&str, f64); 4] =
    [("messages", 1.0), ("bytes sent", 256.0), ("latencies", 1.0), ("bytes held", 2048.0)];

const STEPS: [(&str, [Growth; 4]); 8] = [
    ("start-up", [Logarithmic, Logarithmic, Logarithmic, Linear(32.0)]),
    ("a team's first region", [Logarithmic, Linear(40.0), Logarithmic, Linear(40.0)]),
    ("a region of 64 KiB", [Logarithmic, Logarithmic, Logarithmic, Constant]),
    ("a small region", [Logarithmic, Logarithmic, Logarithmic, Constant]),
    ("puts and a flush", [Constant; 4]),
    ("opening a phase", [Logarithmic, Logarithmic, Logarithmic, SquareRoot]),
    ("pushes and its finish", [Logarithmic, Logarithmic, Logarithmic, SquareRoot]),
    ("an allreduce", [Logarithmic, Logarithmic, Logarithmic, Constant]),
];

type Counts = [f64; 4];

static HELD: AtomicIsize = AtomicIsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        HELD.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() -> Result<()> {
    let sizes = std::env::args().skip(1).map(|text| text.parse().map_err(Error::other));
    let sizes: Vec<usize> = sizes.collect::<Result<_>>()?;
    if sizes.len() < 2 || sizes[0] < 64 || !sizes.is_sorted_by(|less, more| less < more) {
        return Err(Error::Invalid("give two or more rising numbers of ranks, from 64".into()));
    }
    let jobs = sizes.iter().map(|&ranks| job(ranks)).collect::<Result<Vec<_>>>()?;
    let heads: String = sizes.iter().map(|ranks| format!(" {ranks} |")).collect();
    println!("| for each rank (modelled) | count |{heads} {PROJECTED} (projected) | budget |");
    let mut exceeded = Vec::new();
    for (step, (name, budgets)) in STEPS.into_iter().enumerate() {
        for (count, (what, noise)) in COUNTS.into_iter().enumerate() {
            let points = sizes.iter().zip(&jobs).map(|(&ranks, job)| (ranks, job[step][count]));
            let (points, growth): (Vec<_>, _) = (points.collect(), budgets[count]);
            let cells: String = points.iter().map(|(_, it)| format!(" {it:.0} |")).collect();
            let projected = growth.project(points[points.len() - 2], points[points.len() - 1]);
            println!("| {name} | {what} |{cells} {projected:.0} | {growth:?} |");
            if points.iter().any(|&(ranks, it)| it > growth.limit(points[0], ranks) + noise) {
                exceeded.push(format!("{what} of {name}"));
            }
        }
    }
    match exceeded.is_empty() {
        true => Ok(()),
        false => Err(Error::other(format!("past the budget: {}", exceeded.join(", ")))),
    }
}

impl Growth {
    fn scale(self, ranks: usize) -> f64 {
        match self {
            Constant => 1.0,
            Logarithmic => (ranks as f64).log2().ceil(),
            SquareRoot => (ranks as f64).sqrt(),
            Linear(_) => ranks as f64,
        }
    }

    fn limit(self, (few, count): (usize, f64), ranks: usize) -> f64 {
        match self {
            Linear(each) => Logarithmic.limit((few, count), ranks) + each * (ranks - few) as f64,
            _ => 1.2 * count.max(0.0) * self.scale(ranks) / self.scale(few),
        }
    }

    /// Goes on from two sizes at the rate between them.
    fn project(self, (few, less): (usize, f64), (many, more): (usize, f64)) -> f64 {
        let [few, many, most] = [few, many, PROJECTED].map(|ranks| self.scale(ranks));
        if few == many {
            more
        } else {
            more + (more - less).max(0.0) * (most - many) / (many - few)
        }
    }
}

fn job(ranks: usize) -> Result<Vec<Counts>> {
    let network = Builder::new().backend("sim:infiniband").set("TRANSPORT_SIM_RANKS", ranks);
    let network = network.set("TRANSPORT_SIM_COSTS", format!("latency={}", LATENCY.as_nanos()));
    let held = HELD.load(Relaxed);
    network.set("TRANSPORT_CHECK", 0).set("TRANSPORT_COUNTERS", 1).run(|world| {
        let (start, steps) = (Default::default(), Vec::with_capacity(STEPS.len()));
        let mut meter = Meter { world, held, start, steps };
        let peers = || (1..=PEERS).map(|number| (world.rank() + 7 * number) % world.size());
        meter.end_step()?;
        let mut first = world.atomics::<u64>(1, Ops::ADD)?;
        meter.end_step()?;
        let large = world.region::<u64>(8 << 10)?;
        meter.end_step()?;
        let _small = world.region::<u64>(16)?;
        meter.end_step()?;
        peers().try_for_each(|peer| large.put_one(peer, 0, 1))?;
        world.flush()?;
        meter.end_step()?;
        let phase = first.aggregate(Add)?;
        meter.end_step()?;
        let mut updates = phase.pusher();
        peers().try_for_each(|peer| updates.push(peer, 0, 1))?;
        drop(updates);
        phase.finish()?;
        meter.end_step()?;
        let mine = [first.load(world.rank(), 0)?, large.get_one(world.rank(), 0)?];
        meter.start = (world.counters().unwrap_or_default(), world.now());
        let wrong = world.allreduce_one(u64::from(mine != [PEERS as u64, 1]), Sum)?;
        meter.end_step()?;
        if wrong == 0 { Ok(meter.steps) } else { Err(Error::other("the data is wrong")) }
    })
}

struct Meter<'a> {
    world: &'a World,
    held: isize,
    start: (Counters, Duration),
    steps: Vec<Counts>,
}

impl Meter<'_> {
    /// Bytes held are the mean over the ranks, since all share one heap. The others are the most.
    fn end_step(&mut self) -> Result<()> {
        let (world, (before, started)) = (self.world, self.start);
        let (after, time) = (world.counters().unwrap_or_default(), world.now() - started);
        world.sync()?;
        let held = if world.rank() == 0 { HELD.load(Relaxed) } else { self.held };
        let mut counts = [
            (after.messages - before.messages) as f64,
            (after.message_bytes - before.message_bytes) as f64,
            time.div_duration_f64(LATENCY).round(),
            (held - std::mem::replace(&mut self.held, held)) as f64 / world.size() as f64,
        ];
        world.allreduce_in_place(&mut counts, Max)?;
        self.steps.push(counts);
        self.start = (world.counters().unwrap_or_default(), world.now());
        Ok(())
    }
}
