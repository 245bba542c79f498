//! The list of preconditioners, and what has been built or tried for one H.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::interface::{Attempted, Candidate, Preconditioner, Situation, Stakes};
use super::{Acceleration, DenseFactor, Hessian};
use crate::Result;
use crate::vector::Vector;

macro_rules! candidates {
    ($($file:ident,)*) => {
        #[derive(Default)]
        struct Candidates {
            $($file: super::$file::Kind,)*
        }

        impl Candidates {
            fn in_order<V: Vector + ?Sized>(&self) -> impl Iterator<Item = &dyn Candidate<V>> {
                [$(&self.$file as &dyn Candidate<V>),*].into_iter()
            }
        }
    };
}

// The first that pays is taken.
candidates! {
    sparse,
    diagonal,
    nystrom,
    dual,
    gram,
}

pub(crate) struct Store<V: Vector + ?Sized> {
    candidates: Candidates,
    chosen: OnceLock<Arc<dyn Preconditioner<V>>>,
    named: Mutex<Option<Named<V>>>,
}

/// One that the user has asked for, and by what name.
type Named<V> = (Acceleration, Arc<dyn Preconditioner<V>>);

impl<V: Vector + ?Sized> Default for Store<V> {
    fn default() -> Self {
        Self {
            candidates: Candidates::default(),
            chosen: OnceLock::new(),
            named: Mutex::new(None),
        }
    }
}

impl<V: Vector + ?Sized> Store<V> {
    /// The dense factor of H, to a relative error of `tolerance` or as near as rounding allows.
    pub fn dense_factor(
        &self,
        hessian: &Hessian<'_, V>,
        tolerance: f64,
    ) -> Result<Option<Arc<DenseFactor>>> {
        self.candidates.gram.factor(hessian, tolerance)
    }

    /// The one that an earlier choice has built.
    pub(super) fn chosen(&self) -> Option<Arc<dyn Preconditioner<V>>> {
        self.chosen.get().cloned()
    }

    /// Builds the first that pays, for at most `affordable` iterations and `room` bytes. Collective.
    pub(super) fn choose(
        &self,
        hessian: &Hessian<'_, V>,
        room: f64,
        affordable: f64,
        stakes: Option<Stakes>,
    ) -> Attempted<V> {
        let costs = &hessian.costs()?;
        let known = self
            .candidates
            .in_order()
            .map(|candidate| candidate.known_cost(hessian, costs, room));
        let cheapest = known.fold(f64::INFINITY, f64::min);
        let situation = Situation {
            hessian,
            costs,
            room,
            affordable,
            cheapest,
            stakes,
        };
        let built = self.first(|candidate| candidate.if_it_pays(&situation))?;
        Ok(built.map(|built| self.chosen.get_or_init(|| built).clone()))
    }

    /// The one that the user has `asked` for. Collective.
    pub(super) fn named(
        &self,
        asked: Acceleration,
        hessian: &Hessian<'_, V>,
        room: f64,
    ) -> Attempted<V> {
        let kept = || self.named.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, built)) = kept().clone().filter(|(name, _)| *name == asked) {
            return Ok(Some(built));
        }
        let built = self.first(|candidate| candidate.if_asked(asked, hessian, room))?;
        Ok(built.inspect(|built| *kept() = Some((asked, built.clone()))))
    }

    fn first(&self, attempt: impl Fn(&dyn Candidate<V>) -> Attempted<V>) -> Attempted<V> {
        self.candidates
            .in_order()
            .find_map(|candidate| attempt(candidate).transpose())
            .transpose()
    }
}
