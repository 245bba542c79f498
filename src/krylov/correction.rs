//! The part of an iteration that CG and LSQR share: lengths, the basis, the bound, and whether to go on.

use super::basis::Basis;
use super::equations::Equations;
use super::forecast::Forecaster;
use super::lanczos::Lanczos;
use super::metric::{Length, Pair};
use super::monitor::Monitor;
use super::stopping::{Family, RecurrenceBound, Rule, Sizes};
use super::{BasisLimits, Forecast, Kind, Shift, System};
use crate::Result;
use crate::error::fail;
use crate::vector::{Vector, dot, host, scaled, update_together};

/// h ← a·v + b·h for `direction` (a, b); d ← d + `step`·h; and v ← a·z + b·v for `gradient` (a, b).
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub direction: (f64, f64),
    pub step: f64,
    pub gradient: (f64, f64),
}

/// One run of a solver, which finds the d that makes x − d better than x.
pub(super) struct Correction<'r, 'a, 'o, V: Vector + ?Sized> {
    pub d: Pair<V>,
    /// The sizes at x, measured.
    pub initial: Sizes,
    /// The sizes at x − d, by the recurrences.
    sizes: Sizes,
    pub recurrence: RecurrenceBound,
    x: Option<&'r Pair<V>>,
    /// This process's parts of ‖d‖², and of the last step's square if the rule needs that.
    squares: [f64; 2],
    lanczos: Lanczos,
    basis: Option<Basis<V::Scalar>>,
    removed: f64,
    /// Only the first run of a solve has one.
    forecaster: Option<Forecaster>,
    monitor: &'r mut Monitor<'a, 'o>,
}

impl<'r, 'a, 'o, V: Vector + ?Sized> Correction<'r, 'a, 'o, V> {
    pub fn new(
        equations: &Equations<'_, V>,
        x: Option<&'r Pair<V>>,
        initial: Sizes,
        gradient: &Pair<V>,
        monitor: &'r mut Monitor<'a, 'o>,
    ) -> Result<Self> {
        let system = equations.system;
        let length = initial.gradient;
        let recurrence = RecurrenceBound {
            radau: f64::INFINITY,
            gradient: length.plain,
            residual: initial.residual,
            correction: 0.0,
            moved: 0.0,
            origin: initial,
        };
        // A later run starts from rounding, and needs a recurrence bound that nothing has been taken from.
        let limits = if system.cols.is_split() || x.is_some() && monitor.iterations > 0 {
            BasisLimits::default()
        } else {
            system.acceleration.basis
        };
        let basis = Basis::new(gradient, length.value, system.dimension(), limits)?;
        let is_first = monitor.iterations == 0 && equations.preconditioner.is_none();
        let forecaster = (is_first && system.acceleration.wants_forecasts)
            .then(|| Forecaster::new(length.value));
        let d = equations.zeros()?;
        let lanczos = Lanczos::new();
        Ok(Self {
            d,
            initial,
            sizes: initial,
            recurrence,
            x,
            squares: [0.0; 2],
            lanczos,
            basis,
            removed: 0.0,
            forecaster,
            monitor,
        })
    }

    pub fn starts_from_zero(&self) -> bool {
        self.x.is_none()
    }

    /// d ← d + `step`·`direction`.
    pub fn take(&mut self, step: f64, direction: &Pair<V>) -> Result {
        let Rule { preconditioned, .. } = self.monitor.rule;
        let wanted = preconditioned.is_some() && !self.monitor.rule.has_bound();
        let step_square = if wanted {
            step * step * dot(direction.primal(), direction.primal())?
        } else {
            0.0
        };
        self.squares = [self.d.axpby_square(step, direction, 1.0)?, step_square];
        Ok(())
    }

    /// All of LSQR's vector updates, in one pass where it can be. Returns this process's part of ⟨v̂, v̂⟩.
    pub fn turn(&mut self, [h, v]: [&mut Pair<V>; 2], z: &V, turn: Turn) -> Result<f64> {
        if !v.is_paired()
            && let [Some(h), Some(d), Some(v)] =
                [&mut *h, &mut self.d, &mut *v].map(|pair| pair.dual.as_host_mut())
        {
            let [_, d_square, v_square] =
                update_together([h, d, v], host(z)?, move |[h, d, v], z| {
                    let h = turn.direction.0 * v + turn.direction.1 * h;
                    [
                        h,
                        d + turn.step * h,
                        turn.gradient.0 * z + turn.gradient.1 * v,
                    ]
                });
            self.squares = [d_square, 0.0];
            return Ok(v_square);
        }
        h.axpby(turn.direction.0, v, turn.direction.1);
        self.take(turn.step, h)?;
        v.dual.axpby_square(turn.gradient.0, z, turn.gradient.1)
    }

