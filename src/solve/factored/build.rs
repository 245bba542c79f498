//! Which factorisation of H to make, within what a solve can afford.

use std::sync::Arc;

use super::Allowance;
use super::certified::{Certified, Uncertified};
use super::objective::Objective;
use super::stacked::Stacked;
use crate::Result;
use crate::costs::{self, WIDE_FROM};
use crate::direct::wide::Wide;
use crate::direct::{Analysed, Precision, Upper};
use crate::krylov::{Penalty, Weighting};
use crate::operator::is_dense;
use crate::operator::{Entries, Shape, Terms};
use crate::precondition::{DenseFactor, Hessian, sparse_matrix};
use crate::vector::Vector;

/// The relative error asked of a dense factor, which then gains three digits in each Newton step.
const DENSE_TOLERANCE: f64 = 1e-3;

/// The cheapest Cholesky factor that is accurate enough to bound errors with.
pub(super) fn cholesky<V: Vector + ?Sized>(
    objective: &Objective<'_, V>,
    allowance: Allowance,
) -> Result<Option<Certified>> {
    let hessian = &objective.hessian;
    let shape = hessian.operators.local.shape();
    if shape.rows < shape.cols && matches!(hessian.operators.penalty(), Penalty::None) {
        return Ok(None);
    }
    let certified = |factor: Option<Uncertified>| match factor {
        Some(factor) => Certified::new(factor, objective),
        None => Ok(None),
    };
    // The second pass of the dense factorisation needs a root of the penalty to gain anything.
    let by_entries = !is_dense(&hessian.operators.stored)
        || matches!(hessian.operators.penalty(), Penalty::Precision(_));
    let upper = by_entries
        .then(|| sparse_matrix::<f64, V>(hessian, allowance.work, allowance.bytes))
        .transpose()?
        .flatten();
    if let Some(ordered) = upper.and_then(|upper| Ordered::new(upper, allowance)) {
        let in_double_double = costs::of_sparse_factor(Wide::COST * ordered.analysed.work());
        if let Some(factor) = certified(ordered.factor())? {
            return Ok(Some(factor));
        }
        if allowance.covers(in_double_double, 0.0) {
            let upper = sparse_matrix::<Wide, V>(hessian, allowance.work, allowance.bytes)?;
            let ordered = upper.and_then(|upper| Ordered::new(upper, allowance));
            if let Some(factor) = certified(ordered.and_then(Ordered::factor))? {
                return Ok(Some(factor));
            }
        }
    }
    certified(dense(hessian, allowance)?)
}

/// The factor of a prior's precision Q, which is below H.
pub(super) fn of_precision(
    entries: &dyn Entries,
    order: usize,
    allowance: Allowance,
) -> Option<Certified> {
    let nothing = Terms::collect(order, |_| {});
    let fits = allowance.covers(0.0, 64.0 * entries.stored() as f64);
    let upper = Upper::<f64>::normal(
        &nothing,
        &nothing,
        &fits.then(|| Terms::new(entries, order))?,
        allowance.bytes,
    )?;
    Certified::assumed(Ordered::new(upper, allowance)?.factor()?)
}

/// A sparse matrix whose factor is within an allowance.
struct Ordered<S> {
    analysed: Analysed<S>,
    lengths: Vec<f64>,
    norm: f64,
}

impl<S: Precision + 'static> Ordered<S> {
    fn new(upper: Upper<S>, allowance: Allowance) -> Option<Self> {
        let lengths: Vec<f64> = upper.diagonal.iter().map(|entry| entry.sqrt()).collect();
        let multiply_adds = allowance.work / costs::of_sparse_factor(1.0);
        if !lengths.iter().all(|length| length.is_normal()) || upper.is_too_wide(multiply_adds) {
            return None;
        }
        let norm = upper.norm(|j| 1.0 / lengths[j]);
        let analysed = upper.analysed(allowance.bytes)?;
        (analysed.work() <= multiply_adds).then_some(Self {
            analysed,
            lengths,
            norm,
        })
    }

    fn factor(self) -> Option<Uncertified> {
        let factor = self.analysed.factor()?;
        Some(Uncertified {
            solve: Box::new(move |x| factor.solve(x)),
            lengths: self.lengths,
            norm: self.norm,
            rounding: (S::ROUNDING >= f64::EPSILON).then_some(S::ROUNDING),
        })
    }
}

fn dense<V: Vector + ?Sized>(
    hessian: &Hessian<'_, V>,
    allowance: Allowance,
) -> Result<Option<Uncertified>> {
    let costs = hessian.costs()?;
    let bytes = 8.0 * (hessian.order() as f64).powi(2);
    // Its second pass holds four squares for a moment.
    let fits = allowance.covers(costs.gram() * costs.iteration, bytes)
        && crate::vector::fits_in_memory(4.0 * bytes);
    if !fits || takes_wide_form(hessian, allowance) && stacked_fits(hessian, allowance) {
        return Ok(None);
    }
    Ok(DenseFactor::new(hessian, DENSE_TOLERANCE)?
        .map(Arc::new)
        .map(|gram| {
            let (lengths, norm) = gram.scaling();
            Uncertified {
                lengths,
                norm,
                rounding: gram.rounding,
                solve: Box::new(move |x| gram.lower.solve(x)),
            }
        }))
}

/// Gaussian elimination, which serves any rank and any weights.
pub(super) fn stacked<V: Vector + ?Sized>(
    hessian: &Hessian<'_, V>,
    allowance: Allowance,
) -> Result<Option<Stacked>> {
    if stacked_fits(hessian, allowance) {
        Stacked::new(hessian, takes_wide_form(hessian, allowance))
    } else {
        Ok(None)
    }
}

fn takes_wide_form<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, allowance: Allowance) -> bool {
    let Shape { rows, cols } = hessian.operators.local.shape();
    let is_unit = matches!(
        hessian.operators.penalty(),
        Penalty::Unit | Penalty::Masked(_)
    );
    is_unit && cols > 2 * rows && cols as f64 > allowance.sizes * WIDE_FROM
}

fn stacked_fits<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, allowance: Allowance) -> bool {
    let shape = Stacked::shape(hessian, takes_wide_form(hessian, allowance));
    let own = hessian.operators.local.shape();
    let mut work = costs::of_elimination(shape.rows, shape.cols);
    // The matrix, its factors, and the magnitudes of those.
    let mut bytes = 3.0 * 8.0 * shape.rows as f64 * shape.cols as f64;
    if hessian.operators.stored.entries().is_none() {
        work += own.rows.min(own.cols) as f64
            * costs::of_iteration(hessian.operators.work, own.rows + own.cols)
            / 2.0;
    }
    if matches!(hessian.weighting, Weighting::Full(..)) && takes_wide_form(hessian, allowance) {
        work += costs::of_pivoted_cholesky(own.rows as f64);
        bytes += 4.0 * 8.0 * (own.rows as f64).powi(2);
    }
    allowance.covers(work, bytes)
}
