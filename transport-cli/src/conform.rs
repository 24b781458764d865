//! `transport conform`: a line for each case, and the counts.

use serde_json::json;
use transport::{Result, World};
use transport_conformance::Verdict;

use crate::{job::Status, output::Output};

pub(crate) fn run(world: &World, filter: &str, json: bool) -> Result<Status> {
    let output = Output::with_progress(world, "conformance")?;
    let mut printed = Ok(());
    let summary = transport_conformance::run(world, filter, &mut |outcome| {
        let (result, reason) = match &outcome.verdict {
            Verdict::Passed => ("passed", None),
            Verdict::Failed(reason) => ("failed", Some(reason)),
            Verdict::Skipped(reason) => ("skipped", Some(reason)),
        };
        let name = &outcome.name;
        output.advance();
        let line = match (json, reason) {
            (true, _) => output.json(&json!({"case": name, "result": result, "reason": reason})),
            (false, Some(reason)) => output.line(format_args!("{result:8}{name}: {reason}")),
            (false, None) => output.line(format_args!("{result:8}{name}")),
        };
        printed = printed.clone().and(line);
    })?;
    printed?;
    let (passed, failed, skipped) = (summary.passed, summary.failed, summary.skipped);
    let (backend, ranks) = (&world.capabilities().backend, world.size());
    match json {
        true => output.json(&json!({"passed": passed, "failed": failed, "skipped": skipped}))?,
        false => output.line(format_args!(
            "{backend}, {ranks} ranks: {passed} passed, {failed} failed, {skipped} skipped"
        ))?,
    }
    Ok(if failed == 0 { Status::SUCCESS } else { Status::FAILURE })
}
