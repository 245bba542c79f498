//! Corrects a forecast of surface temperature with stations, under an ensemble prior.
//!
//! The data is January 2012 of the Met Office's GloSea4 ensemble: see `examples/data/README.md`.

mod picture;

use picture::{Map, Outcome, rms};
use weightspace::field::{Correlation, Grid, Stationary};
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
    let fields: Vec<f32> =
        npyz::NpyFile::new(&include_bytes!("data/glosea4_2012_01.npy")[..])?.into_vec()?;
    let (truth, members) = fields.split_at(CELLS);
    let cells = (2..ROWS).step_by(5).flat_map(|row| {
        (0..COLUMNS)
            .step_by(4)
            .map(move |column| row * COLUMNS + column)
    });
    let stations = Stations(cells.collect());
    let y: Vec<f64> = stations.0.iter().map(|&cell| truth[cell].into()).collect();

    let ensemble = Prior::ensemble(members.chunks(CELLS))?;
    let problem = Problem::new(&stations, Noise::std(0.5)?, ensemble.clone())?;
    let plain = problem.solve(&y)?;
    println!("The 12 members as they are:\n{}\n", plain.report());

    // Twelve members can correct only eleven patterns. Localising lets each region choose its own.
    let taper = Stationary::new(
        &Grid::new(&[ROWS, COLUMNS])?.periodic(1)?,
        &Correlation::gaspari_cohn(8.0)?,
    )?;
    let problem = problem.with_prior(ensemble.localised(taper)?)?;
    let localised = problem.solve(&y)?;
    println!("Localised:\n{}\n", localised.report());
    let spread = problem.posterior(&localised)?.std()?.values;

    let error = |field: &[f64]| {
        field
            .iter()
            .zip(truth)
            .map(|(u, &truth)| u - f64::from(truth))
            .collect::<Vec<_>>()
    };
    let [before, after, after_localised] = [
        &problem.prior().mean().to_vec(CELLS),
        plain.u(),
        localised.u(),
    ]
    .map(error);
    println!("RMS error before     {:.5} K", rms(&before));
    println!(
        "          after      {:.5} K, with ‖w‖ = {:.6}",
        rms(&after),
        plain.report().penalty.sqrt()
    );
    println!(
        "          localised  {:.5} K, with an RMS posterior std of {:.2} K",
        rms(&after_localised),
        rms(&spread)
    );

    let mut at_stations = vec![f64::NAN; CELLS];
    stations
        .0
        .iter()
        .for_each(|&cell| at_stations[cell] = before[cell]);
    let correction: Vec<f64> = before
        .iter()
        .zip(&after_localised)
        .map(|(before, after)| after - before)
        .collect();
    let maps = [
        map(format!("Prior error: RMS {:.2} K", rms(&before)), &before),
        map(
            format!("Prior error at the {} stations", y.len()),
            &at_stations,
        ),
        map(format!("Analysis error: RMS {:.2} K", rms(&after)), &after),
        map(
            format!(
                "Localised analysis error: RMS {:.2} K",
                rms(&after_localised)
            ),
            &after_localised,
        ),
        map("Localised correction".into(), &correction),
        Map {
            scale: ("K", 0.0..2.0),
            colour: picture::sequential,
            ..map("Localised posterior std".into(), &spread)
        },
    ];
    picture::write_maps("assimilate.png", 2, (560, 320), &maps)
}

fn map(title: String, values: &[f64]) -> Map<'_> {
    Map {
        title,
        values,
        columns: COLUMNS,
        x: ("longitude, °E", 0.0..360.0),
        y: ("latitude, °N", -90.0..90.0),
        scale: ("K", -6.0..6.0),
        colour: picture::diverging,
    }
}
