//! What solves build and later ones reuse.

use std::sync::{Arc, OnceLock};

use super::factored::store::Factors;
use crate::precondition::{Store, Vecchia};
use crate::vector::Vector;

/// It holds for one state of the operators.
pub(crate) struct Learnt<V: Vector + ?Sized> {
    pub(super) factors: Factors,
    /// For data without gaps.
    pub preconditioners: Store<V>,
    pub(super) vecchia: OnceLock<Arc<Vecchia>>,
}

impl<V: Vector + ?Sized> Default for Learnt<V> {
    fn default() -> Self {
        Self {
            factors: Factors::default(),
            preconditioners: Store::default(),
            vecchia: OnceLock::new(),
        }
    }
}
