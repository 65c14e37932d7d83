//! Plots time against size.

use anyhow::Result;
use plotters::prelude::*;

/// The name of a series, the bytes in a block, and the microseconds.
pub(super) type Point = (String, usize, f64);

pub(super) fn svg(rows: &[Point], ranks: usize) -> Result<String> {
    // A logarithmic axis has no zero, so an empty call stands at one byte.
    let point = |row: &Point| (row.1.max(1) as f64, row.2.max(1e-3));
    let range = |pick: fn((f64, f64)) -> f64| {
        let values = || rows.iter().map(point).map(pick);
        values().fold(f64::MAX, f64::min) / 1.5..values().fold(0.0, f64::max) * 1.5
    };
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (860, 560)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(format!("scoll on {ranks} ranks"), ("sans-serif", 22))
            .margin(16)
            .x_label_area_size(48)
            .y_label_area_size(72)
            .build_cartesian_2d(range(|(x, _)| x).log_scale(), range(|(_, y)| y).log_scale())?;
        let label = |value: &f64| format!("{}", *value as f32);
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("bytes per block")
            .y_desc("microseconds per call")
            .label_style(("sans-serif", 15));
        mesh.x_label_formatter(&label)
            .y_label_formatter(&label)
            .light_line_style(TRANSPARENT)
            .draw()?;
        for (index, series) in rows.chunk_by(|a, b| a.0 == b.0).enumerate() {
            let style = Palette99::pick(index).filled().stroke_width(2);
            let drawn = chart
                .draw_series(LineSeries::new(series.iter().map(point), style).point_size(3))?;
            drawn
                .label(&series[0].0)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 15))
            .background_style(WHITE)
            .border_style(BLACK)
            .draw()?;
        area.present()?;
    }
    Ok(text)
}
