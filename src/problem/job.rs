//! One solve, from the data vector to the [`Solution`]. The forms have files of their own.

use std::time::Instant;

use num_traits::Float;

use super::observations::Observations;
use super::solution::Provenance;
use super::watched::Watched;
use super::{Choices, Erased, Form, Method, Report, Solution, product};
use crate::Result;
use crate::error::{ensure, fail};
use crate::gaussian::{BoxedOperator, NoiseWeights, Role, Spread};
use crate::krylov::{INNER_SOLVE_ERROR, Inverse, Limits, Metric, Options, Stop, Summary, Tolerance};
use crate::operator::{LinearOperator, LowRank, Transpose, Weights};
use crate::vector::{Probes, Real, Vector, dot, epsilon, first_not_finite, scaled};

pub(super) struct Job<'a, V: Vector + ?Sized> {
    pub problem: &'a Erased<'a, V>,
    pub like: &'a V,
    pub forward: Watched<'a, V>,
    /// y′, zero where missing.
    pub data: V::Owned,
    pub missing: Vec<usize>,
    pub shares: Option<Vec<V::Scalar>>,
    pub limits: Limits<'a>,
    pub choices: &'a Choices<'a>,
}

/// What a form finds.
pub(super) struct Answer<V: Vector + ?Sized> {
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

/// C as an operator.
pub(super) struct Covariance<'a, V: Vector + ?Sized> {
    pub operator: BoxedOperator<'a, V>,
    pub inexact: f64,
    pub stored_epsilon: f64,
    magnitudes: V::Owned,
}

impl<V: Vector + ?Sized> Covariance<'_, V> {
    pub fn metric(&self) -> Metric<'_, V> {
        let (name, stored_epsilon) = (Role::Covariance.name(), self.stored_epsilon);
        Metric { operator: &self.operator, name, magnitudes: Some(&self.magnitudes), stored_epsilon }
    }
}

impl<V: Vector + ?Sized> Erased<'_, V> {
    /// y′, checked.
    pub(super) fn observations(&self, y: &[V::Scalar], choices: &Choices<'_>) -> Result<Observations<V::Scalar>> {
        let mut observations = Observations::new(y, self.forward.shape().rows, choices.missing)?;
        if let Some(row) = self.pairing.masked_rows.iter().find(|row| observations.missing.binary_search(row).is_err())
        {
            fail!(
                InvalidInput,
                "observation {row} depends on a masked cell of the prior; declare it missing, or change `forward`"
            );
        }
        if let Some(predicted) = self.pairing.predicted.as_ref().filter(|_| !choices.innovation) {
            observations.subtract(predicted);
        }
        Ok(observations)
    }

    /// Solves with each observation's weight multiplied by its factor, which needs independent noise.
    pub(crate) fn solve_reweighted(
        &self,
        y: &[V::Scalar],
        options: Options<'_, Choices<'_>>,
        factors: Option<&[V::Scalar]>,
    ) -> Result<Solution<V::Scalar>> {
        let began = Instant::now();
        let Options { mut limits, choices } = options;
        limits.began.get_or_insert(began);
        let observations = self.observations(y, &choices)?;
        let (shares, like): (_, &V) = (observations.shares(factors), &self.like);
        let (forward, data) = (Watched::new(&self.forward, "`forward`"), like.upload(observations.values)?);
        let job = Job {
            problem: self,
            like,
            forward,
            data,
            missing: observations.missing,
            shares,
            limits,
            choices: &choices,
        };

        let noise_has_inverse = self.noise.covariance_alone().is_none();
        let mut route = choices.pick(&self.prior, noise_has_inverse, job.suits_svd())?;
        let mut answer = job.run(route)?;
        // The observation-space form squares the condition number. Inner solves cost more, and do not.
        let tolerance = Tolerance::relative(job.limits.tolerance, epsilon::<V>());
        let Summary { stop, accuracy, iterations } = answer.summary;
        let falls_short = stop == Stop::PrecisionLimit || stop.converged() && accuracy.relative() > tolerance;
        if route.0 == Form::ObservationSpace && choices.form.is_none() && falls_short {
            route = choices.pick(&self.prior, true, false)?;
            answer = job.run(route)?;
            answer.summary.iterations += iterations;
        }
        job.conclude(answer, route, began)
    }
}

impl<'a, V: Vector + ?Sized> Job<'a, V> {
    fn run(&self, (form, method): (Form, Method)) -> Result<Answer<V>> {
        match (form, method) {
            (_, Method::Svd) => self.by_svd(),
            (Form::ObservationSpace, _) => self.in_observation_space(),
            _ => self.by_least_squares(form, method),
        }
    }

