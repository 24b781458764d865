//! SVG plots with two logarithmic axes.

use std::path::Path;

use plotters::{prelude::*, series::DashedLineSeries};

use crate::{Result, job::Job, samples::Samples};

/// Distinct to colour-blind readers too.
pub(crate) const COLOURS: [RGBColor; 3] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];

pub(crate) struct Plot {
    /// The file's name, without its extension.
    pub(crate) name: String,
    pub(crate) title: String,
    /// What the horizontal axis counts.
    pub(crate) across: &'static str,
    pub(crate) curves: Vec<Curve>,
}

pub(crate) struct Curve {
    pub(crate) name: String,
    pub(crate) points: Vec<(usize, Job)>,
    /// A peer is dashed, in the colour of the curve at this position. Others have their own.
    pub(crate) colour: Option<usize>,
}

impl Plot {
    /// Size by size, so that the curves are measured side by side.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        let mut points: Vec<_> = self.curves.iter().flat_map(|curve| &curve.points).collect();
        points.sort_by_key(|&&(x, _)| x);
        points.into_iter().map(|(_, job)| job)
    }
}

/// Draws the points that were measured. With none, there is no file.
pub(crate) fn draw(plot: &Plot, samples: &Samples, path: &Path) -> Result<()> {
    let Some(unit) = plot.jobs().find_map(|job| Some(samples.median(job)?.unit)) else {
        return Ok(());
    };
    let point = |(x, job): &(usize, Job)| Some((*x as f64, samples.median(job)?.value));
    let lines: Vec<Vec<_>> =
        plot.curves.iter().map(|curve| curve.points.iter().filter_map(point).collect()).collect();
    let range = |axis: fn(&(f64, f64)) -> f64, margin: f64| {
        let values = || lines.iter().flatten().map(axis);
        values().fold(f64::MAX, f64::min) / margin..values().fold(0.0, f64::max) * margin
    };
    let (across, up) = (range(|p| p.0, 1.3), range(|p| p.1, 1.5));
    // Legends go where rising curves leave room.
    let corner =
        if unit == "ns" { SeriesLabelPosition::UpperLeft } else { SeriesLabelPosition::LowerRight };
    let mut xs: Vec<_> = lines.iter().flatten().map(|p| p.0).collect();
    xs.sort_by(f64::total_cmp);
    xs.dedup();
    let ys = ticks(up.start, up.end);

    let area = SVGBackend::new(path, (720, 440)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(&plot.title, ("sans-serif", 22))
        .margin(16)
        .x_label_area_size(48)
        .y_label_area_size(76)
        .build_cartesian_2d(
            across.log_scale().with_key_points(xs),
            up.log_scale().with_key_points(ys),
        )?;
    chart
        .configure_mesh()
        .x_desc(plot.across)
        .y_desc(&unit)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|&x| size_label(x as usize))
        .y_label_formatter(&f64::to_string)
        .bold_line_style(BLACK.mix(0.12))
        .draw()?;
    for (position, (curve, line)) in plot.curves.iter().zip(lines).enumerate() {
        let style = COLOURS[curve.colour.unwrap_or(position) % COLOURS.len()].stroke_width(2);
        let dash = if curve.colour.is_some() { 7 } else { 10 };
        let series = match curve.colour {
            Some(_) => chart.draw_series(DashedLineSeries::new(line, 7, 5, style))?,
            None => chart.draw_series(LineSeries::new(line, style))?,
        };
        series.label(&curve.name).legend(move |at| {
            let stroke = |from, to| PathElement::new([(from, 0), (to, 0)], style);
            EmptyElement::at(at) + stroke(0, dash) + stroke(20 - dash, 20)
        });
    }
    let mut legend = chart.configure_series_labels();
    legend.position(corner).label_font(("sans-serif", 15)).background_style(WHITE.mix(0.85));
    legend.border_style(BLACK.mix(0.3)).draw()?;
    Ok(area.present()?)
}

/// Round values from `low` to `high`: 1, 2 and 5 in each decade, or only 1 if there are many.
pub(crate) fn ticks(low: f64, high: f64) -> Vec<f64> {
    let digits: &[u8] = if high / low > 2e3 { &[1] } else { &[1, 2, 5] };
    let decades = low.log10().floor() as i32..=high.log10() as i32;
    // Parsing gives the float that prints as the round number.
    let round =
        decades.flat_map(|e| digits.iter().filter_map(move |d| format!("{d}e{e}").parse().ok()));
    round.filter(|tick| (low..=high).contains(tick)).collect()
}

fn size_label(size: usize) -> String {
    match size {
        ..1024 => size.to_string(),
        1024..0x10_0000 => format!("{}K", size >> 10),
        _ => format!("{}M", size >> 20),
    }
}
