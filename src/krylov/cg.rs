//! Conjugate gradients (Hestenes and Stiefel, 1952) on Hx = y, or on the normal equations of a
//! least-squares system. A metric takes the place of a preconditioner.

use super::equations::Equations;
use super::metric::Pair;
use super::monitor::Correction;
use super::{Options, Outcome, Solver, System, solve};
use crate::Result;
use crate::vector::{Communicator, Vector};

/// Solves any [`System`] by conjugate gradients.
///
/// Not converging is an error, whose [`last_outcome`](crate::Error::last_outcome) is the last iterate.
pub fn cg<V: Vector + ?Sized, C: Communicator>(system: System<'_, V, C>, options: Options<'_>) -> Result<Outcome<V>> {
    solve(&system, Solver::Cg, &options.limits)?.into_outcome()
}

/// Solves H·d = g from d = 0. An iteration is one product with H and two reductions.
pub(super) fn iterate<V: Vector + ?Sized, C: Communicator>(
    equations: &mut Equations<'_, V, C>,
    g: &mut Pair<V>,
    correction: &mut Correction<'_, '_, '_, V>,
) -> Result {
    let (mut p, mut q) = (equations.zeros()?, g.dual.zeros_like(g.dual.len())?);
    let mut g_square = correction.initial.gradient.value.powi(2);
    let mut objective = correction.initial.residual.powi(2);
    let mut delta = 0.0;
    loop {
        p.axpby(1.0, g, delta);
        let curvature = equations.curvature(&p, &mut q)?;
        if curvature <= 0.0 {
            return correction.blame_curvature(equations);
        }
        let gamma = g_square / curvature;
        correction.d.axpby(gamma, &p, 1.0);
        g.dual.axpby(-gamma, &q, 1.0);
        objective = (objective - gamma * g_square).max(0.0);

        let length = correction.length(equations, g)?;
        if !correction.advance(equations, gamma, length, objective.sqrt())? {
            return Ok(());
        }
        delta = length.value.powi(2) / g_square;
        g_square = length.value.powi(2);
    }
}
