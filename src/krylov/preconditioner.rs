//! What the solvers know of preconditioners.
//!
//! A preconditioned run makes no claim of its own: only the gradient that is measured afterwards
//! bounds the error. So no preconditioner, however poor, can make a bound wrong.

use crate::Result;
use crate::operator::LinearOperator;
use crate::operator::lockstep::Operand;
use crate::vector::Vector;

/// What is known of P beside H.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Relation {
    Unknown,
    /// P ⪯ H, so that ‖g‖ in the metric P⁻¹ bounds the error.
    Below,
    /// P is H/2 but for rounding. It is below H too, and ½·P⁻¹g is Newton's step.
    Half,
}

impl Relation {
    /// What an approximation of H is divided by, so that rounding cannot lift it above H.
    pub fn margin(self) -> f64 {
        if self == Self::Unknown { 1.0 } else { 2.0 }
    }
}

pub(crate) struct Preconditioner<'a, V: Vector + ?Sized> {
    /// P⁻¹.
    pub inverse: Operand<'a, V>,
    pub relation: Relation,
    /// About ‖H‖, or zero if that is not known.
    pub largest: f64,
}

impl<V: Vector + ?Sized> Copy for Preconditioner<'_, V> {}

impl<V: Vector + ?Sized> Clone for Preconditioner<'_, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, V: Vector + ?Sized> Preconditioner<'a, V> {
    pub fn given(inverse: &'a dyn LinearOperator<V>) -> Self {
        Self { inverse: Operand::alone(inverse), relation: Relation::Unknown, largest: 0.0 }
    }
}

/// What a run without a preconditioner has shown so far. It is the same on every process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outlook {
    pub iterations: f64,
    /// The iterations that it is likely still to take.
    pub remaining: f64,
    /// The iterations that the user's budgets leave.
    pub allowed: f64,
    /// The e-foldings by which the error has still to fall.
    pub distance: f64,
    /// About the top of the part of H's spectrum that has not been found yet.
    pub unfound: f64,
    /// The p of eigenvalues that fall like k⁻ᵖ.
    pub decay: f64,
}

pub(crate) trait Accelerator<V: Vector + ?Sized> {
    /// A preconditioner that is at hand or, given an outlook, worth building.
    fn preconditioner(&self, outlook: Option<&Outlook>) -> Result<Option<Preconditioner<'_, V>>>;
}
