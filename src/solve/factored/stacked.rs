//! The problem as one dense least-squares matrix, for Gaussian elimination.
//!
//! That is [Σ^(−½)GA; L], with a root L of the penalty. For a unit penalty and few observations it
//! is [Σ^(−½)GA, I], whose shortest solution is w followed by the whitened residual.

use faer::{ColRef, Mat, MatRef, concat};

use super::formed::formed;
use super::graded::Graded;
use super::objective::RightHandSide;
use crate::Result;
use crate::direct::wide;
use crate::direct::{Fitted, HostMatrix, Root, Shortest, Target, Weighted, times};
use crate::krylov::{Penalty, Weighting};
use crate::operator::matrices::{scaled_rows, times_matrix};
use crate::operator::{Shape, to_matrix};
use crate::precondition::Hessian;
use crate::vector::{Real, Vector};

/// In the wide form, the least factor by which a flat column outweighs all others. Its share of the
/// solution's length, and so its penalty, is then far below rounding.
const FLAT_WEIGHT: f64 = 1e20;

pub(super) struct Stacked {
    factored: Shortest,
    /// For correlated noise: in the wide form, W with WᵀW = M; in the other, about the roots of M's diagonal.
    whitener: Option<HostMatrix>,
    row_roots: Option<Vec<f64>>,
    /// In the wide form, x is this times the first part of the solution.
    wide_units: Option<Vec<f64>>,
    /// The weights are this times x, if they were graded.
    rotation: Option<HostMatrix>,
}

