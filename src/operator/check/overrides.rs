//! Finds out which optional products a user has overridden, so that the others cost no test.

use crate::Result;
use crate::operator::provided::{Optional, is_overridden};
use crate::operator::{Fused, LinearOperator, Shape, Structure};
use crate::vector::Vector;

/// The optional products that a user wrote, in any part of an operator.
#[derive(Clone, Copy, Default)]
pub(super) struct Overrides([bool; 4]);

impl Overrides {
    /// Each override is run once, on zeros.
    pub fn of<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>, like: &V) -> Result<Self> {
        match operator.structure().unwrapped() {
            Structure::Inexact(inner, _) => Self::of(inner, like),
            Structure::Opaque(implementor) => {
                let mut overrides = Self::default();
                for method in [
                    Optional::Fused,
                    Optional::Block,
                    Optional::TransposeBlock,
                    Optional::FusedBlock,
                ] {
                    let call = || {
                        call_on_zeros(operator, method, like)
                            .map_err(|error| error.at("on a test vector"))
                    };
                    overrides.0[method as usize] = is_overridden(implementor, method, call)?;
                }
                Ok(overrides)
            }
            other => other.parts().try_fold(Self::default(), |all, (_, part)| {
                Ok(all.or(Self::of(part, like)?))
            }),
        }
    }

    pub fn has(self, method: Optional) -> bool {
        self.0[method as usize]
    }

    /// A transposed part turns one block product into the other, so they go together.
    pub fn has_blocks(self) -> bool {
        self.has(Optional::Block) || self.has(Optional::TransposeBlock)
    }

    pub fn only_blocks(mut self) -> Self {
        self.0[Optional::Fused as usize] = false;
        self.0[Optional::FusedBlock as usize] = false;
        self
    }

    pub fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|method| {
            self.0[method] || other.0[method]
        }))
    }
}

/// The pages of a long vector of zeros cost nothing until they are touched.
fn call_on_zeros<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    method: Optional,
    like: &V,
) -> Result {
    let Shape { rows, cols } = operator.shape();
    let v = like.zeros_like(cols)?;
    let mut z = like.zeros_like(cols)?;
    let mut u = like.zeros_like(rows)?;
    let mut scratch = like.zeros_like(rows)?;
    let step = Fused::<V> {
        v: &v,
        alpha: 0.0,
        u: &mut u,
        weights: None,
        z: &mut z,
        scratch: &mut scratch,
    };
    match method {
        Optional::Fused => operator.apply_fused(step),
        Optional::Block => operator.apply_block(&[step.v], &mut [step.u]),
        Optional::TransposeBlock => operator.apply_transpose_block(&[step.u], &mut [step.z]),
        Optional::FusedBlock => operator.apply_fused_block(&mut [step]),
    }
}
