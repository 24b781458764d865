//! The report as one page, which loads nothing and has no script.

use crate::{
    report::{Report, Site, Traffic},
    text::{self, HEADINGS, WORDS},
    traffic::Unit,
};

const STYLE: &str = include_str!("page.css");

/// The side of the map, and the room for its labels, in the picture's units.
const SIDE: f64 = 512.0;
const MARGIN: f64 = 56.0;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub(crate) fn render(report: &Report) -> String {
    let title = escape(&text::title(report));
    let advice = report.advice.iter().map(|advice| {
        let site = advice.site.as_deref().map(|site| format!("<code>{}</code> ", escape(site)));
        format!("<li>{}{}</li>\n", site.unwrap_or_default(), escape(&advice.text))
    });
    let advice = match String::from_iter(advice) {
        none if none.is_empty() => "<p>The figures suggest no change.</p>".into(),
        items => format!("<ul>\n{items}</ul>"),
    };
    let headings = cells("th", &HEADINGS.map(String::from));
    let rows = String::from_iter(report.sites.iter().map(|site| row(site, report.seconds)));
    let map = map(&report.traffic);
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>transport: {title}</title>
<style>
{STYLE}</style>
</head>
<body>
<h1>{title}</h1>
<h2>Advice</h2>
{advice}
<h2>Call sites</h2>
<p>Times are a rank's total inside the call, over the ranks that made it. Bars show the mean and the most.</p>
<div class="wide"><table>
<tr>{headings}<th>share of the run</th></tr>
{rows}</table></div>
<h2>Traffic</h2>
{map}
</body>
</html>
"#
    )
}

fn cells(tag: &str, cells: &[String]) -> String {
    String::from_iter(cells.iter().enumerate().map(|(column, cell)| {
        let class = if column < WORDS { "" } else { r#" class="number""# };
        format!("<{tag}{class}>{}</{tag}>", escape(cell))
    }))
}

fn row(site: &Site, run: f64) -> String {
    let bar = |class, time: f64| {
        let share = (100.0 * time / run.max(f64::MIN_POSITIVE)).min(100.0);
        format!(r#"<span class="{class}" style="width:{share:.1}%"></span>"#)
    };
    let (most, mean) = (bar("most", site.wait.most), bar("mean", site.wait.mean));
    let below = text::buffers(site).map(|buffers| {
        format!(r#"<tr class="below"><td></td><td colspan="9">{buffers}</td></tr>"#)
    });
    let (cells, below) = (cells("td", &text::cells(site)), below.unwrap_or_default());
    format!("<tr>{cells}<td><div class=\"bar\">{most}{mean}</div></td></tr>{below}\n")
}

fn map(Traffic { unit, width, bytes }: &Traffic) -> String {
    let unit = if *unit == Unit::Rank { "rank" } else { "node" };
    let Some(&most) = bytes.iter().flatten().max().filter(|&&most| most > 0) else {
        return "<p>No put, get, atomic, message or buffer went to another rank.</p>".into();
    };
    let step = (SIDE / bytes.len() as f64).min(96.0);
    let (side, place) = (step * bytes.len() as f64, |group: usize| MARGIN + step * group as f64);
    let name = |group: usize| match width {
        1 => format!("{unit} {group}"),
        _ => format!("{width} {unit}s from {}", group * width),
    };

    let mut shapes = String::new();
    for (origin, row) in bytes.iter().enumerate() {
        for (target, &amount) in row.iter().enumerate().filter(|&(_, &amount)| amount > 0) {
            let (x, y, amount_text) = (place(target), place(origin), text::bytes(amount));
            // The root keeps light traffic visible beside a busy rank's.
            let shade = 0.08 + 0.92 * (amount as f64 / most as f64).sqrt();
            shapes += &format!(
                r#"<rect x="{x:.1}" y="{y:.1}" width="{step:.1}" height="{step:.1}" fill-opacity="{shade:.2}"><title>{} to {}: {amount_text}</title></rect>"#,
                name(origin),
                name(target)
            );
            if step >= 64.0 {
                let (x, y) = (x + step / 2.0, y + step / 2.0);
                let class = if shade > 0.55 { "light" } else { "" };
                shapes += &format!(r#"<text class="{class}" x="{x}" y="{y}">{amount_text}</text>"#);
            }
        }
    }
    for group in (0..bytes.len()).step_by(bytes.len().div_ceil(16)) {
        let (along, across, first) = (place(group) + step / 2.0, MARGIN - 14.0, group * width);
        shapes += &format!(
            r#"<text x="{along:.1}" y="{across}">{first}</text><text x="{across}" y="{along:.1}">{first}</text>"#
        );
    }
    let (middle, whole, most) = (MARGIN + side / 2.0, MARGIN + side + 8.0, text::bytes(most));
    format!(
        r#"<p>The bytes of operations and buffers, from the {unit} that began them to their target. The darkest cell is {most}. Collectives are not included.</p>
<svg viewBox="0 0 {whole} {whole}" width="{whole}" role="img" aria-label="traffic by {unit}">
<text x="{middle}" y="14">to {unit}</text><text transform="translate(12 {middle}) rotate(-90)">from {unit}</text>
<rect class="frame" x="{MARGIN}" y="{MARGIN}" width="{side}" height="{side}"></rect>
{shapes}
</svg>"#
    )
}
