//! One CG and one LSQR, for users who bring their own [`System`].
//!
//! ```
//! use weightspace::krylov::{System, lsqr};
//! use weightspace::{Options, operator::Dense};
//!
//! let matrix = Dense::from_rows(&[[2.0, 1.0], [1.0, 3.0], [0.0, 1.0]])?;
//! let data = vec![1.0, 2.0, 4.0];
//! let outcome = lsqr(System::ridge(&matrix, &data), Options::new())?;
//! assert!(f64::abs(outcome.x[1] - 46.0 / 47.0) < 1e-6);
//! # Ok::<(), weightspace::Error>(())
//! ```

mod basis;
mod cg;
mod equations;
mod equilibrate;
mod inverse;
mod lanczos;
mod lsqr;
mod metric;
mod monitor;
mod options;
mod outcome;
mod outlook;
mod preconditioner;
mod refine;
pub(crate) mod roots;
mod stopping;
mod system;
mod term;
mod tridiagonal;

pub(crate) use basis::BasisLimits;
pub use cg::cg;
pub(crate) use equilibrate::diagonal_roots;
use equilibrate::equilibrate;
pub(crate) use inverse::{INNER_SOLVE_ERROR, Inverse};
pub use lsqr::lsqr;
pub(crate) use metric::Metric;
pub(crate) use options::{Limits, Tolerance};
pub use options::{Options, Progress};
pub use outcome::{Accuracy, Outcome, Stop, Summary};
pub(crate) use preconditioner::{Accelerator, Outlook, Preconditioner, Relation};
pub(crate) use refine::{Solved, Solver, solve, solve_in_turn};
pub use system::System;
pub(crate) use system::{Kind, Penalty, Shift, Weighting, WeightingRounding};
pub(crate) use tridiagonal::Tridiagonal;
