//! What single features cost. `cargo bench --bench features -- [forms] [fields] [layouts] [acceleration] [huge]`.
//!
//! Each time is the median of five runs. `huge` needs 10 GB, and runs only if it is named.

use std::hint::black_box;
use std::time::Instant;

use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use weightspace::field::{Correlation, Grid, Stationary};
use weightspace::operator::{Closures, Dense, Selection, Sparse};
use weightspace::{
    Acceleration, BoxedOperator, Form, LinearOperator, Method, Noise, Options, Prior, Problem,
    Result,
};

mod layouts;
#[path = "../solve/memory.rs"]
mod memory;

fn main() -> Result {
    let named: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let parts = [
        ("forms", forms as fn() -> Result),
        ("fields", fields),
        ("layouts", layouts::run),
        ("acceleration", acceleration),
        ("huge", huge),
    ];
    let wanted =
        |name: &str| named.iter().any(|named| named == name) || named.is_empty() && name != "huge";
    parts
        .into_iter()
        .filter(|(name, _)| wanted(name))
        .try_for_each(|(_, part)| part())
}

fn milliseconds<R>(mut work: impl FnMut() -> Result<R>) -> Result<f64> {
    let mut run = |_| {
        let began = Instant::now();
        let mut count = 0.0;
        while count == 0.0 || began.elapsed().as_secs_f64() < 0.05 {
            count += black_box(work()).map(|_| 1.0)?;
        }
        Ok(1e3 * began.elapsed().as_secs_f64() / count)
    };
    let mut times = (0..5).map(&mut run).collect::<Result<Vec<f64>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[2])
}

fn random(len: usize, seed: u64) -> Vec<f64> {
    let mut generator = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(seed);
    (0..len)
        .map(|_| generator.random_range(-1.0..1.0))
        .collect()
}

fn product(operator: &dyn LinearOperator) -> Result<f64> {
    let x = random(operator.shape().cols, 0);
    let mut y = vec![0.0; operator.shape().rows];
    milliseconds(|| operator.apply(&x, &mut y))
}

/// One iteration of each form beside its operators' products. They are closures, so nothing is fused.
fn forms() -> Result {
    for side in [2200, 5000] {
        let g = Dense::row_major(side, side, random(side * side, 1))?;
        let near = |k: usize| (-((k / side).abs_diff(k % side) as f64) / 50.0).exp();
        let symmetric =
            Dense::row_major(side, side, (0..side * side).map(near).collect::<Vec<_>>())?;
        let y = random(side, 2);
        let mut image = vec![0.0; side];
        let forward = Closures::new(
            g.shape(),
            |x: &[f64], y| g.apply(x, y),
            |y, x| g.apply_transpose(y, x),
        );
        let square = Closures::symmetric(side, |x: &[f64], y: &mut [f64]| symmetric.apply(x, y));
        let white = || Noise::std(0.1).map(Noise::boxed);
        for (form, noise, prior, squares) in [
            (
                Form::WeightSpace,
                white()?,
                Prior::factor(&square)?.boxed(),
                2,
            ),
            (
                Form::Constrained,
                white()?,
                Prior::covariance(&square)?.boxed(),
                1,
            ),
            (
                Form::ObservationSpace,
                Noise::covariance(&square)?.boxed(),
                Prior::covariance(&square)?.boxed(),
                2,
            ),
            (
                Form::Precision,
                white()?,
                Prior::precision(&square)?.boxed(),
                1,
            ),
            (Form::MinimumNorm, white()?, Prior::flat().boxed(), 0),
        ] {
            let problem = Problem::new(&forward, noise, prior)?;
            let run = |budget| {
                milliseconds(|| {
                    problem.solve_with(&y, Options::new().form(form).iteration_budget(budget))
                })
            };
            let products = milliseconds(|| {
                g.apply(&y, &mut image)
                    .and(g.apply_transpose(&y, &mut image))?;
                (0..squares).try_for_each(|_| symmetric.apply(&y, &mut image))
            })?;
            let iteration = (run(24)? - run(4)?) / 20.0;
            println!(
                "{form}, {side}²: {iteration:.2} ms an iteration, {:.2} of its products",
                iteration / products
            );
        }
    }
    Ok(())
}

