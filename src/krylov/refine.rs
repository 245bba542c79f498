//! The outer loop of both solvers.
//!
//! Problem: the recurrences can vouch for an accuracy that rounding has taken away.
//! Method: iterative refinement. Measure the true residual, judge it, correct by a run of the
//! solver, and repeat. No answer is accepted on the word of the recurrences alone.
//! Paper: Greenbaum (1997), "Estimating the attainable accuracy of recursively computed residual methods".

use std::time::Instant;

use super::correction::Correction;
use super::equations::Equations;
use super::metric::Pair;
use super::monitor::Monitor;
use super::pause::Exchange;
use super::stopping::{Conditioning, Family, RecurrenceBound, Rule, Sizes, Spectrum};
use super::{
    Kind, Limits, Outcome, Penalty, Preconditioner, Relation, Shift, Stop, Summary, System,
    Tolerance,
};
use crate::Result;
use crate::error::ensure;
use crate::operator::Identity;
use crate::vector::{Vector, convert, epsilon, scaled};

/// Eight runs of the solver, and a step in the metric's null space between any two. Without a bound,
/// runs that still shrink the correction by a third are not counted.
const MOST_CORRECTIONS: usize = 16;
/// Fewer iterations than this say too little about ‖H‖.
const REVEALING_ITERATIONS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Solver {
    Cg,
    Lsqr,
}

/// The end of a solve, converged or not.
pub(crate) struct Solved<V: Vector + ?Sized> {
    pub x: Pair<V>,
    pub summary: Summary,
    /// The two terms of a least-squares objective.
    pub misfit: f64,
    pub penalty: f64,
    /// Its (y − Bx)/gain.
    pub residual: V::Owned,
    /// With a unit penalty, BᵀM·(y − Bx) is this number times this vector.
    pub adjoint_residual: Option<(f64, V::Owned)>,
    /// Whether the start was given, and better than zero.
    pub warm: bool,
    pub conditioning: Conditioning,
    /// ‖x‖ in the metric.
    pub length: f64,
    /// Whether the last correction was Newton's step, and no run of the solver.
    pub is_by_newton: bool,
}

impl<V: Vector + ?Sized> Solved<V> {
    pub(super) fn into_outcome(self) -> Result<Outcome<V>> {
        let Self { x, summary, .. } = self;
        match summary.failure() {
            None => Ok(Outcome { x: x.dual, summary }),
            Some(error) => Err(error.carrying(Outcome::<[f64]> {
                x: convert(&x.dual.to_host()?),
                summary,
            })),
        }
    }
}

/// Solves to the end, with a pause through `exchange` wherever the caller has a say.
pub(super) async fn refined<V: Vector + ?Sized>(
    system: &System<'_, V>,
    solver: Solver,
    limits: &Limits<'_>,
    exchange: &Exchange,
) -> Result<Solved<V>> {
    system.validate()?;
    ensure!(
        solver == Solver::Cg || matches!(system.kind, Kind::LeastSquares(_)),
        Unsupported,
        "LSQR solves least-squares systems; use CG for a symmetric one"
    );
    let identity = Identity::new(system.cols.held().len());
    let equations = Equations::new(system, &identity)
        .await
        .map_err(|error| error.at("before the first iteration"))?;
    let rule = Rule {
        family: family_of(system),
        drifts: solver == Solver::Cg,
        epsilon: epsilon::<V>(),
        inexact: system.rounding.inexact,
        weighting_rounding: system.rounding.weighting,
        tolerance: limits.tolerance,
        x_unit: equations.x_unit,
        data_unit: equations.data_unit * system.right.gain,
        data_norm: equations.data_norm,
        gross_data_norm: equations.gross_data_norm,
        // Under a metric no solve can be trusted to find the weakest directions, where H is the identity.
        spectrum: Spectrum {
            inverse: f64::from(system.metric.is_some()),
            ..Spectrum::default()
        },
        allowance: 0.0,
        preconditioned: None,
    };
    Tolerance::validate(limits.tolerance, rule.has_bound())?;
    let limits = &Limits {
        began: limits.began.or_else(|| Some(Instant::now())),
        ..limits.clone()
    };
    let mut monitor = Monitor::new(
        rule,
        limits,
        exchange,
        system.dimension(),
        system.cols.is_shared(),
    );
    refine(equations, solver, &mut monitor)
        .await
        .map_err(|error| {
            error.at(format!(
                "iteration {}",
                limits.done + monitor.iterations + 1
            ))
        })
}

