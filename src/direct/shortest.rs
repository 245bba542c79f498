//! The shortest x that minimises ‖b − Kx‖_M, for a dense K of any shape, rank and units.
//!
//! Elimination gives K = LU, where U holds the rank and the ill-conditioning, and L is so well
//! conditioned that its normal equations do no harm (Peters and Wilkinson, 1970). The same for Uᵀ
//! gives the shortest solution in the user's units. That is refined on the augmented system
//! [I K; KᵀM 0] in double-double (Björck, 1967), which keeps the digits that a large residual would cost.

use faer::{ColRef, Mat, MatMut, MatRef};

use super::elimination::{Echelon, eliminate};
use super::wide::{self, WIDE_EPSILON, Wide};
use super::{Fitted, HostMatrix, Lower, times, truncated};
use crate::Result;
use crate::vector::{Probes, Vector, length, power_of_two_near};

const MOST_REFINEMENTS: usize = 12;
/// A matrix with a null space whose pivots have lost this factor to cancellation may be ill-posed,
const ILL_POSED_FROM: f64 = 1e8;
/// and with this factor they run on into rounding, so that its rank is arbitrary.
const NO_GAP_FROM: f64 = 1e11;

/// Each projection on the rows gains about the digits of `f64`.
const PROJECTIONS: usize = 4;
/// Random errors of the data that are followed through to x.
const SAMPLES: usize = 4;

/// M·X, for an M with a diagonal near 1. The identity if absent.
pub(crate) type Correlation<'a> = Option<&'a dyn Fn(MatRef<'_, f64>) -> Result<Mat<f64>>>;

/// K = diag(`row_weights`)·`matrix`·diag(`column_weights`). Multiplying that out would round the
/// entries, and so break the exact dependencies among rows and columns.
pub(crate) struct Weighted {
    pub matrix: HostMatrix,
    pub row_weights: Vec<f64>,
    pub column_weights: Vec<f64>,
    /// Where the entries are not exact, each is known to ε times its entry here.
    pub magnitudes: Option<Mat<f64>>,
}

pub(crate) struct Shortest {
    pub weighted: Weighted,
    factors: Factors,
    /// Those of Uᵀ. Absent at full column rank.
    row_space: Option<Factors>,
}

struct Factors {
    lower: Mat<f64>,
    /// The Cholesky factor of LᵀML.
    normal: Lower,
    echelon: Echelon,
}

struct Refined {
    x: Vec<Wide>,
    /// b − Kx, before the last step.
    residual: Vec<f64>,
    /// The relative size of the last step.
    change: f64,
}

/// The right-hand side, before the row weights multiply it.
pub(crate) struct Target<'a> {
    pub data: &'a [Wide],
    /// About the error of each of its first entries.
    pub rounding: &'a [f64],
    /// Added to the right-hand side of the normal equations.
    pub rhs: Option<&'a [f64]>,
    pub correlation: Correlation<'a>,
    /// The rows that the correlation joins, and the relative error of its products.
    pub correlated_rows: usize,
    pub correlation_error: f64,
    /// Whether the matrix is known to have full row rank, so that no singular value is rounding.
    pub is_well_posed: bool,
}

impl<'a> Target<'a> {
    pub fn exact(data: &'a [Wide]) -> Self {
        Self {
            data,
            rounding: &[],
            rhs: None,
            correlation: None,
            correlated_rows: 0,
            correlation_error: 0.0,
            is_well_posed: false,
        }
    }

    fn weigh(&self, x: &[f64]) -> Result<Vec<f64>> {
        let weighted = self
            .correlation
            .map(|correlation| correlation(ColRef::from_slice(x).as_mat()))
            .transpose()?;
        Ok(weighted.map_or_else(|| x.to_vec(), |weighted| weighted.col_as_slice(0).to_vec()))
    }

