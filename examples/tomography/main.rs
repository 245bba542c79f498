//! Maps the speed of surface waves from their travel times, with its uncertainty.
//!
//! `cargo run --release --example tomography -- [FOLDER] [--cross-validate]`. The folder holds the
//! `australia_*` files; without it, the survey is synthetic.

#[path = "../picture/mod.rs"]
mod picture;
mod survey;

use picture::{Map, Outcome, rms};
use survey::{CELL, EARTH_RADIUS, Survey};
use weightspace::field::{Correlation, Grid, Stationary};
use weightspace::operator::{Dense, Sparse, Stack};
use weightspace::{LinearOperator, Loss, Noise, Options, Prior, Problem, Result};

/// In km, s/m, s/m and s.
const LENGTH: f64 = 100.0;
const PRIOR_STD: f64 = 2.5e-5;
const NOISE_STD: f64 = 8e-6;
const STATION_STD: f64 = 0.5;
const FOLDS: usize = 5;

fn main() -> Outcome {
    let (flags, folders): (Vec<String>, Vec<String>) = std::env::args()
        .skip(1)
        .partition(|argument| argument == "--cross-validate");
    let survey = folders.first().map_or_else(
        || Ok(Survey::synthetic()),
        |folder| Survey::read(folder.as_ref()),
    )?;
    let y = &survey.slowness;
    let [south, west] = survey.corner;
    let [rows, columns] = survey.shape;

    // A flat grid, whose cells have their width at the middle latitude.
    let north = south + CELL * rows as f64;
    let east = west + CELL * columns as f64;
    let height = CELL.to_radians() * EARTH_RADIUS;
    let grid = Grid::new(&survey.shape)?
        .spacing([height, height * ((south + north) / 2.0).to_radians().cos()])?
        .masked(&survey.kept)?;
    let paths = Sparse::from_triplets(y.len(), grid.len(), survey.shares.iter().copied())?;
    let mean = y.iter().sum::<f64>() / y.len() as f64;
    let prior = Prior::covariance(
        Stationary::new(&grid, &Correlation::exponential(LENGTH)?)?.with_std(PRIOR_STD)?,
    )?
    .with_mean(mean)?;
    if !flags.is_empty() {
        return Ok(cross_validate(&survey, &paths, prior)?);
    }

    let problem = Problem::new(&paths, Noise::std(NOISE_STD)?, prior.clone())?;
    let first = problem.solve(y)?;
    let spread = rms(&y.iter().map(|y| y - mean).collect::<Vec<_>>());
    println!(
        "{}\nThe residual is {:.3} of the data's spread.\n",
        first.report(),
        rms(first.residual()) / spread
    );

    let tuned = problem.tune(&[y])?;
    println!(
        "The evidence asks for {:.2} times the prior's std, with {:.0} degrees of freedom.",
        tuned.prior_scale, tuned.degrees_of_freedom
    );
    let problem = problem.with_prior(prior.scaled(tuned.prior_scale)?)?;
    let solution = problem.solve(y)?;
    let std = problem.posterior(&solution)?.sampling_error(0.07).std()?;

    let speed = grid.unmasked(
        &solution
            .u()
            .iter()
            .map(|slowness| 1e-3 / slowness)
            .collect::<Vec<_>>(),
        f64::NAN,
    )?;
    let std = grid.unmasked(
        &std.values
            .iter()
            .zip(solution.u())
            .map(|(std, slowness)| 1e-3 * std / (slowness * slowness))
            .collect::<Vec<_>>(),
        f64::NAN,
    )?;
    let map = |title: &str, values, range, colour| Map {
        title: title.into(),
        values,
        columns,
        x: ("longitude, °E", west..east),
        y: ("latitude, °N", south..north),
        scale: ("km/s", range),
        colour,
    };
    let maps = [
        map("Phase velocity", &speed, 2.6..3.7, |share| {
            picture::diverging(1.0 - share)
        }),
        map("Its posterior std", &std, 0.0..0.35, picture::sequential),
    ];
    picture::write_maps("tomography.png", 2, (680, 530), &maps)
}

/// Prints the median error on held-out paths, for the field alone and with more in the model.
fn cross_validate(survey: &Survey, paths: &Sparse, field: Prior<Stationary>) -> Result {
    let y = &survey.slowness;
    let (ends, stations) = survey.stations();
    let delays = ends
        .iter()
        .enumerate()
        .flat_map(|(path, ends)| ends.map(|station| (path, station, 1e-3 / survey.length(path))));
    let background = Dense::row_major(y.len(), 1, vec![1.0; y.len()])?;
    let delays = Sparse::from_triplets(y.len(), stations, delays)?;
    let with_terms = field
        .clone()
        .followed_by(Prior::std(PRIOR_STD)?.with_len(1)?)?
        .followed_by(Prior::std(STATION_STD)?.with_len(stations)?)?;

    let plain = Problem::new(paths, Noise::std(NOISE_STD)?, field)?;
    let fuller = Problem::new(
        Stack::horizontal((paths, background, delays))?,
        Noise::std(NOISE_STD)?,
        with_terms,
    )?;
    // A timing error is a larger error in slowness on a short path.
    let by_length: Vec<f64> = (0..y.len())
        .map(|path| NOISE_STD / 4.0 * (200.0 / survey.length(path)).sqrt())
        .collect();
    let robust = fuller.with_noise(Noise::std(by_length)?)?;

    let mut errors = [Vec::new(), Vec::new(), Vec::new()];
    for fold in 0..FOLDS {
        let held_out: Vec<bool> = (0..y.len()).map(|path| path % FOLDS == fold).collect();
        let options = Options::new().missing(&held_out).tolerance(1e-3);
        let student = robust
            .solve_robust(y, Loss::student_t(3.0)?, options.clone().tolerance(0.03))?
            .solution;
        let fits = [
            (
                paths as &dyn LinearOperator,
                plain.solve_with(y, options.clone())?,
            ),
            (fuller.forward(), fuller.solve_with(y, options)?),
            (fuller.forward(), student),
        ];
        for ((forward, fit), errors) in fits.into_iter().zip(&mut errors) {
            let mut predicted = vec![0.0; y.len()];
            forward.apply(fit.u(), &mut predicted)?;
            errors.extend(
                (fold..y.len())
                    .step_by(FOLDS)
                    .map(|path| (predicted[path] - y[path]).abs()),
            );
        }
    }
    println!("Median error on held-out paths, in µs/m:");
    for (model, mut errors) in [
        "the field",
        "+ a background and station delays",
        "+ Student-t, with noise by length",
    ]
    .into_iter()
    .zip(errors)
    {
        errors.sort_by(f64::total_cmp);
        println!("  {:.2}  {model}", 1e6 * errors[errors.len() / 2]);
    }
    Ok(())
}
