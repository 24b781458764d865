//! The report as a short table, and the words that the page shares with it.

use std::{cmp::Reverse, fmt::Write};

use crate::report::{Report, Site};

/// The table has the sites that took longest, those that were called most, and any with advice.
const LONGEST: usize = 12;
const BUSIEST: usize = 4;

pub(crate) const HEADINGS: [&str; 9] =
    ["site", "call", "route", "calls", "bytes", "least", "mean", "most", "slowest"];

/// How many of the columns are words.
pub(crate) const WORDS: usize = 3;

pub(crate) fn title(
    Report { backend, ranks, only_rank, modelled, seconds: run, .. }: &Report,
) -> String {
    let whose = only_rank.map(|rank| format!("rank {rank} alone, of ")).unwrap_or_default();
    let (plural, modelled) =
        (if *ranks == 1 { "" } else { "s" }, if *modelled { ", modelled" } else { "" });
    format!("{whose}{ranks} rank{plural} on {backend}, {}{modelled}", seconds(*run))
}

pub(crate) fn cells(site: &Site) -> [String; 9] {
    let mut routes = Vec::from_iter(&site.routes);
    routes.sort_by_key(|&(_, count)| Reverse(count));
    let route = match Vec::from_iter(routes.into_iter().map(|(&name, _)| name)).join("+") {
        none if none.is_empty() => if site.collective { "collective" } else { "-" }.into(),
        routes => routes,
    };
    let is_timed = site.wait.most > 0.0;
    let time = |time| if is_timed { seconds(time) } else { "-".into() };
    [
        site.site.clone().unwrap_or("unknown".into()),
        site.call.clone(),
        route,
        site.calls.to_string(),
        if site.bytes > 0 { bytes(site.bytes) } else { "-".into() },
        time(site.wait.least),
        time(site.wait.mean),
        time(site.wait.most),
        if is_timed { format!("rank {}", site.wait.slowest_rank) } else { "-".into() },
    ]
}

/// The line below a phase's row.
pub(crate) fn buffers(site: &Site) -> Option<String> {
    let buffers = site.buffers.as_ref()?;
    let (fill, waited) = (100.0 * buffers.fill, seconds(buffers.credit_wait));
    Some(format!("{} buffers, {fill:.0}% full; a rank waited {waited} for credit", buffers.count))
}

pub(crate) fn render(report: &Report) -> String {
    let mut calls = Vec::from_iter(report.sites.iter().map(|site| Reverse(site.calls)));
    calls.sort_unstable();
    let is_shown = |&(position, site): &(usize, &Site)| {
        position < LONGEST
            || calls.get(BUSIEST).is_some_and(|next| site.calls > next.0)
            || report.advice.iter().any(|advice| advice.site.is_some() && advice.site == site.site)
    };
    let shown = Vec::from_iter(report.sites.iter().enumerate().filter(is_shown));
    let rows = shown.iter().map(|(_, site)| (cells(site), buffers(site)));
    let rows = Vec::from_iter([(HEADINGS.map(String::from), None)].into_iter().chain(rows));
    let width = |column: usize| rows.iter().map(|row| row.0[column].chars().count()).max();

    let mut lines =
        vec![format!("transport: report of {}; time waiting over ranks", title(report))];
    for (cells, buffers) in &rows {
        lines.push(cells.iter().enumerate().fold(String::new(), |mut line, (column, cell)| {
            let width = width(column).unwrap_or(0);
            // Writing to a string cannot fail.
            let _ = match column < WORDS {
                true => write!(line, "  {cell:<width$}"),
                false => write!(line, "  {cell:>width$}"),
            };
            line
        }));
        lines.extend(buffers.iter().map(|buffers| format!("    {buffers}")));
    }
    if shown.len() < report.sites.len() {
        let rest = report.sites.len() - shown.len();
        lines.push(format!("  and {rest} more, which TRANSPORT_REPORT=FILE.html lists"));
    }
    lines.extend(report.advice.iter().map(|advice| match &advice.site {
        Some(site) => format!("advice: {site}: {}", advice.text),
        None => format!("advice: {}", advice.text),
    }));
    lines.join("\n") + "\n"
}

pub(crate) fn seconds(seconds: f64) -> String {
    scaled(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"])
}

pub(crate) fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

/// Three digits, in the largest unit that leaves one before the point.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|&power| value >= step.powi(power as i32)).count();
    let value = value / step.powi(power as i32);
    let decimals =
        if power == 0 { 0 } else { usize::from(value < 100.0) + usize::from(value < 10.0) };
    format!("{value:.decimals$} {}", units[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits_and_a_unit() {
        assert_eq!(
            [0.0, 2.5e-6, 0.0123, 4000.0].map(seconds),
            ["0 ns", "2.50 µs", "12.3 ms", "4000 s"]
        );
        assert_eq!([8, 1024, 300 << 20].map(bytes), ["8 B", "1.00 KiB", "300 MiB"]);
    }
}
