//! One iteration for each storage format and precision, beside the time to read the matrix once.

use std::ops::ControlFlow;

use weightspace::operator::{Dense, Sparse};
use weightspace::vector::Real;
use weightspace::{Acceleration, LinearOperator, Noise, Options, Prior, Problem, Result};

use crate::memory::seconds_to_read;
use crate::random;

pub fn run() -> Result {
    println!(
        "ms an iteration (times a read of the matrix): f64; f32 entries, widened; f32 throughout"
    );
    for (rows, cols, by_rows) in [
        (20_000, 5000, true),
        (200_000, 500, true),
        (2000, 50_000, true),
        (20_000, 5000, false),
        (1_000_000, 100, false),
    ] {
        let wide = random(rows * cols, 1);
        let narrow: Vec<f32> = wide.iter().map(|&entry| entry as f32).collect();
        let [f64s, f32s] = [bytemuck::cast_slice(&wide), bytemuck::cast_slice(&narrow)]
            .map(|words| seconds_to_read(&[words]));
        let single = dense(rows, cols, &narrow, by_rows)?;
        let times = [
            iteration(dense(rows, cols, &wide, by_rows)?)?,
            iteration(single.clone().widened())?,
            iteration(single)?,
        ];
        print(
            &format!(
                "dense {rows} × {cols}, by {}",
                if by_rows { "rows" } else { "columns" }
            ),
            times,
            [f64s, f32s],
        );
    }
    for (name, rows, cols, per_row, run) in [
        ("short random rows", 4_000_000, 200_000, 10, 1),
        ("long random rows", 100_000, 20_000, 400, 1),
        ("rows in runs of 8", 100_000, 200_000, 400, 8),
        ("wide", 200_000, 4_000_000, 200, 1),
    ] {
        let places = random(rows * per_row / run, 2);
        let values = random(rows * per_row, 3);
        let column = |k: usize| ((places[k / run].abs() * cols as f64) as usize + k % run) % cols;
        let entries = || {
            values
                .iter()
                .enumerate()
                .map(|(k, &value)| (k / per_row, column(k), value))
        };
        let single = Sparse::from_triplets(
            rows,
            cols,
            entries().map(|(i, j, value)| (i, j, value as f32)),
        )?;
        let times = [
            iteration(Sparse::from_triplets(rows, cols, entries())?)?,
            iteration(single.clone().widened())?,
            iteration(single)?,
        ];
        // An index of four bytes goes with each entry.
        let f32s = seconds_to_read(&[bytemuck::cast_slice(&values)]);
        print(
            &format!("sparse {rows} × {cols}, {name}"),
            times,
            [1.5 * f32s, f32s],
        );
    }
    Ok(())
}

fn dense<T: Real>(rows: usize, cols: usize, values: &[T], by_rows: bool) -> Result<Dense<'_, T>> {
    if by_rows {
        Dense::row_major(rows, cols, values)
    } else {
        Dense::column_major(rows, cols, values)
    }
}

/// The median milliseconds from one call of an observer to the next.
fn iteration<T: Real>(forward: impl LinearOperator<[T]>) -> Result<f64> {
    let truth: Vec<T> = random(forward.shape().cols, 4)
        .into_iter()
        .map(T::of)
        .collect();
    let mut y = vec![T::zero(); forward.shape().rows];
    forward.apply(&truth, &mut y)?;
    let problem = Problem::new(forward, Noise::std(T::one())?, Prior::std(T::one())?)?;
    let mut steps = Vec::new();
    for _ in 0..4 {
        let mut clock = Vec::new();
        let options = Options::new()
            .acceleration(Acceleration::None)
            .iteration_budget(8)
            .observer(|progress| {
                clock.push(1e3 * progress.elapsed.as_secs_f64());
                ControlFlow::Continue(())
            });
        problem.solve_with(&y, options)?;
        steps.extend(clock.windows(2).map(|pair| pair[1] - pair[0]));
    }
    steps.sort_by(f64::total_cmp);
    Ok(steps[steps.len() / 2])
}

fn print(name: &str, times: [f64; 3], [f64s, f32s]: [f64; 2]) {
    let cells = times
        .iter()
        .zip([f64s, f32s, f32s])
        .map(|(time, read)| format!("{time:.1} ({:.1})", time / read / 1e3));
    println!("{name}: {}", cells.collect::<Vec<_>>().join("; "));
}
