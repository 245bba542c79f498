//! The norm of the inverse of a factored matrix, by the power method.

use faer::{Mat, MatMut};

use crate::vector::{Probes, Vector, length};

const STEPS: usize = 5;
/// After k steps the estimate of the norm is low by at most the (4k)th root of the start's squared
/// share in the top eigenvector. This factor allows for a share of 1e-12.
const SAFETY: f64 = 4.0;

/// A limit on ‖W·x‖/‖x‖_P over all x, for the diagonal W of `weights` and the P that `solve` inverts.
pub(crate) fn inverse_norm(solve: &dyn Fn(MatMut<'_, f64>), weights: &[f64]) -> f64 {
    inverse_norms(solve, [weights])[0]
}

/// The same for several W, which share their passes over the factor.
pub(crate) fn inverse_norms<const N: usize>(
    solve: &dyn Fn(MatMut<'_, f64>),
    weights: [&[f64]; N],
) -> [f64; N] {
    let weigh = |x: &mut Mat<f64>| {
        for (k, weights) in weights.iter().enumerate() {
            let column = x.col_as_slice_mut(k).iter_mut();
            column.zip(*weights).for_each(|(x, weight)| *x *= weight);
        }
    };
    let probe: Vec<f64> = Probes::new().host(weights[0].len());
    let mut x = Mat::from_fn(probe.len(), N, |i, _| probe[i]);
    for _ in 0..STEPS {
        for k in 0..N {
            let column = x.col_as_slice_mut(k);
            column.scale(1.0 / length(column));
        }
        weigh(&mut x);
        solve(x.as_mut());
        weigh(&mut x);
    }
    std::array::from_fn(|k| {
        let norm = SAFETY * length(x.col_as_slice(k)).sqrt();
        if norm.is_nan() { f64::INFINITY } else { norm }
    })
}
