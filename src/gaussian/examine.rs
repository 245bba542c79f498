//! What a few products show of a covariance, a precision or a factor.

use crate::Result;
use crate::krylov::{Kind, Limits, Shift, Solver, System, solve};
use crate::operator::{LinearOperator, Scaled};
use crate::vector::ensure_finite_output;
use crate::vector::{Probes, Vector, epsilon, norm};

/// CG steps spent looking for a negative eigenvalue.
const PROBE_STEPS: usize = 8;

/// Probes that a symmetric `operator` is semidefinite. Returns about its norm.
pub(super) fn probe_semidefinite<V: Vector + ?Sized>(
    name: &str,
    operator: &dyn LinearOperator<V>,
    like: &V,
) -> Result<f64> {
    let at_name = |error: crate::Error| error.at(name);
    let len = operator.shape().rows;
    let mut x = Probes::new().next(like, len)?;
    let mut size = 0.0;
    for _ in 0..2 {
        let mut product = like.zeros_like(len)?;
        let length = norm(&*x)?;
        if length == 0.0 {
            return Ok(0.0);
        }
        x.scale(1.0 / length);
        operator
            .apply(&x, &mut product)
            .and_then(|()| ensure_finite_output("apply", &*product))
            .map_err(at_name)?;
        size = norm(&*product)?;
        x = product;
    }

    // CG on I + C/δ meets a Ritz value below ½ only if C has an eigenvalue below −δ/2.
    let stored_epsilon = operator
        .entries()
        .map_or(0.0, |_| crate::direct::SAVED_EPSILON)
        .max(epsilon::<V>());
    let magnification = 1.0 / (2e3 * stored_epsilon * size);
    if magnification.is_finite() {
        let magnified = Scaled::new(magnification, operator)?;
        let probe = Probes::new().next(like, len)?;
        let system = System::new(
            &magnified,
            &*probe,
            Kind::Symmetric(Shift::InverseMetric(name, stored_epsilon)),
        );
        let limits = Limits {
            iteration_budget: Some(PROBE_STEPS),
            ..Limits::default()
        };
        solve(&system, Solver::Cg, &limits).map_err(|error| error.at("a test solve"))?;
    }
    Ok(size)
}

/// The sum of four squared samples of A·w: a few times the diagonal of AAᵀ.
pub(super) fn sampled_row_squares<V: Vector + ?Sized>(
    factor: &dyn LinearOperator<V>,
    like: &V,
) -> Result<Vec<V::Scalar>> {
    let shape = factor.shape();
    let mut probes = Probes::new();
    let [mut sum, mut sample, mut square] = [
        like.zeros_like(shape.rows)?,
        like.zeros_like(shape.rows)?,
        like.zeros_like(shape.rows)?,
    ];
    for _ in 0..4 {
        factor.apply(&*probes.next(like, shape.cols)?, &mut sample)?;
        // A NaN would be kept for every later solve.
        ensure_finite_output("apply", &*sample)?;
        square.set_product(&sample, &sample);
        sum.axpby(1.0, &square, 1.0);
    }
    V::into_host(sum)
}
