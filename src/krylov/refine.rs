//! The outer loop of both solvers: measure the true residual, judge it, correct, and repeat.
//!
//! The recurrences alone can claim an accuracy that rounding has taken away, so no answer is
//! accepted on their word.

use std::time::Instant;

use super::equations::Equations;
use super::metric::Pair;
use super::monitor::{Correction, Monitor};
use super::options::{Limits, Tolerance};
use super::stopping::{Claim, Conditioning, Family, Rule, Sizes, Spectrum};
use super::{Kind, Outcome, Penalty, Preconditioner, Relation, Shift, Summary, System, cg, lsqr};
use crate::Result;
use crate::error::ensure;
use crate::operator::Identity;
use crate::operator::lockstep::run_alone;
use crate::vector::{Vector, convert, epsilon};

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
    pub pull: Option<(f64, V::Owned)>,
    /// Whether the start was given, and better than zero.
    pub warm: bool,
    pub conditioning: Conditioning,
    /// Whether the last correction was Newton's step, and no run of the solver.
    pub is_by_newton: bool,
}

impl<V: Vector + ?Sized> Solved<V> {
    pub(super) fn into_outcome(self) -> Result<Outcome<V>> {
        let Self { x, summary, .. } = self;
        match summary.failure() {
            None => Ok(Outcome { x: x.dual, summary }),
            Some(error) => Err(error.carrying(Outcome::<[f64]> { x: convert(&x.dual.to_host()?), summary })),
        }
    }
}

pub(crate) fn solve<V: Vector + ?Sized>(
    system: &System<'_, V>,
    solver: Solver,
    limits: &Limits<'_>,
) -> Result<Solved<V>> {
    run_alone(solve_in_turn(system, solver, limits))
}

/// A solve that may share its products with others.
pub(crate) async fn solve_in_turn<V: Vector + ?Sized>(
    system: &System<'_, V>,
    solver: Solver,
    limits: &Limits<'_>,
) -> Result<Solved<V>> {
    system.validate()?;
    ensure!(
        solver == Solver::Cg || matches!(system.kind, Kind::LeastSquares(_)),
        Unsupported,
        "LSQR solves least-squares systems; use CG for a symmetric one"
    );
    let identity = Identity::new(system.cols.held().len());
    let equations = Equations::new(system, &identity).await.map_err(|error| error.at("before the first iteration"))?;
    let rule = Rule {
        family: family_of(system),
        drifts: solver == Solver::Cg,
        epsilon: epsilon::<V>(),
        inexact: system.inexact,
        weighting_rounding: system.weighting_rounding,
        tolerance: limits.tolerance,
        x_unit: equations.x_unit,
        data_unit: equations.data_unit * system.gain,
        data_norm: equations.data_norm,
        gross_data_norm: equations.gross_data_norm,
        spectrum: Spectrum::default(),
        allowance: 0.0,
        preconditioned: None,
    };
    Tolerance::validate(limits.tolerance, rule.has_bound())?;
    let limits = &Limits { began: limits.began.or_else(|| Some(Instant::now())), ..limits.clone() };
    let mut monitor = Monitor::new(rule, limits, system.dimension(), system.cols.is_shared());
    refine(equations, solver, &mut monitor)
        .await
        .map_err(|error| error.at(format!("iteration {}", limits.done + monitor.iterations + 1)))
}

fn family_of<V: Vector + ?Sized>(system: &System<'_, V>) -> Family {
    match system.kind {
        Kind::LeastSquares(Penalty::Unit) => Family::Ridge,
        Kind::LeastSquares(_) if system.load.is_some() => Family::Symmetric,
        Kind::LeastSquares(_) => Family::LeastSquares { may_be_singular: system.may_be_singular() },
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
        let largest = if largest > 0.0 { largest } else { equations.probe_norm().await? };
        rule.spectrum = Spectrum { largest, ..Spectrum::default() };
    }
    (equations.preconditioner, rule.preconditioned) = (with, with.map(|with| with.relation));
    Ok(())
}

