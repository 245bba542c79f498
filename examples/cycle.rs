//! Tracks the chaotic Lorenz-96 model with an ensemble: each analysis is the next forecast's start.

mod picture;

use picture::{Map, Outcome};
use rand::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use weightspace::operator::Identity;
use weightspace::{Noise, Prior, Problem};

const SITES: usize = 40;
const MEMBERS: usize = 24;
const INFLATION: f64 = 1.02;
const STEP: f64 = 0.05;
const CYCLES: usize = 10_000;
/// The cycles that the filter takes to forget its start, and the last ones, which are drawn.
const SPIN_UP: usize = 500;
const DRAWN: usize = 200;

/// One Runge–Kutta step of dxᵢ/dt = (xᵢ₊₁ − xᵢ₋₂)·xᵢ₋₁ − xᵢ + 8.
fn forecast(x: &[f64]) -> Vec<f64> {
    let slope = |x: &[f64]| -> Vec<f64> {
        (0..SITES)
            .map(|i| {
                (x[(i + 1) % SITES] - x[(i + SITES - 2) % SITES]) * x[(i + SITES - 1) % SITES]
                    - x[i]
                    + 8.0
            })
            .collect()
    };
    let ahead = |slope: &[f64], time: f64| {
        x.iter()
            .zip(slope)
            .map(|(x, slope)| x + time * slope)
            .collect::<Vec<_>>()
    };
    let first = slope(x);
    let second = slope(&ahead(&first, STEP / 2.0));
    let third = slope(&ahead(&second, STEP / 2.0));
    let fourth = slope(&ahead(&third, STEP));
    (0..SITES)
        .map(|i| x[i] + STEP / 6.0 * (first[i] + 2.0 * (second[i] + third[i]) + fourth[i]))
        .collect()
}

fn main() -> Outcome {
    let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
    let mut noisy = |x: &[f64]| {
        x.iter()
            .map(|x| x + Distribution::<f64>::sample(&StandardNormal, &mut random))
            .collect::<Vec<_>>()
    };
    let mut truth = (0..1000).fold(noisy(&[8.0; SITES]), |x, _| forecast(&x));
    let mut members: Vec<Vec<f64>> = (0..MEMBERS).map(|_| noisy(&truth)).collect();

    let mut truths = Vec::new();
    let mut errors = Vec::new();
    let mut spreads = Vec::new();
    for _ in 0..CYCLES {
        truth = forecast(&truth);
        let forecasts: Vec<_> = members.iter().map(|member| forecast(member)).collect();
        let problem = Problem::new(
            Identity::new(SITES),
            Noise::std(1.0)?,
            Prior::ensemble(&forecasts)?.inflated(INFLATION)?,
        )?;
        let analysis = problem.solve(&noisy(&truth))?;
        let posterior = problem.posterior(&analysis)?;
        members = posterior.ensemble()?;

        errors.extend(analysis.u().iter().zip(&truth).map(|(u, truth)| u - truth));
        spreads.extend(posterior.std()?.values);
        truths.extend_from_slice(&truth);
    }
    let mean_rms = |values: &[f64]| {
        values
            .chunks(SITES)
            .skip(SPIN_UP)
            .map(picture::rms)
            .sum::<f64>()
            / (CYCLES - SPIN_UP) as f64
    };
    let error = mean_rms(&errors);
    let spread = mean_rms(&spreads);
    println!(
        "mean analysis RMS error {error:.3}, and spread {spread:.3}, from observations with noise 1"
    );

    let map = |title: &str, values, scale| Map {
        title: title.into(),
        values: <[f64]>::split_at(values, (CYCLES - DRAWN) * SITES).1,
        columns: SITES,
        x: ("site", 0.0..SITES as f64),
        y: ("time", (CYCLES - DRAWN) as f64 * STEP..CYCLES as f64 * STEP),
        scale,
        colour: picture::diverging,
    };
    picture::write_maps(
        "cycle.png",
        2,
        (480, 520),
        &[
            map("Truth", &truths, ("x", -12.0..12.0)),
            map("Analysis error", &errors, ("x", -1.0..1.0)),
        ],
    )?;
    if error <= 0.2 {
        Ok(())
    } else {
        Err("the filter has lost the truth".into())
    }
}
