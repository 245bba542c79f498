//! The shortest answer of a large, sparse, singular problem, such as one with fixed effects.
//!
//! Problem: with no prior, H = BᵀB has a null space, and so no Cholesky factor.
//! Method: iterated Tikhonov regularisation. Steps with a factor of P = H + δI converge by
//! ρ = δ/(λ + δ) each, for the least eigenvalue λ that is not zero. The powers of δP⁻¹ project on the
//! null space, which takes out what rounding has put there.
//! Paper: Riley (1955), "Solving systems of linear equations with a positive definite, symmetric,
//! but possibly ill-conditioned matrix".

use faer::{ColRef, Mat, MatRef, Scale};

use super::Allowance;
use super::objective::{Objective, RightHandSide};
use crate::Result;
use crate::costs;
use crate::direct::{Fitted, SparseLower, wide};
use crate::krylov::{Conditioning, Penalty};
use crate::operator::is_dense;
use crate::operator::matrices::{scaled_rows, times_matrix};
use crate::precondition::{Hessian, sparse_matrix};
use crate::vector::{Probes, Vector, epsilon, spread_of};

/// δ as a share of ‖H‖: a few hundred roundings, so that the factor exists and keeps two digits.
const SHIFT: f64 = 1e-13;
/// The shift treats all unknowns alike, so the diagonal of H may vary by no more than this.
const MILD_DIAGONAL: f64 = 1e6;
const SLOWEST_RATE: f64 = 0.02;
/// The power of δP⁻¹ that is taken for the projection.
const PROJECTIONS: i32 = 4;
const PROBES: usize = 2;
const MOST_STEPS: usize = 12;

pub(super) struct Shifted {
    lower: SparseLower<f64>,
    /// δ.
    shift: f64,
    /// About ρ, and rather more.
    rate: f64,
}

impl Shifted {
    /// `None` if it is beyond the `allowance`, or H has eigenvalues that are neither zero nor well above δ.
    pub fn new<V: Vector + ?Sized>(
        hessian: &Hessian<'_, V>,
        allowance: Allowance,
    ) -> Result<Option<Self>> {
        let operators = hessian.operators;
        let serves = matches!(operators.penalty(), Penalty::None)
            && !is_dense(&operators.stored)
            && epsilon::<V>() == f64::EPSILON;
        let upper = serves.then(|| sparse_matrix(hessian, allowance.work, allowance.bytes));
        let upper = upper.transpose()?.flatten();
        let Some(mut upper) = upper.filter(|upper| spread_of(&upper.diagonal) <= MILD_DIAGONAL)
        else {
            return Ok(None);
        };
        let shift = SHIFT * upper.norm(|_| 1.0);
        upper.raise_diagonal(shift);
        let lower = upper
            .analysed(allowance.bytes)
            .filter(|analysed| allowance.covers(costs::of_sparse_factor(analysed.work()), 0.0))
            .and_then(|analysed| analysed.factor());
        let Some(lower) = lower.filter(|_| shift.is_normal()) else {
            return Ok(None);
        };
        let mut shifted = Self {
            lower,
            shift,
            rate: 1.0,
        };
        shifted.rate = shifted.measured_rate(hessian)?;
        Ok((shifted.rate <= SLOWEST_RATE).then_some(shifted))
    }

    fn solve(&self, mut x: Mat<f64>) -> Mat<f64> {
        self.lower.solve(x.as_mut());
        x
    }

    /// Takes random vectors to the null space. The rate is 1 if B does not vanish on what is left.
    fn measured_rate<V: Vector + ?Sized>(&self, hessian: &Hessian<'_, V>) -> Result<f64> {
        let order = hessian.order();
        let signs: Vec<f64> = Probes::new().host(order * PROBES);
        let mut rest = MatRef::from_column_major_slice(&signs, order, PROBES).to_owned();
        let roots = hessian.row_roots()?;
        let image = |x: &Mat<f64>| -> Result<Mat<f64>> {
            let image = times_matrix(&hessian.operators.local, x.as_ref(), hessian.like)?;
            Ok(scaled_rows(image, &roots) * Scale(hessian.scale))
        };
        let first = image(&rest)?;
        let rounding = 100.0 * f64::EPSILON * (self.shift / SHIFT).sqrt();
        let mut rate = 1.0;
        for count in 1..=MOST_STEPS {
            let step = self.solve(hessian.fit(rest.as_ref())?);
            rest -= &step;
            if count == 1 {
                continue;
            }
            // A probe has about 1 of each eigenvector, and the first step leaves ρ of the slowest.
            if count == 2 {
                rate = 10.0 * step.norm_l2();
            }
            let left = image(&rest)?;
            if rate > SLOWEST_RATE || left.norm_l2() <= rounding * rest.norm_l2().max(1.0) {
                // A row of little weight can see a direction that the norm does not show.
                let is_seen = (0..left.nrows())
                    .any(|i| left.row(i).norm_max() > 1e-6 * first.row(i).norm_max());
                return Ok(if is_seen { 1.0 } else { rate });
            }
        }
        Ok(1.0)
    }

    /// The shortest fit to `data`, whose rounding has this length in noise standard deviations.
    pub fn fit<V: Vector + ?Sized>(
        &self,
        objective: &Objective<'_, V>,
        data: &RightHandSide,
        data_rounding: f64,
    ) -> Result<Fitted> {
        let mut x = Mat::<f64>::zeros(objective.hessian.order(), 1);
        let mut residual = 0.0;
        let mut change = f64::INFINITY;
        for _ in 0..MOST_STEPS {
            let measured = objective.measure(data, &wide::widened(x.col_as_slice(0)), 0)?;
            residual = measured.misfit.sqrt();
            let gradient = measured.gradient.rounded();
            let step = self.solve(ColRef::from_slice(&gradient).as_mat().to_owned());
            x += &step;
            let null = self.null_part(&objective.hessian, &x)?;
            x -= &null;
            let before = std::mem::replace(&mut change, step.norm_l2() + null.norm_l2());
            if change <= 1e-9 * x.norm_l2() || change > before / 2.0 {
                break;
            }
        }
        let size = x.norm_l2();
        let conditioning = Conditioning {
            largest: self.shift / SHIFT,
            inverse: self.rate.max(SHIFT) / self.shift,
        };
        let by_rounding = conditioning.error(f64::EPSILON, residual, size)
            + conditioning.inverse.sqrt() * data_rounding;
        let error = change + by_rounding;
        Ok(Fitted {
            x: wide::widened(x.col_as_slice(0)),
            error: error / size.max(f64::MIN_POSITIVE) + self.rate.powi(PROJECTIONS),
            is_negligible: conditioning.largest.sqrt() * size <= 64.0 * f64::EPSILON * residual,
            rank: x.nrows(),
            is_truncated: false,
        })
    }

    fn null_part<V: Vector + ?Sized>(
        &self,
        hessian: &Hessian<'_, V>,
        x: &Mat<f64>,
    ) -> Result<Mat<f64>> {
        // This is δP⁻¹x too. A product with Bᵀ has no null part, whatever the error of the factor.
        let mut null = x - hessian.fit(self.solve(x.clone()).as_ref())?;
        for _ in 1..PROJECTIONS {
            null = self.solve(null) * Scale(self.shift);
        }
        Ok(null)
    }
}
