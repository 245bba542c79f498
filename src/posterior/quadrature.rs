//! The fit, the degrees of freedom and the determinant of a large problem at any scale of a proper prior.
//!
//! Golub–Kahan recurrences start at each data vector and at random probes, and share each pass over the
//! operators. They hold no basis, and go on from where they stopped when a larger scale needs more steps.

use std::rc::Rc;

use super::Figure;
use super::bidiagonal::Bidiagonal;
use super::floors::Floors;
use super::model::Model;
use super::search::Point;
use crate::Result;
use crate::error::ensure;
use crate::gaussian::{NoiseWeights, Variates};
use crate::krylov::Weighting;
use crate::model::{covariance_of, factor_of};
use crate::operator::SharedOperator;
use crate::operator::matrices::block_product;
use crate::operator::{Fused, LinearOperator, Product, Transpose};
use crate::vector::{Real, Vector, dot, norm, scaled, zeroed};

/// The error to allow in a probe's form, as a share of it. Sampling leaves far more.
const PROBE_TOLERANCE: f64 = 1e-5;
/// The most steps, as a multiple of the number that would end the recurrence without rounding.
const MOST_STEPS_PER_DIMENSION: usize = 100;

struct Run<T> {
    matrix: Bidiagonal,
    /// The newest α, in units of the operator.
    alpha: f64,
    u: Vec<T>,
    v: Vec<T>,
    /// C⁻¹·v, if there is a covariance.
    dual: Vec<T>,
}

pub(super) struct Quadrature<'m, T: Real> {
    /// B, but for the noise: G·A, or G if lengths are measured by a `covariance`.
    operator: SharedOperator<'m, [T]>,
    covariance: Option<SharedOperator<'m, [T]>>,
    floors: Option<Floors>,
    weights: NoiseWeights<'m, [T]>,
    /// Those of the data, then those of the probes.
    runs: Vec<Run<T>>,
    vectors: usize,
    observations: usize,
    width: usize,
    pub steps: usize,
}

impl<'m, T: Real> Quadrature<'m, T> {
    pub fn new(model: &'m Model<'_, T>, data: &[Vec<T>], probes: usize, seed: u64) -> Result<Self> {
        let problem = &model.problem;
        let (operator, covariance): (SharedOperator<'m, [T]>, _) = match factor_of(problem)? {
            Some(factor) => (Rc::new(Product::new(problem.forward, factor)?), None),
            None => (
                Rc::new(problem.forward),
                Some(covariance_of(problem)?.operator),
            ),
        };
        let mut this = Self {
            operator,
            covariance,
            floors: Floors::new(model)?,
            weights: model.weights()?,
            runs: Vec::new(),
            vectors: data.len(),
            observations: model.kept().len(),
            width: model.batch(),
            steps: 0,
        };
        let probes = model
            .noise_drawer()?
            .draw(probes, &mut Variates::signs(seed))?;
        let cols = this.operator.shape().cols;
        // With v = 0 and α = −1, a step makes u of the start itself.
        let start = |y: &Vec<T>| {
            let u = scaled(this.weights.gain, &y[..])?;
            Ok(Run {
                matrix: Bidiagonal::default(),
                alpha: -1.0,
                u,
                v: zeroed(cols)?,
                dual: Vec::new(),
            })
        };
        this.runs = data
            .iter()
            .chain(&probes)
            .map(start)
            .collect::<Result<_>>()?;
        this.step(|_| true).map(|()| this)
    }

    /// One more step for each run whose index is `wanted`.
    pub fn step(&mut self, wanted: impl Fn(usize) -> bool) -> Result {
        let dimension = self.observations.min(self.operator.shape().cols);
        ensure!(
            self.steps < MOST_STEPS_PER_DIMENSION * (dimension + 10),
            NotConverged,
            "the evidence did not settle in {} steps; check that the noise is not far too small",
            self.steps
        );
        let mut runs = std::mem::take(&mut self.runs);
        let is_going =
            |(index, run): &(usize, &mut Run<T>)| wanted(*index) && !run.matrix.is_complete;
        let mut going: Vec<&mut Run<T>> = runs
            .iter_mut()
            .enumerate()
            .filter(is_going)
            .map(|(_, run)| run)
            .collect();
        let result = going
            .chunks_mut(self.width)
            .try_for_each(|block| self.advance(block));
        self.runs = runs;
        self.steps += 1;
        result
    }

