//! The factorisations that a problem keeps.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Allowance;
use super::certified::Certified;
use super::covariance::CovarianceFactor;
use super::shifted::Shifted;
use super::stacked::Stacked;
use crate::Result;
use crate::formulation::Form;

/// An attempt that failed is made again only with this many times the work, or with more memory.
const RETRY_FACTOR: f64 = 4.0;

#[derive(Default)]
pub(crate) struct Factors {
    pub(super) covariance: Kept<CovarianceFactor>,
    /// That of a prior's precision.
    pub(super) precision: Kept<Certified>,
    latest: Mutex<Option<Arc<OfHessian>>>,
}

/// What tells one H of a problem from another.
#[derive(PartialEq)]
pub(super) struct Key {
    pub form: Form,
    pub gain: f64,
    pub observation_weights: Option<Vec<f64>>,
}

pub(super) struct OfHessian {
    key: Key,
    pub cholesky: Kept<Certified>,
    pub stacked: Kept<Stacked>,
    pub shifted: Kept<Shifted>,
}

impl Factors {
    /// The factors of one H. Only those of the latest are kept.
    pub(super) fn of(&self, key: Key) -> Arc<OfHessian> {
        let mut latest = locked(&self.latest);
        latest.take_if(|latest| latest.key != key);
        latest
            .get_or_insert_with(|| {
                Arc::new(OfHessian {
                    key,
                    cholesky: Kept::default(),
                    stacked: Kept::default(),
                    shifted: Kept::default(),
                })
            })
            .clone()
    }
}

/// Something that is built once, when a solve can afford it.
pub(super) struct Kept<T>(Mutex<State<T>>);

enum State<T> {
    Untried,
    Failed(Allowance),
    Built(Arc<T>),
}

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self(Mutex::new(State::Untried))
    }
}

impl<T> Kept<T> {
    pub fn get(
        &self,
        allowance: Allowance,
        build: impl FnOnce() -> Result<Option<T>>,
    ) -> Result<Option<Arc<T>>> {
        match &*locked(&self.0) {
            State::Built(built) => return Ok(Some(built.clone())),
            State::Failed(tried)
                if allowance.work < RETRY_FACTOR * tried.work && allowance.bytes <= tried.bytes =>
            {
                return Ok(None);
            }
            _ => {}
        }
        // No lock is held here: while it waits for other threads, this one may take up another solve.
        let built = build()?.map(Arc::new);
        *locked(&self.0) = built.clone().map_or(State::Failed(allowance), State::Built);
        Ok(built)
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
