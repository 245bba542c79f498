//! Solving by a factorisation: where iterations give no bound, or rounding keeps them from the answer.
//!
//! A Cholesky factor of H comes first, as it is cheap and gives a bound. Where H is singular, or
//! too ill-conditioned for that, Gaussian elimination gives the answer with an estimate. A singular
//! H that is too large for that may have a sparse factor once it is shifted.

mod allowance;
mod build;
mod certified;
mod covariance;
mod direct;
mod formed;
mod graded;
mod newton;
mod objective;
mod offer;
mod shifted;
mod stacked;
pub(super) mod store;
mod tracked;

use allowance::Allowance;
pub(super) use offer::{Effort, solve, solve_as_named, takes_over, with_bound};
