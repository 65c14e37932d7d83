//! A bar for each row's mean ratio, with a dot for each of its sizes.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::report::{Report, mean, size};

const WIDTH: i32 = 860;
const ROW: i32 = 26;
/// The edges of the bars' area.
const TOP: i32 = 92;
const LEFT: i32 = 220;
const RIGHT: i32 = WIDTH - 120;
const BAR: RGBColor = RGBColor(205, 225, 243);
const GRID: RGBColor = RGBColor(225, 225, 225);

pub(super) fn svg(report: &Report) -> Result<String> {
    let (sizes, bottom) = (report.sizes(), TOP + ROW * report.rows().count() as i32);
    let most = report.outcomes.iter().map(|outcome| outcome.ratio()).fold(2.0, f64::max).ceil();
    let x = |ratio: f64| LEFT + (ratio / most * f64::from(RIGHT - LEFT)) as i32;
    // From amber for the shortest block to violet for the longest.
    let dot = |at, bytes| {
        let place =
            sizes.partition_point(|&other| other < bytes) as f64 / (sizes.len().max(2) - 1) as f64;
        Circle::new(
            at,
            5,
            HSLColor(0.12 - 0.4 * place + f64::from(place > 0.3), 0.8, 0.55 - 0.3 * place).filled(),
        )
    };
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (WIDTH as u32, bottom as u32 + 36))
            .into_drawing_area();
        let label = |text: &str, at, points: u32, side| {
            let style = TextStyle::from(("sans-serif", points)).pos(Pos::new(side, VPos::Center));
            area.draw_text(text, &style, at)
        };
        area.fill(&WHITE)?;
        let title = format!(
            "scoll's speed over the fastest peer in each case: {:.2}x in the geometric mean",
            mean(&report.outcomes)
        );
        label(&title, (16, 22), 23, HPos::Left)?;
        label(&format!("Peers: {}", report.names[1..].join(", ")), (16, 48), 16, HPos::Left)?;
        label(&report.conditions, (16, 68), 16, HPos::Left)?;

        for tick in (0..=most as u32).step_by(1 + most as usize / 12).map(f64::from) {
            area.draw(&PathElement::new([(x(tick), TOP), (x(tick), bottom)], GRID))?;
            label(&format!("{tick}x"), (x(tick), bottom + 16), 17, HPos::Center)?;
        }
        for (row, y) in report.rows().zip((TOP + ROW / 2..).step_by(ROW as usize)) {
            label(row[0].row, (16, y), 17, HPos::Left)?;
            label(&format!("{:.1}x", mean(row)), (LEFT - 8, y), 17, HPos::Right)?;
            area.draw(&Rectangle::new([(LEFT, y - 9), (x(mean(row)), y + 9)], BAR.filled()))?;
            row.iter().try_for_each(|it| area.draw(&dot((x(it.ratio()), y), it.bytes)))?;
        }
        area.draw(&PathElement::new(
            [(x(1.0), TOP - 4), (x(1.0), bottom + 4)],
            BLACK.stroke_width(2),
        ))?;

        area.draw(&Rectangle::new([(RIGHT + 18, TOP + 6), (RIGHT + 34, TOP + 20)], BAR.filled()))?;
        label("mean", (RIGHT + 40, TOP + ROW / 2), 16, HPos::Left)?;
        area.draw(&PathElement::new(
            [(RIGHT + 26, TOP - 15), (RIGHT + 26, TOP + 1)],
            BLACK.stroke_width(2),
        ))?;
        label("the peer", (RIGHT + 40, TOP - 7), 16, HPos::Left)?;
        for (&bytes, y) in sizes.iter().zip((TOP + 34..bottom + 24).step_by(20)) {
            area.draw(&dot((RIGHT + 26, y), bytes))?;
            label(&size(bytes), (RIGHT + 40, y), 16, HPos::Left)?;
        }
        area.present()?;
    }
    Ok(text)
}
