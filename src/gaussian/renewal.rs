//! Keeps the set-up of a noise or a prior true to a user's operator, which may change between calls.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The set-up that has replaced its owner, which all clones of a noise or a prior then use.
pub(super) struct Successor<S>(Mutex<Option<S>>);

impl<S: Clone> Successor<S> {
    pub fn get(&self) -> Option<S> {
        self.lock().clone()
    }

    pub fn set(&self, setup: S) {
        *self.lock() = Some(setup);
    }

    fn lock(&self) -> MutexGuard<'_, Option<S>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S> Default for Successor<S> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

/// Whether to spend a product on finding out if a user's operator has changed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    /// The latest set-up will do, since another look follows before any result rests on it.
    Latest,
    Verified,
}
