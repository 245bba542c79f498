//! The randomised Nyström preconditioner.
//!
//! Problem: a few large eigenvalues of H cost most of the iterations.
//! Method: P is I plus the Nyström approximation of BᵀMB on random vectors, which is below H.
//! Paper: Frangella, Tropp and Udell (2023), "Randomized Nyström preconditioning".

use std::sync::Arc;

use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Mat, MatRef, Scale};

use super::dense_factor::trace_and_norm;
use super::interface::{Attempt, Attempted, Candidate, Preconditioner, Situation};
use super::on_host::OnHost;
use super::{Acceleration, Hessian, Preconditioning};
use crate::Result;
use crate::direct::Lower;
use crate::krylov::{Forecast, Relation};
use crate::matrix::{parallelism, project_out};
use crate::operator::Shape;
use crate::vector::{Pool, Probes, Vector, epsilon};

/// The decay of the spectrum is not known until its first eigenvalues are behind.
const FEWEST_ITERATIONS: f64 = 8.0;

#[derive(Default)]
pub(super) struct Kind(Attempt);

impl<V: Vector + ?Sized> Candidate<V> for Kind {
    fn if_it_pays(&self, situation: &Situation<'_, V>) -> Attempted<V> {
        let Situation {
            hessian,
            costs,
            room,
            cheapest,
            ..
        } = *situation;
        let Some(stakes) = situation
            .stakes
            .filter(|stakes| stakes.forecast.iterations >= FEWEST_ITERATIONS)
        else {
            return Ok(None);
        };
        let most = most_rank(hessian, room).min(costs.order.min(costs.rows) / 4.0);
        let ranks = (6..12)
            .map(|power| f64::from(1 << power))
            .filter(|&rank| rank <= most);
        let totals = ranks.map(|rank| {
            (
                rank,
                costs.nystrom(rank, iterations_left(&stakes.forecast, rank)),
            )
        });
        match totals.min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((rank, total))
                if total < cheapest.min(stakes.remaining()).min(stakes.trusted())
                    && self.0.spend() =>
            {
                build(hessian, rank as usize)
            }
            _ => Ok(None),
        }
    }

    fn if_asked(&self, asked: Acceleration, hessian: &Hessian<'_, V>, room: f64) -> Attempted<V> {
        match asked {
            Acceleration::Nystrom(rank @ 1..)
                if rank.min(hessian.order()) as f64 <= most_rank(hessian, room) =>
            {
                build(hessian, rank.min(hessian.order()))
            }
            _ => Ok(None),
        }
    }
}

/// Building it holds four matrices with a column for each rank.
fn most_rank<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, room: f64) -> f64 {
    let order = hessian.order() as f64;
    if hessian.operators.space.is_split() {
        0.0
    } else {
        (room / 32.0 / order).min(order)
    }
}

fn iterations_left(forecast: &Forecast, rank: f64) -> f64 {
    // A random sketch leaves a few times the first eigenvalue that it has no room for.
    let condition =
        1.0 + 3.0 * forecast.unfound * (rank / forecast.iterations).powf(-forecast.decay);
    // The basis goes on finding eigenvalues, which saves about half of the usual count.
    forecast.distance / 4.0 * condition.sqrt()
}

fn build<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, rank: usize) -> Attempted<V> {
    let order = hessian.order();
    let probes: Vec<f64> = Probes::new().host(order * rank);
    let probes = MatRef::from_column_major_slice(&probes, order, rank)
        .qr()
        .compute_thin_Q();
    let image = hessian.fit(probes.as_ref())?;
    // The shift makes the core definite in spite of rounding, and is too small to lift P above H.
    let shift = 16.0 * epsilon::<V>() * (order as f64).sqrt() * image.norm_l2() + f64::EPSILON;
    let mut factor = image + &probes * Scale(shift);
    let divide = |factor: &mut Mat<f64>, square: Mat<f64>| {
        let threads = parallelism((order * rank * rank) as f64);
        Lower::of(square).map(|lower| {
            solve_lower_triangular_in_place(lower.0.as_ref(), factor.transpose_mut(), threads)
        })
    };
    let core = probes.transpose() * &factor;
    if !(0.0..0.1).contains(&shift) || divide(&mut factor, core).is_none() {
        return Ok(None);
    }
    let inner = factor.transpose() * &factor + Mat::<f64>::identity(rank, rank);
    let largest = trace_and_norm(&inner).1;
    Ok(divide(&mut factor, inner).map(|()| {
        let rows = factor
            .col_iter()
            .flat_map(|column| column.iter().copied())
            .collect();
        Arc::new(Nystrom {
            rows,
            rank,
            largest,
            spares: Pool::default(),
            host: OnHost::default(),
        }) as _
    }))
}

/// P⁻¹ = I − EEᵀ.
struct Nystrom {
    /// Those of Eᵀ.
    rows: Vec<f64>,
    rank: usize,
    largest: f64,
    spares: Pool<[f64]>,
    host: OnHost,
}

impl<V: Vector + ?Sized> Preconditioner<V> for Nystrom {
    fn name(&self) -> Preconditioning {
        Preconditioning::Nystrom(self.rank)
    }

    fn relation(&self) -> Relation {
        Relation::Below
    }

    fn norm(&self) -> f64 {
        self.largest
    }

    fn solve(&self, hessian: &Hessian<'_, V>, xs: &[&V], ys: &mut [&mut V]) -> Result {
        let shape = Shape::new(self.rank, hessian.order());
        self.host.solve(Relation::Below, xs, ys, |x| {
            let mut columns = x
                .col_iter_mut()
                .filter_map(|column| Some(column.try_as_col_major_mut()?.as_slice_mut()));
            self.spares.with(&[], self.rank, |along| {
                columns.try_for_each(|x| {
                    project_out(shape, [&self.rows, &self.rows], along, x, &self.spares)
                })
            })
        })
    }
}
