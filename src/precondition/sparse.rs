//! The sparse Cholesky preconditioner, on one process.
//!
//! Problem: the columns of a sparse B meet few others, so that H and its factor are sparse too.
//! Method: form H, order it by approximate minimum degree, and factor it if the fill is then worth it.
//! Paper: Amestoy, Davis and Duff (1996), "An approximate minimum degree ordering algorithm".

use std::sync::{Arc, Mutex, PoisonError};

use super::interface::{
    Attempt, Attempted, Candidate, FACTOR_TOLERANCE, Preconditioner, Situation,
};
use super::on_host::OnHost;
use super::{Hessian, Preconditioning, sparse_matrix};
use crate::Result;
use crate::costs::{SPARSE_BYTES_PER_ENTRY, TRIAL_FROM};
use crate::direct::{Analysed, SparseLower};
use crate::krylov::Relation;
use crate::operator::is_dense;
use crate::vector::Vector;

#[derive(Default)]
pub(super) struct Kind {
    analysis: Attempt,
    /// An H whose factor has not been worth its cost so far.
    waiting: Mutex<Option<Ordered>>,
}

struct Ordered {
    analysed: Analysed<f64>,
    /// About ‖H‖.
    largest: f64,
}

impl<V: Vector + ?Sized> Candidate<V> for Kind {
    fn if_it_pays(&self, situation: &Situation<'_, V>) -> Attempted<V> {
        let Situation {
            hessian,
            costs,
            room,
            affordable,
            cheapest,
            stakes,
        } = *situation;
        let stored = &hessian.operators.stored;
        let entries = stored
            .entries()
            .filter(|_| !is_dense(stored) && hessian.spaces.group.is_none());
        let (Some(entries), Some(stakes)) = (entries, stakes) else {
            return Ok(None);
        };
        let at_risk = affordable
            .min(cheapest)
            .min(costs.sparse_stake() * stakes.total());
        let is_worth_a_look = costs.sparse_analysis(entries.stored()) <= at_risk
            && SPARSE_BYTES_PER_ENTRY * entries.stored() as f64 <= room
            && stakes.remaining() >= TRIAL_FROM;
        if !is_worth_a_look {
            return Ok(None);
        }
        let most = stakes.worthwhile().min(cheapest);
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        if self.analysis.spend() {
            *waiting = ordered(hessian, 4.0 * most * costs.iteration, room)?;
        }
        let ready =
            waiting.take_if(|ordered| costs.sparse_factoring(ordered.analysed.work()) <= most);
        // While it waits for other threads, this one may take up another solve of the same problem.
        drop(waiting);
        let Some(Ordered { analysed, largest }) = ready else {
            return Ok(None);
        };
        Ok(analysed.factor().map(|lower| {
            Arc::new(Factored {
                lower,
                largest,
                host: OnHost::default(),
            }) as _
        }))
    }
}

/// `None` if H would cost more than `most_work` or `most_bytes`, or is too ill-conditioned to form.
fn ordered<V: Vector + ?Sized>(
    hessian: &Hessian<'_, V>,
    most_work: f64,
    most_bytes: f64,
) -> Result<Option<Ordered>> {
    let Some(upper) = sparse_matrix::<f64, V>(hessian, most_work, most_bytes)? else {
        return Ok(None);
    };
    let trace: f64 = upper.diagonal.iter().sum();
    let largest = upper.norm(|_| 1.0).min(trace);
    // Rounding grows with the length of a row of the factor, which is about the root of the order.
    let is_accurate =
        f64::EPSILON * trace.min(largest * (hessian.order() as f64).sqrt()) <= FACTOR_TOLERANCE;
    Ok(is_accurate
        .then(|| upper.analysed(most_bytes))
        .flatten()
        .map(|analysed| Ordered { analysed, largest }))
}

struct Factored {
    lower: SparseLower<f64>,
    largest: f64,
    host: OnHost,
}

impl<V: Vector + ?Sized> Preconditioner<V> for Factored {
    fn name(&self) -> Preconditioning {
        Preconditioning::Cholesky
    }

    fn relation(&self) -> Relation {
        Relation::Half
    }

    fn norm(&self) -> f64 {
        self.largest
    }

    fn solve(&self, _: &Hessian<'_, V>, xs: &[&V], ys: &mut [&mut V]) -> Result {
        self.host.solve(Relation::Half, xs, ys, |x| {
            self.lower.solve(x);
            Ok(())
        })
    }
}
