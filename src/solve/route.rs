//! The order in which a solve tries its methods, until one has the answer.
//!
//! 1. Where iterations would give no bound, a factorisation that is cheap.
//! 2. The iterations of the form. They hand over to a factorisation once they have cost as much.
//! 3. If rounding stops them short, a factorisation at a higher cost.
//! 4. If there is none, iterations that are judged as if there were no prior.

use super::factored::{self, Effort};
use super::iterate::Iteration;
use super::scaled::Scaled;
use super::{Found, Method, Request};
use crate::error::ensure;
use crate::formulation::{Form, Wanted};
use crate::krylov::{Guess, Stop, Tolerance};
use crate::vector::{Vector, epsilon};
use crate::{ErrorKind, Result};

/// The best answer that any method finds, converged or not. Collective.
pub(crate) async fn solve<V: Vector + ?Sized>(request: &Request<'_, '_, V>) -> Result<Found<V>> {
    let model = request.data.model;
    let choices = &request.choices;
    let spares_inner_solves = request.wanted == Wanted::Everything
        && model.spaces.group.is_none()
        && model.noise.covariance_alone().is_some()
        && choices.preconditioner.is_none()
        && choices.reading.strength.is_none();
    let (mut form, mut method) = choices.pick(model, spares_inner_solves)?;
    if method.is_factorisation() {
        return counted(request, factored::solve_as_named(request, form, method)?);
    }
    if choices.method.is_none()
        && !request.has_bound(form)
        && let Some(found) = factored::solve(request, form, Effort::Cheap)?
    {
        return counted(request, found);
    }
    if form.rules().is_symmetric {
        // Such a form squares the condition number, so rounding can stall it or make it look
        // indefinite. Inner solves cost more, and do not.
        match Box::pin(by_iterating(request, form, method, true)).await {
            result if choices.form.is_some() => return counted(request, result?),
            Ok(found) if falls_short(request, &found) => {}
            Err(error) if error.kind() == ErrorKind::NotPositive => {}
            result => return counted(request, result?),
        }
        (form, method) = choices.pick(model, false)?;
    }
    let found = match by_iterating(request, form, method, request.has_bound(form)).await {
        Ok(found) if falls_short(request, &found) => {
            Box::pin(improved(request, found, form, method)).await
        }
        Ok(found) => factored::with_bound(request, found),
        // Stored matrices have no NaN, so their squares have overflowed, and elimination forms none.
        Err(error)
            if error.kind() == ErrorKind::NotFinite
                && request.iterations() == 0
                && !model.involves_user() =>
        {
            factored::solve(request, form, Effort::LastResort)?.ok_or(error)
        }
        Err(error) => Err(error),
    };
    counted(request, found?)
}

/// What was `found`, with the iterations of all methods.
fn counted<V: Vector + ?Sized>(
    request: &Request<'_, '_, V>,
    mut found: Found<V>,
) -> Result<Found<V>> {
    found.answer.summary.iterations = request.iterations();
    ensure!(
        found.answer.increment.max_abs()?.is_finite(),
        NotFinite,
        "the answer overflows; use other units, or f64"
    );
    Ok(found)
}

/// With `to_a_bound`, the run stops by the bound that H ⪰ I gives.
async fn by_iterating<V: Vector + ?Sized>(
    request: &Request<'_, '_, V>,
    form: Form,
    method: Method,
    to_a_bound: bool,
) -> Result<Found<V>> {
    let formulation = form.formulation();
    let posed = request.posed(request.batch.operators(form)?);
    let matrix = formulation.matrix(posed)?;
    let start = request.start(form, posed)?;
    let rhs = request
        .rhs
        .as_ref()
        .map(|rhs| posed.operators.adjoint_transform(rhs))
        .transpose()?;

    let mut system = formulation.system(posed, &*matrix)?;
    if let Some(x) = &start {
        system.start = Some(Guess {
            x,
            is_safe: start_is_safe(request)?,
        });
    }
    if let Some(rhs) = &rhs {
        system.right.normal = Some(rhs);
        system.right.gain = 1.0;
    }
    let iteration = Iteration {
        request,
        form,
        method: if rhs.is_some() { Method::Cg } else { method },
        posed,
    };
    let (solved, ran) = if to_a_bound {
        iteration.run(system, request.limits()).await?
    } else {
        Box::pin(Scaled::new(&iteration, system)?.solve()).await?
    };

    let mut answer = formulation.decode(posed, solved, request.wanted).await?;
    if answer.summary.stop.converged()
        && let Some(accuracy) = formulation.error(posed, &answer)?
    {
        answer.summary.accuracy = accuracy;
        answer.summary.stop = Stop::at_floor(accuracy, request.tolerance(), epsilon::<V>());
    }
    Ok(Found { answer, ran })
}

fn start_is_safe<V: Vector + ?Sized>(request: &Request<'_, '_, V>) -> Result<bool> {
    let Request { choices, data, .. } = request;
    let is_own = choices
        .start
        .as_ref()
        .is_some_and(|start| start.is_safe_for(data));
    data.model
        .spaces
        .everywhere(is_own || choices.start_may_persist)
}

/// Whether rounding, or the library's own limit on iterations, has kept an answer from the tolerance.
fn falls_short<V: Vector + ?Sized>(request: &Request<'_, '_, V>, found: &Found<V>) -> bool {
    let stop = found.answer.summary.stop;
    stop.is_short_by_rounding()
        || stop == Stop::IterationCap && request.limits().interruption(0).is_none()
}

/// The better of what was `found` and what other methods find.
async fn improved<V: Vector + ?Sized>(
    request: &Request<'_, '_, V>,
    mut found: Found<V>,
    form: Form,
    method: Method,
) -> Result<Found<V>> {
    let has_bound = request.has_bound(form);
    let is_unreachable =
        matches!(request.tolerance(), Some(Tolerance::Relative(set)) if set < epsilon::<V>());
    if has_bound && is_unreachable || !request.choices.leave_iterations_open() {
        return Ok(found);
    }
    let before = found.answer.summary;
    let effort = if before.stop.converged() {
        Effort::Cheap
    } else {
        Effort::LastResort
    };
    let mut other = factored::solve(request, form, effort)?;
    let is_in_posterior_std = matches!(request.tolerance(), Some(Tolerance::PosteriorStd(_)));
    // A vague prior shrinks w, and so the tolerance, below what H ⪰ I can vouch for.
    if other.is_none() && has_bound && before.stop == Stop::PrecisionLimit && !is_in_posterior_std {
        other = Some(by_iterating(request, form, method, false).await?);
    }
    let Some(other) = other else { return Ok(found) };
    let after = other.answer.summary;
    if after.improves_on(&before) {
        return Ok(other);
    }
    // The user has stopped the other method before it could do better.
    if after.stop.is_interruption() && !before.stop.converged() {
        found.answer.summary.stop = after.stop;
    }
    Ok(found)
}
