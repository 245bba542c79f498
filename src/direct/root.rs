//! A factor of a small semidefinite matrix, from its eigenvectors.

use faer::{Mat, Side};

use super::symmetric::inverse_scale;
use super::{failed, times};
use crate::Result;
use crate::operator::{OnHost, Shape};

/// C = AAᵀ with A = S·V·√Λ of full column rank, where V·Λ·Vᵀ is C scaled to a unit diagonal.
pub(crate) struct Root {
    scale: Vec<f64>,
    vectors: Mat<f64>,
    roots: Vec<f64>,
}

impl Root {
    /// Drops the eigenvalues that entries rounded to `epsilon` cannot tell from zero.
    pub fn new(matrix: &Mat<f64>, epsilon: f64) -> Result<Self> {
        let n = matrix.nrows();
        if n == 0 {
            return Ok(Self { scale: Vec::new(), vectors: Mat::new(), roots: Vec::new() });
        }
        let scale: Vec<f64> = (0..n).map(|i| matrix[(i, i)].max(0.0).sqrt()).collect();
        let inverse = inverse_scale(&scale);
        let scaled = Mat::from_fn(n, n, |i, j| matrix[(i, j)] * inverse[i] * inverse[j]);
        let eigen = scaled.self_adjoint_eigen(Side::Lower).map_err(|e| failed("eigendecomposition", e))?;
        let values: Vec<f64> = eigen.S().column_vector().iter().copied().collect();
        let cutoff = values.last().unwrap_or(&0.0) * (4.0 * epsilon).max(4.0 * n as f64 * f64::EPSILON);
        let dropped = values.partition_point(|&value| value <= cutoff);
        let roots = values[dropped..].iter().map(|value| value.sqrt()).collect();
        Ok(Self { scale, vectors: eigen.U().subcols(dropped, n - dropped).to_owned(), roots })
    }

    /// The diagonal of S.
    pub fn scale(&self) -> &[f64] {
        &self.scale
    }

    /// A, as an operator.
    pub fn factor(&self) -> OnHost<impl Fn(Vec<f64>, bool) -> Vec<f64>> {
        let product = |x: Vec<f64>, transposed| {
            if transposed {
                each_times(times(self.vectors.transpose(), &each_times(x, &self.scale)), &self.roots)
            } else {
                each_times(times(self.vectors.as_ref(), &each_times(x, &self.roots)), &self.scale)
            }
        };
        OnHost { shape: Shape::new(self.scale.len(), self.roots.len()), product }
    }

    /// The w for which A·w is nearest to `x`, in units of S.
    pub fn weights_of(&self, x: Vec<f64>) -> Vec<f64> {
        let along = times(self.vectors.transpose(), &each_times(x, &inverse_scale(&self.scale)));
        each_times(along, &inverse_scale(&self.roots))
    }
}

fn each_times(mut x: Vec<f64>, factors: &[f64]) -> Vec<f64> {
    x.iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
    x
}
