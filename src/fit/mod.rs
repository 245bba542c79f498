//! Fits that take more than one linear solve, and a regression estimator.

mod gauss_newton;
mod loss;
mod model;
mod regression;
mod robust;

pub use gauss_newton::GaussNewton;
pub use loss::Loss;
pub use model::{NonlinearModel, check_jacobian};
pub use regression::LinearRegression;

use crate::krylov::Stop;
use crate::problem::{Report, Solution};
use crate::vector::Real;
use crate::{Error, ErrorKind, Result};

/// The result of a robust or nonlinear fit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit<T = f64> {
    /// The answer. Its report, and so its error bound, is that of the last linear solve. It carries
    /// a robust fit's weights to [`Problem::posterior`](crate::Problem::posterior).
    pub solution: Solution<T>,
    /// The factor on each observation's weight 1/σ²: near zero for an outlier, zero if missing.
    pub weights: Vec<T>,
    /// Half the sum of the loss and the prior's penalty, at the answer.
    pub objective: f64,
    /// The report of each linear solve.
    pub steps: Vec<Report>,
    /// Why the outer loop stopped.
    pub stop: Stop,
}

impl<T: Real> Fit<T> {
    /// An ending that the user did not ask for is an error, which carries the last solution.
    fn or_error(self, remedy: &str) -> Result<Self> {
        if !matches!(self.stop, Stop::IterationCap | Stop::PrecisionLimit) {
            return Ok(self);
        }
        let message = format!(
            "not converged after {} linear solves: {remedy}",
            self.steps.len()
        );
        Err(Error::new(ErrorKind::NotConverged, message).carrying(self.solution.widened()))
    }
}

/// Whether the user has ended the whole fit, and not only one of its solves.
fn ends_fit(stop: Stop) -> bool {
    matches!(stop, Stop::Observer | Stop::TimeBudget)
}