    fn conclude(
        self,
        answer: Answer<V>,
        (form, method): (Form, Method),
        began: Instant,
    ) -> Result<Solution<V::Scalar>> {
        let Answer { departure, w, b, iterate, residual, misfit, penalty, summary, warm } = answer;
        let (departure, layout) = (V::into_host(departure)?, &self.problem.prior.layout);
        ensure!(first_not_finite(&departure).is_none(), NotFinite, "the answer overflows; use other units, or f64");
        let mut residual = V::into_host(residual)?;
        self.missing.iter().for_each(|&row| residual[row] = V::Scalar::of(f64::NAN));
        let solution = Solution {
            u: layout.restore(departure),
            w: w.map(V::into_host).transpose()?,
            b: V::into_host(b)?,
            iterate: iterate.map(V::into_host).transpose()?,
            blocks: layout.blocks.iter().map(|block| block.cells.clone()).collect(),
            report: Report {
                form,
                method,
                stop: summary.stop,
                iterations: summary.iterations,
                accuracy: summary.accuracy,
                applications: self.forward.products.get(),
                observations: residual.len() - self.missing.len(),
                misfit,
                penalty,
                warm_start: warm,
                time: began.elapsed(),
            },
            residual,
            provenance: Provenance { pairing: self.problem.pairing.id, missing: self.missing },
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

    pub fn noise_weights(&self) -> Result<NoiseWeights<'a, V>> {
        self.problem.noise.weights(self.data.len(), self.shares.as_deref(), self.like)
    }

    pub fn diagonal(&self, entry: impl Fn(usize) -> V::Scalar) -> Result<BoxedOperator<'a, V>> {
        Ok(Box::new(Weights::<V>(self.like.upload((0..self.forward.shape().cols).map(entry).collect())?)))
    }

    /// The prior's factor A, if it has one.
    pub fn factor(&self) -> Result<Option<BoxedOperator<'a, V>>> {
        Ok(match &self.problem.prior.spread {
            Spread::Std(std) => Some(self.diagonal(|cell| std.at(cell))?),
            Spread::Operator(Role::Factor, factor) => Some(Box::new(Watched::new(factor, Role::Factor.name()))),
            _ => None,
        })
    }

    pub fn covariance(&self) -> Result<Covariance<'a, V>> {
        let (prior, mut inexact) = (&self.problem.prior, 0.0);
        let operator: BoxedOperator<'a, V> = match (self.factor()?, &prior.spread) {
            (Some(factor), _) => Box::new(LowRank::new(factor)),
            (_, Spread::Operator(role @ Role::Covariance, covariance)) => {
                Box::new(Watched::new(covariance, role.name()))
            }
            (_, Spread::Operator(role @ Role::Precision, precision)) => {
                inexact = INNER_SOLVE_ERROR * epsilon::<V>();
                Box::new(Inverse { operator: Watched::new(precision, role.name()), name: role.name() })
            }
            _ => fail!(Unsupported, "this prior has no covariance"),
        };
        let rounding = prior.rounding(self.like)?;
        let magnitudes = self.like.upload(rounding.magnitudes.to_vec(self.forward.shape().cols))?;
        Ok(Covariance { operator, inexact, stored_epsilon: rounding.stored_epsilon, magnitudes })
    }

    /// About ‖Σ^(-1/2)·G·A‖ with the prior's correlations left out, so that G cannot cancel them.
    pub fn gross_norm(&self, weights: &NoiseWeights<'_, V>) -> Result<f64> {
        let (prior, shape) = (&self.problem.prior, self.forward.shape());
        let variances = &prior.rounding(self.like)?.magnitudes;
        let (mut probes, mut longest) = (Probes::new(), 0.0f64);
        for _ in 0..3 {
            let mut probe: Vec<V::Scalar> = probes.host(shape.cols);
            probe.iter_mut().enumerate().for_each(|(cell, entry)| *entry = *entry * variances.at(cell).sqrt());
            longest = longest.max(weights.norm_of(&*product(&self.forward, &*self.like.upload(probe)?)?)?);
        }
        let rank = shape.rows.min(shape.cols).min(prior.weight_count(shape.cols)).max(1);
        Ok(weights.gain * longest / (rank as f64).sqrt())
    }

    /// w = Aᵀb, if the prior has a factor.
    pub fn weights_of(&self, b: &V) -> Result<Option<V::Owned>> {
        self.factor()?.map(|factor| product(&Transpose::new(factor), b)).transpose()
    }

    /// y′ − G·`departure`.
    pub fn residual_at(&self, departure: &V) -> Result<V::Owned> {
        let mut residual = product(&self.forward, departure)?;
        residual.axpby(1.0, &self.data, -1.0);
        Ok(residual)
    }

    /// b = GᵀΣ⁻¹r and ‖r‖²_Σ, for the residual r.
    pub fn pull_of(&self, residual: &V, weights: &NoiseWeights<'_, V>) -> Result<(V::Owned, f64)> {
        let whitened = scaled(weights.gain, residual)?;
        let weighted = weights.weigh(&whitened)?;
        let mut b = self.like.zeros_like(self.forward.shape().cols)?;
        self.forward.apply_transpose(&weighted, &mut b)?;
        b.scale(weights.gain);
        Ok((b, dot(&*whitened, &weighted)?))
    }
}
