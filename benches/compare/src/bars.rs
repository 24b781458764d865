//! An SVG plot with a bar for each ratio.

use std::path::Path;

use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::{
    Result,
    plot::{COLOURS, ticks},
    samples::Ratio,
};

const LABEL_WIDTH: u32 = 400;

/// A bar goes from 1 to the median, and a line across it shows the spread.
pub(crate) fn draw(ratios: &[(String, &Ratio)], path: &Path) -> Result<()> {
    let low = ratios.iter().map(|(_, ratio)| ratio.min).fold(1.0, f64::min) / 1.3;
    let high = ratios.iter().map(|(_, ratio)| ratio.max).fold(1.0, f64::max) * 1.3;
    let area = SVGBackend::new(path, (860, 80 + 30 * ratios.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let across = (low..high).log_scale().with_key_points(ticks(low, high));
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .margin_left(LABEL_WIDTH)
        .x_label_area_size(48)
        .build_cartesian_2d(across, 0.0..ratios.len() as f64)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .x_desc("times as fast as the peer")
        .label_style(("sans-serif", 15))
        .x_label_formatter(&f64::to_string)
        .bold_line_style(BLACK.mix(0.12))
        .draw()?;
    let label = TextStyle::from(("sans-serif", 15)).pos(Pos::new(HPos::Right, VPos::Center));
    for (row, (name, ratio)) in ratios.iter().rev().enumerate() {
        let (y, colour) = (row as f64 + 0.5, COLOURS[usize::from(ratio.median < 1.0)]);
        let plot = chart.plotting_area();
        plot.draw(&Rectangle::new([(1.0, y - 0.3), (ratio.median, y + 0.3)], colour.filled()))?;
        plot.draw(&PathElement::new([(ratio.min, y), (ratio.max, y)], BLACK))?;
        area.draw_text(name, &label, (LABEL_WIDTH as i32 - 8, chart.backend_coord(&(1.0, y)).1))?;
    }
    Ok(area.present()?)
}