    /// Sets the primal of `pair`, whose dual has just been made from `z` and has this `square`, and
    /// returns its length. The same reduction takes the sizes of d.
    pub async fn next_gradient(
        &mut self,
        equations: &Equations<'_, V>,
        pair: &mut Pair<V>,
        square: f64,
        z: &V,
    ) -> Result<Length> {
        let (removed, known) = match &mut self.basis {
            Some(basis) => (basis.orthogonalise(&mut *pair.dual)?, None),
            None => (0.0, Some(square)),
        };
        let d = &self.d;
        let observation = self.monitor.rule.family == Family::Observation;
        let dx = self.x.map_or(Ok(0.0), |x| dot(d.primal(), &x.dual))?;
        let along = |x: Option<&Pair<V>>| {
            x.filter(|_| observation)
                .map_or(Ok(0.0), |x| equations.along_data(x.primal()))
        };
        let [dd, step] = self.squares;
        let [observer, clock] = self.monitor.shared_votes();
        let others = [
            dd,
            step,
            dx,
            along(self.x)? - along(Some(d))?,
            removed,
            observer,
            clock,
        ];
        let measured = equations.length_beside(pair, known, others, 2).await;
        let (length, [dd, step, dx, along_data, removed, observer, clock]) =
            measured.map_err(|error| equations.blame(z, error))?;
        self.squares[1] = step;
        self.monitor.agree([observer, clock]);
        // CG removes it from the gradient itself, and LSQR from Bᵀu for a unit u.
        self.removed = if self.monitor.rule.drifts {
            self.removed + removed
        } else {
            self.removed.hypot(removed)
        };

        let decay = if self.lanczos.row > 0.0 {
            self.lanczos.largest / self.lanczos.row
        } else {
            1.0
        };
        if let Some(basis) = &mut self.basis
            && !basis.offer(pair, length.value, decay, self.monitor.rule.drifts)?
        {
            self.basis = None;
        }

        let iterate_square = self.initial.iterate.powi(2) - 2.0 * dx + dd;
        // Rounding goes with the longest d so far. In a singular metric, its square can be all rounding.
        self.recurrence.correction = self.recurrence.correction.max(dd.abs().sqrt());
        self.sizes.iterate = iterate_square.max(0.0).sqrt();
        // Near the answer, ⟨x, Tx⟩ = ⟨x, y⟩ − ‖x‖².
        self.sizes.answer = if observation {
            (along_data - iterate_square).max(0.0).sqrt()
        } else {
            self.sizes.iterate
        };
        Ok(length)
    }

    /// Records a step of CG length `gamma`, and says whether to take another.
    pub async fn advance(
        &mut self,
        equations: &Equations<'_, V>,
        gamma: f64,
        gradient: Length,
        residual: f64,
    ) -> Result<bool> {
        let rule = &mut self.monitor.rule;
        let before = self.sizes.gradient.value;
        let delta = (gradient.value / before).powi(2);
        self.lanczos.advance(gamma, delta, rule.epsilon);
        self.monitor.iterations += 1;
        self.basis
            .iter_mut()
            .for_each(|basis| basis.record(gamma, delta));

        // What is left of the gradient may lie in the null space of the metric or of a poor
        // preconditioner, where no step can be measured.
        let unseen = if rule.preconditioned.is_some() {
            64.0 * rule.epsilon * self.initial.gradient.value
        } else {
            0.0
        };
        let exhausted = gradient.value <= (2.0 * gradient.noise).max(unseen);
        self.recurrence.gradient = gradient.plain;
        self.recurrence.residual = residual;
        self.recurrence.moved = self.removed * if rule.drifts { 1.0 } else { residual };
        self.sizes.gradient = gradient;
        self.sizes.residual = residual;
        self.sizes.misfit = residual;
        if rule.preconditioned.is_some() {
            // The step's square over its square in H is one term of the trace of H⁻¹.
            rule.spectrum.inverse += self.squares[1] / (gamma * before * before);
            self.recurrence.radau = rule.by_gradient(gradient);
        } else {
            rule.spectrum.largest = rule.spectrum.largest.max(self.lanczos.largest);
            rule.spectrum.inverse = rule.spectrum.inverse.max(self.lanczos.inverse);
            let only_gradient = exhausted || rule.family == Family::Observation;
            self.recurrence.radau = gradient.noise
                + gradient.value
                    * if only_gradient {
                        1.0
                    } else {
                        self.lanczos.error_per_gradient()
                    };
            if matches!(rule.family, Family::Shifted | Family::Observation)
                && self.lanczos.contradicts_unit_floor()
            {
                self.recurrence.radau = f64::INFINITY;
                return self.blame_curvature(equations).map(|()| false);
            }
        }
        self.tell_observer(equations.x_unit);
        // With H ⪰ I, no exact d is longer than the first gradient. Going on would only overflow.
        let diverges = self.monitor.rule.has_bound()
            && self.recurrence.correction > 4.0 * self.initial.gradient.at_most();
        let done = exhausted
            || diverges
            || self
                .monitor
                .rule
                .correction_is_done(&self.sizes, &self.recurrence);
        if done || self.monitor.interruption().is_some() {
            return Ok(false);
        }
        let forecast = self.forecast(equations.system)?;
        if !self.monitor.iterations.is_power_of_two() {
            return Ok(true);
        }
        self.monitor.checkpoint(forecast).await;
        Ok(self.monitor.interruption().is_none())
    }

    /// Shows the forecaster the newest step. It has something to say at each checkpoint.
    fn forecast(&mut self, system: &System<'_, V>) -> Result<Option<Forecast>> {
        let Some(forecaster) = &mut self.forecaster else {
            return Ok(None);
        };
        let goal = self.monitor.rule.goal(&self.sizes);
        let dimension = self
            .basis
            .as_ref()
            .filter(|basis| basis.is_whole())
            .map(|_| system.dimension());
        let forecast = forecaster.after(
            self.monitor.iterations,
            self.lanczos.row,
            self.recurrence.radau,
            goal,
            dimension,
        );
        forecast
            .map(|forecast| {
                Ok(Forecast {
                    allowed: system.cols.min(self.monitor.allowed())?,
                    ..forecast
                })
            })
            .transpose()
    }

    /// Fails for an H that is less positive than it must be, unless rounding can explain that.
    pub fn blame_curvature(&self, equations: &Equations<'_, V>) -> Result {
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

    fn tell_observer(&mut self, x_unit: f64) {
        let iterate = || {
            let mut x = scaled(-x_unit, self.d.primal())?;
            self.x.inspect(|start| x.axpby(x_unit, start.primal(), 1.0));
            Ok(x)
        };
        self.monitor
            .tell_observer::<V>(&self.sizes, Some(&self.recurrence), &iterate);
    }
}