impl Stacked {
    /// The shape of the matrix, which is at most this in the `wide` form.
    pub fn shape<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, wide: bool) -> Shape {
        let Shape { rows, cols } = hessian.operators.local.shape();
        match hessian.operators.penalty() {
            _ if wide => Shape::new(rows, cols + rows),
            Penalty::None => Shape::new(rows, cols),
            Penalty::Regulariser(l) => Shape::new(rows + l.shape().rows, cols),
            _ => Shape::new(rows + cols, cols),
        }
    }

    /// `None` if the matrix overflows.
    pub fn new<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, wide: bool) -> Result<Option<Self>> {
        let operators = hessian.operators;
        if operators.stored.entries().is_none() {
            hessian.count_pairs(operators.local.shape().rows.min(hessian.order()) / 2 + 1);
        }
        let graded = Graded::new(hessian)?;
        let mut fit = match &graded {
            Some(graded) => {
                let forward = formed(hessian.forward, hessian.like)?;
                graded.observed(&forward.matrix.0, &magnitudes_of(&forward))
            }
            None => formed(&operators.stored, hessian.like)?,
        };
        let gain = hessian.scale / operators.scalar;
        for j in 0..hessian.order() {
            match operators.scalar * operators.stds.map_or(1.0, |stds| stds.at(j).as_f64()) {
                0.0 => fit.matrix.0.col_mut(j).fill(0.0),
                std => fit.column_weights[j] = std,
            }
        }
        let mut whitener = None;
        let mut row_roots = None;
        match hessian.weighting {
            Weighting::Diagonal(_) => fit.row_weights = hessian.row_roots()?,
            Weighting::Full(..) if !wide => {
                fit.row_weights = row_roots.insert(hessian.row_roots()?).clone();
            }
            Weighting::Full(precision, _) => {
                let root = Root::new(&to_matrix(precision, hessian.like)?)?.into_matrix();
                fit = whitened(
                    &whitener.insert(HostMatrix(root.transpose().to_owned())).0,
                    fit,
                );
            }
        }
        fit.row_weights
            .iter_mut()
            .for_each(|weight| *weight *= gain);

        let mut wide_units = None;
        let whole = if wide {
            let units = flat_units(hessian, &fit);
            beside_identity(fit, wide_units.insert(units))
        } else {
            let penalty = penalty_rows(hessian, &fit.column_weights)?;
            above(fit, penalty)
        };
        let correlation = row_roots
            .as_ref()
            .map(|roots| move |x: MatRef<'_, f64>| correlated(hessian, roots, x));
        let factored = Shortest::new(
            whole,
            correlation.as_ref().map(|correlation| correlation as _),
        )?;
        Ok(factored.map(|factored| Self {
            factored,
            whitener,
            row_roots,
            wide_units,
            rotation: graded.map(|graded| graded.rotation),
        }))
    }

    pub fn is_wide(&self) -> bool {
        self.wide_units.is_some()
    }

    /// The fit, with the rank of H if that was found to be singular. `None` for a right-hand side of its own in the wide form.
    /// Products with the noise's weighting have the relative error `weighting_error`.
    pub fn fit<V: Vector + ?Sized>(
        &self,
        hessian: &Hessian<'_, V>,
        data: &RightHandSide,
        weighting_error: f64,
    ) -> Result<Option<(Fitted, Option<usize>)>> {
        if data.rhs.is_some() && self.is_wide() {
            return Ok(None);
        }
        let mut b = match &self.whitener {
            Some(whitener) => wide::product(whitener, whitener.size(), &data.innovation, false),
            None => data.innovation.clone(),
        };
        let shape = self.factored.weighted.matrix.size();
        b.resize(shape.rows, 0.0.into());
        let whitened_rounding = self
            .whitener
            .as_ref()
            .filter(|_| !data.rounding.is_empty())
            .map(|whitener| times(whitener.0.as_ref(), &data.rounding));
        let correlation = self
            .row_roots
            .as_ref()
            .map(|roots| move |x: MatRef<'_, f64>| correlated(hessian, roots, x));
        let rhs = match (&self.rotation, &data.rhs) {
            (Some(rotation), Some(rhs)) => Some(times(rotation.0.transpose(), rhs)),
            (_, rhs) => rhs.clone(),
        };
        let mut fitted = self.factored.fit(&Target {
            data: &b,
            rounding: whitened_rounding.as_ref().unwrap_or(&data.rounding),
            rhs: rhs.as_deref(),
            correlation: correlation.as_ref().map(|correlation| correlation as _),
            correlated_rows: self.row_roots.as_ref().map_or(0, Vec::len),
            correlation_error: weighting_error,
            is_well_posed: self.wide_units.is_some(),
        })?;
        let rank = Some(fitted.rank).filter(|&rank| rank < shape.cols && self.wide_units.is_none());
        if let Some(units) = &self.wide_units {
            fitted.x = wide::each_times(&fitted.x[..units.len()], |j| units[j]);
        }
        if let Some(rotation) = &self.rotation {
            fitted.x = wide::product(rotation, rotation.size(), &fitted.x, false);
        }
        Ok(Some((fitted, rank)))
    }
}

/// `x` with its first rows times the noise's weighting M, once that is scaled to a unit diagonal.
fn correlated<V: Vector + ?Sized>(
    hessian: &Hessian<'_, V>,
    roots: &[f64],
    x: MatRef<'_, f64>,
) -> Result<Mat<f64>> {
    let mut result = x.to_owned();
    if let Weighting::Full(precision, _) = hessian.weighting {
        let inverse: Vec<f64> = roots
            .iter()
            .map(|&root| if root > 0.0 { 1.0 / root } else { 0.0 })
            .collect();
        let observed = scaled_rows(x.subrows(0, roots.len()).to_owned(), &inverse);
        let weighted = scaled_rows(
            times_matrix(precision, observed.as_ref(), hessian.like)?,
            &inverse,
        );
        result.subrows_mut(0, roots.len()).copy_from(weighted);
    }
    Ok(result)
}

fn absolute(matrix: &Mat<f64>) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)].abs())
}

fn magnitudes_of(weighted: &Weighted) -> Mat<f64> {
    Mat::from_fn(
        weighted.row_weights.len(),
        weighted.column_weights.len(),
        |i, j| weighted.magnitude(i, j),
    )
}

