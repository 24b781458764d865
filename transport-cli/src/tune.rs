//! `transport tune`: the sweep as a table, and its winners as a profile.

use std::{fs::OpenOptions, path::Path};

use transport::{And, Error, Result, World, backend::Scope};
use transport_benches::tune::{CANDIDATES, SUBJECTS, Sweep, Trial};

use crate::{job::Status, output::Output};

pub(crate) fn run(world: &World, path: &Path) -> Result<Status> {
    require_writable(world, path)?;
    let output = Output::with_bar(world, "tune")?;
    let sweep = Sweep::run(world, |done, total| output.set_progress(done, total))?;
    let capabilities = world.capabilities_for(Scope::default());
    let profile = sweep.profile(&capabilities.backend)?;

    let modelled = if capabilities.modelled { " (modelled)" } else { "" };
    let (backend, ranks) = (&capabilities.backend, world.size());
    output.line(format_args!("M/s a rank on {backend}, {ranks} ranks{modelled}"))?;
    let row = |name: &str, cells: &mut dyn Iterator<Item = String>| {
        let cells: String = cells.map(|cell| format!("{cell:>13}")).collect();
        output.line(format!("{name:8}{cells}").trim_end())
    };
    row("", &mut SUBJECTS.iter().map(|(kind, _)| format!("{kind} ")))?;
    row("buffer", &mut SUBJECTS.iter().map(|(_, mode)| format!("{mode} ")))?;
    for (at, candidate) in CANDIDATES.into_iter().enumerate() {
        let cell = |trials: &Vec<Trial>| {
            let Trial { rate, tuned, .. } = trials[at];
            let is_best = trials.iter().all(|other| other.rate <= rate);
            let is_clipped = tuned.buffer != candidate;
            format!(
                "{}{rate:.3}{}",
                if is_clipped { "<" } else { "" },
                if is_best { "*" } else { " " }
            )
        };
        row(
            &candidate.map_or("direct".into(), |items| items.to_string()),
            &mut sweep.0.iter().map(cell),
        )?;
    }
    output
        .line("\n* marks the fastest, and < a buffer that had to be smaller than its row says")?;

    if world.rank() == 0 {
        profile.save(path)?;
    }
    output.line(format_args!("saved; use it with TRANSPORT_PROFILE={}", path.display()))?;
    Ok(Status::SUCCESS)
}

/// Fails before the sweep rather than after it, and leaves an earlier profile as it is.
fn require_writable(world: &World, path: &Path) -> Result<()> {
    let probe = || match OpenOptions::new().write(true).create_new(true).open(path) {
        Ok(_) => std::fs::remove_file(path),
        Err(_) if path.exists() => OpenOptions::new().append(true).open(path).map(drop),
        Err(error) => Err(error),
    };
    let probed = if world.rank() == 0 { probe() } else { Ok(()) };
    if world.allreduce_one(probed.is_ok(), And)? {
        return Ok(());
    }
    let why = probed.map_or_else(|error| error.to_string(), |()| "see rank 0's message".into());
    Err(Error::Invalid(format!("cannot write the profile {}: {why}", path.display())))
}