    /// The same, which keeps every digit where M = I.
    fn weigh_wide(&self, x: &[Wide]) -> Result<Vec<Wide>> {
        Ok(match self.correlation {
            Some(_) => wide::widened(&self.weigh(&wide::rounded(x))?),
            None => x.to_vec(),
        })
    }
}

impl Weighted {
    /// An exact matrix, with no weights.
    pub fn plain(matrix: Mat<f64>) -> Self {
        Self {
            row_weights: vec![1.0; matrix.nrows()],
            column_weights: vec![1.0; matrix.ncols()],
            matrix: HostMatrix(matrix),
            magnitudes: None,
        }
    }

    fn weighted(&self, entry: impl Fn(usize, usize) -> f64) -> Mat<f64> {
        let weighted =
            |i: usize, j: usize| self.row_weights[i] * entry(i, j) * self.column_weights[j];
        Mat::from_fn(self.row_weights.len(), self.column_weights.len(), weighted)
    }

    /// The size of the terms whose rounding an entry holds.
    pub fn magnitude(&self, i: usize, j: usize) -> f64 {
        self.matrix.0[(i, j)].abs().max(
            self.magnitudes
                .as_ref()
                .map_or(0.0, |magnitudes| magnitudes[(i, j)]),
        )
    }

    /// K.
    pub fn multiplied_out(&self) -> Mat<f64> {
        self.weighted(|i, j| self.matrix.0[(i, j)])
    }

    fn times(&self, x: &[Wide], transposed: bool) -> Vec<Wide> {
        let rows = &self.row_weights;
        let columns = &self.column_weights;
        let (first, last) = if transposed {
            (rows, columns)
        } else {
            (columns, rows)
        };
        let x = wide::each_times(x, |k| first[k]);
        wide::each_times(
            &wide::product(&self.matrix, self.matrix.size(), &x, transposed),
            |k| last[k],
        )
    }
}

impl Factors {
    fn new(
        (lower, echelon): (Mat<f64>, Echelon),
        correlation: Correlation<'_>,
    ) -> Result<Option<Self>> {
        let weighted = correlation
            .map(|correlation| correlation(lower.as_ref()))
            .transpose()?;
        let normal = Lower::of(lower.transpose() * weighted.as_ref().unwrap_or(&lower));
        Ok(normal.map(|normal| Self {
            lower,
            normal,
            echelon,
        }))
    }

    /// (LᵀML)⁻¹·z.
    fn solve_normal(&self, mut z: Vec<f64>) -> Vec<f64> {
        self.normal.solve(MatMut::from_column_major_slice_mut(
            &mut z,
            self.echelon.rank(),
            1,
        ));
        z
    }

    /// For M = I, the shortest v with (LU)ᵀ·v = g.
    fn solve_transposed(&self, g: &[f64]) -> Vec<f64> {
        times(
            self.lower.as_ref(),
            &self.solve_normal(self.echelon.forward_substitute(g)),
        )
    }

    /// For M = I, the coordinates in L of the fit to b.
    fn coordinates(&self, b: &[f64]) -> Vec<f64> {
        self.solve_normal(times(self.lower.transpose(), b))
    }
}

impl Shortest {
    /// `None` if K overflows.
    pub fn new(weighted: Weighted, correlation: Correlation<'_>) -> Result<Option<Self>> {
        let magnitudes = weighted.weighted(|i, j| weighted.magnitude(i, j));
        let matrix = weighted.multiplied_out();
        if !matrix.is_all_finite() || !magnitudes.is_all_finite() {
            return Ok(None);
        }
        let Some(factors) = Factors::new(eliminate(matrix, magnitudes), correlation)? else {
            return Ok(None);
        };
        if factors.echelon.rank() == weighted.column_weights.len() {
            return Ok(Some(Self {
                weighted,
                factors,
                row_space: None,
            }));
        }
        let row_space = Factors::new(factors.echelon.eliminate_transpose(), None)?;
        Ok(row_space.map(|row_space| Self {
            weighted,
            factors,
            row_space: Some(row_space),
        }))
    }

