#![doc = include_str!("../README.md")]

mod direct;
mod error;
mod fit;
mod gaussian;
pub mod krylov;
pub mod operator;
mod problem;
pub mod vector;

pub use direct::Pseudoinverse;
pub use error::{Error, ErrorKind, Result};
pub use fit::{Fit, GaussNewton, LinearRegression, Loss, NonlinearModel, check_jacobian};
pub use gaussian::{BoxedOperator, Combined, Noise, Parts, Prior};
pub use krylov::{Accuracy, Options, Stop};
pub use operator::{LinearOperator, Shape};
pub use problem::{Choices, Form, Method, Problem, Report, Solution};
pub use {num_complex, sprs};
