//! The Gram preconditioner in observation space, for few observations on one process.
//!
//! Problem: H = I + BᵀB is large, and B has few rows.
//! Method: H⁻¹ = I − Bᵀ(I + BBᵀ)⁻¹B, with a dense Cholesky factor of the matrix in the middle.
//! Paper: Woodbury (1950), "Inverting modified matrices".

use std::sync::Arc;

use super::dense_factor::{scale_both_sides, trace_and_norm};
use super::interface::{
    Attempt, Attempted, Candidate, FACTOR_TOLERANCE, Preconditioner, Situation, square_fits,
};
use super::on_host::OnHost;
use super::{Acceleration, Hessian, Preconditioning};
use crate::Result;
use crate::costs::Costs;
use crate::direct::Lower;
use crate::krylov::Relation;
use crate::operator::matrices::{block_width, by_blocks, scaled_rows, times_matrix, unit_columns};
use crate::operator::{Shape, Transpose};
use crate::vector::{Real, Vector, epsilon};

#[derive(Default)]
pub(super) struct Kind(Attempt);

fn fits<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, room: f64) -> bool {
    let spaces = hessian.spaces;
    spaces.group.is_none()
        && hessian.has_diagonal_weighting()
        && square_fits(spaces.observations.total(), room)
}

impl<V: Vector + ?Sized> Candidate<V> for Kind {
    fn known_cost(&self, hessian: &Hessian<'_, V>, costs: &Costs, room: f64) -> f64 {
        if fits(hessian, room) && !self.0.is_spent() {
            costs.dual()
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
        if pays && self.0.spend() {
            build(hessian)
        } else {
            Ok(None)
        }
    }

    fn if_asked(&self, asked: Acceleration, hessian: &Hessian<'_, V>, room: f64) -> Attempted<V> {
        let is_wide = hessian.spaces.observations.total() < hessian.order();
        if asked == Acceleration::Gram && is_wide && fits(hessian, room) {
            build(hessian)
        } else {
            Ok(None)
        }
    }
}

fn build<V: Vector + ?Sized>(hessian: &Hessian<'_, V>) -> Attempted<V> {
    let local = &hessian.operators.local;
    let rows = local.shape().rows;
    let weights = hessian.weights()?;
    let root = |i: usize| {
        hessian.scale
            * weights
                .as_ref()
                .map_or(1.0, |weights| weights[i].as_f64().sqrt())
    };
    let roots: Vec<f64> = (0..rows).map(root).collect();
    let mut matrix = match hessian.streamed_by_columns() {
        Some(dense) => {
            let mut outer = dense.matrix.outer_gram(hessian.operators.stds)?;
            scale_both_sides(
                &mut outer,
                &roots
                    .iter()
                    .map(|root| dense.scale * root)
                    .collect::<Vec<_>>(),
            );
            outer
        }
        None => by_blocks(
            Shape::new(rows, rows),
            block_width(local.shape()),
            |columns| {
                hessian.count_pairs(columns.len());
                let units = scaled_rows(unit_columns(rows, columns), &roots);
                let back = times_matrix(&Transpose::new(local), units.as_ref(), hessian.like)?;
                Ok(scaled_rows(
                    times_matrix(local, back.as_ref(), hessian.like)?,
                    &roots,
                ))
            },
        )?,
    };
    (0..rows).for_each(|i| matrix[(i, i)] += 1.0);
    let (trace, largest) = trace_and_norm(&matrix);
    // Applying it takes products in the vectors' precision, however it was formed.
    let is_accurate = epsilon::<V>() * trace <= FACTOR_TOLERANCE;
    let lower = is_accurate.then(|| Lower::of(matrix)).flatten();
    Ok(lower.map(|lower| {
        Arc::new(Dual {
            lower,
            roots,
            largest,
            host: OnHost::default(),
        }) as _
    }))
}

struct Dual {
    /// The factor of I + BBᵀ.
    lower: Lower,
    /// B is the form's matrix with its rows times these.
    roots: Vec<f64>,
    largest: f64,
    host: OnHost,
}

impl<V: Vector + ?Sized> Preconditioner<V> for Dual {
    fn name(&self) -> Preconditioning {
        Preconditioning::Cholesky
    }

    fn relation(&self) -> Relation {
        Relation::Half
    }

    fn norm(&self) -> f64 {
        self.largest
    }

    fn solve(&self, hessian: &Hessian<'_, V>, xs: &[&V], ys: &mut [&mut V]) -> Result {
        let local = &hessian.operators.local;
        hessian.count_pairs(xs.len());
        self.host.solve(Relation::Half, xs, ys, |mut x| {
            let mut image =
                scaled_rows(times_matrix(local, x.as_ref(), hessian.like)?, &self.roots);
            self.lower.solve(image.as_mut());
            x -= times_matrix(
                &Transpose::new(local),
                scaled_rows(image, &self.roots).as_ref(),
                hessian.like,
            )?;
            Ok(())
        })
    }
}