fn whitened(whitener: &Mat<f64>, fit: Weighted) -> Weighted {
    Weighted {
        matrix: HostMatrix(whitener * &fit.matrix.0),
        row_weights: vec![1.0; whitener.nrows()],
        magnitudes: Some(absolute(whitener) * magnitudes_of(&fit)),
        column_weights: fit.column_weights,
    }
}

/// Rows whose squares are the penalty, once the `column_weights` have multiplied them.
fn penalty_rows<V: Vector + ?Sized>(
    hessian: &Hessian<'_, V>,
    column_weights: &[f64],
) -> Result<Weighted> {
    Ok(match hessian.operators.penalty() {
        Penalty::Regulariser(l) => formed(l, hessian.like)?,
        Penalty::Precision(q) => {
            let root = Root::new(&to_matrix(q, hessian.like)?)?;
            // A root's entries are rounded in proportion to the diagonal, however small they are.
            let scale = ColRef::from_slice(root.scale()).transpose().to_owned();
            let rows = root.into_matrix().transpose().to_owned();
            let magnitudes = Mat::from_fn(rows.nrows(), rows.ncols(), |i, j| {
                if rows[(i, j)] == 0.0 { 0.0 } else { scale[j] }
            });
            Weighted {
                magnitudes: Some(magnitudes),
                ..Weighted::plain(rows)
            }
        }
        _ => {
            let penalised: Vec<usize> = hessian.operators.penalised().collect();
            let rows = Mat::from_fn(penalised.len(), hessian.order(), |i, j| {
                f64::from(penalised[i] == j)
            });
            Weighted {
                row_weights: penalised.iter().map(|&j| 1.0 / column_weights[j]).collect(),
                ..Weighted::plain(rows)
            }
        }
    })
}

fn above(fit: Weighted, penalty: Weighted) -> Weighted {
    if penalty.row_weights.is_empty() {
        return fit;
    }
    let is_exact = fit.magnitudes.is_none() && penalty.magnitudes.is_none();
    Weighted {
        magnitudes: (!is_exact).then(|| concat![[magnitudes_of(&fit)], [magnitudes_of(&penalty)]]),
        matrix: HostMatrix(concat![[fit.matrix.0], [penalty.matrix.0]]),
        row_weights: [fit.row_weights, penalty.row_weights].concat(),
        column_weights: fit.column_weights,
    }
}

/// The unit of each unknown in the wide form: 1, but for the flat ones.
fn flat_units<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, fit: &Weighted) -> Vec<f64> {
    let lengths: Vec<f64> = fit
        .multiplied_out()
        .col_iter()
        .map(|column| column.norm_max())
        .collect();
    let flat = || hessian.operators.flat.iter().cloned().flatten();
    let longest = lengths.iter().fold(1.0, |most, &length| length.max(most));
    let shortest_flat = flat()
        .map(|j| lengths[j])
        .filter(|&length| length > 0.0)
        .fold(longest, f64::min);
    let mut units = vec![1.0; lengths.len()];
    flat().for_each(|j| units[j] = FLAT_WEIGHT * longest / shortest_flat);
    units
}

fn beside_identity(fit: Weighted, units: &[f64]) -> Weighted {
    let rows = fit.row_weights.len();
    let identity = Mat::<f64>::identity(rows, rows);
    let of_unknowns = fit
        .column_weights
        .iter()
        .zip(units)
        .map(|(weight, unit)| weight * unit);
    let of_residuals = fit
        .row_weights
        .iter()
        .map(|&weight| if weight > 0.0 { 1.0 / weight } else { 0.0 });
    Weighted {
        column_weights: of_unknowns.chain(of_residuals).collect(),
        magnitudes: fit
            .magnitudes
            .map(|magnitudes| concat![[magnitudes, identity]]),
        matrix: HostMatrix(concat![[fit.matrix.0, identity]]),
        row_weights: fit.row_weights,
    }
}
