//! The arguments of one Golub–Kahan step, whose two products can share a pass over a matrix.

use super::Shape;
use crate::Result;
use crate::debug::debug_as;
use crate::vector::Vector;

/// The arguments of [`LinearOperator::apply_fused`](super::LinearOperator::apply_fused).
pub struct Fused<'a, V: ?Sized = [f64]> {
    /// The input, one entry per column.
    pub v: &'a V,
    /// The share of the old `u` to subtract. If it is zero, the old `u` must be ignored.
    pub alpha: f64,
    /// Updated in place, one entry per row.
    pub u: &'a mut V,
    /// The diagonal of D; all ones if absent.
    pub weights: Option<&'a V>,
    /// The output, one entry per column.
    pub z: &'a mut V,
    /// Work space, one entry per row.
    pub scratch: &'a mut V,
}

impl<V: Vector + ?Sized> Fused<'_, V> {
    pub(crate) fn ensure_fits(&self, shape: Shape) -> Result {
        shape.ensure_fits(self.v, self.u)?;
        shape.ensure_fits(self.z, self.scratch)?;
        self.weights
            .map_or(Ok(()), |weights| shape.ensure_fits(self.v, weights))
    }

    /// The same step for an operator with the same rows and other columns.
    pub(crate) fn through<'b>(&'b mut self, v: &'b V, z: &'b mut V) -> Fused<'b, V> {
        Fused {
            v,
            alpha: self.alpha,
            u: self.u,
            weights: self.weights,
            z,
            scratch: self.scratch,
        }
    }

    /// The same step, on loan.
    pub(crate) fn again(&mut self) -> Fused<'_, V> {
        Fused {
            v: self.v,
            alpha: self.alpha,
            u: self.u,
            weights: self.weights,
            z: self.z,
            scratch: self.scratch,
        }
    }
}

debug_as!([V: ?Sized] Fused<'_, V>, |this| alpha: this.alpha);
