//! What gives a prior its spread: nothing, a std, or an operator in some role.

use std::sync::Arc;

use crate::Result;
use crate::vector::{PerEntry, Real};

pub(crate) enum Spread<A, T> {
    Flat,
    Std(PerEntry<T>),
    Operator(Role, Arc<A>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Factor,
    Covariance,
    Precision,
    Regulariser,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Factor => "the prior factor",
            Self::Covariance => "the prior covariance",
            Self::Precision => "the prior precision",
            Self::Regulariser => "the regulariser",
        }
    }
}

pub(super) fn ensure_not_negative<T: Real>(what: &str, values: &PerEntry<T>) -> Result {
    values.ensure_each(what, |value| value >= T::zero(), "it must not be negative")
}

impl<A, T: Clone> Spread<A, T> {
    pub(super) fn map<'a, B>(
        &'a self,
        function: impl FnOnce(&'a Arc<A>) -> Arc<B>,
    ) -> Spread<B, T> {
        match self {
            Self::Flat => Spread::Flat,
            Self::Std(std) => Spread::Std(std.clone()),
            Self::Operator(role, operator) => Spread::Operator(*role, function(operator)),
        }
    }

    /// The role of the operator. Independent unknowns have a factor, and a flat prior has none.
    pub fn role(&self) -> Option<Role> {
        match self {
            Self::Flat => None,
            Self::Std(_) => Some(Role::Factor),
            Self::Operator(role, _) => Some(*role),
        }
    }
}