    fn advance(&self, runs: &mut [&mut Run<T>]) -> Result {
        let mut duals = self.update_u(runs)?;
        for (run, dual) in runs.iter_mut().zip(&mut duals) {
            let beta = self.weights.norm_of(&run.u)?;
            ensure_finite(beta)?;
            if run.alpha < 0.0 {
                run.matrix.square = beta * beta;
            } else {
                run.matrix
                    .steps
                    .push((self.weights.gain * run.alpha, self.weights.gain * beta));
            }
            run.matrix.is_complete = !T::of(beta).is_normal();
            let inverse = if run.matrix.is_complete {
                0.0
            } else {
                1.0 / beta
            };
            run.u.scale(inverse);
            let before = if run.dual.is_empty() {
                &run.v
            } else {
                &run.dual
            };
            dual.axpby(if run.alpha < 0.0 { 0.0 } else { -beta }, before, inverse);
        }
        let images = self
            .covariance
            .as_ref()
            .map(|covariance| block_product::<[T]>(covariance, &duals))
            .transpose()?;
        let mut images = images.into_iter().flatten();
        for (run, dual) in runs.iter_mut().zip(duals) {
            if let Some(image) = images.next() {
                let square = dot(&dual[..], &image)?;
                ensure_finite(square)?;
                // What is left in C's null space has a square of rounding size, and must not pass for a signal.
                let floor = self.floors.as_ref().map_or(0.0, |floors| floors.of(&dual));
                run.alpha = if square > floor { square.sqrt() } else { 0.0 };
                run.v = image;
                run.dual = dual;
            } else {
                run.alpha = norm(&dual[..])?;
                ensure_finite(run.alpha)?;
                run.v = dual;
            }
            run.matrix.is_complete |= !T::of(run.alpha).is_normal();
            run.v.scale(1.0 / run.alpha);
            run.dual.scale(1.0 / run.alpha);
        }
        Ok(())
    }

    /// u ← B·v − αu. Returns Bᵀ·M·u for each run.
    fn update_u(&self, runs: &mut [&mut Run<T>]) -> Result<Vec<Vec<T>>> {
        let shape = self.operator.shape();
        let weights = match self.weights.weighting() {
            Weighting::Diagonal(weights) => weights,
            Weighting::Full(precision, _) => {
                let vs: Vec<Vec<T>> = runs.iter().map(|run| run.v.clone()).collect();
                let mut us = block_product::<[T]>(&self.operator, &vs)?;
                for (run, u) in runs.iter_mut().zip(&mut us) {
                    u.axpby(-run.alpha, &run.u, 1.0);
                    run.u.clone_from(u);
                }
                return block_product::<[T]>(
                    &Transpose::new(&self.operator),
                    &block_product::<[T]>(precision, &us)?,
                );
            }
        };
        let vectors = |len| {
            runs.iter()
                .map(|_| zeroed::<T>(len))
                .collect::<Result<Vec<_>>>()
        };
        let mut zs = vectors(shape.cols)?;
        let mut spares = vectors(shape.rows)?;
        let steps = runs
            .iter_mut()
            .zip(&mut zs)
            .zip(&mut spares)
            .map(|((run, z), scratch)| Fused::<[T]> {
                v: &run.v,
                alpha: run.alpha,
                u: &mut run.u,
                weights,
                z,
                scratch,
            });
        self.operator
            .apply_fused_block(&mut steps.collect::<Vec<_>>())?;
        Ok(zs)
    }

    /// About ‖B‖.
    pub fn size(&self) -> f64 {
        self.runs
            .iter()
            .map(|run| run.matrix.size())
            .fold(0.0, f64::max)
    }

    /// Which runs need more steps at `scale`, if χ² may err by `tolerance` times its penalty.
    pub fn unsettled(&self, scale: f64, tolerance: f64) -> Vec<bool> {
        let is_unsettled = |(index, run): (usize, &Run<T>)| {
            let forms = run.matrix.at(scale);
            let allowed = if index < self.vectors {
                tolerance * (forms.chi_square - forms.misfit) + 1e-12 * forms.chi_square
            } else {
                PROBE_TOLERANCE * forms.explained.min(forms.chi_square)
            };
            run.matrix.gap(scale) > allowed
        };
        self.runs.iter().enumerate().map(is_unsettled).collect()
    }

    /// As far as the steps so far show. The determinant costs a hundred times the rest.
    pub fn at(&self, scale: f64, with_determinant: bool) -> Point {
        let (data, probes) = self.runs.split_at(self.vectors);
        let mut point = Point::default();
        for forms in data.iter().map(|run| run.matrix.at(scale)) {
            point.chi_square += forms.chi_square;
            point.misfit += forms.misfit;
        }
        let forms: Vec<_> = probes.iter().map(|run| run.matrix.at(scale)).collect();
        let log_form = |run: &Run<T>| {
            if with_determinant {
                run.matrix.log_form(scale)
            } else {
                0.0
            }
        };
        let each = Point {
            observations: self.observations as f64,
            unexplained: Figure::mean_of(forms.iter().map(|forms| forms.chi_square)).value,
            freedom: Figure::mean_of(forms.iter().map(|forms| forms.explained)),
            log_determinant: Figure::mean_of(probes.iter().map(log_form)),
            slope: Figure::mean_of(forms.iter().map(|forms| forms.chi_square - forms.misfit)).value,
            ..Point::default()
        };
        point.plus(self.vectors as f64, &each)
    }
}

fn ensure_finite(length: f64) -> Result {
    ensure!(
        length.is_finite(),
        NotFinite,
        "a product with `forward` or the prior is not finite; check them, and their units"
    );
    Ok(())
}
