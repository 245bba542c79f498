//! The core of Woodbury's formula for independent noise with a low-rank part.

use std::sync::Arc;

use crate::Result;
use crate::direct::Lower;
use crate::error::{ensure, fail};
use crate::operator::{LinearOperator, Product, Transpose, Weights, to_matrix};
use crate::vector::{Vector, epsilon};

/// The most columns of a low-rank part: its core is a dense square of this order.
const MOST_LOW_RANK_COLUMNS: usize = 10_000;

/// The factor of I + AᵀDA, for Σ = D⁻¹ + AAᵀ in units of the deviations. An explicit inverse would
/// square the rounding error where A is rank-deficient.
#[derive(Clone)]
pub(super) struct LowRankCore {
    pub llt: Arc<Lower>,
    pub condition: f64,
}

impl LowRankCore {
    pub fn new<V: Vector + ?Sized>(
        factor: &dyn LinearOperator<V>,
        diagonal: &Weights<V>,
        unit: f64,
        like: &V,
    ) -> Result<Self> {
        let columns = factor.shape().cols;
        ensure!(
            columns <= MOST_LOW_RANK_COLUMNS,
            Unsupported,
            "the noise factor has {columns} columns, above the limit of {MOST_LOW_RANK_COLUMNS}; give Σ by its products"
        );
        let factor = crate::operator::Scaled::new(1.0 / unit, factor)?;
        let gram = Product::new(Transpose::new(&factor), Product::new(diagonal, &factor)?)?;
        let mut core = to_matrix(&gram, like)?;
        (0..columns).for_each(|j| core[(j, j)] += 1.0);
        let condition = core.row_iter().map(|row| row.norm_l1()).fold(1.0, f64::max);
        match Lower::of(core) {
            Some(llt) if condition * epsilon::<V>() < 0.01 => Ok(Self {
                llt: Arc::new(llt),
                condition,
            }),
            _ => fail!(
                NotPositive,
                "the noise covariance is singular to rounding: its std is too small beside its low-rank part"
            ),
        }
    }
}
