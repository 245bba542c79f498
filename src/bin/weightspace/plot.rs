//! The error against the iteration, as SVG.

use std::io::Write;
use std::path::Path;

use plotters::prelude::*;
use weightspace::Solution;

use crate::{Failure, Result};

/// More points than this on a line cannot be seen.
const MOST_POINTS: usize = 1500;

/// `histories` holds each column's relative error after each iteration.
pub fn write(path: &Path, histories: &[Vec<f64>], solutions: &[Solution]) -> Result {
    let mut svg = String::new();
    draw(&mut svg, histories, solutions)
        .map_err(|error| Failure::BadInput(format!("--plot: {error}")))?;
    Ok(weightspace::io::write_atomically(path, |file| {
        file.write_all(svg.as_bytes())
    })?)
}

fn draw(
    svg: &mut String,
    histories: &[Vec<f64>],
    solutions: &[Solution],
) -> std::result::Result<(), Box<dyn std::error::Error>> {
    let decades = |error: f64| {
        if error.is_nan() {
            16.0
        } else {
            error.log10().clamp(-17.0, 16.0)
        }
    };
    let line = |history: &[f64]| {
        let every = history.len().div_ceil(MOST_POINTS).max(1);
        let shown = (1..=history.len()).filter(|&k| k % every == 0 || k == history.len());
        shown
            .map(|k| (k, decades(history[k - 1])))
            .collect::<Vec<_>>()
    };
    let lines: Vec<_> = histories.iter().map(|history| line(history)).collect();
    let reports = || solutions.iter().map(Solution::report);
    let ends: Vec<_> = reports()
        .map(|report| (report.iterations, decades(report.accuracy.relative())))
        .collect();
    let points = || lines.iter().flatten().chain(&ends);
    let (low, high) = points().fold((-1.0f64, 0.0f64), |(low, high), point| {
        (low.min(point.1), high.max(point.1))
    });
    let last = points().map(|point| point.0).max().unwrap_or(0);

    // The font only measures the labels.
    plotters::style::register_font("sans-serif", FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| "bad font")?;
    let page = SVGBackend::with_string(svg, (760, 480)).into_drawing_area();
    page.fill(&WHITE)?;
    let title = reports().next().map_or(String::new(), |report| {
        format!("{} on the {} form", report.method, report.form)
    });
    let mut chart = ChartBuilder::on(&page);
    chart
        .caption(title, ("sans-serif", 22))
        .margin(16)
        .x_label_area_size(48)
        .y_label_area_size(72);
    let bottom = (low - 0.1).floor();
    let top = high.ceil();
    let mut chart = chart.build_cartesian_2d(0..last + 1 + last / 50, bottom..top)?;
    let bounded = reports().all(|report| report.accuracy.bound().is_some());
    let mut axes = chart.configure_mesh();
    axes.x_desc("iteration").y_desc(if bounded {
        "error bound, relative to ‖w‖"
    } else {
        "estimated relative error"
    });
    axes.y_labels(((top - bottom) as usize + 1).min(12))
        .y_label_formatter(&|decade| format!("1e{decade:.0}"));
    axes.light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 16))
        .draw()?;
    for (column, (line, end)) in lines.into_iter().zip(ends).enumerate() {
        let colour = if histories.len() == 1 {
            BLUE.to_rgba()
        } else {
            Palette99::pick(column).to_rgba()
        };
        chart.draw_series(LineSeries::new(line, colour.stroke_width(2)))?;
        let marks = chart.draw_series([Circle::new(end, 4, colour.filled())])?;
        if column == 0 {
            marks
                .label("checked against the true residual")
                .legend(move |at| Circle::new(at, 4, colour.filled()));
        }
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperRight)
        .background_style(WHITE)
        .label_font(("sans-serif", 15))
        .draw()?;
    Ok(page.present()?)
}
