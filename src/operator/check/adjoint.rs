//! The tests of the two products themselves: transpose, symmetry and linearity.

use super::trial::Trial;
use super::units::Balanced;
use super::{Direction, Tester, rounding_mismatch};
use crate::Result;
use crate::error::{ensure, fail};
use crate::operator::LinearOperator;
use crate::vector::Vector;

impl<V: Vector + ?Sized> Tester<'_, V> {
    /// The adjoint test on vectors of unit entries, to a `tolerance` or to rounding.
    pub(super) fn plain_adjoint(
        &mut self,
        operator: &dyn LinearOperator<V>,
        tolerance: Option<f64>,
    ) -> Result<Trial<V>> {
        let trial = self.plain_trial(operator)?;
        if trial.mismatch() <= tolerance.unwrap_or(trial.tolerance) {
            return Ok(trial);
        }
        if !self.space.is_shared() {
            // A source term or a fixed boundary value looks like a wrong transpose.
            self.linearity(operator, tolerance)?;
        }
        wrong_transpose(&trial, "")
    }

    /// The adjoint test on scaled `trials`.
    ///
    /// Scaled sides may differ by the operator's own rounding, which could then hide a fault. So the
    /// plain test must pass too, unless it `has_passed`.
    pub(super) fn scaled_adjoint(
        &mut self,
        operator: &dyn LinearOperator<V>,
        trials: &[Trial<V>],
        mut has_passed: bool,
    ) -> Result {
        for trial in trials.iter().filter(|trial| !trial.is_within_rounding()) {
            if !std::mem::replace(&mut has_passed, true) {
                self.plain_adjoint(operator, None)?;
            }
            if !self.sides_agree(operator, trial)? {
                return wrong_transpose(trial, " with small columns and rows scaled up");
            }
        }
        Ok(())
    }

    /// The mismatch of a knowingly inexact transpose in the problem's units. The evened-out trial
    /// overstates it, and so counts only for an operator that `seems_exact` otherwise.
    pub(super) fn scaled_mismatch(
        &mut self,
        operator: &dyn LinearOperator<V>,
        trials: &[Trial<V>],
        seems_exact: bool,
    ) -> Result<f64> {
        for trial in &trials[..if seems_exact { trials.len() } else { 1 }] {
            if !self.sides_agree(operator, trial)? {
                return Ok(trial.mismatch());
            }
        }
        Ok(0.0)
    }

    pub(super) fn symmetry(&mut self, operator: &dyn LinearOperator<V>) -> Result<Balanced<V>> {
        let balanced = self.balanced(operator)?;
        for (index, trial) in balanced.trials.iter().enumerate() {
            let is_scaled = index > 0;
            let [left, right] = trial.sides;
            ensure!(
                trial.is_within_rounding() || is_scaled && self.sides_agree(operator, trial)?,
                NotSymmetric,
                "not symmetric: ⟨Cx, y⟩ = {left:.6e} but ⟨x, Cy⟩ = {right:.6e}{}. \
                 Does `apply` treat both directions and both ends of each axis alike?",
                if is_scaled {
                    " with small rows scaled up"
                } else {
                    ""
                }
            );
        }
        Ok(balanced)
    }

    pub(super) fn linearity(
        &mut self,
        operator: &dyn LinearOperator<V>,
        tolerance: Option<f64>,
    ) -> Result<f64> {
        let shape = operator.shape();
        let a = 1.75;
        let b = -0.375;
        let mut x = self.probe(shape.cols)?;
        let y = self.probe(shape.cols)?;
        let mut expected = self.product(operator, Direction::Forward, &x)?;
        expected.axpby(b, &*self.product(operator, Direction::Forward, &y)?, a);
        x.axpby(b, &y, a);
        let found = self.product(operator, Direction::Forward, &x)?;
        let size = self.length(&found)?.max(self.length(&expected)?);
        expected.axpby(1.0, &found, -1.0);
        let gap = self.length(&expected)?;
        let mismatch = if gap == 0.0 { 0.0 } else { gap / size };
        ensure!(
            mismatch <= tolerance.unwrap_or_else(|| rounding_mismatch::<V>(shape)),
            NotLinear,
            "not linear: G(ax + by) differs from aGx + bGy by {mismatch:.1e} of its size. \
             Subtract a constant term from the data; for a nonlinear model, use `GaussNewton`"
        );
        Ok(mismatch)
    }

    /// Whether rounding, as expected or as measured, explains the gap between the sides.
    fn sides_agree(&mut self, operator: &dyn LinearOperator<V>, trial: &Trial<V>) -> Result<bool> {
        if trial.is_within_rounding() {
            return Ok(true);
        }
        let forth = self.rounding(operator, &trial.product(Direction::Forward), trial.size)?;
        let back = self.rounding(operator, &trial.product(Direction::Transposed), trial.size)?;
        Ok(trial.gap() <= forth + back)
    }
}

fn wrong_transpose<V: Vector + ?Sized, R>(trial: &Trial<V>, units: &str) -> Result<R> {
    let [left, right] = trial.sides;
    fail!(
        WrongTranspose,
        "the transpose is wrong: ⟨Gx, y⟩ = {left:.6e} but ⟨x, Gᵀy⟩ = {right:.6e}{units}, a mismatch of {:.1e}. \
         Does `apply_transpose` mirror each step of `apply`, and add up repeated cells? \
         If the transpose is knowingly inexact, wrap the operator in `InexactAdjoint`",
        trial.mismatch()
    )
}
