//! Follows a whole solve: its count of iterations, its budgets, its observer and its pauses.

use super::pause::{Exchange, Pause};
use super::stopping::{RecurrenceBound, Rule, Sizes};
use super::{Forecast, Limits, Stop};
use crate::Result;
use crate::vector::{Space, Vector, convert};

pub(super) struct Monitor<'a, 'o> {
    pub rule: Rule,
    pub iterations: usize,
    limits: &'a Limits<'o>,
    exchange: &'a Exchange,
    /// The library's own limit on iterations.
    cap: usize,
    /// Whether other processes take part, so that a wish to stop must be told before it counts.
    shared: bool,
    observer_broke: bool,
    agreed: Option<Stop>,
}

impl<'a, 'o> Monitor<'a, 'o> {
    pub fn new(
        rule: Rule,
        limits: &'a Limits<'o>,
        exchange: &'a Exchange,
        dimension: usize,
        shared: bool,
    ) -> Self {
        let cap = if limits.cap.is_some() {
            usize::MAX
        } else {
            dimension.saturating_mul(100).max(1000)
        };
        Self {
            rule,
            iterations: 0,
            limits,
            exchange,
            cap,
            shared,
            observer_broke: false,
            agreed: None,
        }
    }

    /// The reason, other than accuracy, for which no further iteration may run.
    pub fn interruption(&self) -> Option<Stop> {
        let wished = if self.shared {
            self.agreed
        } else {
            wish(self.votes())
        };
        wished
            .or(self.limits.reached(self.iterations))
            .or((self.iterations >= self.cap).then_some(Stop::IterationCap))
    }

    /// This process's votes to stop: the observer's, and the clock's.
    fn votes(&self) -> [f64; 2] {
        [self.observer_broke, self.limits.is_late()].map(f64::from)
    }

    /// The votes that the next reduction has to carry.
    pub fn shared_votes(&self) -> [f64; 2] {
        if self.shared { self.votes() } else { [0.0; 2] }
    }

    /// Takes the `votes` of all processes.
    pub fn agree(&mut self, votes: [f64; 2]) {
        self.agreed = wish(votes);
    }

    /// Records a step to `x` that no solver took. Collective over `space`.
    pub fn count_direct_step<V: Vector + ?Sized>(
        &mut self,
        sizes: &Sizes,
        x: &dyn Fn() -> Result<V::Owned>,
        space: &Space<'_>,
    ) -> Result {
        self.iterations += 1;
        self.tell_observer::<V>(sizes, None, x);
        let mut votes = self.votes();
        space.sum_with_votes(&mut votes, 0)?;
        self.agree(votes);
        Ok(())
    }

    /// Lets the caller weigh other methods.
    pub async fn checkpoint(&mut self, forecast: Option<Forecast>) {
        self.exchange
            .pause(Pause::Checkpoint {
                iterations: self.iterations,
                forecast,
            })
            .await;
        if self.exchange.ends.get() {
            self.cap = self.iterations;
        }
    }

    /// Lets the caller measure ‖G‖·‖A‖.
    pub async fn measure_cancellation(&mut self) {
        self.exchange.pause(Pause::Cancellation).await;
        self.rule.spectrum.gross = self.exchange.gross_norm.get();
    }

    pub fn tell_observer<V: Vector + ?Sized>(
        &mut self,
        sizes: &Sizes,
        recurrence: Option<&RecurrenceBound>,
        x: &dyn Fn() -> Result<V::Owned>,
    ) {
        if self.limits.observer.is_some() {
            let iterate = || Ok(convert(&V::into_host(x()?)?));
            self.observer_broke = self.limits.tell_observer(
                self.iterations,
                self.rule.accuracy(sizes, recurrence),
                &iterate,
            );
        }
    }

    /// The iterations that the budgets leave.
    pub fn allowed(&self) -> f64 {
        let done = (self.limits.done + self.iterations) as f64;
        let by_time = self.limits.time_budget.map_or(f64::INFINITY, |budget| {
            done * (budget.as_secs_f64() / self.limits.elapsed().as_secs_f64() - 1.0)
        });
        self.limits
            .iteration_budget
            .map_or(f64::INFINITY, |budget| budget as f64 - done)
            .min(by_time)
    }
}

fn wish([observer, clock]: [f64; 2]) -> Option<Stop> {
    (observer > 0.0)
        .then_some(Stop::Observer)
        .or((clock > 0.0).then_some(Stop::TimeBudget))
}