async fn refine<V: Vector + ?Sized>(
    mut equations: Equations<'_, V>,
    solver: Solver,
    monitor: &mut Monitor<'_, '_>,
) -> Result<Solved<V>> {
    let system = equations.system;
    let at_hand =
        || system.accelerator.map_or(Ok(system.preconditioner), |accelerator| accelerator.preconditioner(None));
    precondition(&mut equations, at_hand()?, &mut monitor.rule).await?;
    let mut gradient = equations.zeros()?;
    let mut x = equations.start().await?;
    let mut sizes = equations.measure(x.as_ref(), &mut gradient).await?;
    if sizes.worse_than_zero {
        x = None;
        sizes = equations.measure(None, &mut gradient).await?;
    }
    let warm = x.is_some();
    let (mut claim, mut corrections) = (None::<Claim>, 0);
    let mut norm_is_known = equations.data_norm == 0.0 || equations.preconditioner.is_some();
    let mut is_by_newton = false;
    let mut gross_norm = system.gross_norm.filter(|_| monitor.rule.has_bound());

    let stop = loop {
        let spent = || (corrections == MOST_CORRECTIONS).then(|| monitor.rule.give_up(&sizes, claim.as_ref()));
        let verdict = monitor.rule.judge(&sizes, claim.as_ref()).or_else(|| monitor.interruption()).or_else(spent);
        match verdict {
            Some(stop) if norm_is_known || monitor.iterations >= REVEALING_ITERATIONS => match gross_norm.take() {
                Some(measure) if !monitor.rule.allow_for_cancellation(&sizes, claim.as_ref()) => {
                    monitor.rule.spectrum.gross = measure()?;
                }
                _ => break stop,
            },
            Some(_) => {
                monitor.rule.spectrum.largest = monitor.rule.spectrum.largest.max(equations.probe_norm().await?);
                norm_is_known = true;
            }
            None => {
                let before = (claim.map_or(0.0, |claim| claim.correction), monitor.rule.by_gradient(sizes.gradient));
                let is_direct = system.steps_by_newton && monitor.rule.preconditioned == Some(Relation::Half);
                is_by_newton = is_direct;
                let corrected = if is_direct {
                    Some((newton_step(&equations, x.take(), &gradient)?, None))
                } else {
                    correct(&mut equations, solver, (x.as_ref(), sizes), &mut gradient, monitor).await?
                };
                let Some(corrected) = corrected else {
                    // Going back to the start gives the bits of a solve that has the preconditioner already.
                    precondition(&mut equations, at_hand()?, &mut monitor.rule).await?;
                    (sizes, norm_is_known) = (equations.measure(x.as_ref(), &mut gradient).await?, true);
                    continue;
                };
                let measured = equations.measure(Some(&corrected.0), &mut gradient).await?;
                if equations.preconditioner.is_none()
                    && system.load.is_none()
                    && monitor.rule.went_astray(&sizes, &measured)
                {
                    // Nothing bounds such an iterate, and another run would go the same way.
                    (sizes, corrections) = (equations.measure(x.as_ref(), &mut gradient).await?, MOST_CORRECTIONS);
                    continue;
                }
                (x, claim, sizes) = (Some(corrected.0), corrected.1.filter(|_| monitor.rule.trusts_claims()), measured);
                if let Some(x) = x.as_ref().filter(|_| is_direct) {
                    monitor.count_direct_step(&sizes, x, &equations)?;
                }
                if equations.preconditioner.is_some() {
                    // A gradient that has stopped falling is rounding, which only a plain run sees through.
                    let stalls = monitor.rule.by_gradient(sizes.gradient) > before.1 / 4.0;
                    if stalls
                        && monitor.rule.judge(&sizes, claim.as_ref()).is_none()
                        && monitor.interruption().is_none()
                    {
                        precondition(&mut equations, None, &mut monitor.rule).await?;
                        sizes.gradient = equations.length_of(&mut gradient).await?;
                    }
                    continue;
                }
                let shrinks = claim.is_some_and(|claim| claim.correction < before.0 / 1.5);
                corrections += usize::from(monitor.rule.has_bound() || !shrinks);
            }
        }
    };

    let mut x = x.map_or_else(|| equations.zeros(), Ok)?;
    let pull = matches!(system.kind, Kind::LeastSquares(Penalty::Unit)).then(|| {
        gradient.dual.axpby(1.0, &x.dual, -1.0);
        (equations.x_unit, gradient.dual)
    });
    x.scale(equations.x_unit);
    let summary =
        Summary { stop, iterations: monitor.iterations, accuracy: monitor.rule.accuracy(&sizes, claim.as_ref()) };
    let [misfit, penalty] =
        [sizes.misfit, sizes.penalty].map(|root| (equations.data_unit * system.gain * root).powi(2));
    let Spectrum { largest, inverse, .. } = monitor.rule.spectrum;
    let square = (equations.x_unit / monitor.rule.data_unit).powi(2);
    let conditioning = Conditioning { largest: largest / square, inverse: inverse * square };
    Ok(Solved {
        x,
        summary,
        misfit,
        penalty,
        residual: equations.into_residual(),
        pull,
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

/// The next iterate, and what the solver claims of it. `None` if the run was given up.
async fn correct<V: Vector + ?Sized>(
    equations: &mut Equations<'_, V>,
    solver: Solver,
    (x, sizes): (Option<&Pair<V>>, Sizes),
    gradient: &mut Pair<V>,
    monitor: &mut Monitor<'_, '_>,
) -> Result<Option<(Pair<V>, Option<Claim>)>> {
    let mut correction = Correction::new(equations, (x, sizes), gradient, monitor)?;
    // On the metric's null space H is the identity, so a unit step clears a gradient that lies there.
    let in_null_space = sizes.gradient.value <= 4.0 * sizes.gradient.noise;
    match solver {
        _ if in_null_space => correction.d.axpby(1.0, gradient, 0.0),
        Solver::Cg => cg::iterate(equations, gradient, &mut correction).await?,
        Solver::Lsqr => lsqr::iterate(equations, gradient, &mut correction).await?,
    }
    let Correction { d: mut next, claim, abandoned, .. } = correction;
    if abandoned {
        return Ok(None);
    }
    match x {
        Some(x) => next.axpby(1.0, x, -1.0),
        None => next.scale(-1.0),
    }
    // Else K·x̂ would keep the rounding of a part in the null space that x̂ has lost.
    next.raise(equations.system.metric.as_ref()).await?;
    Ok(Some((next, (!in_null_space).then_some(claim))))
}
