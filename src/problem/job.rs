//! One solve, from the data vector to the [`Solution`]. The forms have files of their own.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use num_traits::Float;

use super::route::Task;
use super::solution::{Provenance, Vectors};
use super::watched::Watched;
use super::{Choices, Erased, Form, Method, Plan, Preconditioning, Report, Solution, product};
use crate::Result;
use crate::error::ensure;
use crate::gaussian::NoiseWeights;
use crate::krylov::{Limits, Options, Summary, Tolerance};
use crate::operator::lockstep::{Operand, Queue};
use crate::operator::{LinearOperator, Transpose};
use crate::vector::{Probes, Real, Vector, scaled};

pub(crate) struct Job<'a, 'p, V: Vector + ?Sized> {
    pub plan: &'a Plan<'p, V>,
    pub problem: &'p Erased<'p, V>,
    /// This process's rows of G. It counts the solve's products.
    pub(super) forward: Watched<'p, V>,
    /// The data as it was given.
    pub y: &'a [V::Scalar],
    /// y′, zero where missing.
    pub data: V::Owned,
    pub missing: Vec<usize>,
    pub shares: Option<Vec<V::Scalar>>,
    /// Whether every process has all its observations at full weight, as the problem's set-up assumes.
    pub complete: bool,
    pub limits: Limits<'a>,
    pub choices: Choices<'a>,
    /// Those of all methods so far.
    pub iterations: Cell<usize>,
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
    pub ran: Ran,
}

/// How an answer was found.
#[derive(Clone, Copy)]
pub(crate) struct Ran {
    pub form: Form,
    pub method: Method,
    pub preconditioning: Preconditioning,
    pub rank: Option<usize>,
}

impl<'a, 'p, V: Vector + ?Sized> Job<'a, 'p, V> {
    /// `factors` multiply the weights of the observations.
    pub fn new(
        plan: &'a Plan<'p, V>,
        y: &'a [V::Scalar],
        options: Options<'a, Choices<'a>>,
        factors: Option<&[V::Scalar]>,
    ) -> Result<Self> {
        let (Options { mut limits, choices }, problem) = (options, plan.problem);
        limits.began.get_or_insert_with(Instant::now);
        Tolerance::validate(limits.tolerance, true)?;
        let observations = problem.observations(y, &choices)?;
        let (shares, like) = (observations.shares(factors), problem.like);
        let (forward, data) = (Watched::new(problem.forward, "`forward`"), like.upload(observations.values)?);
        let complete = problem.spaces.everywhere(shares.is_none())? && choices.strength.is_none();
        let (missing, iterations) = (observations.missing, Cell::new(0));
        Ok(Self { plan, problem, forward, y, data, missing, shares, complete, limits, choices, iterations })
    }

    pub async fn solve(
        plan: &'a Plan<'p, V>,
        y: &'a [V::Scalar],
        options: Options<'a, Choices<'a>>,
        factors: Option<&[V::Scalar]>,
    ) -> Result<Solution<V::Scalar>> {
        let began = Instant::now();
        let job = Self::new(plan, y, options, factors)?;
        let answer = job.answer(&Task::Solve).await?;
        job.conclude(answer, began)
    }

    /// u − m alone. With a `load` v in place of the data, that is the posterior covariance times v.
    pub async fn respond(&self, load: Option<&V>) -> Result<V::Owned> {
        let Answer { departure, summary, .. } = self.answer(&Task::Respond(load)).await?;
        summary.failure().map_or(Ok(()), Err)?;
        ensure_in_range(&*departure).map(|()| departure)
    }

    /// The user's limits, less the iterations that earlier methods have taken.
    pub fn limits(&self) -> Limits<'a> {
        self.limits.after(self.iterations.get())
    }

    pub fn count_iterations(&self, iterations: usize) {
        self.iterations.set(self.iterations.get() + iterations);
    }

    pub fn count_products(&self, products: usize) {
        self.forward.products.set(self.forward.products.get() + products);
    }

    /// About the rounding error of each entry of y′, with random signs. `None` if it is the data itself.
    pub fn data_rounding(&self) -> Option<&[V::Scalar]> {
        self.problem.pairing.predicted_rounding.as_deref().filter(|_| !self.choices.innovation)
    }

    /// A limit on that error, in noise standard deviations. Collective.
    pub fn whitened_data_rounding(&self, weights: &NoiseWeights<'_, V>) -> Result<f64> {
        let Some(rounding) = self.data_rounding() else { return Ok(0.0) };
        let own = weights.norm_of(&*self.problem.like.upload(rounding.to_vec())?)?;
        Ok(2.0 * weights.gain * self.problem.spaces.observations.length(own)?)
    }

    /// The `queue`, if other solves run beside this one.
    pub fn queue<'q>(&self, queue: &'q Queue<V>) -> Option<&'q Queue<V>> {
        (self.plan.width > 1).then_some(queue)
    }

    fn conclude(self, answer: Answer<V>, began: Instant) -> Result<Solution<V::Scalar>> {
        let Answer { departure, w, b, iterate, residual, misfit, penalty, mut summary, warm, ran } = answer;
        summary.iterations = self.iterations.get();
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
                form: ran.form,
                method: ran.method,
                preconditioning: ran.preconditioning,
                rank: ran.rank,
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
