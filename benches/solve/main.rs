//! Our side of `benches/run`: one timed run of a workload, as JSON, with its answer in `answer.npy`.
//!
//! The arguments are the workload's folder and a mode: `default`, `plain` (no acceleration),
//! `tight` (the reference), `std`, `samples`, `tune`, or `faer N` (N iterations of faer's LSMR).

mod blur;
mod lsmr;
mod memory;
#[cfg(feature = "mpi")]
mod ranks;
mod workload;

use std::cell::Cell;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use weightspace::field::{Correlation, Grid, Stationary};
use weightspace::io::Array;
use weightspace::operator::{Closures, Dense, Sparse};
use weightspace::{Acceleration, BoxedOperator, Noise, Options, Prior, Problem, Result, Solution};

use memory::Memory;
use workload::{Forward, Workload};

fn main() -> Result {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let [folder, mode, rest @ ..] = &arguments[..] else {
        println!("Run benches/run, which calls this program.");
        return Ok(());
    };
    let (folder, workload) = (Path::new(folder), Workload::read(Path::new(folder))?);
    let (figures, answer) = match &mode[..] {
        "faer" => lsmr::run(
            &workload,
            rest[0].parse().map_err(weightspace::Error::user)?,
        ),
        #[cfg(feature = "mpi")]
        "ranks" => return ranks::run(&workload, folder),
        mode => {
            // The peers run warm, in a process that has had the memory before. A second run is as they are.
            let first = run(&workload, mode)?;
            let (mut figures, answer) = if first.0[0].1 < 3.0 && mode != "tight" {
                run(&workload, mode)?
            } else {
                first.clone()
            };
            figures[1] = first.0[1];
            (figures, answer)
        }
    };
    finish(folder, &figures, answer)
}

type Figures = Vec<(&'static str, f64)>;

fn finish(folder: &Path, figures: &Figures, answer: Vec<f64>) -> Result {
    println!(
        "{{{}}}",
        figures
            .iter()
            .map(|(name, value)| format!("\"{name}\": {value}"))
            .collect::<Vec<_>>()
            .join(", ")
    );
    Array::from(answer).write(folder.join("answer.npy"))
}

fn run(workload: &Workload, mode: &str) -> Result<(Figures, Vec<f64>)> {
    let read_once = read_once(workload);
    let in_operator = Cell::new(0.0);
    let options = |_| match mode {
        "plain" => Options::new().acceleration(Acceleration::None),
        "tight" => Options::new().tolerance(1e-9),
        _ => Options::new(),
    };
    let memory = Memory::start();
    let began = Instant::now();
    let mut figures = Figures::new();
    let mut answer = Vec::new();
    for repeat in 1..=workload.repeats {
        let problem = Problem::new(
            forward(workload, &in_operator)?,
            Noise::std(workload.noise_std)?,
            prior(workload)?,
        )?;
        let solutions: Vec<Solution> = match &workload.ys[..] {
            [y] => match problem.solve_with(black_box(y), options(0)) {
                // Rounding may end a reference short of its tolerance. The peer's answer then checks it.
                Err(error) if mode == "tight" => vec![error.last_solution().cloned().ok_or(error)?],
                solution => vec![solution?],
            },
            ys => problem
                .solve_many_with(ys, options)
                .into_iter()
                .collect::<Result<_>>()?,
        };
        if black_box(repeat) < workload.repeats {
            continue;
        }
        let report = solutions[0].report();
        figures = vec![
            ("seconds", began.elapsed().as_secs_f64()),
            ("peak_bytes", memory.peak()),
            ("solve_seconds", report.time.as_secs_f64()),
            ("operator_seconds", in_operator.get()),
            ("iterations", report.iterations as f64),
            ("applications", report.applications as f64),
            ("read_once", read_once),
        ];
        let timed = |work: &dyn Fn() -> Result| {
            Ok::<_, weightspace::Error>(Instant::now())
                .and_then(|began| work().map(|()| began.elapsed().as_secs_f64()))
        };
        let posterior = problem.posterior(&solutions[0])?;
        match mode {
            "std" => figures.push(("extra_seconds", timed(&|| posterior.std().map(drop))?)),
            "samples" => {
                figures.push((
                    "again_seconds",
                    timed(&|| problem.solve(&workload.ys[0]).map(drop))?,
                ));
                figures.push(("extra_seconds", timed(&|| posterior.samples(64).map(drop))?));
            }
            "tune" => {
                let scale = Cell::new(0.0);
                figures.push((
                    "extra_seconds",
                    timed(&|| {
                        problem
                            .tune(&workload.ys)
                            .map(|tuned| scale.set(tuned.prior_scale))
                    })?,
                ));
                figures.push(("prior_scale", scale.get()));
            }
            _ => {}
        }
        let mean = problem.prior().mean().to_vec(workload.shape.cols);
        answer = solutions
            .iter()
            .flat_map(|solution| solution.u().iter().zip(&mean).map(|(u, mean)| u - mean))
            .collect();
    }
    Ok((figures, answer))
}

/// The blur adds its own time to `seconds`.
fn forward<'a>(workload: &'a Workload, seconds: &'a Cell<f64>) -> Result<BoxedOperator<'a>> {
    Ok(match &workload.forward {
        Forward::Dense(values) => Box::new(Dense::row_major(
            workload.shape.rows,
            workload.shape.cols,
            values,
        )?),
        Forward::Sparse(matrix) => Box::new(Sparse::new(matrix)?),
        Forward::Blur(side) => Box::new(Closures::symmetric(
            side * side,
            |x: &[f64], y: &mut [f64]| {
                let began = Instant::now();
                blur::blur(*side, x, y);
                seconds.set(seconds.get() + began.elapsed().as_secs_f64());
                Ok(())
            },
        )),
    })
}

fn prior(workload: &Workload) -> Result<Prior<BoxedOperator<'_>>> {
    if let Some(regulariser) = &workload.regulariser {
        return Ok(Prior::regulariser(Sparse::new(regulariser)?)?.boxed());
    }
    if let Some(precision) = &workload.precision {
        return Ok(Prior::precision(Sparse::new(precision)?)?.boxed());
    }
    Ok(match (&workload.members, &workload.field) {
        (Some(members), _) => Prior::ensemble(members.chunks(workload.shape.cols))?.boxed(),
        (_, Some((mask, lengths))) => {
            let kept: Vec<bool> = mask
                .clone()
                .into_values()
                .into_f64()
                .iter()
                .map(|&flag| flag == 1.0)
                .collect();
            let covariance = Stationary::new(
                &Grid::new(mask.shape())?.masked(&kept)?,
                &Correlation::matern(workload.smoothness, lengths)?,
            )?;
            Prior::covariance(covariance.with_std(workload.prior_std)?)?.boxed()
        }
        _ if workload.prior_std.is_infinite() => Prior::flat().boxed(),
        _ => Prior::std(workload.prior_std)?.boxed(),
    })
}

/// The seconds that all cores take to read the operator's bytes, as the user brought them.
fn read_once(workload: &Workload) -> f64 {
    let mut arrays: Vec<&[u32]> = workload
        .members
        .iter()
        .map(|members| bytemuck::cast_slice(members))
        .collect();
    match &workload.forward {
        Forward::Dense(values) => arrays.push(bytemuck::cast_slice(values)),
        Forward::Sparse(matrix) => {
            arrays.extend([bytemuck::cast_slice(matrix.data()), matrix.indices()])
        }
        Forward::Blur(_) => {}
    }
    memory::seconds_to_read(&arrays)
}
