//! The preconditioners of H = I + BᵀMB, and their inverses as operators.
//!
//! Those that approximate H from below are halved, so that rounding cannot lift them above it.

use std::sync::Arc;

use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Mat, MatMut, MatRef, Scale};

use super::gram::{scale_both_sides, trace_and_norm};
use super::{GRAM_TOLERANCE, Gram, Hessian};
use crate::Result;
use crate::direct::{Analysed, Lower, SparseLower};
use crate::krylov::{Relation, Weighting};
use crate::operator::kernel::{parallelism, project_out, squares::outer_gram, with_kernel};
use crate::operator::matrices::{block_width, by_blocks, scaled_rows, times_matrix, unit_columns};
use crate::operator::{LinearOperator, Origin, Shape, Transpose};
use crate::problem::Preconditioning;
use crate::vector::{Pool, Probes, Real, Vector, epsilon, host, host_mut};

/// Scaling pays if the diagonal varies by this factor,
const LEAST_SPREAD: f64 = 8.0;
/// and leaves eigenvalues whose mean squared distance from 1 is at most this.
const MOST_SCATTER: f64 = 0.6;

pub(super) enum Built {
    /// 1/Hⱼⱼ.
    Diagonal(Vec<f64>),
    Gram(Arc<Gram>),
    /// The sparse factor of H, and about ‖H‖.
    Sparse(Box<SparseLower<f64>>, f64),
    /// The factor of I + M^½·BBᵀ·M^½, the diagonal of M^½, and ‖H‖.
    Dual(Lower, Vec<f64>, f64),
    /// The rows of Eᵀ in P⁻¹ = I − EEᵀ, their number, and about ‖H‖.
    Nystrom(Vec<f64>, usize, f64),
}

impl Built {
    /// `None` if the operator cannot give the diagonal or, unless `forced`, scaling would not help.
    pub fn diagonal<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, forced: bool) -> Result<Option<Self>> {
        let (stored, space, order) = (&hessian.mapping.parts.0, &hessian.mapping.space, hessian.order());
        let weights = if let Weighting::Diagonal(weights) = hessian.weighting { Some(weights) } else { None };
        if !hessian.spaces.everywhere(weights.is_some())? {
            return Ok(None);
        }
        let squares = stored.column_squares(weights.flatten())?.filter(|squares| squares.len() == order);
        let known = hessian.spaces.everywhere(squares.is_some())?;
        let Some(squares) = squares.filter(|_| known) else { return Ok(None) };
        let squares = hessian.completed(MatRef::from_column_major_slice(&squares, order, 1).to_owned())?;
        let scale = |j: usize| hessian.column_scale(j);
        let diagonal: Vec<f64> = (0..order).map(|j| 1.0 + scale(j) * (scale(j) * squares[(j, 0)].abs())).collect();
        let (most, least) = (
            space.max_abs(&diagonal[..])?,
            space.min(diagonal.iter().fold(f64::INFINITY, |least, &entry| entry.min(least)))?,
        );
        if !most.is_finite() || !forced && most < LEAST_SPREAD * least {
            return Ok(None);
        }
        if !forced {
            let probe: Vec<f64> = Probes::from_offset(space.held().start).host(order);
            let x = Mat::from_fn(order, 1, |j, _| probe[j].signum() / diagonal[j].sqrt());
            let image = hessian.fit(x.as_ref())? + &x;
            let scatter = (0..order).map(|j| (image[(j, 0)] / diagonal[j].sqrt() - probe[j].signum()).powi(2)).sum();
            if space.sum([scatter])?[0] > MOST_SCATTER * space.total() as f64 {
                return Ok(None);
            }
        }
        Ok(Some(Self::Diagonal(diagonal.into_iter().map(f64::recip).collect())))
    }

    /// A sparse H that is ready to be factored, and about its norm. `None` if it would cost more than
    /// `most_work` or `most_bytes`, or is too ill-conditioned to form.
    pub fn analysed<V: Vector + ?Sized>(
        hessian: &Hessian<'_, V>,
        most_work: f64,
        most_bytes: f64,
    ) -> Result<Option<(Analysed<f64>, f64)>> {
        let Some(upper) = hessian.sparse::<f64>(most_work, most_bytes)? else { return Ok(None) };
        let trace: f64 = upper.diagonal.iter().sum();
        let largest = upper.norm(|_| 1.0).min(trace);
        // Rounding grows with the length of a row of the factor, which is about the root of the order.
        let is_accurate = f64::EPSILON * trace.min(largest * (hessian.order() as f64).sqrt()) <= GRAM_TOLERANCE;
        Ok(is_accurate.then(|| upper.analysed(most_bytes)).flatten().map(|analysed| (analysed, largest)))
    }

    pub fn name(&self) -> Preconditioning {
        match self {
            Self::Diagonal(_) => Preconditioning::Diagonal,
            Self::Gram(_) | Self::Sparse(..) | Self::Dual(..) => Preconditioning::Cholesky,
            Self::Nystrom(_, rank, _) => Preconditioning::Nystrom(*rank),
        }
    }

    /// For few observations, on one process.
    pub fn dual<V: Vector + ?Sized>(hessian: &Hessian<'_, V>) -> Result<Option<Self>> {
        let (local, like) = (&hessian.mapping.local, hessian.like);
        let (Some(weights), rows) = (hessian.diagonal_weights()?, local.shape().rows) else { return Ok(None) };
        let roots: Vec<f64> =
            (0..rows).map(|i| hessian.scale * weights.map_or(1.0, |weights| weights[i].as_f64().sqrt())).collect();
        let (stored, stds) = &hessian.mapping.parts;
        let streamed = hessian.streams_dual()?.then(|| with_kernel(stored, |kernel| outer_gram(kernel, *stds)));
        let mut matrix = match streamed.flatten().flatten() {
            Some(mut outer) => {
                scale_both_sides(&mut outer, &roots);
                outer
            }
            None => by_blocks(Shape::new(rows, rows), block_width(local.shape()), |columns| {
                hessian.count_pairs(columns.len());
                let units = scaled_rows(unit_columns(rows, columns), &roots);
                let back = times_matrix(&Transpose::new(local), units.as_ref(), like)?;
                Ok(scaled_rows(times_matrix(local, back.as_ref(), like)?, &roots))
            })?,
        };
        (0..rows).for_each(|i| matrix[(i, i)] += 1.0);
        let (trace, largest) = trace_and_norm(&matrix);
        // Applying it takes products in the vectors' precision, however it was formed.
        let accurate = epsilon::<V>() * trace <= GRAM_TOLERANCE;
        Ok(accurate.then(|| Lower::of(matrix)).flatten().map(|lower| Self::Dual(lower, roots, largest)))
    }

    /// I plus the Nyström approximation of BᵀMB on `rank` random vectors, which is below H.
    pub fn nystrom<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, rank: usize) -> Result<Option<Self>> {
        let order = hessian.order();
        let probes: Vec<f64> = Probes::new().host(order * rank);
        let probes = MatRef::from_column_major_slice(&probes, order, rank).qr().compute_thin_Q();
        let image = hessian.fit(probes.as_ref())?;
        // The shift makes the core definite in spite of rounding, and is too small to lift P above H.
        let shift = 16.0 * epsilon::<V>() * (order as f64).sqrt() * image.norm_l2() + f64::EPSILON;
        let mut factor = image + &probes * Scale(shift);
        let divide = |factor: &mut Mat<f64>, square: Mat<f64>| {
            let threads = parallelism((order * rank * rank) as f64);
            Lower::of(square)
                .map(|lower| solve_lower_triangular_in_place(lower.0.as_ref(), factor.transpose_mut(), threads))
        };
        let core = probes.transpose() * &factor;
        if !(0.0..0.1).contains(&shift) || divide(&mut factor, core).is_none() {
            return Ok(None);
        }
        let inner = factor.transpose() * &factor + Mat::<f64>::identity(rank, rank);
        let largest = trace_and_norm(&inner).1;
        let rows = |factor: Mat<f64>| factor.col_iter().flat_map(|column| column.iter().copied()).collect();
        Ok(divide(&mut factor, inner).map(|()| Self::Nystrom(rows(factor), rank, largest)))
    }

    pub fn relation(&self) -> Relation {
        match self {
            Self::Diagonal(_) => Relation::Unknown,
            Self::Nystrom(..) => Relation::Below,
            Self::Gram(_) | Self::Sparse(..) | Self::Dual(..) => Relation::Half,
        }
    }

    /// About ‖H‖, or zero if this does not show it.
    pub fn largest(&self) -> f64 {
        match self {
            Self::Gram(gram) => gram.largest,
            Self::Sparse(_, largest) | Self::Dual(.., largest) | Self::Nystrom(.., largest) => *largest,
            Self::Diagonal(_) => 0.0,
        }
    }
}