fn family_of<V: Vector + ?Sized>(system: &System<'_, V>) -> Family {
    match system.kind {
        Kind::LeastSquares(Penalty::Unit) => Family::Ridge,
        Kind::LeastSquares(_) if system.right.normal.is_some() => Family::Symmetric,
        Kind::LeastSquares(_) => Family::LeastSquares {
            may_be_singular: system.may_be_singular(),
        },
        Kind::Symmetric(Shift::AtLeast(_)) => Family::Shifted,
        Kind::Symmetric(Shift::InverseMetric(..)) => Family::Observation,
        Kind::Symmetric(Shift::Unknown(_)) => Family::Symmetric,
    }
}

/// Switches a preconditioner on or off.
async fn precondition<'a, V: Vector + ?Sized>(
    equations: &mut Equations<'a, V>,
    with: Option<Preconditioner<'a, V>>,
    rule: &mut Rule,
) -> Result {
    if let Some(Preconditioner { largest, .. }) = with {
        let largest = if largest > 0.0 {
            largest
        } else {
            equations.probe_norm().await?
        };
        rule.spectrum = Spectrum {
            largest,
            ..Spectrum::default()
        };
    }
    equations.preconditioner = with;
    rule.preconditioned = with.map(|with| with.relation);
    Ok(())
}

async fn refine<V: Vector + ?Sized>(
    mut equations: Equations<'_, V>,
    solver: Solver,
    monitor: &mut Monitor<'_, '_>,
) -> Result<Solved<V>> {
    let system = equations.system;
    precondition(
        &mut equations,
        system.acceleration.preconditioner,
        &mut monitor.rule,
    )
    .await?;
    let mut gradient = equations.zeros()?;
    let mut x = equations.start().await?;
    let mut sizes = equations.measure(x.as_ref(), &mut gradient).await?;
    if sizes.worse_than_zero {
        x = None;
        sizes = equations.measure(None, &mut gradient).await?;
    }
    let warm = x.is_some();
    let mut recurrence = None::<RecurrenceBound>;
    let mut corrections = 0;
    let mut norm_is_known = equations.data_norm == 0.0 || equations.preconditioner.is_some();
    let mut is_by_newton = false;
    let mut may_cancel = system.rounding.may_cancel && monitor.rule.has_bound();

    let stop: Stop = loop {
        let spent = || {
            (corrections == MOST_CORRECTIONS)
                .then(|| monitor.rule.give_up(&sizes, recurrence.as_ref()))
        };
        let verdict = monitor
            .rule
            .judge(&sizes, recurrence.as_ref())
            .or_else(|| monitor.interruption())
            .or_else(spent);
        match verdict {
            Some(stop) if norm_is_known || monitor.iterations >= REVEALING_ITERATIONS => {
                if !std::mem::take(&mut may_cancel)
                    || monitor
                        .rule
                        .allow_for_cancellation(&sizes, recurrence.as_ref())
                {
                    break stop;
                }
                monitor.measure_cancellation().await;
            }
            Some(_) => {
                monitor.rule.spectrum.largest = monitor
                    .rule
                    .spectrum
                    .largest
                    .max(equations.probe_norm().await?);
                norm_is_known = true;
            }
            None => {
                let last_correction = recurrence.map_or(0.0, |recurrence| recurrence.correction);
                let last_gradient = monitor.rule.by_gradient(sizes.gradient);
                is_by_newton = system.acceleration.steps_by_newton
                    && monitor.rule.preconditioned == Some(Relation::Half);
                let (next, next_recurrence) = if is_by_newton {
                    (newton_step(&equations, x.take(), &gradient)?, None)
                } else {
                    correct(
                        &mut equations,
                        solver,
                        x.as_ref(),
                        sizes,
                        &mut gradient,
                        monitor,
                    )
                    .await?
                };
                let measured = equations.measure(Some(&next), &mut gradient).await?;
                let is_plain = equations.preconditioner.is_none();
                if is_plain
                    && system.right.normal.is_none()
                    && monitor.rule.went_astray(&sizes, &measured)
                {
                    // Nothing bounds such an iterate, and another run would go the same way.
                    sizes = equations.measure(x.as_ref(), &mut gradient).await?;
                    corrections = MOST_CORRECTIONS;
                    continue;
                }
                recurrence = next_recurrence.filter(|_| monitor.rule.trusts_recurrences());
                sizes = measured;
                if is_by_newton {
                    monitor.count_direct_step::<V>(
                        &sizes,
                        &|| scaled(equations.x_unit, next.primal()),
                        &system.cols,
                    )?;
                }
                x = Some(next);
                if is_plain {
                    let shrinks = recurrence
                        .is_some_and(|recurrence| recurrence.correction < last_correction / 1.5);
                    corrections += usize::from(monitor.rule.has_bound() || !shrinks);
                    continue;
                }
                // A gradient that has stopped falling is rounding, which only a plain run sees through.
                let stalls = monitor.rule.by_gradient(sizes.gradient) > last_gradient / 4.0;
                if stalls
                    && monitor.rule.judge(&sizes, recurrence.as_ref()).is_none()
                    && monitor.interruption().is_none()
                {
                    precondition(&mut equations, None, &mut monitor.rule).await?;
                    sizes.gradient = equations.length_of(&mut gradient).await?;
                }
            }
        }
    };

    let mut x = x.map_or_else(|| equations.zeros(), Ok)?;
    let adjoint_residual = matches!(system.kind, Kind::LeastSquares(Penalty::Unit)).then(|| {
        gradient.dual.axpby(1.0, &x.dual, -1.0);
        (equations.x_unit, gradient.dual)
    });
    x.scale(equations.x_unit);
    let summary = Summary {
        stop,
        iterations: monitor.iterations,
        accuracy: monitor.rule.accuracy(&sizes, recurrence.as_ref()),
    };
    let [misfit, penalty] = [sizes.misfit, sizes.penalty]
        .map(|root| (equations.data_unit * system.right.gain * root).powi(2));
    let Spectrum {
        largest, inverse, ..
    } = monitor.rule.spectrum;
    let square = (equations.x_unit / monitor.rule.data_unit).powi(2);
    let conditioning = Conditioning {
        largest: largest / square,
        inverse: inverse * square,
    };
    Ok(Solved {
        length: sizes.iterate * equations.x_unit,
        x,
        summary,
        misfit,
        penalty,
        residual: equations.into_residual(),
        adjoint_residual,
        warm,
        conditioning,
        is_by_newton,
    })
}

