//! A form's operators together with one data vector, and what a solve of them finds.

use std::rc::Rc;

use super::Operators;
use crate::Result;
use crate::copy::copy_borrowing;
use crate::krylov::Summary;
use crate::krylov::batch::{Operand, Queue};
use crate::model::{Data, factor_of};
use crate::operator::{LinearOperator, Transpose, product};
use crate::vector::{Vector, ensure_finite_output, scaled};

pub(crate) struct Posed<'a, V: Vector + ?Sized> {
    pub operators: &'a Operators<'a, V>,
    pub data: &'a Data<'a, V>,
    /// Whether other solves run beside this one, and share its passes over the operators.
    pub is_batched: bool,
}

/// How much of an answer is needed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Everything,
    /// u − m alone.
    Increment,
}

pub(crate) struct Answer<V: Vector + ?Sized> {
    /// u − m.
    pub increment: V::Owned,
    pub w: Option<V::Owned>,
    /// The adjoint residual GᵀΣ⁻¹r.
    pub b: V::Owned,
    /// The b with u = m + Cb, if that was the solver's unknown.
    pub iterated_b: Option<V::Owned>,
    /// The z with u = m + CGᵀz, if that was.
    pub z: Option<V::Owned>,
    /// r = y − Gu.
    pub residual: V::Owned,
    pub misfit: f64,
    pub penalty: f64,
    pub summary: Summary,
    /// Whether a start was used.
    pub warm: bool,
}

impl<'a, V: Vector + ?Sized> Posed<'a, V> {
    /// The `queue`, if other solves run beside this one.
    pub fn queue(self, queue: &'a Queue<V>) -> Option<&'a Queue<V>> {
        self.is_batched.then_some(queue)
    }

    /// u − m for the solver's unknown `x`.
    pub(super) async fn increment_at(self, x: &V) -> Result<V::Owned> {
        let Some(factor) = &self.operators.factor else {
            return scaled(self.operators.scalar, x);
        };
        let mut increment = x.zeros_like(factor.shape().rows)?;
        let operand = Operand {
            queue: self.queue(&self.operators.queues.prior),
            ..Operand::alone(factor)
        };
        operand.apply(x, &mut increment).await?;
        ensure_finite_output("apply", &*increment).map(|()| increment)
    }

    /// b = GᵀΣ⁻¹r, for the `residual` r. Collective.
    pub(super) async fn adjoint_residual(self, residual: &V) -> Result<V::Owned> {
        let Data {
            model,
            noise,
            forward,
            ..
        } = self.data;
        let weighted = noise.weigh(&*scaled(noise.gain, residual)?)?;
        let mut b = residual.zeros_like(forward.shape().cols)?;
        // A block product for all who wait must not be counted as this solve's alone.
        let whole = model
            .spaces
            .summed(Rc::new(model.forward), !model.spaces.state.is_split());
        let queue = self.queue(&self.operators.queues.forward);
        Operand {
            operator: &whole,
            queue,
            tally: Some(&forward.products),
        }
        .apply_transpose(&weighted, &mut b)
        .await?;
        b.scale(noise.gain);
        Ok(b)
    }

    /// w = Aᵀb, if the prior has a factor.
    pub(super) fn weights_of(self, b: &V) -> Result<Option<V::Owned>> {
        factor_of(self.data.model)?
            .map(|factor| product(&Transpose::new(factor), b))
            .transpose()
    }
}

copy_borrowing!(Posed);
