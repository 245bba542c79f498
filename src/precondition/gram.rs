//! The Gram preconditioner, for few unknowns.
//!
//! Problem: H = I + BᵀMB is small enough to form, and iterations would take longer than that.
//! Method: its dense Cholesky factor. Steps from the measured gradient then mend what forming H has rounded.
//! Paper: Björck (1987), "Stability analysis of the method of seminormal equations".

use std::sync::{Arc, Mutex, PoisonError};

use super::interface::{
    Attempt, Attempted, Candidate, FACTOR_TOLERANCE, Preconditioner, Situation, square_fits,
};
use super::on_host::OnHost;
use super::{Acceleration, DenseFactor, Hessian, Preconditioning};
use crate::Result;
use crate::costs::Costs;
use crate::krylov::Relation;
use crate::vector::Vector;

#[derive(Default)]
pub(super) struct Kind {
    attempt: Attempt,
    /// The posterior uses it too.
    factor: Mutex<Option<Arc<DenseFactor>>>,
}

impl Kind {
    /// The factor of H, to a relative error of `tolerance` or as near as rounding allows.
    pub fn factor<V: Vector + ?Sized>(
        &self,
        hessian: &Hessian<'_, V>,
        tolerance: f64,
    ) -> Result<Option<Arc<DenseFactor>>> {
        let kept = || self.factor.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(factor) = kept()
            .clone()
            .filter(|factor| factor.rounding.is_none() || factor.error <= tolerance)
        {
            return Ok(Some(factor));
        }
        let factor = DenseFactor::new(hessian, tolerance)?.map(Arc::new);
        kept().clone_from(&factor);
        Ok(factor)
    }

    fn build<V: Vector + ?Sized>(&self, hessian: &Hessian<'_, V>) -> Attempted<V> {
        let factor = self
            .factor(hessian, FACTOR_TOLERANCE)?
            .filter(|factor| factor.error <= FACTOR_TOLERANCE);
        Ok(factor.map(|factor| {
            Arc::new(Gram {
                factor,
                host: OnHost::default(),
            }) as _
        }))
    }
}

fn fits<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, room: f64) -> bool {
    !hessian.operators.space.is_split() && square_fits(hessian.order(), room)
}

impl<V: Vector + ?Sized> Candidate<V> for Kind {
    fn known_cost(&self, hessian: &Hessian<'_, V>, costs: &Costs, room: f64) -> f64 {
        if fits(hessian, room) && !self.attempt.is_spent() {
            costs.gram()
        } else {
            f64::INFINITY
        }
    }

    fn if_it_pays(&self, situation: &Situation<'_, V>) -> Attempted<V> {
        let Situation {
            hessian,
            costs,
            room,
            affordable,
            cheapest,
            ..
        } = *situation;
        let pays = self.known_cost(hessian, costs, room) <= affordable.min(cheapest);
        if pays && self.attempt.spend() {
            self.build(hessian)
        } else {
            Ok(None)
        }
    }

    fn if_asked(&self, asked: Acceleration, hessian: &Hessian<'_, V>, room: f64) -> Attempted<V> {
        if asked == Acceleration::Gram && fits(hessian, room) {
            self.build(hessian)
        } else {
            Ok(None)
        }
    }
}

struct Gram {
    factor: Arc<DenseFactor>,
    host: OnHost,
}

impl<V: Vector + ?Sized> Preconditioner<V> for Gram {
    fn name(&self) -> Preconditioning {
        Preconditioning::Cholesky
    }

    fn relation(&self) -> Relation {
        Relation::Half
    }

    fn norm(&self) -> f64 {
        self.factor.largest
    }

    fn solve(&self, _: &Hessian<'_, V>, xs: &[&V], ys: &mut [&mut V]) -> Result {
        self.host.solve(Relation::Half, xs, ys, |x| {
            self.factor.lower.solve(x);
            Ok(())
        })
    }
}