    pub fn rank(&self) -> usize {
        self.factors.echelon.rank()
    }

    /// K†·b for M = I, unrefined.
    pub fn inverse_times(&self, b: &[f64]) -> Vec<f64> {
        self.shortest(self.factors.coordinates(b))
    }

    /// K†ᵀ·x for M = I.
    pub fn inverse_transpose_times(&self, x: &[f64]) -> Vec<f64> {
        let Some(row_space) = &self.row_space else {
            return self.factors.solve_transposed(x);
        };
        let z = row_space.echelon.back_substitute(row_space.coordinates(x));
        times(self.factors.lower.as_ref(), &self.factors.solve_normal(z))
    }

    /// The shortest x with U·x = z.
    fn shortest(&self, z: Vec<f64>) -> Vec<f64> {
        match &self.row_space {
            None => self.factors.echelon.back_substitute(z),
            Some(row_space) => row_space.solve_transposed(&z),
        }
    }

    pub fn fit(&self, target: &Target<'_>) -> Result<Fitted> {
        let b = wide::each_times(target.data, |i| self.weighted.row_weights[i]);
        let mut fitted = self.refined(&b, target)?;
        let cancellation = self.cancellation();
        let may_truncate = !target.is_well_posed && target.rhs.is_none();
        if may_truncate && self.row_space.is_some() && cancellation > ILL_POSED_FROM {
            let rank_is_arbitrary = cancellation > NO_GAP_FROM && self.rank() < b.len();
            let is_better = |other: &Fitted| {
                // One small singular value alone is a column in other units, and no spectrum that decays.
                let decays = other.rank + 2 <= self.rank();
                let lengths = [other, &fitted].map(|fit| length(&wide::rounded(&fit.x)));
                rank_is_arbitrary || decays && 2.0 * lengths[0] < lengths[1]
            };
            match truncated::fit(&self.weighted.multiplied_out(), &wide::rounded(&b))?
                .filter(is_better)
            {
                Some(shorter) => fitted = shorter,
                None if rank_is_arbitrary => fitted.error = fitted.error.max(1.0),
                None => {}
            }
        }
        Ok(fitted)
    }

    /// That of both eliminations. It is infinite if they disagree on the rank.
    fn cancellation(&self) -> f64 {
        let own = self.factors.echelon.cancellation;
        match &self.row_space {
            None => own,
            Some(row_space) if row_space.echelon.rank() < self.rank() => f64::INFINITY,
            Some(row_space) => own.max(row_space.echelon.cancellation),
        }
    }

