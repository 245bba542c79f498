//! How sure the answer is: its spread, samples, the updated ensemble, and the prior's strength.
//!
//! ```
//! use weightspace::{Noise, Prior, Problem, operator::Diagonal};
//!
//! let problem = Problem::new(Diagonal::new([2.0; 3])?, Noise::std(1.0)?, Prior::std(1.0)?)?;
//! let solution = problem.solve(&[1.0, 2.0, 2.0])?;
//! let posterior = problem.posterior(&solution)?;
//! assert!(f64::abs(posterior.std()?.values[0] - f64::sqrt(0.2)) < 1e-12);
//! let average = posterior.linear(&[1.0 / 3.0; 3])?;
//! println!("{:.2} ± {:.2}", average.mean, average.std);
//! assert_eq!(posterior.samples(10)?.len(), 10);
//! # Ok::<(), weightspace::Error>(())
//! ```

mod bidiagonal;
mod conjugate;
mod criteria;
mod determined;
mod diagonals;
mod eigen;
mod ensemble;
mod evidence;
mod figures;
mod floors;
mod gain;
mod group;
mod limits;
mod model;
mod observation_side;
mod observed;
mod operators;
mod profile;
mod quadrature;
mod refits;
mod sampled;
mod sampler;
mod search;
mod signal;
mod spectrum;
mod square;
mod tuning;
mod weight_side;

pub use criteria::{Criterion, Tuning};
pub use evidence::Evidence;
pub use figures::{Figure, Figures, Marginal};
use model::Model;
use observation_side::Side;
use sampled::Sampling;
pub use tuning::Tuned;

use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, ensure_len};
use crate::gaussian::{Borrowed, Prior};
use crate::operator::{Ensemble, LinearOperator};
use crate::problem::{Erased, Problem, Solution, ensure_belongs};
use crate::vector::{Real, Widen, compiled, dot, ensure_finite};

/// The distribution of u given the data, made by [`Problem::posterior`].
///
/// Everything here reuses the problem's set-up, and leaves out the observations that the solution
/// left out. With a flat prior, a flat block or a regulariser, the data must determine what the
/// prior does not; otherwise the spread is infinite, and that is an error. The [module](self) has an example.
#[must_use]
pub struct Posterior<'a, T: Real = f64> {
    model: Model<'a, T>,
    mean: &'a [T],
    seed: u64,
    sampling_error: f64,
}

impl<T: Real, G: LinearOperator<[T]>, W: LinearOperator<[T]>, A: LinearOperator<[T]>>
    Problem<G, W, A, [T]>
{
    /// The posterior around a `solution` of this problem. Nothing is computed until it is asked for.
    ///
    /// A solution that came from neither this problem nor a clone is checked by one solve, and is refused
    /// if it belongs to another forward operator, noise or prior. That of a robust fit brings its weights.
    pub fn posterior<'a>(&'a self, solution: &'a Solution<T>) -> Result<Posterior<'a, T>> {
        Posterior::new(self.erased()?, solution)
    }
}

impl<'a, T: Real> Posterior<'a, T> {
    pub(crate) fn new(mut problem: Erased<'a, [T]>, solution: &'a Solution<T>) -> Result<Self> {
        problem.ensure_own(solution)?;
        compiled!([T]: fn(&Erased<'_, [T]>, &Solution<T>) -> Result = ensure_belongs)(
            &problem, solution,
        )?;
        let mut missing: Vec<bool> = solution
            .residual()
            .iter()
            .map(|residual| residual.is_nan())
            .collect();
        if let Some(weights) = &solution.weights {
            missing
                .iter_mut()
                .zip(weights)
                .for_each(|(missing, weight)| *missing |= weight.is_zero());
            problem.model.noise = problem.noise.reweighted(weights)?;
        }
        let mut model = Model::new(problem, missing);
        model.is_reweighted = solution.weights.is_some();
        Ok(Self {
            model,
            mean: solution.u(),
            seed: 0,
            sampling_error: 0.05,
        })
    }

    /// The seed of everything that is sampled. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The largest standard error of a sampled figure: relative for a std, and absolute for a
    /// resolution or a leverage. The default is 0.05. Halving it takes four times the work.
    pub fn sampling_error(self, most: f64) -> Self {
        Self {
            sampling_error: most,
            ..self
        }
    }

    /// The memory for saving work, as in [`Options::memory_budget`](crate::Options::memory_budget).
    ///
    /// Figures are exact while the weights or the observations number at most 4,096. A budget set
    /// here lowers that to the order of a square that fits in it.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.model.limits.budget = Some(bytes);
        self
    }

    /// Forms no dense square above this `order`, so that a small problem takes the ways of a large one.
    #[doc(hidden)]
    pub fn dense_up_to(mut self, order: usize) -> Self {
        self.model.limits.order = Some(order);
        self
    }

    /// The posterior covariance. A product is one solve.
    pub fn covariance(&self) -> impl LinearOperator<[T]> {
        operators::Covariance(&self.model)
    }

    /// The resolution R: without noise, the answer departs from m by R times what the truth does.
    /// A product is one solve.
    pub fn resolution(&self) -> impl LinearOperator<[T]> {
        operators::Resolution(&self.model)
    }

