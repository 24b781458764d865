//! Choosing cases, running them, and agreeing on how each ended.

use transport::{Error, Result, Team, World};

use crate::{
    Outcome, Summary, Verdict,
    cases::{self, Case},
    trial::Trial,
    watchdog::Watchdog,
};

/// Cases whose names start with this run only for a filter that does too.
const LONG: &str = "long";

/// The name of every case, in the order in which they run. Those under `long/` are opt-in.
pub fn names() -> Vec<&'static str> {
    cases::all().map(|case| case.name).collect()
}

/// Runs each case whose name contains `filter`, and tells `report` how it ended. Collective.
///
/// Every rank gets the same outcomes. A wrong answer fails its case, and the run goes on. If a case
/// is stuck, or the ranks have fallen out of step, it is reported as failed, the world is
/// [failed](Team::fail) and the error names the case. The world must have no messages waiting.
pub fn run(world: &World, filter: &str, report: &mut dyn FnMut(&Outcome)) -> Result<Summary> {
    let chosen = choose(filter)?;
    // Verdicts have a team of their own, so that they cannot meet a broken case's collectives.
    let jury = world.split(0, 0)?;
    let watchdog = Watchdog::start(&jury)?;
    let mut summary = Summary::default();
    for &Case { name, run } in chosen {
        watchdog.watch(name);
        let trial = Trial::new(world, &watchdog);
        let result = run(&trial).and_then(|()| world.barrier()).and_then(|()| world.reclaim());
        if let Err(error) = &result {
            trial.flag(error);
            watchdog.expect_others_soon(error);
        }
        let verdict = agree(&jury, trial.verdict()).map_err(|error| watchdog.explain(error));
        watchdog.rest();
        let shown = verdict.clone().unwrap_or_else(|error| Verdict::Failed(error.to_string()));
        report(&Outcome { name, verdict: shown });
        match verdict? {
            Verdict::Passed => summary.passed += 1,
            Verdict::Failed(_) => summary.failed += 1,
            Verdict::Skipped(_) => summary.skipped += 1,
        }
    }
    Ok(summary)
}

fn choose(filter: &str) -> Result<Vec<&'static Case>> {
    let wanted = |case: &&Case| {
        case.name.contains(filter) && case.name.starts_with(LONG) == filter.starts_with(LONG)
    };
    let chosen: Vec<_> = cases::all().filter(wanted).collect();
    if chosen.is_empty() {
        let mut groups: Vec<_> =
            cases::all().flat_map(|case| case.name.split('/').next()).collect();
        groups.dedup();
        let groups = groups.join(", ");
        return Err(Error::Invalid(format!("no case matches {filter:?}; the groups are {groups}")));
    }
    Ok(chosen)
}

/// A failure anywhere outweighs a skip, which outweighs a pass.
fn agree(jury: &Team, mine: Verdict) -> Result<Verdict> {
    let said = match mine {
        Verdict::Passed => String::new(),
        Verdict::Failed(reason) => format!("F{reason}"),
        Verdict::Skipped(reason) => format!("S{reason}"),
    };
    let all = jury.allgatherv(said.as_bytes())?;
    let saying = |kind: u8| {
        all.iter().enumerate().filter_map(move |(rank, said)| {
            Some((rank, String::from_utf8_lossy(said.strip_prefix(&[kind])?)))
        })
    };
    Ok(match (saying(b'F').next(), saying(b'S').next()) {
        (Some((rank, reason)), _) => Verdict::Failed(match saying(b'F').count() - 1 {
            0 => format!("rank {rank}: {reason}"),
            others => format!("rank {rank} (and {others} more): {reason}"),
        }),
        (None, Some((_, reason))) => Verdict::Skipped(reason.into_owned()),
        (None, None) => Verdict::Passed,
    })
}
