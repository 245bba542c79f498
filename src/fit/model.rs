//! A nonlinear forward model, and the Taylor test of its Jacobian.

use crate::Result;
use crate::error::{ensure_len, fail};
use crate::operator::product;
use crate::operator::{LinearOperator, Shape};
use crate::vector::{Probes, Real, Vector, ensure_finite, first_not_finite, norm};

/// A forward model y = F(u) that can give its Jacobian. See [`GaussNewton`](super::GaussNewton).
pub trait NonlinearModel<T: Real = f64> {
    /// The number of observations and of unknowns.
    fn shape(&self) -> Shape;
    /// y ← F(u). Where F is not defined, write NaN: the line search then takes a shorter step. An
    /// error ends the fit.
    fn predict(&self, u: &[T], y: &mut [T]) -> Result;
    /// The derivative of F at u.
    fn jacobian(&self, u: &[T]) -> Result<impl LinearOperator<[T]>>;
}

impl<T: Real, M: NonlinearModel<T>> NonlinearModel<T> for &M {
    fn shape(&self) -> Shape {
        (**self).shape()
    }
    fn predict(&self, u: &[T], y: &mut [T]) -> Result {
        (**self).predict(u, y)
    }
    fn jacobian(&self, u: &[T]) -> Result<impl LinearOperator<[T]>> {
        (**self).jacobian(u)
    }
}

/// F(u).
pub(super) fn prediction<T: Real>(model: &impl NonlinearModel<T>, u: &[T]) -> Result<Vec<T>> {
    let mut y = u.zeros_like(model.shape().rows)?;
    model
        .predict(u, &mut y)
        .map_err(|error| error.at("`predict`"))
        .map(|()| y)
}

/// The Jacobian at u, with its shape checked.
pub(super) fn jacobian_at<T: Real>(
    model: &impl NonlinearModel<T>,
    u: &[T],
) -> Result<impl LinearOperator<[T]>> {
    let jacobian = model.jacobian(u).map_err(|error| error.at("`jacobian`"))?;
    if jacobian.shape() != model.shape() {
        fail!(
            Shape,
            "the Jacobian is {}, but the model is {}",
            jacobian.shape(),
            model.shape()
        );
    }
    Ok(jacobian)
}

/// The Taylor test: J·δ against (F(u + hδ) − F(u − hδ))/2h, in a seeded direction δ.
///
/// Returns the relative mismatch at the first step h that brings it below 1e-5 (3e-3 in `f32`).
/// For a right Jacobian it falls like h² until rounding takes over; for a wrong one no h serves.
pub fn check_jacobian<T: Real>(model: &impl NonlinearModel<T>, u: &[T]) -> Result<f64> {
    ensure_len("u", u.len(), model.shape().cols, "unknowns of the model")?;
    ensure_finite("u", u)?;
    taylor_test(model, u)
}

/// [`check_jacobian`], leaving alone the entries of u that are not finite, which are masked.
pub(super) fn taylor_test<T: Real>(model: &impl NonlinearModel<T>, u: &[T]) -> Result<f64> {
    // Each unknown moves in proportion to its size, so that units do not matter.
    let size = |u: &T| if u.is_finite() { u.abs() } else { T::zero() };
    let fallback = Some(u.iter().map(size).fold(T::zero(), T::max))
        .filter(|most| !most.is_zero())
        .unwrap_or(T::one());
    let moved = |(u, probe): (&T, T)| probe * if u.is_zero() { fallback } else { size(u) };
    let direction: Vec<T> = u
        .iter()
        .zip(Probes::new().host(u.len()))
        .map(moved)
        .collect();
    let slope = product(&jacobian_at(model, u)?, &direction[..])
        .map_err(|error| error.at("the Jacobian"))?;

    let difference = |h: f64| -> Result<Vec<T>> {
        let at = |h: f64| {
            let mut point = u.to_vec();
            point.axpby(h, &direction, 1.0);
            prediction(model, &point)
        };
        let mut difference = at(h)?;
        difference.axpby(-0.5 / h, &at(-h)?, 0.5 / h);
        Ok(difference)
    };
    let scale = if slope.max_abs()? > 0.0 {
        norm(&slope[..])?
    } else {
        norm(&difference(0.1)?[..])?
    };
    let (tolerance, best_step) = if T::EPSILON > f64::EPSILON {
        (3e-3, 1e-2)
    } else {
        (1e-5, 1e-5)
    };
    let mut least = f64::INFINITY;
    for factor in [1.0, 1e-1, 1e1, 1e-2, 1e2, 1e-4, 1e-6, 1e-8, 1e3, 1e5] {
        let mut gap = difference(best_step * factor)?;
        gap.axpby(-1.0, &slope, 1.0);
        if first_not_finite(&gap).is_none() {
            let gap = norm(&gap[..])?;
            least = least.min(if gap == 0.0 { 0.0 } else { gap / scale });
        }
        if least <= tolerance {
            return Ok(least);
        }
    }
    fail!(
        WrongJacobian,
        "the Jacobian is wrong: it differs from differences of `predict` by {least:.1e} at the best step. \
         Check its signs and factors. If it is knowingly approximate, use `approximate_jacobian`"
    )
}
