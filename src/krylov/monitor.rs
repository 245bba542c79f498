//! The part of an iteration that CG and LSQR share: lengths, the bound, budgets and the observer.

use std::time::Instant;

use super::equations::Equations;
use super::lanczos::Lanczos;
use super::metric::{Length, Pair};
use super::options::Limits;
use super::stopping::{Claim, Family, Rule, Sizes};
use super::{Kind, Progress, Shift, Stop};
use crate::Result;
use crate::error::fail;
use crate::vector::{Communicator, Dot, Vector, convert, dot, scaled};

/// Follows a whole solve.
pub(super) struct Monitor<'a, 'o> {
    pub rule: Rule,
    pub iterations: usize,
    limits: &'a Limits<'o>,
    cap: usize,
    began: Instant,
    observer_broke: bool,
}

impl<'a, 'o> Monitor<'a, 'o> {
    pub fn new(rule: Rule, limits: &'a Limits<'o>, dimension: usize) -> Self {
        let cap = limits.cap.unwrap_or(dimension.saturating_mul(100).max(1000));
        Self {
            rule,
            iterations: 0,
            limits,
            cap,
            began: limits.began.unwrap_or_else(Instant::now),
            observer_broke: false,
        }
    }

    /// The reason, other than accuracy, for which no further iteration may run.
    pub fn interruption(&self) -> Option<Stop> {
        if self.observer_broke {
            Some(Stop::Observer)
        } else if self.limits.iteration_budget.is_some_and(|budget| self.iterations >= budget) {
            Some(Stop::IterationBudget)
        } else if self.limits.time_budget.is_some_and(|budget| self.began.elapsed() >= budget) {
            Some(Stop::TimeBudget)
        } else {
            (self.iterations >= self.cap).then_some(Stop::IterationCap)
        }
    }
}

/// One run of a solver, which finds the d that makes x − d better than x.
pub(super) struct Correction<'r, 'a, 'o, V: Vector + ?Sized> {
    pub d: Pair<V>,
    /// The sizes at x, measured.
    pub initial: Sizes,
    /// The sizes at x − d, by the recurrences.
    sizes: Sizes,
    pub claim: Claim,
    x: Option<&'r Pair<V>>,
    lanczos: Lanczos,
    monitor: &'r mut Monitor<'a, 'o>,
}

impl<'r, 'a, 'o, V: Vector + ?Sized> Correction<'r, 'a, 'o, V> {
    pub fn new(x: Option<&'r Pair<V>>, initial: Sizes, d: Pair<V>, monitor: &'r mut Monitor<'a, 'o>) -> Self {
        let gradient = initial.gradient.value;
        let claim =
            Claim { radau: f64::INFINITY, gradient, residual: initial.residual, correction: 0.0, origin: initial };
        Self { d, initial, sizes: initial, claim, x, lanczos: Lanczos::new(), monitor }
    }

    pub fn starts_from_zero(&self) -> bool {
        self.x.is_none()
    }

    /// Sets `pair` from its dual and returns its length. The same reduction takes the sizes of d.
    pub fn length<C: Communicator>(&mut self, equations: &Equations<'_, V, C>, pair: &mut Pair<V>) -> Result<Length> {
        let (metric, cols, d) = (equations.system.metric.as_ref(), &equations.system.cols, &self.d);
        let observation = self.monitor.rule.family == Family::Observation;
        pair.raise(metric)?;
        let [square, gross] = pair.squares(metric)?;
        let [dd, dx] = match self.x {
            None => [dot(d.primal(), &d.dual)?, 0.0],
            Some(x) => V::dots([Dot::of(d.primal(), &d.dual), Dot::of(d.primal(), &x.dual)])?,
        };
        let along =
            |x: Option<&Pair<V>>| x.filter(|_| observation).map_or(Ok(0.0), |x| equations.along_data(x.primal()));
        let [square, gross, dd, dx, along_data] =
            cols.sum([square, gross, dd, dx, along(self.x)? - along(Some(d))?])?;

        let iterate_square = self.initial.iterate.powi(2) - 2.0 * dx + dd;
        self.claim.correction = dd.max(0.0).sqrt();
        self.sizes.iterate = iterate_square.max(0.0).sqrt();
        // Near the answer, ⟨x, Tx⟩ = ⟨x, y⟩ − ‖x‖².
        self.sizes.answer =
            if observation { (along_data - iterate_square).max(0.0).sqrt() } else { self.sizes.iterate };
        Length::new([square, gross], pair, metric, cols)
    }

