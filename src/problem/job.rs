//! One solve, from the data vector to the [`Solution`]. The forms have files of their own.

use std::rc::Rc;
use std::time::Instant;

use num_traits::Float;

use super::solution::{Provenance, Vectors};
use super::watched::Watched;
use super::{Choices, Erased, Form, Method, Plan, Report, Solution, product};
use crate::Result;
use crate::error::ensure;
use crate::gaussian::NoiseWeights;
use crate::krylov::{Limits, Options, Stop, Summary, Tolerance};
use crate::operator::lockstep::{Operand, Queue};
use crate::operator::{LinearOperator, Transpose};
use crate::vector::{Probes, Real, Vector, epsilon, scaled};

pub(crate) struct Job<'a, 'p, V: Vector + ?Sized> {
    pub plan: &'a Plan<'p, V>,
    pub problem: &'p Erased<'p, V>,
    /// This process's rows of G. It counts the solve's products.
    pub(super) forward: Watched<'p, V>,
    /// y′, zero where missing.
    pub data: V::Owned,
    pub missing: Vec<usize>,
    pub shares: Option<Vec<V::Scalar>>,
    /// Whether every process has all its observations at full weight, as the problem's set-up assumes.
    pub complete: bool,
    pub limits: Limits<'a>,
    pub choices: Choices<'a>,
}

/// What a form finds.
pub(crate) struct Answer<V: Vector + ?Sized> {
    /// u − m.
    pub departure: V::Owned,
    pub w: Option<V::Owned>,
    pub b: V::Owned,
    /// The solver's unknown, where it is none of the above.
    pub iterate: Option<V::Owned>,
    pub residual: V::Owned,
    pub misfit: f64,
    pub penalty: f64,
    pub summary: Summary,
    pub warm: bool,
}

impl<'a, 'p, V: Vector + ?Sized> Job<'a, 'p, V> {
    /// `factors` multiply the weights of the observations.
    pub fn new(
        plan: &'a Plan<'p, V>,
        y: &[V::Scalar],
        options: Options<'a, Choices<'a>>,
        factors: Option<&[V::Scalar]>,
    ) -> Result<Self> {
        let (Options { limits, choices }, problem) = (options, plan.problem);
        let observations = problem.observations(y, &choices)?;
        let (shares, like) = (observations.shares(factors), problem.like);
        let (forward, data) = (Watched::new(problem.forward, "`forward`"), like.upload(observations.values)?);
        let complete = problem.spaces.everywhere(shares.is_none())? && choices.strength.is_none();
        Ok(Self { plan, problem, forward, data, missing: observations.missing, shares, complete, limits, choices })
    }

    pub async fn solve(
        plan: &'a Plan<'p, V>,
        y: &[V::Scalar],
        mut options: Options<'a, Choices<'a>>,
        factors: Option<&[V::Scalar]>,
    ) -> Result<Solution<V::Scalar>> {
        let began = Instant::now();
        options.limits.began.get_or_insert(began);
        let job = Self::new(plan, y, options, factors)?;
        let (problem, choices, alone) = (job.problem, &job.choices, job.problem.spaces.group.is_none());

        let avoids_inverse = alone
            && problem.noise.covariance_alone().is_some()
            && choices.preconditioner.is_none()
            && choices.strength.is_none();
        let mut route = choices.pick(&problem.prior, !avoids_inverse, alone && job.suits_svd())?;
        let mut answer = job.run(route).await?;
        // The observation-space form squares the condition number. Inner solves cost more, and do not.
        let tolerance = Tolerance::relative(job.limits.tolerance, epsilon::<V>());
        let Summary { stop, accuracy, iterations } = answer.summary;
        let falls_short = stop == Stop::PrecisionLimit || stop.converged() && accuracy.relative() > tolerance;
        if route.0 == Form::ObservationSpace && choices.form.is_none() && falls_short {
            route = choices.pick(&problem.prior, true, false)?;
            answer = Box::pin(job.run(route)).await?;
            answer.summary.iterations += iterations;
        }
        job.conclude(answer, route, began)
    }

    async fn run(&self, (form, method): (Form, Method)) -> Result<Answer<V>> {
        if method != Method::Svd && form != Form::ObservationSpace {
            return self.by_least_squares(form, method).await;
        }
        ensure!(
            self.problem.spaces.group.is_none(),
            Unsupported,
            "{method} on the {form} form cannot work on split vectors; leave the choice to the library"
        );
        self.choices.ensure_no_preconditioner(form)?;
        if method == Method::Svd { self.by_svd() } else { self.in_observation_space() }
    }

