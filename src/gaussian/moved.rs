//! The same noise or prior with its operator in other storage.

use std::sync::Arc;

use super::{Noise, Prior, Spread};
use crate::Result;
use crate::vector::Real;

impl<W, T: Real> Noise<W, T> {
    /// `copy` must give the same matrix, as the set-up is shared.
    pub(crate) fn moved<B>(&self, copy: impl FnOnce(&W) -> Result<B>) -> Result<Noise<B, T>> {
        let operator = self
            .operator
            .as_deref()
            .map(copy)
            .transpose()
            .map_err(|error| error.at(self.kind.name()))?;
        Ok(Noise {
            kind: self.kind.clone(),
            operator: operator.map(Arc::new),
            scale: self.scale,
            folded_scale: self.folded_scale,
            setup: self.setup.clone(),
        })
    }
}

impl<A, T: Real> Prior<A, T> {
    /// `copy` must give the same matrix, as the set-up is shared.
    pub(crate) fn moved<B>(&self, copy: impl FnOnce(&A) -> Result<B>) -> Result<Prior<B, T>> {
        let spread = match &self.spread {
            Spread::Flat => Spread::Flat,
            Spread::Std(std) => Spread::Std(std.clone()),
            Spread::Operator(role, operator) => Spread::Operator(
                *role,
                Arc::new(copy(operator).map_err(|error| error.at(role.name()))?),
            ),
        };
        Ok(Prior {
            spread,
            layout: self.layout.clone(),
            setup: self.setup.clone(),
        })
    }
}
