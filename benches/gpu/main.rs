//! Our side of `benches/peers/gpu.py`. The argument is a workload's folder.
//!
//! Each line of input asks for one timed run from the arrays in host memory. Its figures go out as
//! JSON, and its answer to `answer.npy`.

#[allow(dead_code, reason = "the host's benchmark uses the rest")]
#[path = "../solve/workload.rs"]
mod workload;

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

use weightspace::cuda::{Device, DeviceProblem};
use weightspace::io::Array;
use weightspace::operator::{Dense, Fused, Sparse};
use weightspace::{
    Acceleration, BoxedOperator, Error, LinearOperator, Noise, Options, Prior, Problem, Result,
};

use workload::{Forward, Workload};

fn main() -> Result {
    let Some(folder) = std::env::args()
        .nth(1)
        .filter(|argument| argument != "--bench")
    else {
        println!("Run benches/peers/gpu.py, which calls this program.");
        return Ok(());
    };
    let folder = Path::new(&folder);
    let workload = Workload::read(folder)?;
    let gpu = Device::new(0)?;
    for _ in std::io::stdin().lines() {
        run(gpu, &workload, folder)?;
    }
    Ok(())
}

fn timed<R>(gpu: Device, work: impl FnOnce() -> Result<R>) -> Result<(R, f64)> {
    gpu.synchronise()?;
    let began = Instant::now();
    let result = work()?;
    gpu.synchronise()?;
    Ok((result, began.elapsed().as_secs_f64()))
}

fn run(gpu: Device, workload: &Workload, folder: &Path) -> Result {
    let y = &workload.ys[0];
    let (problem, upload) = timed(gpu, || upload(gpu, workload))?;
    // A new problem on the same matrices, so that all of its set-up counts towards the solve.
    let (solution, solve) = timed(gpu, || {
        problem.with_prior(problem.prior().clone())?.solve(y)
    })?;
    let mean = problem.prior().mean().to_vec(workload.shape.cols);
    let increment: Vec<f64> = solution
        .u()
        .iter()
        .zip(mean)
        .map(|(u, mean)| u - mean)
        .collect();
    Array::from(increment).write(folder.join("answer.npy"))?;
    println!(
        r#"{{"upload": {upload}, "solve": {solve}, "iterations": {}, "iteration": {}, "products": {}}}"#,
        solution.report().iterations,
        plain_iteration(&problem, y)?,
        products(gpu, &problem)?
    );
    Ok(())
}

fn upload(gpu: Device, workload: &Workload) -> Result<DeviceProblem> {
    let forward: BoxedOperator<'_> = match &workload.forward {
        Forward::Dense(values) => Box::new(Dense::row_major(
            workload.shape.rows,
            workload.shape.cols,
            values,
        )?),
        Forward::Sparse(matrix) => Box::new(Sparse::new(matrix)?),
        Forward::Blur(_) => return Err(Error::user("this benchmark takes stored matrices")),
    };
    let prior = match &workload.members {
        Some(members) => Prior::ensemble(members.chunks(workload.shape.cols))?.boxed(),
        None => Prior::std(workload.prior_std)?.boxed(),
    };
    Problem::new(forward, Noise::std(workload.noise_std)?, prior)?.to_device(gpu)
}

/// The mean seconds of a whole iteration without acceleration.
fn plain_iteration(problem: &DeviceProblem, y: &[f64]) -> Result<f64> {
    let times = RefCell::new(Vec::new());
    let options = Options::new()
        .acceleration(Acceleration::None)
        .observer(|progress| {
            times.borrow_mut().push(Instant::now());
            if progress.iteration <= 20 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
    let stopped = problem.solve_with(y, options);
    match times.borrow()[..] {
        [first, ref between @ .., last] => {
            Ok((last - first).as_secs_f64() / (between.len() + 1) as f64)
        }
        _ => stopped.and(Err(Error::user(
            "the solve is too short to time an iteration",
        ))),
    }
}

/// The mean seconds of the two products with G, as the fused step.
fn products(gpu: Device, problem: &DeviceProblem) -> Result<f64> {
    const REPEATS: usize = 20;
    let shape = problem.forward().shape();
    let v = &gpu.vector(
        &(0..shape.cols)
            .map(|j| (j as f64).sin())
            .collect::<Vec<_>>(),
    )?;
    let (u, scratch) = (&mut gpu.zeros(shape.rows)?, &mut gpu.zeros(shape.rows)?);
    let z = &mut gpu.zeros(shape.cols)?;
    let step = |_| {
        problem.forward().apply_fused(Fused {
            v,
            alpha: 0.5,
            u,
            weights: None,
            z,
            scratch,
        })
    };
    Ok(timed(gpu, || (0..REPEATS).try_for_each(step))?.1 / REPEATS as f64)
}