/// The next iterate where H is factored, which takes no run of a solver.
fn newton_step<V: Vector + ?Sized>(
    equations: &Equations<'_, V>,
    x: Option<Pair<V>>,
    gradient: &Pair<V>,
) -> Result<Pair<V>> {
    let mut next = x.map_or_else(|| equations.zeros(), Ok)?;
    next.axpby(-1.0 / Relation::Half.margin(), gradient, 1.0);
    Ok(next)
}

/// The next iterate, and what the recurrences say of it.
async fn correct<V: Vector + ?Sized>(
    equations: &mut Equations<'_, V>,
    solver: Solver,
    x: Option<&Pair<V>>,
    sizes: Sizes,
    gradient: &mut Pair<V>,
    monitor: &mut Monitor<'_, '_>,
) -> Result<(Pair<V>, Option<RecurrenceBound>)> {
    let mut correction = Correction::new(equations, x, sizes, gradient, monitor)?;
    // On the metric's null space H is the identity, so a unit step clears a gradient that lies there.
    let in_null_space = sizes.gradient.value <= 4.0 * sizes.gradient.noise;
    match solver {
        _ if in_null_space => correction.d.axpby(1.0, gradient, 0.0),
        Solver::Cg => super::cg::iterate(equations, gradient, &mut correction).await?,
        Solver::Lsqr => super::lsqr::iterate(equations, gradient, &mut correction).await?,
    }
    let Correction {
        d: mut next,
        recurrence,
        ..
    } = correction;
    match x {
        Some(x) => next.axpby(1.0, x, -1.0),
        None => next.scale(-1.0),
    }
    // Else K·x̂ would keep the rounding of a part in the null space that x̂ has lost.
    next.apply_metric(equations.system.metric.as_ref()).await?;
    Ok((next, (!in_null_space).then_some(recurrence)))
}