/// P⁻¹.
pub(super) struct Inverse<'a, V: Vector + ?Sized> {
    pub built: Arc<Built>,
    pub hessian: Hessian<'a, V>,
    pub spares: Pool<[f64]>,
}

impl<V: Vector + ?Sized> Inverse<'_, V> {
    /// `x` holds `count` vectors, end to end.
    fn solve(&self, x: &mut [f64], count: usize) -> Result {
        let (order, like, local) = (self.hessian.order(), self.hessian.like, &self.hessian.mapping.local);
        let mut matrix = MatMut::from_column_major_slice_mut(x, order, count);
        match &*self.built {
            Built::Diagonal(inverse) => x.iter_mut().zip(inverse.iter().cycle()).for_each(|(x, inverse)| *x *= inverse),
            Built::Gram(gram) => gram.lower.solve(matrix),
            Built::Sparse(lower, _) => lower.solve(matrix),
            Built::Dual(lower, roots, _) => {
                self.hessian.count_pairs(count);
                let mut image = scaled_rows(times_matrix(local, matrix.as_ref(), like)?, roots);
                lower.solve(image.as_mut());
                matrix -= times_matrix(&Transpose::new(local), scaled_rows(image, roots).as_ref(), like)?;
            }
            Built::Nystrom(rows, rank, _) => self.spares.with(&[], *rank, |along| {
                let shape = Shape::new(*rank, order);
                x.chunks_mut(order.max(1)).try_for_each(|x| project_out(shape, [rows, rows], along, x, &self.spares))
            })?,
        }
        Ok(())
    }
}

impl<V: Vector + ?Sized> LinearOperator<V> for Inverse<'_, V> {
    fn shape(&self) -> Shape {
        Shape::new(self.hessian.order(), self.hessian.order())
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.apply_block(&[x], &mut [y])
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.apply(y, x)
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        let (order, margin) = (self.hessian.order(), self.built.relation().margin());
        self.spares.with(&[], order * xs.len(), |wide| {
            for (k, x) in xs.iter().enumerate() {
                wide[k * order..].iter_mut().zip(host(*x)?).for_each(|(wide, x)| *wide = x.as_f64());
            }
            self.solve(wide, xs.len())?;
            for (k, y) in ys.iter_mut().enumerate() {
                host_mut(*y)?
                    .iter_mut()
                    .zip(&wide[k * order..])
                    .for_each(|(y, wide)| *y = V::Scalar::of(margin * wide));
            }
            Ok(())
        })
    }

    fn origin(&self) -> Origin<'_, V> {
        Origin::Library
    }
}
