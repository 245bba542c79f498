//! The diagonal preconditioner.
//!
//! Problem: columns of very different lengths spread the spectrum of H.
//! Method: P = diag(H), from the operator's column squares. No other diagonal P gives a condition
//! number that is smaller by more than the number of entries in a row of H.
//! Paper: van der Sluis (1969), "Condition numbers and equilibration of matrices".

use std::sync::Arc;

use faer::{Mat, MatRef};

use super::interface::{Attempt, Attempted, Candidate, Preconditioner, Situation};
use super::{Acceleration, Hessian, Preconditioning};
use crate::Result;
use crate::costs::{LEAST_SPREAD, MOST_SCATTER, TRIAL_FROM};
use crate::krylov::{Relation, Weighting};
use crate::vector::{Probes, Real, Vector};

#[derive(Default)]
pub(super) struct Kind(Attempt);

impl<V: Vector + ?Sized> Candidate<V> for Kind {
    fn if_it_pays(&self, situation: &Situation<'_, V>) -> Attempted<V> {
        let hessian = situation.hessian;
        let is_tall = hessian.spaces.observations.total() >= hessian.operators.space.total();
        let is_long = situation
            .stakes
            .is_some_and(|stakes| stakes.total() >= TRIAL_FROM);
        if !(is_tall && is_long && situation.cheapest > TRIAL_FROM && self.0.spend()) {
            return Ok(None);
        }
        match diagonal_of(hessian)? {
            Some(diagonal) if helps(hessian, &diagonal)? => inverted(hessian, &diagonal),
            _ => Ok(None),
        }
    }

    fn if_asked(&self, asked: Acceleration, hessian: &Hessian<'_, V>, _: f64) -> Attempted<V> {
        if asked != Acceleration::Diagonal {
            return Ok(None);
        }
        diagonal_of(hessian)?.map_or(Ok(None), |diagonal| inverted(hessian, &diagonal))
    }
}

/// `None` if the operator cannot give it, or if its reciprocals would vanish.
fn diagonal_of<V: Vector + ?Sized>(hessian: &Hessian<'_, V>) -> Result<Option<Vec<f64>>> {
    let order = hessian.order();
    let is_diagonal = hessian
        .spaces
        .everywhere(hessian.has_diagonal_weighting())?;
    let (Weighting::Diagonal(weights), true) = (hessian.weighting, is_diagonal) else {
        return Ok(None);
    };
    let squares = hessian
        .operators
        .stored
        .column_squares(weights)?
        .filter(|squares| squares.len() == order);
    let is_known = hessian.spaces.everywhere(squares.is_some())?;
    let Some(squares) = squares.filter(|_| is_known) else {
        return Ok(None);
    };
    let squares =
        hessian.completed(MatRef::from_column_major_slice(&squares, order, 1).to_owned())?;
    let entry = |j: usize| {
        1.0 + hessian.column_scale(j) * (hessian.column_scale(j) * squares[(j, 0)].abs())
    };
    let diagonal: Vec<f64> = (0..order).map(entry).collect();
    let most = hessian.operators.space.max_abs(&diagonal[..])?;
    Ok((V::Scalar::of(1.0 / most).as_f64() > 0.0).then_some(diagonal))
}

/// Whether the `diagonal` varies, and scaling by it gathers the eigenvalues near 1.
fn helps<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, diagonal: &[f64]) -> Result<bool> {
    let space = &hessian.operators.space;
    let most = space.max_abs(diagonal)?;
    let least = space.min(
        diagonal
            .iter()
            .fold(f64::INFINITY, |least, &entry| entry.min(least)),
    )?;
    if most < LEAST_SPREAD * least {
        return Ok(false);
    }
    let probe: Vec<f64> = Probes::from_offset(space.held().start).host(diagonal.len());
    let x = Mat::from_fn(diagonal.len(), 1, |j, _| {
        probe[j].signum() / diagonal[j].sqrt()
    });
    let image = hessian.fit(x.as_ref())? + &x;
    let scatter = (0..diagonal.len())
        .map(|j| (image[(j, 0)] / diagonal[j].sqrt() - probe[j].signum()).powi(2))
        .sum();
    Ok(space.sum([scatter])?[0] <= MOST_SCATTER * space.total() as f64)
}

fn inverted<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, diagonal: &[f64]) -> Attempted<V> {
    let inverse = hessian.like.upload(
        diagonal
            .iter()
            .map(|entry| V::Scalar::of(entry.recip()))
            .collect(),
    )?;
    Ok(Some(Arc::new(Jacobi::<V>(inverse))))
}

/// 1/Hⱼⱼ.
struct Jacobi<V: Vector + ?Sized>(V::Owned);

impl<V: Vector + ?Sized> Preconditioner<V> for Jacobi<V> {
    fn name(&self) -> Preconditioning {
        Preconditioning::Diagonal
    }

    fn relation(&self) -> Relation {
        Relation::Unknown
    }

    fn norm(&self) -> f64 {
        0.0
    }

    fn solve(&self, _: &Hessian<'_, V>, xs: &[&V], ys: &mut [&mut V]) -> Result {
        xs.iter()
            .zip(ys)
            .for_each(|(x, y)| y.set_product(&self.0, x));
        Ok(())
    }
}
