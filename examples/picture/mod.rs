//! Maps with colour bars, for the examples.

#![allow(dead_code, reason = "each example uses a part")]

use std::error::Error;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;
pub type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;

/// Values on a grid, row after row from the bottom. NaN is left grey.
pub struct Map<'a> {
    pub title: String,
    pub values: &'a [f64],
    pub columns: usize,
    pub x: (&'a str, Range<f64>),
    pub y: (&'a str, Range<f64>),
    pub scale: (&'a str, Range<f64>),
    /// The colour of a share of the scale, from 0 to 1.
    pub colour: fn(f64) -> colorous::Color,
}

/// Blue through white to red.
pub fn diverging(share: f64) -> colorous::Color {
    colorous::RED_BLUE.eval_continuous(1.0 - share)
}

pub fn sequential(share: f64) -> colorous::Color {
    colorous::VIRIDIS.eval_continuous(share)
}

pub fn rms(values: &[f64]) -> f64 {
    (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64).sqrt()
}

/// Writes a PNG of `rows` × `columns` panels, each `size` pixels, which `draw` fills.
pub fn write(
    path: &str,
    (rows, columns): (u32, u32),
    size: (u32, u32),
    draw: impl FnOnce(&[Area]) -> Outcome,
) -> Outcome {
    plotters::style::register_font("sans-serif", FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| "bad font")?;
    let page = BitMapBackend::new(path, (columns * size.0, rows * size.1)).into_drawing_area();
    page.fill(&WHITE)?;
    draw(&page.split_evenly((rows as usize, columns as usize)))?;
    page.present()?;
    println!("wrote {path}");
    Ok(())
}

/// Writes a PNG of maps, `columns` of them side by side.
pub fn write_maps(path: &str, columns: u32, size: (u32, u32), maps: &[Map]) -> Outcome {
    let rows = (maps.len() as u32).div_ceil(columns);
    write(path, (rows, columns), size, |areas| {
        maps.iter()
            .zip(areas)
            .try_for_each(|(map, area)| map.draw(area))
    })
}

impl Map<'_> {
    fn draw(&self, area: &Area) -> Outcome {
        let area = area
            .margin(8, 4, 4, 4)
            .titled(&self.title, ("sans-serif", 17))?;
        let (left, right) = area.split_horizontally(area.dim_in_pixel().0 - 90);
        let low = self.scale.1.start;
        let high = self.scale.1.end;
        let paint = |value: f64| match (self.colour)(((value - low) / (high - low)).clamp(0.0, 1.0))
        {
            _ if value.is_nan() => RGBColor(215, 215, 215),
            colour => RGBColor(colour.r, colour.g, colour.b),
        };
        let label = |value: &f64| format!("{}", (value * 1e3).round() / 1e3);

        let mut chart = ChartBuilder::on(&left);
        chart.margin(10).x_label_area_size(40).y_label_area_size(52);
        let mut chart = chart.build_cartesian_2d(self.x.1.clone(), self.y.1.clone())?;
        let mut axes = chart.configure_mesh();
        axes.disable_mesh()
            .x_desc(self.x.0)
            .y_desc(self.y.0)
            .label_style(("sans-serif", 14));
        axes.x_label_formatter(&label)
            .y_label_formatter(&label)
            .draw()?;
        let rows = self.values.len() / self.columns;
        let at = |range: &Range<f64>, k: usize, of: usize| {
            range.start + (range.end - range.start) * k as f64 / of as f64
        };
        let corner = |row, column| {
            (
                at(&self.x.1, column, self.columns),
                at(&self.y.1, row, rows),
            )
        };
        chart.draw_series(self.values.iter().enumerate().map(|(cell, &value)| {
            let row = cell / self.columns;
            let column = cell % self.columns;
            Rectangle::new(
                [corner(row, column), corner(row + 1, column + 1)],
                paint(value).filled(),
            )
        }))?;

        let mut bar = ChartBuilder::on(&right);
        let mut bar = bar
            .margin(10)
            .margin_bottom(50)
            .right_y_label_area_size(56)
            .build_cartesian_2d(0..1, low..high)?;
        let mut axes = bar.configure_mesh();
        axes.disable_mesh()
            .y_desc(self.scale.0)
            .y_labels(7)
            .label_style(("sans-serif", 14));
        axes.y_label_formatter(&label).draw()?;
        let level = |k| at(&self.scale.1, k, 128);
        bar.draw_series((0..128).map(|k| {
            Rectangle::new([(0, level(k)), (1, level(k + 1))], paint(level(k)).filled())
        }))?;
        Ok(())
    }
}
