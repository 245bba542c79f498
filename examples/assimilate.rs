//! Corrects a forecast of surface temperature with stations, under an ensemble prior.
//!
//! The data is January 2012 of the Met Office's GloSea4 ensemble: see `examples/data/README.md`.

mod picture;

use picture::{Map, Outcome};
use weightspace::{LinearOperator, Noise, Prior, Problem, Result, Shape};

const ROWS: usize = 145;
const COLUMNS: usize = 192;
const CELLS: usize = ROWS * COLUMNS;

/// Reads the field at some cells.
struct Stations(Vec<usize>);

impl LinearOperator for Stations {
    fn shape(&self) -> Shape {
        Shape::new(self.0.len(), CELLS)
    }
    fn apply(&self, u: &[f64], y: &mut [f64]) -> Result {
        self.0.iter().zip(y).for_each(|(&cell, y)| *y = u[cell]);
        Ok(())
    }
    fn apply_transpose(&self, y: &[f64], u: &mut [f64]) -> Result {
        u.fill(0.0);
        self.0.iter().zip(y).for_each(|(&cell, y)| u[cell] += y);
        Ok(())
    }
}

fn main() -> Outcome {
    let fields: Vec<f32> = npyz::NpyFile::new(&include_bytes!("data/glosea4_2012_01.npy")[..])?.into_vec()?;
    let (truth, members) = fields.split_at(CELLS);
    let cells = (2..ROWS).step_by(5).flat_map(|row| (0..COLUMNS).step_by(4).map(move |column| row * COLUMNS + column));
    let stations = Stations(cells.collect());
    let y: Vec<f64> = stations.0.iter().map(|&cell| truth[cell].into()).collect();

    let problem = Problem::new(&stations, Noise::std(0.5)?, Prior::ensemble(members.chunks(CELLS))?)?;
    let analysis = problem.solve(&y)?;
    println!("{}\n", analysis.report());

    let error = |field: &[f64]| field.iter().zip(truth).map(|(u, &truth)| u - f64::from(truth)).collect::<Vec<_>>();
    let before = error(&problem.prior().mean().to_vec(CELLS));
    let after = error(analysis.u());
    println!(
        "RMS error {:.5} K before, {:.5} K after; ‖w‖ = {:.6}",
        rms(&before),
        rms(&after),
        analysis.report().penalty.sqrt()
    );

    let mut observed = vec![f64::NAN; CELLS];
    stations.0.iter().for_each(|&cell| observed[cell] = before[cell]);
    let maps = [
        error_map(format!("Prior error: RMS {:.2} K", rms(&before)), &before),
        error_map(format!("Prior error at the {} stations", y.len()), &observed),
        error_map(format!("Analysis error: RMS {:.2} K", rms(&after)), &after),
    ];
    picture::write_maps("assimilate.png", 2, (620, 380), &maps)
}

fn rms(values: &[f64]) -> f64 {
    (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64).sqrt()
}

fn error_map(title: String, values: &[f64]) -> Map<'_> {
    Map {
        title,
        values,
        columns: COLUMNS,
        x: ("longitude, °E", 0.0..360.0),
        y: ("latitude, °N", -90.0..90.0),
        scale: ("K", -6.0..6.0),
        colour: |share| colorous::RED_BLUE.eval_continuous(1.0 - share),
    }
}
