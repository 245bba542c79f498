//! A factor A for a prior that is known by its covariance, so that the problem can be factored.
//!
//! With few unknowns it is a root of C. With few observations it is a root of the part of C that
//! they see: A = CGᵀX, where XᵀGCGᵀX = I, and the answer lies in its range.

use std::ops::Range;
use std::sync::Arc;

use faer::{Mat, concat};

use super::Allowance;
use super::objective::{Measured, Objective};
use super::tracked::Tracked;
use crate::Result;
use crate::costs;
use crate::direct::{HostMatrix, Root, SMALL_ORDER};
use crate::model::{LinearModel, covariance_of};
use crate::operator::matrices::times_matrix;
use crate::operator::{
    LinearOperator, Product, Transpose, diagonal_of, masked, to_matrix, work_of,
};
use crate::vector::{Vector, convert, epsilon, length};

/// Pivots above this, in standard deviations, are well clear of rounding.
const CLEAR_PIVOT: f64 = 1e-4;
/// The relative error of a covariance whose rounded entries had to be made semidefinite.
const CLIPPING_ERROR: f64 = 5e-7;

/// How AAᵀ stands to C.
#[derive(Clone, Copy)]
enum Fidelity {
    /// C has a clear rank, and A is its factor but for the rounding of each entry.
    Faithful,
    /// The eigenvalues of C run on into rounding, so that some true ones are missing.
    Truncated,
    /// C is indefinite, and its nearest semidefinite matrix is what is meant.
    Clipped,
}

pub(super) struct CovarianceFactor {
    /// The root, followed by a unit column for each flat cell.
    pub matrix: Arc<HostMatrix>,
    pub flat: Range<usize>,
    /// The relative error of its entries.
    pub rounding: f64,
    fidelity: Fidelity,
    /// Whether it is a root of all of C.
    pub is_whole: bool,
    /// About the prior std of each cell, which is zero for a flat one.
    stds: Vec<f64>,
}

impl CovarianceFactor {
    /// `None` if it would cost more than the `allowance`.
    pub(super) fn new<V: Vector + ?Sized>(
        model: &LinearModel<'_, V>,
        allowance: Allowance,
    ) -> Result<Option<Self>> {
        let forward = model.forward;
        let like = model.like;
        let rows = forward.shape().rows;
        let cells = forward.shape().cols;
        let by_cells = cells <= rows || cells as f64 <= allowance.sizes * SMALL_ORDER as f64;
        let order = if by_cells { cells } else { rows } as f64;
        let products =
            if by_cells { 1.0 } else { 2.0 } * order * (model.prior_work() + work_of(forward));
        if !allowance.covers(
            products + costs::of_pivoted_cholesky(order),
            8.0 * order * (4.0 * order + 3.0 * cells as f64),
        ) {
            return Ok(None);
        }

        let flat_cells: Vec<usize> = model
            .prior
            .layout
            .flat_blocks()
            .flat_map(|block| block.cells.clone())
            .collect();
        let mut kept = vec![1.0; cells];
        flat_cells.iter().for_each(|&cell| kept[cell] = 0.0);
        let whole = covariance_of(model)?.operator;
        let without_flat = masked(&whole, &convert(&kept), like)?;
        let covariance: &dyn LinearOperator<V> = if flat_cells.is_empty() {
            &whole
        } else {
            &without_flat
        };

        let spreading = Product::new(covariance, Transpose::new(forward))?;
        let signal = Product::new(forward, &spreading)?;
        let root = Root::new(&to_matrix(
            if by_cells { covariance } else { &signal },
            like,
        )?)?;
        let rounding = epsilon::<V>() / root.least_pivot.max(CLEAR_PIVOT);
        let fidelity = match root.least_pivot {
            _ if root.is_clipped => Fidelity::Clipped,
            CLEAR_PIVOT.. => Fidelity::Faithful,
            _ => Fidelity::Truncated,
        };
        let factor = if by_cells {
            root.into_matrix()
        } else {
            times_matrix(&spreading, root.dual_basis().as_ref(), like)?
        };

        let stds = match diagonal_of(&whole) {
            Some(variances) => variances
                .iter()
                .zip(&kept)
                .map(|(variance, kept)| kept * variance.max(0.0).sqrt())
                .collect(),
            None => factor.row_iter().map(|row| row.norm_l2()).collect(),
        };
        let flat = factor.ncols()..factor.ncols() + flat_cells.len();
        let units = Mat::from_fn(cells, flat_cells.len(), |i, k| {
            f64::from(i == flat_cells[k])
        });
        Ok(Some(Self {
            matrix: Arc::new(HostMatrix(concat![[factor, units]])),
            flat,
            rounding,
            fidelity,
            is_whole: by_cells,
            stds,
        }))
    }

    /// The relative error that C − AAᵀ makes in the `answer`, beyond the rounding of A. To first order,
    /// it acts as a change of the prior mean by (C − AAᵀ)·b.
    pub(super) fn neglected<V: Vector + ?Sized>(
        &self,
        covariance: &dyn LinearOperator<V>,
        objective: &Objective<'_, V>,
        answer: &Measured,
    ) -> Result<f64> {
        match self.fidelity {
            Fidelity::Faithful => return Ok(0.0),
            Fidelity::Clipped => return Ok(CLIPPING_ERROR.max(8.0 * epsilon::<V>())),
            Fidelity::Truncated => {}
        }
        let mut arithmetic = objective.arithmetic();
        let is_proper = |cell: usize| f64::from(self.stds[cell] > 0.0);
        let adjoint = Tracked::exact(answer.adjoint.clone(), 0).times(is_proper);
        let weights = objective.through_factor(&mut arithmetic, &adjoint, true)?;
        let by_factor = objective.through_factor(&mut arithmetic, &weights, false)?;
        let change = arithmetic
            .product(covariance, &adjoint, false)?
            .minus(&by_factor)
            .rounded();
        Ok(match self.length_in_stds(&change) {
            0.0 => f64::EPSILON,
            change => 2.0 * change / self.length_in_stds(&answer.increment),
        })
    }

    fn length_in_stds(&self, field: &[f64]) -> f64 {
        let standardised = field
            .iter()
            .zip(&self.stds)
            .map(|(entry, &std)| if std > 0.0 { entry / std } else { 0.0 });
        length(&standardised.collect::<Vec<_>>())
    }
}
