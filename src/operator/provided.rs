//! Finds out which optional products an operator overrides, so that the others cost no test.
//!
//! Rust cannot be asked that. So the method is called while a question for that very operator is
//! posted: the trait's own version takes the question down and returns at once, and an override
//! leaves it up. An override that passes the call to another operator does not count as the trait's.

use std::any::type_name;
use std::cell::Cell;

use super::{Fused, LinearOperator, Origin, Shape};
use crate::Result;
use crate::vector::Vector;

/// The optional products.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Optional {
    Fused,
    Block,
    TransposeBlock,
    FusedBlock,
}

/// The value behind any references, with its type: a wrapper can share its first field's address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Implementor {
    address: usize,
    name: &'static str,
}

impl Implementor {
    pub(super) fn of<V: ?Sized, G: ?Sized>(operator: &G) -> Self {
        Self { address: std::ptr::from_ref(operator).addr(), name: type_name::<(&G, &V)>() }
    }
}

type Question = Option<(Implementor, Optional)>;

thread_local! {
    static QUESTION: Cell<Question> = const { Cell::new(None) };
}

/// For the trait's own `method`: whether this call is only the question.
#[inline]
pub(super) fn is_only_asked<V: ?Sized, G: ?Sized>(operator: &G, method: Optional) -> bool {
    let is_asked = QUESTION.get().is_some_and(|question| question == (Implementor::of::<V, G>(operator), method));
    if is_asked {
        QUESTION.set(None);
    }
    is_asked
}

/// Puts an earlier question back, also after a panic.
struct Restore(Question);

impl Drop for Restore {
    fn drop(&mut self) {
        QUESTION.set(self.0);
    }
}

/// The optional products that a user wrote, in any part of an operator.
#[derive(Clone, Copy, Default)]
pub(super) struct Overrides([bool; 4]);

impl Overrides {
    /// Each override is run once, on zeros.
    pub fn of<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>, like: &V) -> Result<Self> {
        match operator.origin() {
            Origin::Library => Ok(Self::default()),
            Origin::Inexact(inner, _) => Self::of(inner, like),
            Origin::Parts(parts) => {
                parts.into_iter().try_fold(Self::default(), |all, (_, part)| Ok(all.or(Self::of(part, like)?)))
            }
            Origin::User => {
                let mut overrides = Self::default();
                for method in [Optional::Fused, Optional::Block, Optional::TransposeBlock, Optional::FusedBlock] {
                    let _restore = Restore(QUESTION.replace(Some((operator.implementor(), method))));
                    call_on_zeros(operator, method, like).map_err(|error| error.at("on a test vector"))?;
                    overrides.0[method as usize] = QUESTION.get().is_some();
                }
                Ok(overrides)
            }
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
        Self(std::array::from_fn(|method| self.0[method] || other.0[method]))
    }
}

/// The pages of a long vector of zeros cost nothing until they are touched.
fn call_on_zeros<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>, method: Optional, like: &V) -> Result {
    let Shape { rows, cols } = operator.shape();
    let (v, mut z) = (like.zeros_like(cols)?, like.zeros_like(cols)?);
    let (mut u, mut scratch) = (like.zeros_like(rows)?, like.zeros_like(rows)?);
    let step = Fused::<V> { v: &v, alpha: 0.0, u: &mut u, weights: None, z: &mut z, scratch: &mut scratch };
    match method {
        Optional::Fused => operator.apply_fused(step),
        Optional::Block => operator.apply_block(&[step.v], &mut [step.u]),
        Optional::TransposeBlock => operator.apply_transpose_block(&[step.u], &mut [step.z]),
        Optional::FusedBlock => operator.apply_fused_block(&mut [step]),
    }
}
