//! Conjugate gradients (Hestenes and Stiefel, 1952) on Hx = y, or on the normal equations of a
//! least-squares system. A metric and a preconditioner steer it in the same way.

use super::equations::Equations;
use super::metric::Pair;
use super::monitor::Correction;
use super::{Options, Outcome, Solver, System, solve};
use crate::Result;
use crate::vector::Vector;

/// Solves any [`System`] by conjugate gradients.
///
/// Not converging is an error, whose [`last_outcome`](crate::Error::last_outcome) is the last iterate.
pub fn cg<V: Vector + ?Sized>(system: System<'_, V>, options: Options<'_>) -> Result<Outcome<V>> {
    solve(&system, Solver::Cg, &options.limits)?.into_outcome()
}

/// Solves H·d = g from d = 0. An iteration is one product with H and two reductions.
pub(super) async fn iterate<V: Vector + ?Sized>(
    equations: &mut Equations<'_, V>,
    g: &mut Pair<V>,
    correction: &mut Correction<'_, '_, '_, V>,
) -> Result {
    let (mut p, mut q) = (equations.zeros()?, g.dual.zeros_like(g.dual.len())?);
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
        let length = correction.next_gradient(equations, g, (square, &q)).await?;
        if !correction.advance(equations, gamma, length, objective.sqrt())? {
            return Ok(());
        }
        delta = length.value.powi(2) / g_square;
        g_square = length.value.powi(2);
    }
}
