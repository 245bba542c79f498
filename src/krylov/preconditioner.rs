//! What the solvers know of preconditioners.
//!
//! A preconditioned run has no recurrence bound: only the gradient that is measured afterwards
//! bounds the error. So no preconditioner, however poor, can make a bound wrong.

use crate::copy::copy_borrowing;
use crate::krylov::batch::Operand;
use crate::operator::LinearOperator;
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

impl<'a, V: Vector + ?Sized> Preconditioner<'a, V> {
    pub fn given(inverse: &'a dyn LinearOperator<V>) -> Self {
        Self {
            inverse: Operand::alone(inverse),
            relation: Relation::Unknown,
            largest: 0.0,
        }
    }
}

copy_borrowing!(Preconditioner);
