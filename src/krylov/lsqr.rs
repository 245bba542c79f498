//! LSQR (Paige and Saunders, 1982): Golub–Kahan bidiagonalisation of [B; L], with a metric on each
//! side. It takes the steps of CG on the normal equations without squaring the condition number.

use super::equations::Equations;
use super::metric::{Length, Pair};
use super::monitor::Correction;
use super::{Options, Outcome, Solver, System, solve};
use crate::Result;
use crate::vector::{Communicator, Vector};

/// Solves a least-squares [`System`] by LSQR.
///
/// Not converging is an error, whose [`last_outcome`](crate::Error::last_outcome) is the last iterate.
pub fn lsqr<V: Vector + ?Sized, C: Communicator>(system: System<'_, V, C>, options: Options<'_>) -> Result<Outcome<V>> {
    solve(&system, Solver::Lsqr, &options.limits)?.into_outcome()
}

/// Fits d to the measured residual, which is the first u. The gradient is the first v.
///
/// An iteration is one fused step and two reductions. u and v are stored unnormalised, with their
/// lengths beside them, which saves a pass over each.
pub(super) fn iterate<V: Vector + ?Sized, C: Communicator>(
    equations: &mut Equations<'_, V, C>,
    v: &mut Pair<V>,
    correction: &mut Correction<'_, '_, '_, V>,
) -> Result {
    // From zero, a unit penalty has no residual, and one more rotation replaces its block of u.
    let damped = correction.starts_from_zero() && equations.has_unit_penalty();
    let (mut h, mut z) = (equations.zeros()?, v.dual.zeros_like(v.dual.len())?);
    let (mut u_length, mut v_length) = (correction.initial.residual, correction.initial.gradient.value);
    let mut alpha = v_length / u_length;
    let (mut rho_bar, mut phi_bar, mut psi, mut h_share) = (alpha, u_length, 0.0f64, 0.0);
    loop {
        h.axpby(1.0 / v_length, v, h_share);
        u_length = equations.step(v, alpha * v_length / u_length, &mut z, !damped)?.iter().sum::<f64>().sqrt();
        let beta = u_length / v_length;

        if damped {
            let rho_damped = rho_bar.hypot(1.0);
            psi = psi.hypot(phi_bar / rho_damped);
            (phi_bar, rho_bar) = (phi_bar * rho_bar / rho_damped, rho_damped);
        }
        let rho = rho_bar.hypot(beta);
        let (c, s) = (rho_bar / rho, beta / rho);
        correction.d.axpby(c * phi_bar / rho, &h, 1.0);
        phi_bar *= s;

        v.dual.axpby(if beta > 0.0 { 1.0 / u_length } else { 0.0 }, &z, -beta / v_length);
        let length = correction.length(equations, v)?;
        (alpha, v_length) = (length.value, length.value);
        (rho_bar, h_share) = (-c * alpha, -s * alpha / rho);

        let per_v = (phi_bar * c).abs();
        let gradient = Length { value: per_v * length.value, noise: per_v * length.noise };
        if !correction.advance(equations, rho.powi(-2), gradient, phi_bar.hypot(psi))? {
            return Ok(());
        }
    }
}
