//! When a factorisation may do the work of iterations, and at what cost.

use super::Allowance;
use super::direct::Direct;
use crate::Result;
use crate::costs::{
    self, BOUNDED_PATIENCE, CHEAP_BYTES, CHEAP_ITERATIONS, CHEAP_WORK, LAST_RESORT_BYTES,
    LAST_RESORT_WORK,
};
use crate::error::{ensure, fail};
use crate::formulation::{Form, Wanted};
use crate::gaussian::Role;
use crate::krylov::{Accuracy, Stop, Tolerance};
use crate::operator::work_of;
use crate::solve::{Found, Method, Request};
use crate::vector::{Vector, epsilon};

#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// No more than iterations would be likely to take.
    Cheap,
    /// For where the alternative is no answer.
    LastResort,
}

/// The answer by a factorisation in place of iterations on `form`, if there is one for this `effort`.
pub(crate) fn solve<V: Vector + ?Sized>(
    request: &Request<'_, '_, V>,
    form: Form,
    effort: Effort,
) -> Result<Option<Found<V>>> {
    let Some(direct) = direct(request, form, allowance(request, effort))? else {
        return Ok(None);
    };
    let found = direct.solve()?;
    Ok(found.inspect(|found| request.count_iterations(found.answer.summary.iterations)))
}

/// The same for a `method` that the user has asked for.
pub(crate) fn solve_as_named<V: Vector + ?Sized>(
    request: &Request<'_, '_, V>,
    form: Form,
    method: Method,
) -> Result<Found<V>> {
    if let Some(found) = solve(request, form, Effort::LastResort)? {
        return Ok(found);
    }
    ensure!(
        factored_form(request, form).is_some(),
        Unsupported,
        "{method} cannot serve the {form} form with these options, which ask for iterations; leave the method to the library"
    );
    let shape = request.data.model.forward.shape();
    let allowance = allowance(request, Effort::LastResort);
    // The matrix, its factors, and the magnitudes of those.
    ensure!(
        allowance.covers(0.0, 24.0 * shape.rows as f64 * shape.cols as f64),
        Unsupported,
        "a dense {shape} matrix does not fit in memory, or in the budget; use an iterative method"
    );
    fail!(
        Unsupported,
        "{method} would take too long here, or meets too ill-conditioned a matrix; leave the method to the library"
    )
}

/// Whether a run should end after these `iterations`, as a factorisation that costs no more is at hand.
pub(crate) fn takes_over<V: Vector + ?Sized>(
    request: &Request<'_, '_, V>,
    form: Form,
    iterations: usize,
) -> Result<bool> {
    let iterations = iterations as f64;
    let sizes = request.choices.sizes();
    let patience = sizes * BOUNDED_PATIENCE;
    let is_patient = request.has_bound(form) || request.choices.method.is_some();
    if form.rules().is_symmetric
        || iterations
            < if is_patient {
                patience
            } else {
                sizes * CHEAP_ITERATIONS
            }
    {
        return Ok(false);
    }
    let effort = if iterations >= patience {
        Effort::LastResort
    } else {
        Effort::Cheap
    };
    let allowance = Allowance {
        work: 2.0 * iterations * iteration_work(request),
        ..allowance(request, effort)
    };
    direct(request, form, allowance)?.map_or(Ok(false), |direct| direct.prepare())
}

/// What iterations have `found`, with a bound in place of its estimate if a factor of the prior's precision gives one.
pub(crate) fn with_bound<V: Vector + ?Sized>(
    request: &Request<'_, '_, V>,
    mut found: Found<V>,
) -> Result<Found<V>> {
    let summary = &mut found.answer.summary;
    let is_wanted = request.wanted == Wanted::Everything && summary.stop == Stop::Converged;
    if is_wanted
        && request.data.model.prior.spread.role() == Some(Role::Precision)
        && let Some(direct) = direct(
            request,
            found.ran.form,
            Allowance {
                work: CHEAP_WORK,
                ..allowance(request, Effort::Cheap)
            },
        )?
    {
        let is_met =
            |bound: &Accuracy| Tolerance::is_met(request.tolerance(), *bound, epsilon::<V>());
        summary.accuracy = direct
            .bound_by_precision(&found.answer.increment)?
            .filter(is_met)
            .unwrap_or(summary.accuracy);
    }
    Ok(found)
}

fn direct<'a, 'b, V: Vector + ?Sized>(
    request: &'a Request<'a, 'b, V>,
    form: Form,
    allowance: Allowance,
) -> Result<Option<Direct<'a, 'b, V>>> {
    factored_form(request, form).map_or(Ok(None), |form| Direct::new(request, form, allowance))
}

/// The form in which a factorisation can do the work of `form`, if it may.
fn factored_form<V: Vector + ?Sized>(request: &Request<'_, '_, V>, form: Form) -> Option<Form> {
    let model = request.data.model;
    let own = match model.prior.spread.role() {
        Some(Role::Covariance) => Form::Pseudoinverse,
        _ => Some(form).filter(|form| form.rules().may_factor)?,
    };
    let is_possible = model.spaces.group.is_none() && model.like.as_host().is_some();
    let is_allowed = request.choices.form.is_none_or(|named| named == own)
        && request.choices.leave_iterations_open();
    (is_possible && is_allowed).then_some(own)
}

fn iteration_work<V: Vector + ?Sized>(request: &Request<'_, '_, V>) -> f64 {
    let model = request.data.model;
    let shape = model.forward.shape();
    costs::of_iteration(
        work_of(model.forward) + model.prior_work(),
        shape.rows + shape.cols,
    )
}

fn allowance<V: Vector + ?Sized>(request: &Request<'_, '_, V>, effort: Effort) -> Allowance {
    let sizes = request.choices.sizes();
    match effort {
        Effort::Cheap => {
            // A user's operator may be far dearer than it says, so only its products are a safe measure.
            let at_least = if request.data.model.forward.structure().involves_user() {
                0.0
            } else {
                CHEAP_WORK
            };
            let work = sizes * at_least.max(CHEAP_ITERATIONS * iteration_work(request));
            Allowance {
                work,
                bytes: request
                    .batch
                    .budget
                    .max(if request.choices.budget.is_none() {
                        CHEAP_BYTES
                    } else {
                        0.0
                    }),
                sizes,
            }
        }
        Effort::LastResort => {
            let bytes = request
                .choices
                .budget
                .map_or(LAST_RESORT_BYTES, |budget| budget as f64);
            Allowance {
                work: LAST_RESORT_WORK,
                bytes,
                sizes,
            }
        }
    }
}
