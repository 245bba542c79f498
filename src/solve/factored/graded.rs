//! GA in weights for which forming it loses nothing.
//!
//! Problem: each column of GA sums over all cells. Where one cell's signal is 10¹⁶ times another's,
//! rounding leaves nothing of the second, though the data may determine it well.
//! Method: rotate the weights, w = Qx, so that AQ is lower trapezoidal with the strongest cell first.
//! Column k of GAQ then holds no cell that is stronger than the k-th. The penalty ‖w‖ is unchanged.
//! Paper: Cox and Higham (1998), "Stability of Householder QR factorization for weighted least
//! squares problems".

use faer::{Mat, MatMut, Scale};

use crate::Result;
use crate::costs::GRADED_UP_TO;
use crate::direct::{HostMatrix, Weighted};
use crate::operator::{LinearOperator, Shape, to_matrix};
use crate::precondition::Hessian;
use crate::vector::{Vector, spread_of};

/// Signals that differ by less than this cost GA too few digits to matter.
const HARMLESS_SPREAD: f64 = 1e4;

pub(super) struct Graded {
    /// AQ.
    factor: Mat<f64>,
    /// Q.
    pub rotation: HostMatrix,
}

impl Graded {
    /// `None` if there is no need, or G and A are too large to form.
    pub fn new<V: Vector + ?Sized>(hessian: &Hessian<'_, V>) -> Result<Option<Self>> {
        let operators = hessian.operators;
        let (Some(factor), None) = (&operators.factor, operators.stds) else {
            return Ok(None);
        };
        let Shape { rows, cols: cells } = hessian.forward.shape();
        let weights = factor.shape().cols;
        if (cells + weights) as f64 * (rows + weights) as f64 > GRADED_UP_TO {
            return Ok(None);
        }
        let signals = hessian.signals()?;
        if spread_of(&signals) <= HARMLESS_SPREAD {
            return Ok(None);
        }
        let mut order: Vec<usize> = (0..cells).filter(|&cell| signals[cell] > 0.0).collect();
        order.sort_by(|&a, &b| signals[b].total_cmp(&signals[a]));

        // The identity below A takes the same reflections, and becomes Q. Flat columns stay as they are.
        let identity = Mat::<f64>::identity(weights, weights);
        let mut both = faer::concat![[to_matrix(factor, hessian.like)?], [identity]];
        let penalised: Vec<usize> = operators.penalised().collect();
        let mut part = Mat::from_fn(both.nrows(), penalised.len(), |i, k| {
            both[(i, penalised[k])]
        });
        triangulate(part.as_mut(), &order);
        for (k, &j) in penalised.iter().enumerate() {
            both.col_mut(j).copy_from(part.col(k));
        }
        Ok(Some(Self {
            factor: both.subrows(0, cells).to_owned(),
            rotation: HostMatrix(both.subrows(cells, weights).to_owned()),
        }))
    }

    /// GAQ, for the matrix G whose entries are known to ε times their `magnitudes`.
    pub fn observed(&self, forward: &Mat<f64>, magnitudes: &Mat<f64>) -> Weighted {
        let (cells, weights) = self.factor.shape();
        let lengths: Vec<f64> = self.factor.row_iter().map(|row| row.norm_l2()).collect();
        // A reflection rounds each entry in proportion to its whole row.
        let of_factor = Mat::from_fn(cells, weights, |i, k| {
            f64::from(self.factor[(i, k)] != 0.0) * lengths[i]
        });
        Weighted {
            magnitudes: Some(magnitudes * of_factor),
            ..Weighted::plain(forward * &self.factor)
        }
    }
}

/// Reflects the columns of `matrix` so that its rows in this `order` form a lower trapezoid.
fn triangulate(mut matrix: MatMut<'_, f64>, order: &[usize]) {
    let mut rank = 0;
    for &i in order {
        let whole = matrix.as_ref().row(i).norm_l2();
        let mut rest = matrix.as_mut().get_mut(.., rank..);
        let length = rest.as_ref().row(i).norm_l2();
        // A row that earlier ones span has only rounding left.
        if length <= 64.0 * f64::EPSILON * whole {
            rest.row_mut(i).fill(0.0);
            continue;
        }
        let mut normal = rest.as_ref().row(i) * Scale(1.0 / length);
        let sign = normal[0].signum();
        normal[0] += sign;
        let along = rest.as_ref() * normal.transpose() * Scale(1.0 / normal[0].abs());
        rest -= along * normal;
        rest.as_mut().row_mut(i).fill(0.0);
        rest[(i, 0)] = -sign * length;
        rank += 1;
    }
}
