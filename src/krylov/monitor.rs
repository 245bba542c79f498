//! The part of an iteration that CG and LSQR share: lengths, the bound, budgets and the observer.

use super::basis::Basis;
use super::equations::Equations;
use super::lanczos::Lanczos;
use super::metric::{Length, Pair};
use super::options::Limits;
use super::outlook::Forecast;
use super::stopping::{Claim, Family, Rule, Sizes};
use super::{BasisLimits, Kind, Outlook, Shift, Stop, System};
use crate::Result;
use crate::error::fail;
use crate::vector::{Vector, convert, dot, host, scaled, update_together};

/// Follows a whole solve.
pub(super) struct Monitor<'a, 'o> {
    pub rule: Rule,
    pub iterations: usize,
    limits: &'a Limits<'o>,
    /// The library's own limit on iterations.
    cap: usize,
    /// Whether other processes take part, so that a wish to stop must be told before it counts.
    shared: bool,
    observer_broke: bool,
    agreed: Option<Stop>,
}

impl<'a, 'o> Monitor<'a, 'o> {
    pub fn new(rule: Rule, limits: &'a Limits<'o>, dimension: usize, shared: bool) -> Self {
        let cap = if limits.cap.is_some() { usize::MAX } else { dimension.saturating_mul(100).max(1000) };
        Self { rule, iterations: 0, limits, cap, shared, observer_broke: false, agreed: None }
    }

    /// The reason, other than accuracy, for which no further iteration may run.
    pub fn interruption(&self) -> Option<Stop> {
        let wished = if self.shared { self.agreed } else { wish(self.votes()) };
        wished.or(self.limits.reached(self.iterations)).or((self.iterations >= self.cap).then_some(Stop::IterationCap))
    }

    /// This process's votes to stop: the observer's, and the clock's.
    fn votes(&self) -> [f64; 2] {
        [self.observer_broke, self.limits.is_late()].map(f64::from)
    }

    /// Records a step to `x` that no solver took. Collective.
    pub fn count_direct_step<V: Vector + ?Sized>(
        &mut self,
        sizes: &Sizes,
        x: &Pair<V>,
        equations: &Equations<'_, V>,
    ) -> Result {
        self.iterations += 1;
        self.tell_observer::<V>(sizes, None, &|| scaled(equations.x_unit, x.primal()));
        let mut votes = self.votes();
        equations.system.cols.sum_with_votes(&mut votes, 0)?;
        self.agreed = wish(votes);
        Ok(())
    }

    fn tell_observer<V: Vector + ?Sized>(
        &mut self,
        sizes: &Sizes,
        claim: Option<&Claim>,
        x: &dyn Fn() -> Result<V::Owned>,
    ) {
        if self.limits.observer.is_some() {
            let iterate = || Ok(convert(&V::into_host(x()?)?));
            self.observer_broke =
                self.limits.tell_observer(self.iterations, self.rule.accuracy(sizes, claim), &iterate);
        }
    }

    /// The iterations that the budgets leave.
    fn allowed(&self) -> f64 {
        let done = (self.limits.done + self.iterations) as f64;
        let by_time = self
            .limits
            .time_budget
            .map_or(f64::INFINITY, |budget| done * (budget.as_secs_f64() / self.limits.elapsed().as_secs_f64() - 1.0));
        self.limits.iteration_budget.map_or(f64::INFINITY, |budget| budget as f64 - done).min(by_time)
    }
}

fn wish([observer, clock]: [f64; 2]) -> Option<Stop> {
    (observer > 0.0).then_some(Stop::Observer).or((clock > 0.0).then_some(Stop::TimeBudget))
}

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
    pub claim: Claim,
    /// Whether the run was given up for a preconditioner.
    pub abandoned: bool,
    x: Option<&'r Pair<V>>,
    /// This process's parts of ‖d‖², and of the last step's square if the rule needs that.
    squares: [f64; 2],
    lanczos: Lanczos,
    basis: Option<Basis<V::Scalar>>,
    removed: f64,
    /// Only the first run of a solve is traced, or can be given up.
    forecast: Option<Forecast>,
    monitor: &'r mut Monitor<'a, 'o>,
}

