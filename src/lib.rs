#![doc = include_str!("../README.md")]

mod copy;
mod costs;
mod debug;
mod direct;
mod error;
pub mod field;
mod fit;
mod formulation;
mod gaussian;
#[cfg(feature = "io")]
pub mod io;
pub mod krylov;
mod matrix;
mod model;
#[cfg(feature = "mpi")]
pub mod mpi;
pub mod operator;
pub mod posterior;
mod precondition;
mod problem;
mod solve;
pub mod vector;

pub use direct::Pseudoinverse;
pub use error::{Error, ErrorKind, Result};
pub use fit::{Fit, GaussNewton, LinearRegression, Loss, NonlinearModel, check_jacobian};
pub use formulation::Form;
pub use gaussian::{BoxedOperator, Combined, Noise, Parts, Prior, Rescaled};
pub use krylov::{Accuracy, Options, Stop};
pub use operator::{LinearOperator, Shape};
pub use precondition::{Acceleration, Preconditioning};
pub use problem::{Problem, Report, Solution};
pub use solve::{Choices, Method};
pub use {num_complex, sprs};

/// The samples in the manual, which are compiled and run as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/operators.md")]
#[doc = include_str!("../docs/priors.md")]
#[doc = include_str!("../docs/uncertainty.md")]
#[doc = include_str!("../docs/from-scipy.md")]
struct Manual;
