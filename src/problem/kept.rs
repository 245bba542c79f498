//! What a problem keeps between calls, and its renewal when a user's operator has changed.
//!
//! Every call starts here. For the library's own operators that is free. For a user's it takes one
//! product, and one more for G·m. If any has changed, all that was kept is replaced at once.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Result;
use crate::gaussian::{Borrowed, Freshness, Noise, Prior};
use crate::model::{Pairing, Spaces};
use crate::operator::check::{Findings, Tester, Units};
use crate::operator::{Guard, Snapshot, Threshold};
use crate::solve::Learnt;
use crate::vector::{Space, Vector};

/// All that was computed from one state of the three operators.
pub(super) struct Kept<V: Vector + ?Sized> {
    pub pairing: Arc<Pairing<V::Scalar>>,
    pub learnt: Learnt<V>,
    /// Tells this state of this problem and its clones from every other.
    pub serial: u64,
    /// How far the worst of the three operators is from exact, beyond rounding.
    pub inexact: f64,
    /// Of the forward operator, if a user's code runs in it.
    forward: Option<Snapshot<V::Scalar>>,
    /// The snapshots of the noise and the prior that it rests on.
    noise: Option<u64>,
    prior: Option<u64>,
}

/// The latest of them, which the clones of a problem share.
pub(super) struct Latest<V: Vector + ?Sized>(Mutex<Arc<Kept<V>>>);

/// A problem's operators as the user gave them.
pub(super) struct Given<'a, V: Vector + ?Sized> {
    pub forward: Borrowed<'a, V>,
    pub noise: Noise<Borrowed<'a, V>, V::Scalar>,
    pub prior: Prior<Borrowed<'a, V>, V::Scalar>,
    /// Where to record what the tests of each allow.
    pub guards: [Option<&'a Guard>; 3],
    pub like: &'a V,
    pub spaces: Spaces<'a>,
}

impl<V: Vector + ?Sized> Latest<V> {
    pub fn new(kept: Kept<V>) -> Self {
        Self(Mutex::new(Arc::new(kept)))
    }

    pub fn get(&self) -> Arc<Kept<V>> {
        self.lock().clone()
    }

    /// What holds for the operators as they are now. It brings the `given` noise and prior up to date. Collective.
    pub fn verified(&self, given: &mut Given<'_, V>) -> Result<Arc<Kept<V>>> {
        let kept = self.get();
        if !kept.may_change() && given.spaces.group.is_none() {
            return Ok(kept);
        }
        given.examine(Freshness::Verified)?;
        let is_paired = kept.is_still_paired(given)?;
        if is_paired
            && given
                .spaces
                .everywhere(given.noise.snapshot_id() == kept.noise)?
        {
            return Ok(kept);
        }
        let renewed = Arc::new(Kept::of_examined(
            given,
            is_paired.then(|| kept.pairing.clone()),
        )?);
        *self.lock() = renewed.clone();
        Ok(renewed)
    }

    fn lock(&self) -> MutexGuard<'_, Arc<Kept<V>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<V: Vector + ?Sized> Kept<V> {
    /// Tests the operators. The pairing of an `earlier` problem with the same G and prior is taken over. Collective.
    pub fn new(mut given: Given<'_, V>, earlier: Option<&Self>) -> Result<Self> {
        given.examine(Freshness::Latest)?;
        let pairing = match earlier {
            Some(earlier) if earlier.is_still_paired(&given)? => Some(earlier.pairing.clone()),
            _ => None,
        };
        Self::of_examined(&given, pairing)
    }

    fn of_examined(given: &Given<'_, V>, pairing: Option<Arc<Pairing<V::Scalar>>>) -> Result<Self> {
        let Given {
            forward,
            noise,
            prior,
            like,
            spaces,
            ..
        } = given;
        let mut in_forward = Findings::trusted();
        let mut snapshot = None;
        if forward.structure().involves_user() {
            let units = Units::new(prior.sizes(like)?, noise.inverse_sizes(like)?);
            in_forward = Tester::new(*like)
                .over(given.space())
                .general(*forward, &units)
                .map_err(at_forward)?;
            snapshot =
                Some(Snapshot::new(*forward, &in_forward.input_sizes, like).map_err(at_forward)?);
        }
        let pairing = match pairing {
            Some(pairing) => pairing,
            None => Arc::new(
                Pairing::new(*forward, &prior.layout, like, &spaces.state).map_err(at_forward)?,
            ),
        };
        let mut inexact = 0.0f64;
        for (index, findings) in [in_forward, noise.findings(), prior.findings()]
            .iter()
            .enumerate()
        {
            inexact = inexact.max(findings.inexact);
            given.guards[index].inspect(|guard| guard.reset(findings));
        }
        Ok(Self {
            pairing,
            learnt: Learnt::default(),
            serial: next_serial(),
            inexact: spaces.observations.max(inexact)?,
            forward: snapshot,
            noise: noise.snapshot_id(),
            prior: prior.snapshot_id(),
        })
    }

    pub fn may_change(&self) -> bool {
        self.forward.is_some() || self.noise.is_some() || self.prior.is_some()
    }

    /// Whether G and the prior are what they were. Collective.
    fn is_still_paired(&self, given: &Given<'_, V>) -> Result<bool> {
        let has_changed = self.forward_has_changed(given, Threshold::Rounding)?;
        given
            .spaces
            .everywhere(!has_changed && given.prior.snapshot_id() == self.prior)
    }

    fn forward_has_changed(&self, given: &Given<'_, V>, threshold: Threshold) -> Result<bool> {
        let Some(snapshot) = &self.forward else {
            return Ok(false);
        };
        let Given {
            forward,
            prior,
            like,
            ..
        } = given;
        let space = given.space();
        // The mean can be far outside the prior's spread, which the snapshot's input follows.
        let has_changed = || {
            Ok(snapshot.is_outdated(*forward, like, &space, threshold)?
                || self
                    .pairing
                    .is_outdated(*forward, &prior.layout, like, &space, threshold)?)
        };
        has_changed().map_err(at_forward)
    }

    /// Whether no operator has changed since this was computed. Collective.
    pub fn holds(&self, given: &Given<'_, V>) -> Result<bool> {
        let has_changed = self.forward_has_changed(given, Threshold::Evident)?
            || given.noise.is_outdated(given.like, Threshold::Evident)?
            || given.prior.is_outdated(given.like, Threshold::Evident)?;
        given.spaces.everywhere(!has_changed)
    }
}

impl<'a, V: Vector + ?Sized> Given<'a, V> {
    fn examine(&mut self, freshness: Freshness) -> Result {
        let shape = self.forward.shape();
        self.noise.examine(shape.rows, self.like, freshness)?;
        self.prior.examine(shape.cols, self.like, freshness)
    }

    /// The processes that share one product with G: all if the state is split, and otherwise this one alone.
    fn space(&self) -> Space<'a> {
        if self.spaces.state.is_split() {
            self.spaces.state.clone()
        } else {
            Space::whole(0)
        }
    }
}

impl<V: Vector + ?Sized> Clone for Given<'_, V> {
    fn clone(&self) -> Self {
        Self {
            noise: self.noise.clone(),
            prior: self.prior.clone(),
            spaces: self.spaces.clone(),
            ..*self
        }
    }
}

fn next_serial() -> u64 {
    static STATES: AtomicU64 = AtomicU64::new(0);
    STATES.fetch_add(1, Ordering::Relaxed)
}

fn at_forward(error: crate::Error) -> crate::Error {
    error.at("`forward`")
}
