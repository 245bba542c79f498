//! A borrowed problem without its operators' types: the model, what has been learnt of it, and its solves.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use super::kept::{Given, Kept, Latest};
use super::{Report, Signature, Solution, Vectors};
use crate::Result;
use crate::error::{ensure, ensure_len};
use crate::formulation::{Answer, Provenance, Wanted};
use crate::gaussian::Borrowed;
use crate::krylov::batch::{run_alone, run_together};
use crate::krylov::{Accuracy, Options, Stop};
use crate::model::{LinearModel, Reading};
use crate::operator::product;
use crate::solve::{Batch, Choices, Found, Learnt, Request, solve};
use crate::vector::{Real, Vector, compiled, dot, ensure_finite, norm, zeroed};

pub(crate) struct Erased<'a, V: Vector + ?Sized> {
    pub model: LinearModel<'a, V>,
    /// The state of the operators when this was made.
    pub(super) kept: Arc<Kept<V>>,
    /// The operators themselves, if any can change.
    given: Option<Given<'a, V>>,
}

/// One data vector with its options.
pub(crate) type Solve<'a, T> = (&'a [T], Options<'a, Choices<'a>>);
type Solved<V> = Result<Solution<<V as Vector>::Scalar>>;
/// The checked forms of G, of the noise's operator and of the prior's. Those of the library's own are absent.
pub(super) type CheckedOperators<'a, V> = [Option<Borrowed<'a, V>>; 3];

impl<'a, V: Vector + ?Sized> Erased<'a, V> {
    /// For the operators as they are now. Collective.
    pub(super) fn new(
        given: Given<'a, V>,
        checked: CheckedOperators<'a, V>,
        latest: &Latest<V>,
    ) -> Result<Self> {
        let new = compiled!(V: for<'a> fn(Given<'a, V>, CheckedOperators<'a, V>, &Latest<V>) -> Result<Erased<'a, V>> =
            |given, checked, latest| Erased::verified(given, checked, latest));
        new(given, checked, latest)
    }

    fn verified(
        mut given: Given<'a, V>,
        checked: CheckedOperators<'a, V>,
        latest: &Latest<V>,
    ) -> Result<Self> {
        let kept = latest.verified(&mut given)?;
        let [forward, noise, prior] = checked;
        let may_change = kept.may_change() || given.spaces.group.is_some();
        let changeable = may_change.then(|| given.clone());
        let model = LinearModel {
            forward: forward.unwrap_or(given.forward),
            noise: given.noise.through(noise),
            prior: given.prior.through(prior),
            pairing: kept.pairing.clone(),
            inexact: kept.inexact,
            like: given.like,
            spaces: given.spaces,
        };
        Ok(Self {
            model,
            kept,
            given: changeable,
        })
    }

    pub fn learnt(&self) -> &Learnt<V> {
        &self.kept.learnt
    }

    /// For whatever holds on to this across a user's calls. Collective.
    pub fn ensure_unchanged(&self) -> Result {
        let Some(given) = &self.given else {
            return Ok(());
        };
        ensure!(
            self.kept.holds(given)?,
            InvalidInput,
            "an operator has changed since this posterior was made; solve again, and take the posterior of the new solution"
        );
        Ok(())
    }

    /// Refuses a solution of another shape.
    pub fn ensure_own(&self, solution: &Solution<V::Scalar>) -> Result {
        ensure_len(
            "the solution",
            solution.u().len(),
            self.forward.shape().cols,
            "columns of `forward`",
        )?;
        ensure_len(
            "the solution's residual",
            solution.residual().len(),
            self.forward.shape().rows,
            "rows of `forward`",
        )
    }

    /// Solves with each observation's weight multiplied by its factor, which needs independent noise.
    pub fn solve(
        &self,
        y: &[V::Scalar],
        options: Options<'_, Choices<'_>>,
        factors: Option<&[V::Scalar]>,
    ) -> Solved<V> {
        let solve = compiled!(V: fn(&Erased<'_, V>, Solve<'_, V::Scalar>, Option<&[V::Scalar]>) -> Solved<V> =
        |problem, (y, options), factors| {
            let batch = Batch::new(problem, problem.learnt(), options.choices.budget, 1)?;
            run_alone(problem.solution(&batch, y, options, factors))
        });
        solve(self, (y, options), factors)
    }

    /// The `solves` share their passes over the operators. The first one's memory budget holds for all.
    pub fn solve_all(&self, solves: Vec<Solve<'_, V::Scalar>>) -> Vec<Solved<V>> {
        let solve_all = compiled!(V: fn(&Erased<'_, V>, Vec<Solve<'_, V::Scalar>>) -> Vec<Solved<V>> = |problem, solves| {
            let budget = solves.first().and_then(|(_, options)| options.choices.budget);
            match Batch::new(problem, problem.learnt(), budget, solves.len()) {
                Ok(batch) => {
                    let tasks = solves.into_iter().map(|(y, options)| problem.solution(&batch, y, options, None));
                    run_together(tasks, batch.width)
                }
                Err(error) => vec![Err(error); solves.len()],
            }
        });
        solve_all(self, solves)
    }

