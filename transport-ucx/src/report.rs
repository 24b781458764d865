//! Reading the text in which UCX describes a context or a worker.

pub(crate) fn lines(report: &str) -> impl Iterator<Item = &str> {
    report.lines().map(|line| line.trim_start_matches(['#', ' ']))
}

/// The transports that a context's report lists, each with its device.
pub(crate) fn resources(report: &str) -> impl Iterator<Item = (&str, &str)> {
    let listed = lines(report).filter(|line| line.starts_with("resource "));
    listed.filter_map(|line| line.split_whitespace().last()?.split_once('/'))
}
