//! One call of any of an operator's six products, for wrappers that do the same around each.
//!
//! Such a wrapper writes one function, and so cannot lose a fast path by leaving a product out.

use super::provided::Optional;
use super::{Fused, LinearOperator};
use crate::Result;
use crate::vector::Vector;

pub(crate) enum Call<'a, 'v, V: ?Sized> {
    Apply(&'a V, &'a mut V),
    Transpose(&'a V, &'a mut V),
    Fused(Fused<'a, V>),
    Block(&'a [&'a V], &'a mut [&'v mut V]),
    TransposeBlock(&'a [&'a V], &'a mut [&'v mut V]),
    FusedBlock(&'a mut [Fused<'v, V>]),
}

/// One of an operator's two products.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Forward,
    Transposed,
}

impl Direction {
    pub fn method(self) -> &'static str {
        if self == Self::Forward {
            "apply"
        } else {
            "apply_transpose"
        }
    }

    pub fn opposite(self) -> Self {
        if self == Self::Forward {
            Self::Transposed
        } else {
            Self::Forward
        }
    }

    /// The shape of the operator that this product applies.
    pub fn shape<V: Vector + ?Sized>(self, operator: &dyn LinearOperator<V>) -> super::Shape {
        if self == Self::Forward {
            operator.shape()
        } else {
            operator.shape().transposed()
        }
    }
}

impl<V: Vector + ?Sized> Call<'_, '_, V> {
    pub fn run(&mut self, operator: &dyn LinearOperator<V>) -> Result {
        match self {
            Self::Apply(x, y) => operator.apply(x, y),
            Self::Transpose(y, x) => operator.apply_transpose(y, x),
            Self::Fused(step) => operator.apply_fused(step.again()),
            Self::Block(xs, ys) => operator.apply_block(xs, ys),
            Self::TransposeBlock(ys, xs) => operator.apply_transpose_block(ys, xs),
            Self::FusedBlock(steps) => operator.apply_fused_block(steps),
        }
    }

    /// The products with G, plus those with Gᵀ.
    pub fn products(&self) -> usize {
        match self {
            Self::Apply(..) | Self::Transpose(..) => 1,
            Self::Fused(_) => 2,
            Self::Block(inputs, _) | Self::TransposeBlock(inputs, _) => inputs.len(),
            Self::FusedBlock(steps) => 2 * steps.len(),
        }
    }

    /// For a block that is not empty: its method, its width and its first input.
    pub fn block(&self) -> Option<(Optional, usize, &V)> {
        match self {
            Self::Block(xs, _) => Some((Optional::Block, xs.len(), xs.first()?)),
            Self::TransposeBlock(ys, _) => Some((Optional::TransposeBlock, ys.len(), ys.first()?)),
            Self::FusedBlock(steps) => Some((Optional::FusedBlock, steps.len(), steps.first()?.v)),
            _ => None,
        }
    }

    /// Visits each vector's own call. In a block, an error says which vector it is from.
    pub fn for_each(&mut self, mut visit: impl FnMut(Call<'_, '_, V>) -> Result) -> Result {
        let width = self.block().map_or(1, |(_, width, _)| width);
        let mut visit_at = |index: usize, call: Call<'_, '_, V>| {
            visit(call).map_err(|error| error.in_block(index, width))
        };
        match self {
            Self::Apply(x, y) => visit_at(0, Call::Apply(x, y)),
            Self::Transpose(y, x) => visit_at(0, Call::Transpose(y, x)),
            Self::Fused(step) => visit_at(0, Call::Fused(step.again())),
            Self::Block(xs, ys) => xs
                .iter()
                .zip(ys.iter_mut())
                .enumerate()
                .try_for_each(|(k, (x, y))| visit_at(k, Call::Apply(x, y))),
            Self::TransposeBlock(ys, xs) => ys
                .iter()
                .zip(xs.iter_mut())
                .enumerate()
                .try_for_each(|(k, (y, x))| visit_at(k, Call::Transpose(y, x))),
            Self::FusedBlock(steps) => steps
                .iter_mut()
                .enumerate()
                .try_for_each(|(k, step)| visit_at(k, Call::Fused(step.again()))),
        }
    }

    /// Visits each output, with the product that wrote it.
    pub fn for_outputs(&mut self, mut visit: impl FnMut(Direction, &mut V) -> Result) -> Result {
        self.for_each(|call| match call {
            Call::Apply(_, y) => visit(Direction::Forward, y),
            Call::Transpose(_, x) => visit(Direction::Transposed, x),
            Call::Fused(step) => visit(Direction::Forward, step.u)
                .and_then(|()| visit(Direction::Transposed, step.z)),
            _ => Ok(()),
        })
    }
}

/// The six products of `LinearOperator<$vector>`, for a type with a method `around(&self, Call) -> Result`.
macro_rules! products_by_call {
    ($vector:ty) => {
        fn apply(&self, x: &$vector, y: &mut $vector) -> Result {
            self.around(Call::Apply(x, y))
        }
        fn apply_transpose(&self, y: &$vector, x: &mut $vector) -> Result {
            self.around(Call::Transpose(y, x))
        }
        fn apply_fused(&self, step: $crate::operator::Fused<'_, $vector>) -> Result {
            self.around(Call::Fused(step))
        }
        fn apply_block(&self, xs: &[&$vector], ys: &mut [&mut $vector]) -> Result {
            self.around(Call::Block(xs, ys))
        }
        fn apply_transpose_block(&self, ys: &[&$vector], xs: &mut [&mut $vector]) -> Result {
            self.around(Call::TransposeBlock(ys, xs))
        }
        fn apply_fused_block(&self, steps: &mut [$crate::operator::Fused<'_, $vector>]) -> Result {
            self.around(Call::FusedBlock(steps))
        }
    };
}
pub(crate) use products_by_call;
