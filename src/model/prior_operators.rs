//! The prior's factor A and covariance C as operators, in whatever form it was given.

use std::rc::Rc;

use super::LinearModel;
use crate::Result;
use crate::error::fail;
use crate::gaussian::{Role, Spread};
use crate::krylov::batch::{Operand, Queue};
use crate::krylov::{INNER_SOLVE_ERROR, Inverse, Metric};
use crate::operator::{LowRank, SharedOperator, Weights};
use crate::vector::{Vector, epsilon};

/// C as an operator.
pub(crate) struct Covariance<'a, V: Vector + ?Sized> {
    pub operator: SharedOperator<'a, V>,
    pub inexact: f64,
    pub stored_epsilon: f64,
    magnitudes: V::Owned,
}

impl<V: Vector + ?Sized> Covariance<'_, V> {
    pub fn metric<'b>(&'b self, queue: Option<&'b Queue<V>>) -> Metric<'b, V> {
        let operand = Operand {
            queue,
            ..Operand::alone(&self.operator)
        };
        Metric {
            operand,
            name: Role::Covariance.name(),
            magnitudes: Some(&self.magnitudes),
            stored_epsilon: self.stored_epsilon,
        }
    }
}

/// The diagonal matrix with `entry(cell)` for each of this process's cells.
pub(crate) fn diagonal<'a, V: Vector + ?Sized>(
    model: &LinearModel<'_, V>,
    entry: impl Fn(usize) -> V::Scalar,
) -> Result<SharedOperator<'a, V>> {
    let entries = (0..model.forward.shape().cols).map(entry).collect();
    Ok(Rc::new(Weights::<V>(model.like.upload(entries)?)))
}

/// This process's rows of the prior's factor A, if it has one.
pub(crate) fn factor_of<'a, V: Vector + ?Sized>(
    model: &LinearModel<'a, V>,
) -> Result<Option<SharedOperator<'a, V>>> {
    Ok(match &model.prior.spread {
        Spread::Std(std) => Some(diagonal(model, |cell| std.at(cell))?),
        Spread::Operator(Role::Factor, factor) => Some(Rc::new(**factor)),
        _ => None,
    })
}

pub(crate) fn covariance_of<'a, V: Vector + ?Sized>(
    model: &LinearModel<'a, V>,
) -> Result<Covariance<'a, V>> {
    let mut inexact = 0.0;
    let operator: SharedOperator<'a, V> = match (factor_of(model)?, &model.prior.spread) {
        (Some(factor), _) => Rc::new(LowRank::new(factor)),
        (_, Spread::Operator(Role::Covariance, covariance)) => Rc::new(**covariance),
        (_, Spread::Operator(role @ Role::Precision, precision)) => {
            inexact = INNER_SOLVE_ERROR * epsilon::<V>();
            Rc::new(Inverse::new(**precision, role.name()))
        }
        _ => fail!(Unsupported, "this prior has no covariance"),
    };
    let rounding = model.prior.rounding(model.like)?;
    let magnitudes = model
        .like
        .upload(rounding.magnitudes.to_vec(model.forward.shape().cols))?;
    Ok(Covariance {
        operator,
        inexact,
        stored_epsilon: rounding.stored_epsilon,
        magnitudes,
    })
}