impl<'r, 'a, 'o, V: Vector + ?Sized> Correction<'r, 'a, 'o, V> {
    pub fn new(
        equations: &Equations<'_, V>,
        (x, initial): (Option<&'r Pair<V>>, Sizes),
        gradient: &Pair<V>,
        monitor: &'r mut Monitor<'a, 'o>,
    ) -> Result<Self> {
        let (system, length) = (equations.system, initial.gradient);
        let claim = Claim {
            radau: f64::INFINITY,
            gradient: length.plain,
            residual: initial.residual,
            correction: 0.0,
            moved: 0.0,
            origin: initial,
        };
        // A later run starts from rounding, and needs a claim that nothing has been taken from.
        let limits = if system.cols.is_split() || x.is_some() && monitor.iterations > 0 {
            BasisLimits::default()
        } else {
            system.basis
        };
        let basis = Basis::new((gradient, length.value), system.dimension(), limits)?;
        let forecast =
            (monitor.iterations == 0 && equations.preconditioner.is_none()).then(|| Forecast::new(length.value));
        if let Some(trace) = system.trace.filter(|_| forecast.is_some()) {
            trace.borrow_mut().length = length.value * equations.x_unit;
        }
        let (d, lanczos) = (equations.zeros()?, Lanczos::new());
        Ok(Self {
            d,
            initial,
            sizes: initial,
            claim,
            abandoned: false,
            x,
            squares: [0.0; 2],
            lanczos,
            basis,
            removed: 0.0,
            forecast,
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
        let step_square = if wanted { step * step * dot(direction.primal(), direction.primal())? } else { 0.0 };
        self.squares = [self.d.axpby_square(step, direction, 1.0)?, step_square];
        Ok(())
    }

    /// All of LSQR's vector updates, in one pass where it can be. Returns this process's part of ⟨v̂, v̂⟩.
    pub fn turn(&mut self, [h, v]: [&mut Pair<V>; 2], z: &V, turn: Turn) -> Result<f64> {
        if !v.is_paired()
            && let [Some(h), Some(d), Some(v)] = [&mut *h, &mut self.d, &mut *v].map(|pair| pair.dual.as_host_mut())
        {
            let [_, d_square, v_square] = update_together([h, d, v], host(z)?, move |[h, d, v], z| {
                let h = turn.direction.0 * v + turn.direction.1 * h;
                [h, d + turn.step * h, turn.gradient.0 * z + turn.gradient.1 * v]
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
        (square, z): (f64, &V),
    ) -> Result<Length> {
        let (removed, known) = match &mut self.basis {
            Some(basis) => (basis.orthogonalise(&mut *pair.dual)?, None),
            None => (0.0, Some(square)),
        };
        let (d, observation) = (&self.d, self.monitor.rule.family == Family::Observation);
        let dx = self.x.map_or(Ok(0.0), |x| dot(d.primal(), &x.dual))?;
        let along =
            |x: Option<&Pair<V>>| x.filter(|_| observation).map_or(Ok(0.0), |x| equations.along_data(x.primal()));
        let ([dd, step], [observer, clock]) =
            (self.squares, if self.monitor.shared { self.monitor.votes() } else { [0.0; 2] });
        let others = [dd, step, dx, along(self.x)? - along(Some(d))?, removed, observer, clock];
        let measured = equations.length_beside(pair, known, others, 2).await;
        let (length, [dd, step, dx, along_data, removed, observer, clock]) =
            measured.map_err(|error| equations.blame(z, error))?;
        (self.squares[1], self.monitor.agreed) = (step, wish([observer, clock]));
        // CG removes it from the gradient itself, and LSQR from Bᵀu for a unit u.
        self.removed = if self.monitor.rule.drifts { self.removed + removed } else { self.removed.hypot(removed) };

        let decay = if self.lanczos.row > 0.0 { self.lanczos.largest / self.lanczos.row } else { 1.0 };
        if let Some(basis) = &mut self.basis
            && !basis.offer((pair, length.value), decay, self.monitor.rule.drifts)?
        {
            self.basis = None;
        }

        let iterate_square = self.initial.iterate.powi(2) - 2.0 * dx + dd;
        // Rounding goes with the longest d so far. In a singular metric, its square can be all rounding.
        self.claim.correction = self.claim.correction.max(dd.abs().sqrt());
        self.sizes.iterate = iterate_square.max(0.0).sqrt();
        // Near the answer, ⟨x, Tx⟩ = ⟨x, y⟩ − ‖x‖².
        self.sizes.answer =
            if observation { (along_data - iterate_square).max(0.0).sqrt() } else { self.sizes.iterate };
        Ok(length)
    }

    /// Records a step of CG length `gamma`, and says whether to take another.
    pub fn advance(
        &mut self,
        equations: &Equations<'_, V>,
        gamma: f64,
        gradient: Length,
        residual: f64,
    ) -> Result<bool> {
        let (rule, before) = (&mut self.monitor.rule, self.sizes.gradient.value);
        let delta = (gradient.value / before).powi(2);
        self.lanczos.advance(gamma, delta, rule.epsilon);
        self.monitor.iterations += 1;
        self.basis.iter_mut().for_each(|basis| basis.record(gamma, delta));
        if let Some(trace) = equations.system.trace.filter(|_| self.forecast.is_some()) {
            trace.borrow_mut().push_step(gamma, delta);
        }

        // What is left of the gradient may lie in the null space of the metric or of a poor
        // preconditioner, where no step can be measured.
        let unseen =
            if rule.preconditioned.is_some() { 64.0 * rule.epsilon * self.initial.gradient.value } else { 0.0 };
        let exhausted = gradient.value <= (2.0 * gradient.noise).max(unseen);
        (self.claim.gradient, self.claim.residual) = (gradient.plain, residual);
        self.claim.moved = self.removed * if rule.drifts { 1.0 } else { residual };
        (self.sizes.gradient, self.sizes.residual, self.sizes.misfit) = (gradient, residual, residual);
        if rule.preconditioned.is_some() {
            // The step's square over its square in H is one term of the trace of H⁻¹.
            rule.spectrum.inverse += self.squares[1] / (gamma * before * before);
            self.claim.radau = rule.by_gradient(gradient);
        } else {
            rule.spectrum.largest = rule.spectrum.largest.max(self.lanczos.largest);
            rule.spectrum.inverse = rule.spectrum.inverse.max(self.lanczos.inverse);
            let only_gradient = exhausted || rule.family == Family::Observation;
            self.claim.radau =
                gradient.noise + gradient.value * if only_gradient { 1.0 } else { self.lanczos.error_per_gradient() };
            if matches!(rule.family, Family::Shifted | Family::Observation) && self.lanczos.contradicts_unit_floor() {
                self.claim.radau = f64::INFINITY;
                return self.blame_curvature(equations).map(|()| false);
            }
        }
        self.tell_observer(equations.x_unit);
        // With H ⪰ I, no exact d is longer than the first gradient. Going on would only overflow.
        let diverges = self.monitor.rule.has_bound() && self.claim.correction > 4.0 * self.initial.gradient.at_most();
        let done = exhausted || diverges || self.monitor.rule.correction_is_done(&self.sizes, &self.claim);
        let iterations = self.monitor.iterations;
        if let Some(hands_over) = equations.system.hands_over.filter(|_| !done && iterations.is_power_of_two())
            && hands_over(iterations)?
        {
            self.monitor.cap = iterations;
        }
        Ok(!done && self.monitor.interruption().is_none() && !self.gives_up(equations.system)?)
    }

    /// Asks whether a preconditioner would now be quicker.
    fn gives_up(&mut self, system: &System<'_, V>) -> Result<bool> {
        let (Some(forecast), Some(accelerator)) = (&mut self.forecast, system.accelerator) else { return Ok(false) };
        let progress = (self.claim.radau, self.monitor.rule.goal(&self.sizes));
        let dimension = self.basis.as_ref().filter(|basis| basis.is_whole()).map(|_| system.dimension());
        if let Some(outlook) = forecast.after(self.monitor.iterations, self.lanczos.row, progress, dimension) {
            let allowed = system.cols.min(self.monitor.allowed())?;
            self.abandoned = accelerator.preconditioner(Some(&Outlook { allowed, ..outlook }))?.is_some();
        }
        Ok(self.abandoned)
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
        self.monitor.tell_observer::<V>(&self.sizes, Some(&self.claim), &iterate);
    }
}
