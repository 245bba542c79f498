//! Work vectors that an operator reuses, so that it allocates only on its first call.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Vector;
use crate::Result;

/// Spare vectors. Each concurrent call borrows its own, so an operator with a pool stays `Sync`.
pub(crate) struct Pool<V: Vector + ?Sized>(Mutex<Vec<V::Owned>>);

impl<V: Vector + ?Sized> Pool<V> {
    /// Lends `work` a vector of `len` entries, whose contents are arbitrary.
    pub(crate) fn with<R>(
        &self,
        like: &V,
        len: usize,
        work: impl FnOnce(&mut V) -> Result<R>,
    ) -> Result<R> {
        let mut vector = self.take(like, len)?;
        let result = work(&mut vector);
        self.give_back(vector);
        result
    }

    /// A vector of `len` entries, whose contents are arbitrary.
    pub(crate) fn take(&self, like: &V, len: usize) -> Result<V::Owned> {
        let spare = {
            let mut spares = self.spares();
            spares
                .iter()
                .position(|spare| spare.len() == len)
                .map(|index| spares.swap_remove(index))
        };
        spare.map_or_else(|| like.zeros_like(len), Ok)
    }

    pub(crate) fn give_back(&self, vector: V::Owned) {
        self.spares().push(vector);
    }

    fn spares(&self) -> MutexGuard<'_, Vec<V::Owned>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<V: Vector + ?Sized> Default for Pool<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V: Vector + ?Sized> Clone for Pool<V> {
    fn clone(&self) -> Self {
        Self::default()
    }
}