fn fields() -> Result {
    for shape in [&[256, 256][..], &[2048, 2048], &[128, 128, 128]] {
        let grid = Grid::new(shape)?;
        let correlation =
            Stationary::new(&grid, &Correlation::exponential(shape[0] as f64 / 8.0)?)?;
        let members: Vec<_> = (0..8).map(|seed| random(grid.len(), seed)).collect();
        let localised = Prior::ensemble(&members)?.localised(&correlation)?;
        let one = product(&correlation)?;
        let all = localised
            .operator()
            .map_or(Ok(f64::NAN), |operator| product(operator))?;
        println!(
            "{shape:?}: {one:.3} ms a product; localising 8 members takes {:.2} times 8 of them",
            all / (8.0 * one)
        );
    }
    Ok(())
}

/// Whole solves with and without the automatic choice, on problems where it has little to gain.
fn acceleration() -> Result {
    let scattered = |rows: usize, cols: usize, per_row: usize| -> Result<BoxedOperator<'static>> {
        let place = |(k, (place, value)): (usize, (f64, f64))| {
            (
                k / per_row,
                (place.abs() * cols as f64) as usize % cols,
                value,
            )
        };
        Ok(Box::new(Sparse::from_triplets(
            rows,
            cols,
            random(rows * per_row, 1)
                .into_iter()
                .zip(random(rows * per_row, 2))
                .enumerate()
                .map(place),
        )?))
    };
    let dense = |rows, cols| {
        Dense::row_major(rows, cols, random(rows * cols, 3))
            .map(|dense| Box::new(dense) as BoxedOperator)
    };
    let roughness = |shape: &[usize]| {
        Grid::new(shape)?
            .gradient()
            .map(|gradient| Box::new(gradient) as BoxedOperator)
    };
    for (name, forward) in [
        ("dense 60 × 30", dense(60, 30)?),
        ("dense 4,000 × 500", dense(4000, 500)?),
        ("dense 2,000 × 2,000", dense(2000, 2000)?),
        ("dense 300 × 20,000", dense(300, 20_000)?),
        ("sparse 3,000 × 3,000", scattered(3000, 3000, 5)?),
        ("sparse 200k × 20k", scattered(200_000, 20_000, 8)?),
        ("sparse 50k × 100k", scattered(50_000, 100_000, 8)?),
        ("differences on 300²", roughness(&[300, 300])?),
        ("differences on 40³", roughness(&[40, 40, 40])?),
    ] {
        let y = random(forward.shape().rows, 4);
        let mut ratios = Vec::new();
        for noise in [3.0, 0.3, 0.03] {
            let solve = |acceleration| {
                Problem::new(&forward, Noise::std(noise)?, Prior::std(1.0)?)?.solve_with(
                    &y,
                    Options::new()
                        .method(Method::Lsqr)
                        .acceleration(acceleration),
                )
            };
            let [automatic, plain] = [Acceleration::Automatic, Acceleration::None]
                .map(|acceleration| milliseconds(|| solve(acceleration)));
            let counts = [solve(Acceleration::Automatic)?, solve(Acceleration::None)?]
                .map(|solution| solution.report().iterations);
            ratios.push(format!(
                "{:.2} ({} / {} iterations)",
                automatic? / plain?,
                counts[0],
                counts[1]
            ));
        }
        println!("{name}: automatic over plain: {}", ratios.join(", "));
    }
    Ok(())
}

fn huge() -> Result {
    const CELLS: usize = 50_000_000;
    let before = memory::Memory::start();
    let member = |k: usize| {
        (0..CELLS)
            .into_par_iter()
            .map(|cell| 280.0 + (cell as f32 * 1e-7 * k as f32).sin())
            .collect()
    };
    let members: Vec<Vec<f32>> = (1..=40).map(member).collect();
    let stations = Selection::new((0..CELLS).step_by(100), CELLS)?;
    let y = random(CELLS / 100, 0)
        .iter()
        .map(|noise| 281.0 + noise)
        .collect::<Vec<_>>();
    let inputs = before.peak();
    let began = Instant::now();
    let solution =
        Problem::new(stations, Noise::std(0.6)?, Prior::ensemble(&members)?)?.solve(&y)?;
    println!(
        "{}\n{:.1?} in all; inputs {:.2} GB, and a peak of {:.3} times that",
        solution.report(),
        began.elapsed(),
        inputs / 1e9,
        before.peak() / inputs
    );
    Ok(())
}
