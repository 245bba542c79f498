//! LSQR.
//!
//! Problem: minimise ‖y − Bx‖²_M + ‖Lx‖².
//! Method: Golub–Kahan bidiagonalisation of [B; L], with a metric on each side, and a QR factorisation
//! of the bidiagonal by plane rotations. It takes the steps of CG on the normal equations, without
//! squaring the condition number. The names α, β, ρ, φ, c and s are the paper's.
//! Paper: Paige and Saunders (1982), "LSQR: an algorithm for sparse linear equations and sparse least squares".

use super::correction::{Correction, Turn};
use super::equations::Equations;
use super::metric::Pair;
use crate::Result;
use crate::vector::Vector;

/// Fits d to the measured residual, which is the first u. The gradient is the first v.
///
/// An iteration is one fused step and two reductions. u and v are stored unnormalised, with their
/// lengths beside them, which saves a pass over each.
pub(super) async fn iterate<V: Vector + ?Sized>(
    equations: &mut Equations<'_, V>,
    v: &mut Pair<V>,
    correction: &mut Correction<'_, '_, '_, V>,
) -> Result {
    // From zero, a unit penalty has no residual, and one more rotation replaces its block of u.
    let damped = correction.starts_from_zero() && equations.has_unit_penalty();
    let mut h = equations.zeros()?;
    let mut z = v.dual.zeros_like(v.dual.len())?;
    let mut u_length = correction.initial.residual;
    let mut v_length = correction.initial.gradient.value;
    let mut alpha = v_length / u_length;
    let mut rho_bar = alpha;
    let mut phi_bar = u_length;
    let mut psi = 0.0f64;
    let mut h_share = 0.0;
    loop {
        let ([fit, penalty], z_scale) = equations
            .step(v, alpha * v_length / u_length, &mut z, !damped)
            .await?;
        u_length = (fit + penalty).sqrt();
        let beta = u_length / v_length;

        if damped {
            let rho_damped = rho_bar.hypot(1.0);
            psi = psi.hypot(phi_bar / rho_damped);
            phi_bar = phi_bar * rho_bar / rho_damped;
            rho_bar = rho_damped;
        }
        let rho = rho_bar.hypot(beta);
        let c = rho_bar / rho;
        let s = beta / rho;
        let z_share = if beta > 0.0 { z_scale / u_length } else { 0.0 };
        let turn = Turn {
            direction: (1.0 / v_length, h_share),
            step: c * phi_bar / rho,
            gradient: (z_share, -beta / v_length),
        };
        let square = correction.turn([&mut h, v], &z, turn)?;
        phi_bar *= s;

        let length = correction.next_gradient(equations, v, square, &z).await?;
        alpha = length.value;
        v_length = length.value;
        rho_bar = -c * alpha;
        h_share = -s * alpha / rho;

        let gradient = length.times((phi_bar * c).abs());
        if !correction
            .advance(equations, rho.powi(-2), gradient, phi_bar.hypot(psi))
            .await?
        {
            return Ok(());
        }
    }
}