    /// u − m for each of several y′ or, if they are `right_hand_sides`, the posterior covariance times each.
    ///
    /// One that rounding keeps from the tolerance is an error, unless its accuracy `serves`.
    pub fn increments(
        &self,
        inputs: &[&[V::Scalar]],
        right_hand_sides: bool,
        options: &Options<'_, Choices<'_>>,
        serves: &dyn Fn(Accuracy) -> bool,
    ) -> Result<Vec<V::Owned>> {
        let batch = Batch::new(self, self.learnt(), options.choices.budget, inputs.len())?;
        let no_data = zeroed(if right_hand_sides {
            self.forward.shape().rows
        } else {
            0
        })?;
        let increment = async |input: &[V::Scalar]| {
            let y = if right_hand_sides { &no_data } else { input };
            let mut options = options.clone();
            options.choices.reading.is_innovation = true;
            let mut request = Request::new(&batch, y, options, None)?;
            request.wanted = Wanted::Increment;
            request.rhs = right_hand_sides
                .then(|| self.like.upload(input.to_vec()))
                .transpose()?;
            let Answer {
                increment, summary, ..
            } = solve(&request).await?.answer;
            let is_excused = summary.stop == Stop::PrecisionLimit && serves(summary.accuracy);
            summary
                .failure()
                .filter(|_| !is_excused)
                .map_or(Ok(increment), Err)
        };
        run_together(inputs.iter().map(|input| increment(input)), batch.width)
            .into_iter()
            .collect()
    }

    async fn solution(
        &self,
        batch: &Batch<'_, V>,
        y: &[V::Scalar],
        options: Options<'_, Choices<'_>>,
        factors: Option<&[V::Scalar]>,
    ) -> Solved<V> {
        let began = Instant::now();
        let request = Request::new(batch, y, options, factors)?;
        let Found { answer, ran } = solve(&request).await?;
        let data = request.data;
        let mut residual = V::into_host(answer.residual)?;
        data.missing
            .iter()
            .for_each(|&row| residual[row] = V::Scalar::of(f64::NAN));
        let [observations] = self
            .spaces
            .observations
            .sum([(residual.len() - data.missing.len()) as f64])?;
        let solution = Solution {
            vectors: Vectors {
                u: self.prior.layout.restore(V::into_host(answer.increment)?),
                w: answer.w.map(V::into_host).transpose()?,
                b: V::into_host(answer.b)?,
                iterated_b: answer.iterated_b.map(V::into_host).transpose()?,
                z: answer.z.map(V::into_host).transpose()?,
                residual,
            },
            blocks: self.prior.layout.block_cells(),
            signature: Signature::of_solve(self.kept.serial, norm(&*data.innovation)?),
            provenance: Provenance {
                pairing: Some(self.pairing.id),
                missing: data.missing,
            },
            weights: None,
            report: Report {
                form: ran.form,
                method: ran.method,
                preconditioning: ran.preconditioning,
                rank: ran.rank,
                stop: answer.summary.stop,
                iterations: answer.summary.iterations,
                accuracy: answer.summary.accuracy,
                applications: data.forward.products.get(),
                observations: observations as usize,
                misfit: answer.misfit,
                penalty: answer.penalty,
                warm_start: answer.warm,
                time: began.elapsed(),
            },
        };
        match answer.summary.failure() {
            None => Ok(solution),
            Some(error) => Err(error.carrying(solution.widened())),
        }
    }

    pub(super) fn objective_at(
        &self,
        y: &[V::Scalar],
        u: &[V::Scalar],
        reading: Reading<'_>,
    ) -> Result<f64> {
        let shape = self.forward.shape();
        let like = self.like;
        ensure_len("u", u.len(), shape.cols, "columns of `forward`")?;
        let increment = self.prior.layout.increment(u);
        ensure_finite("u", &increment)?;
        let observations = self.observations(y, reading)?;
        let weights = self.noise_weights(observations.weights(None).as_deref())?;
        let mut residual = product(self.forward, &*like.upload(increment)?)?;
        residual.axpby(
            weights.gain,
            &*like.upload(observations.values)?,
            -weights.gain,
        );
        Ok(0.5
            * (dot(&*residual, &*weights.weigh(&residual)?)? + self.prior.penalty_at(u, like)?))
    }
}

impl<'a, V: Vector + ?Sized> Deref for Erased<'a, V> {
    type Target = LinearModel<'a, V>;

    fn deref(&self) -> &Self::Target {
        &self.model
    }
}

impl<V: Vector + ?Sized> Clone for Erased<'_, V> {
    fn clone(&self) -> Self {
        Self {
            model: self.model.clone(),
            kept: self.kept.clone(),
            given: self.given.clone(),
        }
    }
}
