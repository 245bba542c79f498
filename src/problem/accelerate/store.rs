//! The preconditioners that a problem keeps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{Built, Gram, Hessian};
use crate::Result;
use crate::direct::Analysed;
use crate::problem::Acceleration;
use crate::vector::Vector;

/// What has been built or tried for one H.
#[derive(Default)]
pub(crate) struct Preconditioners {
    pub(super) chosen: OnceLock<Arc<Built>>,
    /// One that the user asked for by name.
    pub(super) named: Mutex<Option<(Acceleration, Arc<Built>)>>,
    /// The dense factor, which the posterior uses too.
    gram: Mutex<Option<Arc<Gram>>>,
    /// A sparse H whose factor has not been worth its cost so far, and about its norm.
    pub(super) analysed: Mutex<Option<(Analysed<f64>, f64)>>,
    pub(super) diagonal: Attempt,
    pub(super) sparse: Attempt,
    pub(super) sketch: Attempt,
    pub(super) dense: Attempt,
}

/// Something that is tried at most once.
#[derive(Default)]
pub(super) struct Attempt(AtomicBool);

impl Attempt {
    pub fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Whether it was still to be had.
    pub fn spend(&self) -> bool {
        !self.0.swap(true, Ordering::Relaxed)
    }
}

impl Preconditioners {
    /// The dense factor of H, to a relative error of `tolerance` or as near as rounding allows.
    pub fn gram<V: Vector + ?Sized>(&self, hessian: &Hessian<'_, V>, tolerance: f64) -> Result<Option<Arc<Gram>>> {
        let lock = || self.gram.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gram) = lock().clone().filter(|gram| gram.rounding.is_none() || gram.error <= tolerance) {
            return Ok(Some(gram));
        }
        let gram = Gram::new(hessian, tolerance)?.map(Arc::new);
        lock().clone_from(&gram);
        Ok(gram)
    }
}