    /// Records a step of CG length `gamma`, and says whether to take another.
    pub fn advance<C: Communicator>(
        &mut self,
        equations: &Equations<'_, V, C>,
        gamma: f64,
        gradient: Length,
        residual: f64,
    ) -> Result<bool> {
        let rule = &mut self.monitor.rule;
        self.lanczos.advance(gamma, (gradient.value / self.claim.gradient).powi(2), rule.epsilon);
        rule.spectrum.largest = rule.spectrum.largest.max(self.lanczos.largest);
        rule.spectrum.inverse = rule.spectrum.inverse.max(self.lanczos.inverse);
        self.monitor.iterations += 1;

        // What is left of the gradient may lie in the metric's null space, where no step can be measured.
        let exhausted = gradient.value <= 2.0 * gradient.noise;
        let only_gradient = exhausted || rule.family == Family::Observation;
        self.claim.radau =
            gradient.noise + gradient.value * if only_gradient { 1.0 } else { self.lanczos.error_per_gradient() };
        (self.claim.gradient, self.claim.residual) = (gradient.value, residual);
        (self.sizes.gradient, self.sizes.residual, self.sizes.misfit) = (gradient, residual, residual);

        if matches!(rule.family, Family::Shifted | Family::Observation) && self.lanczos.contradicts_unit_floor() {
            self.claim.radau = f64::INFINITY;
            return self.blame_curvature(equations).map(|()| false);
        }
        self.tell_observer(equations.x_unit)?;
        let done = exhausted || self.monitor.rule.correction_is_done(&self.sizes, &self.claim);
        Ok(!done && self.monitor.interruption().is_none())
    }

    /// Fails for an H that is less positive than it must be, unless rounding can explain that.
    pub fn blame_curvature<C: Communicator>(&self, equations: &Equations<'_, V, C>) -> Result {
        let rule = &self.monitor.rule;
        let resolved = |epsilon: f64| epsilon * rule.spectrum.largest < 0.01;
        match equations.system.kind {
            Kind::Symmetric(Shift::Unknown(name)) => {
                fail!(
                    NotPositive,
                    "{name} is not positive definite: the solve met a direction of no or negative curvature"
                )
            }
            Kind::Symmetric(Shift::AtLeast(least)) if resolved(rule.epsilon) => {
                fail!(
                    NotPositive,
                    "the operator has an eigenvalue below the stated least one, {least}; state a lower one"
                )
            }
            Kind::Symmetric(Shift::InverseMetric(name, stored)) if resolved(stored) => {
                fail!(
                    NotPositive,
                    "{name} is not positive semidefinite: the solve met a direction of negative curvature"
                )
            }
            _ => Ok(()),
        }
    }

    fn tell_observer(&mut self, x_unit: f64) -> Result {
        let Some(observer) = &self.monitor.limits.observer else { return Ok(()) };
        let iterate = || {
            let mut x = scaled(-x_unit, self.d.primal())?;
            self.x.inspect(|start| x.axpby(x_unit, start.primal(), 1.0));
            Ok(convert(&V::into_host(x)?))
        };
        let progress = Progress {
            iteration: self.monitor.iterations,
            accuracy: self.monitor.rule.accuracy(&self.sizes, Some(&self.claim)),
            elapsed: self.monitor.began.elapsed(),
            iterate: &iterate,
        };
        self.monitor.observer_broke = observer(&progress).is_break();
        Ok(())
    }
}