    fn refined(&self, b: &[Wide], target: &Target<'_>) -> Result<Fitted> {
        // Products of the matrix with the residual stay within range if that is near 1.
        let unit = target
            .rhs
            .map_or_else(|| power_of_two_near(length(&wide::rounded(b))), |_| 1.0);
        let b = wide::each_times(b, |_| 1.0 / unit);
        let no_rhs = vec![0.0; self.weighted.column_weights.len()];
        let rhs = target.rhs.unwrap_or(&no_rhs);
        let (first, residual) = self.correction(&wide::rounded(&b), rhs, target)?;
        let size = self.scaled_length(&first);
        let incompatibility = if size > 0.0 {
            length(&residual) / size
        } else {
            0.0
        };

        // The error of the first solution, by the perturbation theory of least squares.
        let cancellation = self.cancellation();
        let unrefined = f64::EPSILON * cancellation * (1.0 + cancellation * incompatibility);
        // In Kᵀr, heavy rows that disagree can swamp the light ones, even in double-double. And the
        // rounding of inexact entries would undo the zeros that elimination has found.
        let swamping = WIDE_EPSILON * self.factors.echelon.pivot_ratio().powi(2) * incompatibility;
        let is_exact = self.weighted.magnitudes.is_none();
        let carries_residual = swamping <= unrefined && is_exact;

        let refine = |x: &[Wide], carries: bool| {
            self.refine(
                &b,
                rhs,
                target,
                x.to_vec(),
                carries.then_some(&residual[..]),
            )
        };
        let first = wide::widened(&first);
        let mut refined = refine(&first, carries_residual)?;
        let mut null_part = self.null_part(&refined.x, target)?;
        // Exact entries show the true row space, where the factors show only one near it.
        for _ in 0..PROJECTIONS {
            if !is_exact || self.relative(&null_part, &wide::rounded(&refined.x)) <= f64::EPSILON {
                break;
            }
            wide::add(&mut refined.x, -1.0, &wide::widened(&null_part));
            refined = refine(&refined.x, carries_residual)?;
            null_part = self.null_part(&refined.x, target)?;
        }
        let point = wide::rounded(&refined.x);

        // Refinement does not mend the entries.
        let left = match &self.row_space {
            _ if !carries_residual => unrefined,
            Some(_) => swamping + f64::EPSILON * cancellation,
            None => swamping,
        };
        let mut error = refined.change + 4.0 * left + f64::EPSILON;
        error += self.blur(&point, &refined.residual, target, unit)?;
        error += self.relative(&null_part, &point);
        // Elimination takes an inexact entry near rounding for zero. It may be none, so the answer
        // is held against the one for the entries as they stand.
        if !is_exact && self.rank() < b.len() && swamping < 1.0 {
            let mut difference = refine(&first, true)?.x;
            wide::add(&mut difference, -1.0, &refined.x);
            error += self.relative(&wide::rounded(&difference), &point);
        }
        Ok(Fitted {
            is_negligible: self.scaled_length(&point)
                <= 64.0 * f64::EPSILON * length(&wide::rounded(&b)),
            x: wide::each_times(&refined.x, |_| unit),
            error,
            rank: self.rank(),
            is_truncated: false,
        })
    }

    /// Refines `x`: on the augmented system if its residual is `carried`, and else on Kx = b.
    fn refine(
        &self,
        b: &[Wide],
        rhs: &[f64],
        target: &Target<'_>,
        mut x: Vec<Wide>,
        carried: Option<&[f64]>,
    ) -> Result<Refined> {
        let mut r = carried.map(wide::widened);
        let mut residual = Vec::new();
        let mut change = f64::INFINITY;
        for _ in 0..MOST_REFINEMENTS {
            let mut unmet = b.to_vec();
            wide::add(&mut unmet, -1.0, &self.weighted.times(&x, false));
            residual = wide::rounded(&unmet);
            let mut gradient = wide::widened(rhs);
            if let Some(r) = &r {
                wide::add(&mut unmet, -1.0, r);
                let weighted = target.weigh_wide(r)?;
                wide::add(&mut gradient, 1.0, &self.weighted.times(&weighted, true));
            }
            let (x_step, r_step) =
                self.correction(&wide::rounded(&unmet), &wide::rounded(&gradient), target)?;
            wide::add(&mut x, 1.0, &wide::widened(&x_step));
            if let Some(r) = &mut r {
                wide::add(r, 1.0, &wide::widened(&r_step));
            }
            change = self.relative(&x_step, &wide::rounded(&x));
            if change <= f64::EPSILON {
                break;
            }
        }
        Ok(Refined {
            x,
            residual,
            change,
        })
    }

