//! Conjugate gradients.
//!
//! Problem: Hx = y for a symmetric positive definite H, or the normal equations of a least-squares system.
//! Method: each step minimises the error in the H-norm over one more dimension of the Krylov space.
//! A metric and a preconditioner enter in the same way, as the map from a gradient to a direction.
//! Paper: Hestenes and Stiefel (1952), "Methods of conjugate gradients for solving linear systems".

use super::correction::Correction;
use super::equations::Equations;
use super::metric::Pair;
use crate::Result;
use crate::vector::Vector;

/// Solves H·d = g from d = 0. An iteration is one product with H and two reductions.
pub(super) async fn iterate<V: Vector + ?Sized>(
    equations: &mut Equations<'_, V>,
    g: &mut Pair<V>,
    correction: &mut Correction<'_, '_, '_, V>,
) -> Result {
    let mut p = equations.zeros()?;
    let mut q = g.dual.zeros_like(g.dual.len())?;
    let mut g_square = correction.initial.gradient.value.powi(2);
    let mut objective = correction.initial.residual.powi(2);
    let mut delta = 0.0;
    loop {
        p.axpby(1.0, g, delta);
        let curvature = equations.curvature(&p, &mut q).await?;
        if curvature <= 0.0 {
            return correction.blame_curvature(equations);
        }
        let gamma = g_square / curvature;
        correction.take(gamma, &p)?;
        objective = (objective - gamma * g_square).max(0.0);

        let square = g.dual.axpby_square(-gamma, &q, 1.0)?;
        let length = correction.next_gradient(equations, g, square, &q).await?;
        if !correction
            .advance(equations, gamma, length, objective.sqrt())
            .await?
        {
            return Ok(());
        }
        delta = length.value.powi(2) / g_square;
        g_square = length.value.powi(2);
    }
}
