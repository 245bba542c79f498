//! The order in which a solve tries its methods, until one has the answer.
//!
//! 1. Where iterations would give no bound, a factorisation that is cheap.
//! 2. The iterations of the form. They hand over to a factorisation once they have cost as much.
//! 3. If rounding stops them short, a factorisation at a higher cost.
//! 4. If there is none, iterations that are judged as if there were no prior.

use super::accelerate::costs;
use super::factored::{Allowance, Direct};
use super::job::{Answer, Job};
use super::{Acceleration, Form, Method};
use crate::error::{ensure, fail};
use crate::gaussian::Role;
use crate::krylov::{Accuracy, Stop, Tolerance};
use crate::operator::work_of;
use crate::vector::{Vector, epsilon};
use crate::{ErrorKind, Result};

/// A factorisation is cheap if it costs no more than this many iterations,
const CHEAP_ITERATIONS: f64 = 256.0;
/// or, for stored matrices, no more than this work, which takes about a second.
const CHEAP_WORK: f64 = 3e9;
/// Iterations that will end with a bound are given this many before a factorisation is weighed.
const BOUNDED_PATIENCE: usize = 2048;
/// What a factorisation may take where the alternative is no answer: some minutes, and this memory.
const LAST_RESORT_WORK: f64 = 1e12;
const LAST_RESORT_BYTES: f64 = 4.0 * 1024.0 * 1024.0 * 1024.0;

/// What a solve is asked for.
pub(super) enum Task<'a, V: ?Sized> {
    /// The whole answer.
    Solve,
    /// u − m alone. With a load v in place of the data, that is the posterior covariance times v.
    Respond(Option<&'a V>),
}

impl<V: ?Sized> Task<'_, V> {
    pub fn load(&self) -> Option<&V> {
        match self {
            Self::Solve => None,
            Self::Respond(load) => *load,
        }
    }
}

