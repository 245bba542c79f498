//! What the user can say about when a solve stops.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Accuracy, Stop, Tolerance};
use crate::Result;
use crate::debug::debug_as;

type Observer<'a> = Rc<dyn Fn(&Progress<'_>) -> ControlFlow<()> + 'a>;

/// The options of one solve. `X` holds those that only a [`Problem`](crate::Problem) has, and is
/// inferred.
///
/// ```
/// use std::ops::ControlFlow;
/// use weightspace::{Noise, Options, Prior, Problem, operator::Dense};
///
/// let forward = Dense::from_rows(&[[2.0, 1.0], [1.0, 3.0], [0.0, 1.0]])?;
/// let problem = Problem::new(forward, Noise::std(1.0)?, Prior::std(1.0)?)?;
/// let mut history = Vec::new();
/// let options = Options::new().tolerance(1e-9).observer(|progress| {
///     history.push(progress.accuracy.relative());
///     ControlFlow::Continue(())
/// });
/// let solution = problem.solve_with(&[1.0, 2.0, 4.0], options)?;
/// assert_eq!(history.len(), solution.report().iterations);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options<'a, X = ()> {
    pub(crate) limits: Limits<'a>,
    pub(crate) choices: X,
}

#[derive(Clone, Default)]
pub(crate) struct Limits<'a> {
    pub tolerance: Option<Tolerance>,
    pub cap: Option<usize>,
    pub iteration_budget: Option<usize>,
    pub time_budget: Option<Duration>,
    pub observer: Option<Observer<'a>>,
    /// When the user's wait began, if that was before the solver was called.
    pub began: Option<Instant>,
    /// The iterations that earlier methods have taken from the cap and the budget.
    pub done: usize,
}

impl<'a> Limits<'a> {
    /// What is left once `iterations` more are done.
    pub fn after(&self, iterations: usize) -> Self {
        Self {
            done: self.done + iterations,
            ..self.clone()
        }
    }

    /// The limit of the user's that allows no step after `iterations`, leaving the clock aside.
    pub fn reached(&self, iterations: usize) -> Option<Stop> {
        let is_reached =
            |limit: Option<usize>| limit.is_some_and(|limit| self.done + iterations >= limit);
        is_reached(self.iteration_budget)
            .then_some(Stop::IterationBudget)
            .or(is_reached(self.cap).then_some(Stop::IterationCap))
    }

    pub fn is_late(&self) -> bool {
        self.time_budget
            .is_some_and(|budget| self.elapsed() >= budget)
    }

    /// The same with this process's clock.
    pub fn interruption(&self, iterations: usize) -> Option<Stop> {
        self.is_late()
            .then_some(Stop::TimeBudget)
            .or(self.reached(iterations))
    }

    pub fn elapsed(&self) -> Duration {
        self.began.map_or(Duration::ZERO, |began| began.elapsed())
    }

    /// Returns whether the observer asks to stop.
    pub fn tell_observer(
        &self,
        iterations: usize,
        accuracy: Accuracy,
        iterate: &dyn Fn() -> Result<Vec<f64>>,
    ) -> bool {
        self.observer.as_ref().is_some_and(|observer| {
            observer(&Progress {
                iteration: self.done + iterations,
                accuracy,
                elapsed: self.elapsed(),
                iterate,
            })
            .is_break()
        })
    }

    /// Limits for a solve that serves another. Its observer sees the other's `accuracy`, and `iterate` of its own.
    pub fn showing(
        self,
        accuracy: Option<Accuracy>,
        iterate: impl Fn(Vec<f64>) -> Vec<f64> + 'a,
    ) -> Self {
        let observer = self.observer.clone().map(|observer| -> Observer<'a> {
            Rc::new(move |own| {
                let iterate = &|| own.iterate().map(&iterate);
                observer(&Progress {
                    accuracy: accuracy.unwrap_or(own.accuracy),
                    iterate,
                    ..*own
                })
            })
        });
        Self { observer, ..self }
    }
}

impl<'a, X: Default> Options<'a, X> {
    /// The defaults: run until the error bound is at most 1e-6·‖w‖ (1e-3·‖w‖ in `f32`).
    pub fn new() -> Self {
        Self::default()
    }

    /// Run until the error bound is at most `relative`·‖w‖.
    ///
    /// The default gives way to the rounding floor, up to 1e-2. A tolerance set here never does.
    /// Where there is no bound, it is the estimate that must meet it.
    pub fn tolerance(mut self, relative: f64) -> Self {
        self.limits.tolerance = Some(Tolerance::Relative(relative));
        self
    }

    /// Run until every linear function of the answer is within `count` posterior standard
    /// deviations of its exact value. Forms without an error bound refuse this.
    pub fn tolerance_in_posterior_std(mut self, count: f64) -> Self {
        self.limits.tolerance = Some(Tolerance::PosteriorStd(count));
        self
    }

    /// Fail as not converged after `iterations`. The default is 100 for each dimension that the
    /// solver can search, and at least 1,000.
    pub fn iteration_cap(mut self, iterations: usize) -> Self {
        self.limits.cap = Some(iterations);
        self
    }

    /// Stop after `iterations`, and succeed with the accuracy reached.
    pub fn iteration_budget(mut self, iterations: usize) -> Self {
        self.limits.iteration_budget = Some(iterations);
        self
    }

    /// Stop after the iteration in which `time` runs out, and succeed with the accuracy reached.
    pub fn time_budget(mut self, time: Duration) -> Self {
        self.limits.time_budget = Some(time);
        self
    }

    /// Call `observer` after each iteration. If it breaks, succeed with the accuracy reached.
    pub fn observer(mut self, observer: impl FnMut(&Progress<'_>) -> ControlFlow<()> + 'a) -> Self {
        let observer = RefCell::new(observer);
        self.limits.observer = Some(Rc::new(move |progress| observer.borrow_mut()(progress)));
        self
    }
}

/// What an observer sees after an iteration.
#[non_exhaustive]
pub struct Progress<'a> {
    /// The iterations done so far.
    pub iteration: usize,
    /// The accuracy by the recurrences. The final figure is checked against the true residual.
    pub accuracy: Accuracy,
    /// The time since the solve began.
    pub elapsed: Duration,
    pub(super) iterate: &'a dyn Fn() -> Result<Vec<f64>>,
}

impl Progress<'_> {
    /// A copy of the solver's current unknown: w in weight space, z in observation space, and
    /// u − m in the other forms.
    pub fn iterate(&self) -> Result<Vec<f64>> {
        (self.iterate)()
    }
}

debug_as!([X: std::fmt::Debug] Options<'_, X>, |this| tolerance: this.limits.tolerance, choices: this.choices);
debug_as!([] Progress<'_>, |this| iteration: this.iteration, accuracy: this.accuracy, elapsed: this.elapsed);
