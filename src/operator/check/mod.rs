//! Seeded tests for an operator of your own.
//!
//! A [`Problem`](crate::Problem) runs the ones that it needs by itself, in its own units. Each
//! compares two routes to one result on random vectors, and returns their mismatch relative to the
//! typical size of that result. Outputs are filled with NaN first, so one that is not overwritten is caught.

mod adjoint;
mod diagonals;
mod optional;
mod overrides;
mod tester;
mod trial;
mod units;
mod whole;

pub(crate) use optional::FIRST_WIDTH;
pub(crate) use tester::Tester;
use tester::{on_a_test_vector, rounding_mismatch};
pub(crate) use units::Units;
pub(crate) use whole::Findings;

use super::{Direction, LinearOperator};
use crate::Result;
use crate::vector::{Real, compiled};

/// Tests that `apply_transpose` is the transpose of `apply`: ⟨Gx, y⟩ = ⟨x, Gᵀy⟩.
///
/// The test is repeated with all columns and rows scaled to one length, so a fault in a small one shows too.
pub fn adjoint<T: Real>(operator: &impl LinearOperator<[T]>) -> Result<f64> {
    compiled!([T]: fn(&dyn LinearOperator<[T]>) -> Result<f64> = adjoint_mismatch)(operator)
}

fn adjoint_mismatch<T: Real>(operator: &dyn LinearOperator<[T]>) -> Result<f64> {
    let mut tester = Tester::<[T]>::new(&[]);
    let mismatch = tester.plain_adjoint(operator, None)?.mismatch();
    let trials = tester.scaled_trials(operator, &Units::of_own_columns())?;
    tester
        .scaled_adjoint(operator, &trials, true)
        .map(|()| mismatch)
}

/// Tests that `apply` is symmetric: ⟨Cx, y⟩ = ⟨x, Cy⟩, also with all rows scaled to one length.
pub fn symmetry<T: Real>(operator: &impl LinearOperator<[T]>) -> Result<f64> {
    Ok(Tester::<[T]>::new(&[]).symmetry(operator)?.trials[0].mismatch())
}

/// Tests that `apply` is linear: G(ax + by) = aGx + bGy.
pub fn linearity<T: Real>(operator: &impl LinearOperator<[T]>) -> Result<f64> {
    Tester::<[T]>::new(&[]).linearity(operator, None)
}

/// Tests `apply_fused` against the two products, with and without weights and an old `u`.
pub fn fused_step<T: Real>(operator: &impl LinearOperator<[T]>) -> Result<f64> {
    let mut tester = Tester::<[T]>::new(&[]);
    let trial = tester.plain_trial(operator)?;
    tester.fused(operator, &trial)
}