    /// The `queue`, if other solves run beside this one.
    pub fn queue<'q>(&self, queue: &'q Queue<V>) -> Option<&'q Queue<V>> {
        (self.plan.width > 1).then_some(queue)
    }

    fn conclude(
        self,
        answer: Answer<V>,
        (form, method): (Form, Method),
        began: Instant,
    ) -> Result<Solution<V::Scalar>> {
        let Answer { departure, w, b, iterate, residual, misfit, penalty, summary, warm } = answer;
        ensure_in_range(&*departure)?;
        let (departure, layout) = (V::into_host(departure)?, &self.problem.prior.layout);
        let mut residual = V::into_host(residual)?;
        self.missing.iter().for_each(|&row| residual[row] = V::Scalar::of(f64::NAN));
        let observations =
            self.problem.spaces.observations.sum([(residual.len() - self.missing.len()) as f64])?[0] as usize;
        let solution = Solution {
            vectors: Vectors {
                u: layout.restore(departure),
                w: w.map(V::into_host).transpose()?,
                b: V::into_host(b)?,
                iterate: iterate.map(V::into_host).transpose()?,
                residual,
            },
            blocks: layout.block_cells(),
            report: Report {
                form,
                method,
                stop: summary.stop,
                iterations: summary.iterations,
                accuracy: summary.accuracy,
                applications: self.forward.products.get(),
                observations,
                misfit,
                penalty,
                warm_start: warm,
                time: began.elapsed(),
            },
            provenance: Provenance { pairing: Some(self.problem.pairing.id), missing: self.missing },
            signature: super::ownership::Signature::of_solve(self.problem, &self.data)?,
            weights: None,
        };
        match summary.failure() {
            None => Ok(solution),
            Some(error) => Err(error.carrying(solution.widened())),
        }
    }

    /// The largest error of any part's products, beyond rounding.
    pub fn inexact(&self, others: f64) -> f64 {
        self.problem.inexact.into_iter().fold(others, f64::max)
    }

    pub fn noise_weights(&self) -> Result<NoiseWeights<'p, V>> {
        let mut weights = self.problem.noise_weights(self.shares.as_deref())?;
        weights.gain *= self.choices.strength.unwrap_or(1.0);
        Ok(weights)
    }

    /// About ‖Σ^(-1/2)·G·A‖ with the prior's correlations left out, so that G cannot cancel them.
    pub fn gross_norm(&self, weights: &NoiseWeights<'_, V>) -> Result<f64> {
        let (prior, shape) = (&self.problem.prior, self.forward.shape());
        let variances = &prior.rounding(self.problem.like)?.magnitudes;
        let spaces = &self.problem.spaces;
        let (mut probes, mut longest) = (Probes::from_offset(spaces.state.held().start), 0.0f64);
        for _ in 0..3 {
            let mut probe: Vec<V::Scalar> = probes.host(shape.cols);
            probe.iter_mut().enumerate().for_each(|(cell, entry)| *entry = *entry * variances.at(cell).sqrt());
            let image = product(&self.forward, &*self.problem.like.upload(probe)?)?;
            longest = longest.max(spaces.observations.length(weights.norm_of(&image)?)?);
        }
        let rank =
            spaces.observations.total().min(spaces.state.total()).min(prior.weight_count(spaces.state.total())).max(1);
        Ok(weights.gain * longest / (rank as f64).sqrt())
    }

    /// w = Aᵀb, if the prior has a factor.
    pub fn weights_of(&self, b: &V) -> Result<Option<V::Owned>> {
        self.problem.local_factor()?.map(|factor| product(&Transpose::new(factor), b)).transpose()
    }

    /// y′ − G·`departure`.
    pub fn residual_at(&self, departure: &V) -> Result<V::Owned> {
        let mut residual = product(&self.forward, departure)?;
        residual.axpby(1.0, &self.data, -1.0);
        Ok(residual)
    }

    /// b = GᵀΣ⁻¹r, for the residual r.
    pub async fn pull_of(
        &self,
        residual: &V,
        weights: &NoiseWeights<'_, V>,
        queue: Option<&Queue<V>>,
    ) -> Result<V::Owned> {
        let weighted = weights.weigh(&*scaled(weights.gain, residual)?)?;
        let (mut b, spaces) = (residual.zeros_like(self.forward.shape().cols)?, &self.problem.spaces);
        // A block product for all who wait must not be counted as this solve's alone.
        let forward = spaces.summed(Rc::new(Watched::new(self.problem.forward, "`forward`")), !spaces.state.is_split());
        Operand { operator: &forward, queue, tally: Some(&self.forward.products) }
            .apply_transpose(&weighted, &mut b)
            .await?;
        b.scale(weights.gain);
        Ok(b)
    }
}

pub(super) fn ensure_in_range<V: Vector + ?Sized>(departure: &V) -> Result {
    ensure!(departure.max_abs()?.is_finite(), NotFinite, "the answer overflows; use other units, or f64");
    Ok(())
}
