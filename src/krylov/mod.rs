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

mod accuracy;
mod basis;
pub(crate) mod batch;
mod cg;
mod correction;
mod equations;
mod equilibrate;
mod forecast;
mod inverse;
mod lanczos;
mod lsqr;
mod metric;
mod monitor;
mod options;
mod outcome;
mod pause;
mod preconditioner;
mod refine;
mod residual_block;
pub(crate) mod roots;
mod run;
mod stopping;
mod system;
mod tridiagonal;

pub use accuracy::Accuracy;
pub(crate) use accuracy::Tolerance;
pub(crate) use basis::BasisLimits;
pub(crate) use equilibrate::diagonal_roots;
use equilibrate::equilibrate;
pub(crate) use forecast::Forecast;
pub(crate) use inverse::{INNER_SOLVE_ERROR, Inverse};
pub(crate) use metric::Metric;
pub(crate) use options::Limits;
pub use options::{Options, Progress};
pub use outcome::{Outcome, Stop, Summary};
pub(crate) use pause::Pause;
pub(crate) use preconditioner::{Preconditioner, Relation};
pub(crate) use refine::{Solved, Solver};
pub(crate) use run::{Run, solve};
pub use run::{cg, lsqr};
pub(crate) use stopping::Conditioning;
pub use system::System;
pub(crate) use system::{
    Guess, Kind, Matrix, Penalty, RightHandSide, Rounding, Shift, Weighting, WeightingRounding,
};
use tridiagonal::Tridiagonal;