    /// The mean and std of Σ `weights`ᵢ·uᵢ, such as a regional average or a forecast. It is one solve.
    pub fn linear(&self, weights: &[T]) -> Result<Marginal> {
        self.model.problem.ensure_unchanged()?;
        ensure_len(
            "the list of weights",
            weights.len(),
            self.mean.len(),
            "unknowns",
        )?;
        ensure_finite("the list of weights", weights)?;
        let problem = &self.model.problem;
        let mut mean = self.mean.to_vec();
        for &(cell, _) in problem.prior.layout.masked.iter() {
            ensure!(
                weights[cell].is_zero(),
                InvalidInput,
                "the weight of cell {cell} is not zero, but that cell is masked"
            );
            mean[cell] = T::zero();
        }
        let image = operators::covariance_times(&self.model, &[weights])?.concat();
        let [mean, variance] = problem
            .spaces
            .state
            .sum([dot(weights, &mean)?, dot(weights, &image)?])?;
        Ok(Marginal {
            mean,
            std: variance.max(0.0).sqrt(),
        })
    }

    /// The std of each unknown. Masked cells hold their mark.
    pub fn std(&self) -> Result<Figures<T>> {
        let std =
            compiled!([T]: fn(&Model<'_, T>, Sampling) -> Result<Figures<T>> = diagonals::std);
        let mut std = std(&self.model, self.sampling()?)?.finite()?;
        std.values = self.model.problem.prior.layout.marked(std.values);
        Ok(std)
    }

    /// The diagonal of the [resolution](Self::resolution).
    pub fn resolution_diagonal(&self) -> Result<Figures<T>> {
        let mut diagonal = self.influence(Side::State)?;
        diagonal.values = self.model.problem.prior.layout.marked(diagonal.values);
        Ok(diagonal)
    }

    /// How much of each observation is in its own fitted value, and zero for a missing one. The sum
    /// is the degrees of freedom for signal.
    pub fn leverage(&self) -> Result<Figures<T>> {
        self.influence(Side::Observations)
    }

    /// Independent draws of u. They lie in m + range(C), and cost one solve each, in blocks, or one factorisation for all.
    pub fn samples(&self, count: usize) -> Result<Vec<Vec<T>>> {
        self.model.problem.ensure_unchanged()?;
        drop(crate::vector::zeroed::<T>(
            count.saturating_mul(self.mean.len().max(4)),
        )?);
        let draws =
            compiled!([T]: fn(&Model<'_, T>, usize, u64) -> Result<Vec<Vec<T>>> = sampler::draws);
        Ok(draws(&self.model, count, self.seed)?
            .into_iter()
            .map(|draw| self.around_mean(draw))
            .collect())
    }

    /// The members of an ensemble prior, updated by the symmetric square-root transform.
    ///
    /// Their mean is the answer, and their sample covariance is the posterior's: give them to
    /// [`Prior::ensemble`] for the next step. If the prior was around a given mean, they are around
    /// the answer in the same sense.
    pub fn ensemble(&self) -> Result<Vec<Vec<T>>> {
        self.model.problem.ensure_unchanged()?;
        let anomalies = compiled!([T]: fn(&Model<'_, T>) -> Result<Vec<Vec<T>>> = ensemble::transformed_anomalies);
        Ok(anomalies(&self.model)?
            .into_iter()
            .map(|anomaly| self.around_mean(anomaly))
            .collect())
    }

    /// The members of `ensemble`, each updated with its own perturbed data, for a problem whose prior
    /// is localised or hybrid. Their mean is the answer. It is one solve for each, in blocks.
    ///
    /// Give the ensemble prior as it was before it was localised. Another inflation than the one in
    /// the problem's prior is an error.
    pub fn perturbed_ensemble<M: AsRef<[S]> + Sync, S: Widen<T>>(
        &self,
        ensemble: &Prior<Ensemble<M, S, T>, T>,
    ) -> Result<Vec<Vec<T>>> {
        self.model.problem.ensure_unchanged()?;
        let perturbed = compiled!([T]: fn(&Model<'_, T>, &Prior<Borrowed<'_, [T]>, T>, u64) -> Result<Vec<Vec<T>>> =
            ensemble::perturbed_anomalies);
        let anomalies = perturbed(&self.model, &ensemble.erased::<[T]>(), self.seed)?;
        Ok(anomalies
            .into_iter()
            .map(|anomaly| self.around_mean(anomaly))
            .collect())
    }

    fn influence(&self, side: Side) -> Result<Figures<T>> {
        let influence = compiled!([T]: fn(&Model<'_, T>, Side, Sampling) -> Result<Figures<T>> = diagonals::influence);
        influence(&self.model, side, self.sampling()?)?.finite()
    }

    fn around_mean(&self, mut increment: Vec<T>) -> Vec<T> {
        crate::vector::Vector::axpby(&mut increment[..], 1.0, self.mean, 1.0);
        self.model.problem.prior.layout.marked(increment)
    }

    fn sampling(&self) -> Result<Sampling> {
        self.model.problem.ensure_unchanged()?;
        let error = self.sampling_error;
        ensure!(
            (1e-3..=1.0).contains(&error),
            InvalidInput,
            "the sampling error is {error}; it must be from 0.001 to 1"
        );
        Ok(Sampling {
            seed: self.seed,
            error,
        })
    }
}

debug_as!([T: Real] Posterior<'_, T>, |this| seed: this.seed, sampling_error: this.sampling_error);
