//! faer's matrix-free LSMR as a peer, on [B; I]. The stacking is not timed.

use std::time::Instant;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::matrix_free::lsmr::{LsmrParams, lsmr, lsmr_scratch};
use faer::matrix_free::{BiLinOp, IdentityPrecond};
use faer::sparse::{SparseColMat, Triplet};
use faer::{Mat, Par};
use weightspace::Shape;

use crate::Figures;
use crate::workload::{Forward, Workload};

pub fn run(workload: &Workload, iterations: usize) -> (Figures, Vec<f64>) {
    let Shape { rows, cols } = workload.shape;
    let gain = workload.prior_std / workload.noise_std;
    match &workload.forward {
        Forward::Dense(values) => {
            let entry = |i: usize, j: usize| {
                if i < rows {
                    gain * values[i * cols + j]
                } else {
                    f64::from(i - rows == j)
                }
            };
            timed(
                Mat::from_fn(rows + cols, cols, entry).as_ref(),
                workload,
                iterations,
            )
        }
        Forward::Sparse(matrix) => {
            let entries = matrix
                .iter()
                .map(|(value, (i, j))| Triplet::new(i, j, gain * value));
            let entries: Vec<_> = entries
                .chain((0..cols as u32).map(|j| Triplet::new(rows as u32 + j, j, 1.0)))
                .collect();
            let stacked = SparseColMat::try_new_from_triplets(rows + cols, cols, &entries)
                .expect("valid indices");
            timed(stacked.as_ref(), workload, iterations)
        }
        Forward::Blur(_) => unreachable!("this peer runs on stored matrices"),
    }
}

fn timed(
    matrix: impl BiLinOp<f64> + Copy,
    workload: &Workload,
    max_iters: usize,
) -> (Figures, Vec<f64>) {
    let identity = IdentityPrecond {
        dim: matrix.ncols(),
    };
    let threads = if matrix.nrows() > 10_000 {
        Par::rayon(0)
    } else {
        Par::Seq
    };
    let data = Mat::from_fn(matrix.nrows(), 1, |i, _| {
        workload.ys[0]
            .get(i)
            .map_or(0.0, |y| y / workload.noise_std)
    });
    let began = Instant::now();
    let mut x = Mat::zeros(matrix.ncols(), 1);
    for _ in 0..workload.repeats {
        x.fill(0.0);
        // It needs more than it asks for.
        let mut memory = MemBuffer::new(lsmr_scratch(identity, matrix, 1, threads).array(2));
        let limits = LsmrParams {
            max_iters,
            abs_tolerance: 0.0,
            rel_tolerance: 0.0,
            ..Default::default()
        };
        // It ends by its iteration limit, which it calls an error.
        _ = lsmr(
            x.as_mut(),
            identity,
            matrix,
            data.as_ref(),
            limits,
            |_| {},
            threads,
            MemStack::new(&mut memory),
        );
    }
    (
        vec![("seconds", began.elapsed().as_secs_f64())],
        x.col_as_slice(0)
            .iter()
            .map(|w| workload.prior_std * w)
            .collect(),
    )
}
