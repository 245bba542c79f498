//! The norm of the inverse of a factored matrix, by the power method.

use faer::MatMut;

use crate::vector::{Probes, Vector, length};

const STEPS: usize = 5;
/// After k steps the estimate of the norm is low by at most the (4k)th root of the start's squared
/// share in the top eigenvector. This factor allows for a share of 1e-12.
const SAFETY: f64 = 4.0;

/// A limit on ‖W·x‖/‖x‖_P over all x, for the diagonal W of `weights` and the P that `solve` inverts.
pub(crate) fn inverse_norm(solve: &dyn Fn(MatMut<'_, f64>), weights: &[f64]) -> f64 {
    let order = weights.len();
    let weigh = |x: &mut [f64]| {
        x.iter_mut()
            .zip(weights)
            .for_each(|(x, weight)| *x *= weight)
    };
    let mut x: Vec<f64> = Probes::new().host(order);
    for _ in 0..STEPS {
        let size = length(&x);
        x.scale(1.0 / size);
        weigh(&mut x);
        solve(MatMut::from_column_major_slice_mut(&mut x, order, 1));
        weigh(&mut x);
    }
    let norm = SAFETY * length(&x).sqrt();
    if norm.is_nan() { f64::INFINITY } else { norm }
}