impl<V: Vector + ?Sized> Job<'_, '_, V> {
    pub(super) async fn answer(&self, task: &Task<'_, V>) -> Result<Answer<V>> {
        let (problem, choices) = (self.problem, &self.choices);
        let avoids_inverse = matches!(task, Task::Solve)
            && problem.spaces.group.is_none()
            && problem.noise.covariance_alone().is_some()
            && choices.preconditioner.is_none()
            && choices.strength.is_none();
        let (mut form, mut method) = choices.pick(&problem.prior, !avoids_inverse)?;
        if method.is_factorisation() {
            return self.by_named_factorisation(form, method, task);
        }
        if choices.method.is_none()
            && !self.iterates_to_a_bound(form)
            && let Some(answer) = self.by_factoring(form, task, self.cheap())?
        {
            return Ok(answer);
        }
        if form == Form::ObservationSpace {
            ensure!(
                problem.spaces.group.is_none(),
                Unsupported,
                "{method} on the {form} form cannot work on split vectors; leave the choice to the library"
            );
            choices.ensure_no_preconditioner(form)?;
            let answer = self.in_observation_space()?;
            // This form squares the condition number. Inner solves cost more, and do not.
            if choices.form.is_some() || !self.falls_short(&answer) {
                return Ok(answer);
            }
            (form, method) = choices.pick(&problem.prior, true)?;
        }
        match self.by_least_squares(form, method, task, self.iterates_to_a_bound(form)).await {
            Ok(answer) if self.falls_short(&answer) => Box::pin(self.improved(answer, form, method, task)).await,
            Ok(answer) => self.with_bound(answer, form, task),
            // Stored matrices have no NaN, so their squares have overflowed, and elimination forms none.
            Err(error)
                if error.kind() == ErrorKind::NotFinite && self.iterations.get() == 0 && !self.involves_user() =>
            {
                self.by_factoring(form, task, self.last_resort())?.ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Whether H ⪰ I is known in this form.
    pub(super) fn iterates_to_a_bound(&self, form: Form) -> bool {
        !matches!(form, Form::Precision | Form::MinimumNorm) && !self.problem.prior.has_flat_part()
    }

    fn involves_user(&self) -> bool {
        let prior = self.problem.prior.operator().is_some_and(|operator| operator.origin().involves_user());
        prior || self.problem.forward.origin().involves_user()
    }

    /// Whether rounding, or the library's own limit on iterations, has kept `answer` from the tolerance.
    fn falls_short(&self, answer: &Answer<V>) -> bool {
        let stop = answer.summary.stop;
        stop.is_short_by_rounding() || stop == Stop::IterationCap && self.limits().interruption(0).is_none()
    }

    /// The better of `answer` and what other methods find.
    async fn improved(&self, answer: Answer<V>, form: Form, method: Method, task: &Task<'_, V>) -> Result<Answer<V>> {
        let has_bound = self.iterates_to_a_bound(form);
        let is_unreachable = matches!(self.limits.tolerance, Some(Tolerance::Relative(set)) if set < epsilon::<V>());
        if has_bound && is_unreachable || !self.may_leave_plain_iterations() {
            return Ok(answer);
        }
        let allowance = if answer.summary.stop.converged() { self.cheap() } else { self.last_resort() };
        let mut other = self.by_factoring(form, task, allowance)?;
        let in_posterior_std = matches!(self.limits.tolerance, Some(Tolerance::PosteriorStd(_)));
        // A vague prior shrinks w, and so the tolerance, below what H ⪰ I can vouch for.
        if other.is_none() && has_bound && answer.summary.stop == Stop::PrecisionLimit && !in_posterior_std {
            other = Some(self.by_least_squares(form, method, task, false).await?);
        }
        Ok(other.filter(|other| other.summary.improves_on(&answer.summary)).unwrap_or(answer))
    }

    /// An estimate that a factor of the prior's precision turns into a bound.
    fn with_bound(&self, mut answer: Answer<V>, form: Form, task: &Task<'_, V>) -> Result<Answer<V>> {
        let wanted = matches!(task, Task::Solve) && answer.summary.stop == Stop::Converged;
        if wanted
            && self.problem.prior.spread.role() == Some(Role::Precision)
            && self.factored_form(form) == Some(Form::Precision)
            && let Some(direct) = Direct::new(self, form, Allowance { work: CHEAP_WORK, ..self.cheap() })?
        {
            let is_met = |bound: &Accuracy| Tolerance::is_met(self.limits.tolerance, *bound, epsilon::<V>());
            answer.summary.accuracy =
                direct.bound_by_precision(&answer.departure)?.filter(is_met).unwrap_or(answer.summary.accuracy);
        }
        Ok(answer)
    }

    /// Whether a run of iterations should stop, as a factorisation that costs no more is at hand.
    pub(super) fn hands_over(&self, form: Form, iterations: usize) -> Result<bool> {
        let patience = self.choices.sizes() * BOUNDED_PATIENCE as f64;
        let is_patient = self.iterates_to_a_bound(form) || self.choices.method.is_some();
        let least = if is_patient { patience } else { self.choices.sizes() * CHEAP_ITERATIONS };
        let Some(form) = self.factored_form(form).filter(|_| iterations as f64 >= least) else { return Ok(false) };
        let bytes = if iterations as f64 >= patience { self.last_resort().bytes } else { self.cheap().bytes };
        let allowance = Allowance { work: 2.0 * iterations as f64 * self.iteration_work(), bytes, ..self.cheap() };
        Direct::new(self, form, allowance)?.map_or(Ok(false), |direct| direct.prepare())
    }

    /// The user has not asked for iterations of one particular kind.
    fn may_leave_plain_iterations(&self) -> bool {
        let choices = &self.choices;
        choices.acceleration == Acceleration::Automatic && choices.preconditioner.is_none() && choices.trace.is_none()
    }

    /// The form in which a factorisation can do the work of `form`, if it may.
    fn factored_form(&self, form: Form) -> Option<Form> {
        let problem = self.problem;
        let possible = problem.spaces.group.is_none() && problem.like.as_host().is_some();
        let own = match problem.prior.spread.role() {
            Some(Role::Covariance) => Form::Pseudoinverse,
            _ if matches!(form, Form::WeightSpace | Form::Precision | Form::MinimumNorm) => form,
            _ => return None,
        };
        let is_allowed = self.choices.form.is_none_or(|named| named == own) && self.may_leave_plain_iterations();
        (possible && is_allowed).then_some(own)
    }

    fn by_factoring(&self, form: Form, task: &Task<'_, V>, allowance: Allowance) -> Result<Option<Answer<V>>> {
        let direct = self.factored_form(form).map(|form| Direct::new(self, form, allowance)).transpose()?.flatten();
        let Some(direct) = direct else { return Ok(None) };
        let answer = direct.solve(task.load())?;
        answer.as_ref().inspect(|answer| self.count_iterations(answer.summary.iterations));
        Ok(answer)
    }

    fn by_named_factorisation(&self, form: Form, method: Method, task: &Task<'_, V>) -> Result<Answer<V>> {
        ensure!(
            self.problem.spaces.group.is_none(),
            Unsupported,
            "{method} on the {form} form cannot work on split vectors; leave the choice to the library"
        );
        self.choices.ensure_no_preconditioner(form)?;
        let Some(answer) = self.by_factoring(form, task, self.last_resort())? else {
            fail!(
                Unsupported,
                "{method} cannot serve: the matrix is too large or too ill-conditioned for it, or the other options ask \
                 for iterations. Leave the method to the library"
            );
        };
        Ok(answer)
    }

    fn iteration_work(&self) -> f64 {
        let shape = self.problem.forward.shape();
        costs::of_iteration(work_of(self.problem.forward) + self.problem.prior_work(), shape.rows + shape.cols)
    }

    /// A user's operator may be far dearer than it says, so only its products are a safe measure.
    fn cheap(&self) -> Allowance {
        let stored = if self.problem.forward.origin().involves_user() { 0.0 } else { CHEAP_WORK };
        let sizes = self.choices.sizes();
        Allowance { work: sizes * stored.max(CHEAP_ITERATIONS * self.iteration_work()), bytes: self.plan.budget, sizes }
    }

    fn last_resort(&self) -> Allowance {
        let bytes = self.choices.budget.map_or(LAST_RESORT_BYTES, |budget| budget as f64);
        Allowance { work: LAST_RESORT_WORK, bytes, sizes: self.choices.sizes() }
    }
}
