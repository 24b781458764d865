//! `transport bench`: rows as a table or as JSON.

use serde_json::Value;
use transport::{Result, World};
use transport_benches::{Options, Row};

use crate::{job::Status, output::Output};

pub(crate) fn run(world: &World, name: &str, options: &Options, json: bool) -> Result<Status> {
    let output = Output::with_progress(world, name)?;
    let mut columns = Vec::new();
    transport_benches::run(name, world, options, &mut |row| {
        output.advance();
        if json {
            return output.json(&row);
        }
        if columns.is_empty() {
            let modelled = if row.modelled { " (modelled)" } else { "" };
            output
                .line(format_args!("{name} on {}, {} ranks{modelled}", row.backend, row.ranks))?;
        }
        let (names, cells): (Vec<_>, Vec<_>) = cells(&row).into_iter().unzip();
        if names != columns {
            output.line(align(&names, &names))?;
            columns = names;
        }
        output.line(align(&cells, &columns))
    })?;
    Ok(Status::SUCCESS)
}

/// Each column's heading and content: what was measured, the figure, and then the rest.
fn cells(row: &Row) -> Vec<(String, String)> {
    let detail = |(name, value): (&String, &Value)| {
        let heading = if name.starts_with("t_") { format!("{name} ns") } else { name.clone() };
        match value {
            Value::String(text) => (heading, text.clone()),
            Value::Number(number) if number.is_f64() => (heading, figure(number.as_f64())),
            other => (heading, other.to_string()),
        }
    };
    let (first, rest): (Vec<_>, Vec<_>) =
        row.details.iter().partition(|(name, _)| matches!(name.as_str(), "bytes" | "phase"));
    let median = if row.details.contains_key("p99") { "median " } else { "" };
    let headline = (format!("{median}{}", row.unit), figure(Some(row.value)));
    let verified = ("data".into(), if row.verified { "right" } else { "WRONG" }.into());
    let (first, rest) = (first.into_iter().map(detail), rest.into_iter().map(detail));
    first.chain([headline]).chain(rest).chain([verified]).collect()
}

/// At least three significant digits, so that no small figure reads as zero.
fn figure(value: Option<f64>) -> String {
    let value = value.unwrap_or(f64::NAN);
    let decimals = if value.is_normal() { 2.0 - value.abs().log10().floor() } else { 0.0 };
    format!("{value:.*}", decimals.max(1.0) as usize)
}

fn align(cells: &[String], headings: &[String]) -> String {
    let cell = |(cell, heading): (_, &String)| format!(" {cell:>0$}", heading.len().max(10) + 1);
    cells.iter().zip(headings).map(cell).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_small_figure_never_reads_as_zero() {
        let printed = [0.000_123_4, 2.5, 1234.56].map(|value| super::figure(Some(value)));
        assert_eq!(printed, ["0.000123", "2.50", "1234.6"]);
    }
}