    /// What is left of `x` when combinations Kᵀλ of the rows are taken off. The shortest x leaves nothing.
    fn null_part(&self, x: &[Wide], target: &Target<'_>) -> Result<Vec<f64>> {
        if self.row_space.is_none() {
            return Ok(vec![0.0; x.len()]);
        }
        let Weighted {
            row_weights,
            column_weights,
            ..
        } = &self.weighted;
        let mut rest = x.to_vec();
        let mut gross = vec![0.0; row_weights.len()];
        for _ in 0..PROJECTIONS {
            let lambda = target.weigh(&self.inverse_transpose_times(&wide::rounded(&rest)))?;
            let combination = self.weighted.times(&wide::widened(&lambda), true);
            wide::add(&mut rest, -1.0, &combination);
            for ((gross, lambda), weight) in gross.iter_mut().zip(&lambda).zip(row_weights) {
                *gross += (lambda * weight).abs();
            }
        }
        let mut rest = wide::rounded(&rest);
        for (j, (entry, weight)) in rest.iter_mut().zip(column_weights).enumerate() {
            let terms = (0..gross.len()).map(|i| gross[i] * self.weighted.magnitude(i, j));
            if entry.abs() <= 16.0 * WIDE_EPSILON * weight * terms.sum::<f64>() {
                *entry = 0.0;
            }
        }
        Ok(rest)
    }

    /// The relative change of `x` that the errors of the data, the entries and the weights can make.
    fn blur(&self, x: &[f64], residual: &[f64], target: &Target<'_>, unit: f64) -> Result<f64> {
        let Weighted {
            row_weights,
            column_weights,
            ..
        } = &self.weighted;
        let correlated = &residual[..target.correlated_rows];
        let in_correlation = target.correlation_error * correlated.max_abs()?;
        let entry_rounding = if self.weighted.magnitudes.is_some() {
            f64::EPSILON
        } else {
            WIDE_EPSILON
        };
        let mut sizes: Vec<f64> = residual
            .iter()
            .map(|residual| f64::EPSILON * residual.abs())
            .collect();
        for (j, (x, weight)) in x.iter().zip(column_weights).enumerate() {
            let term =
                |i: usize| row_weights[i] * self.weighted.magnitude(i, j) * (weight * x).abs();
            sizes
                .iter_mut()
                .enumerate()
                .for_each(|(i, size)| *size = size.max(entry_rounding * term(i)));
        }
        sizes[..correlated.len()]
            .iter_mut()
            .for_each(|size| *size += in_correlation);
        for ((size, rounding), weight) in sizes.iter_mut().zip(target.rounding).zip(row_weights) {
            *size += weight * rounding.abs() / unit;
        }
        let mut probes = Probes::new();
        let mut worst = 0.0f64;
        for _ in 0..SAMPLES {
            let error: Vec<f64> = probes
                .host::<f64>(sizes.len())
                .iter()
                .zip(&sizes)
                .map(|(probe, size)| probe * size)
                .collect();
            worst = worst
                .max(self.relative(&self.correction(&error, &vec![0.0; x.len()], target)?.0, x));
        }
        Ok(2.0 * worst)
    }

    /// The x and r with r + Kx = `unmet` and KᵀMr = −`gradient`.
    fn correction(
        &self,
        unmet: &[f64],
        gradient: &[f64],
        target: &Target<'_>,
    ) -> Result<(Vec<f64>, Vec<f64>)> {
        let Factors { lower, echelon, .. } = &self.factors;
        let mut z = times(lower.transpose(), &target.weigh(unmet)?);
        z.axpby(1.0, &echelon.forward_substitute(gradient), 1.0);
        let z = self.factors.solve_normal(z);
        let mut residual = times(lower.as_ref(), &z);
        residual.axpby(1.0, unmet, -1.0);
        Ok((self.shortest(z), residual))
    }

    /// The length of `x` in units that make the columns of K alike.
    fn scaled_length(&self, x: &[f64]) -> f64 {
        length(
            &x.iter()
                .zip(&self.factors.echelon.units)
                .map(|(x, unit)| x * unit)
                .collect::<Vec<_>>(),
        )
    }

    /// The size of `step` beside `x`, in the user's units or the scaled ones, whichever is more.
    fn relative(&self, step: &[f64], x: &[f64]) -> f64 {
        match length(step) {
            0.0 => 0.0,
            own if own.is_finite() => {
                (own / length(x)).max(self.scaled_length(step) / self.scaled_length(x))
            }
            _ => f64::INFINITY,
        }
    }
}
