//! The verdict on each row, as Markdown and as JSON.

use std::fs;

use serde::Serialize;

use crate::{
    job::{Figure, Job},
    plan::{HEADLINES, Plan},
    row::{Row, Target},
    samples::{Ratio, Samples},
};

#[derive(Serialize)]
pub(crate) struct Report {
    cpu: String,
    rounds: usize,
    rows: Vec<Line>,
    failures: Vec<String>,
}

#[derive(Serialize)]
struct Line {
    table: &'static str,
    name: String,
    target: Target,
    /// Missing if one of the row's programs failed.
    outcome: Option<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    unit: String,
    ours: f64,
    rival: String,
    theirs: f64,
    limit: Option<f64>,
    ratio: Ratio,
    met: bool,
    /// Every figure of every program in the row.
    samples: Vec<(String, Vec<f64>)>,
}

impl Report {
    pub(crate) fn new(plan: &Plan, samples: &Samples, rounds: usize) -> Self {
        let line = |row: &Row| Line {
            table: row.table,
            name: row.name.clone(),
            target: row.target,
            outcome: Outcome::of(row, samples),
        };
        let rows = plan.rows.iter().map(line).collect();
        Self { cpu: cpu_name(), rounds, rows, failures: samples.failures() }
    }

    pub(crate) fn headlines(&self) -> Vec<(String, &Ratio)> {
        let lines = self.rows.iter().filter(|line| line.table == HEADLINES);
        let measured = lines.filter_map(|line| Some((&line.name, line.outcome.as_ref()?)));
        measured.map(|(name, it)| (format!("{name} / {}", it.rival), &it.ratio)).collect()
    }

    pub(crate) fn markdown(&self) -> String {
        let met = self.rows.iter().filter(|row| row.outcome.as_ref().is_some_and(|o| o.met));
        let mut text = format!(
            "Medians of {} interleaved round(s) on two cores of {}. The ratio is how many times as \
             fast transport is, with the least and the most of any round. {} of {} targets are met.\n",
            self.rounds,
            self.cpu,
            met.count(),
            self.rows.len(),
        );
        for table in self.rows.chunk_by(|a, b| a.table == b.table) {
            text += &format!("\n### {}\n\n", table[0].table);
            text += "| work | transport | beside | theirs | ratio | spread | target | met |\n";
            text += "|---|--:|---|--:|--:|--:|--:|---|\n";
            text.extend(table.iter().map(Line::markdown));
        }
        if !self.failures.is_empty() {
            text += "\n### Failures\n\n";
            let lines = self.failures.iter().flat_map(|failure| failure.lines());
            text.extend(lines.map(|line| format!("    {line}\n")));
        }
        text
    }
}

impl Outcome {
    fn of(row: &Row, samples: &Samples) -> Option<Self> {
        let Figure { value: ours, unit } = samples.median(&row.ours)?;
        let (rival, theirs, ratio) = match row.bound {
            Some(bound) => ("the bound", bound, samples.ratio_to(&row.ours, bound)?),
            None => {
                let (rival, job) = samples.fastest(row)?;
                (&**rival, samples.median(job)?.value, samples.ratio(&row.ours, job)?)
            }
        };
        let close = row.target.slack_ns.is_some_and(|slack| ours - theirs <= slack);
        let limit = row.limit.as_ref();
        let is_at_the_limit = limit
            .and_then(|job| samples.ratio(&row.ours, job))
            .is_some_and(|to| to.median >= 0.9 && ratio.median / to.median < row.target.ratio);
        let values = |job: &Job| samples.figures(job).iter().map(|figure| figure.value).collect();
        Some(Self {
            met: ratio.median >= row.target.ratio || close || is_at_the_limit,
            limit: limit.and_then(|job| Some(samples.median(job)?.value)),
            samples: row.jobs().map(|job| (job.to_string(), values(job))).collect(),
            rival: rival.into(),
            unit,
            ours,
            theirs,
            ratio,
        })
    }
}

impl Line {
    fn markdown(&self) -> String {
        let slack = self.target.slack_ns.map(|ns| format!(" or {ns} ns")).unwrap_or_default();
        let (name, target) = (&self.name, format!("{:.2}{slack}", self.target.ratio));
        let Some(Outcome { unit, ours, rival, theirs, limit, ratio, met, .. }) = &self.outcome
        else {
            return format!("| {name} | | | | | | {target} | **failed** |\n");
        };
        let figure = |value: f64| format!("{} {unit}", short(value));
        let limit = limit.map(|bare| format!(" (limit: {})", figure(bare))).unwrap_or_default();
        let (ours, theirs, met) =
            (figure(*ours), figure(*theirs), if *met { "yes" } else { "**no**" });
        let Ratio { median, min, max } = ratio;
        format!(
            "| {name} | {ours} | {rival}{limit} | {theirs} | {median:.2} | {min:.2} to {max:.2} \
             | {target} | {met} |\n"
        )
    }
}

/// Three significant digits, or all of a larger whole number's.
fn short(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).max(0.0) as usize)
}

fn cpu_name() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}
