//! Saving iterations: one view of H, a file for each preconditioner, and the choice among them.
//! `store.rs` lists the preconditioners.

mod dense_factor;
mod diagonal;
mod dual;
mod given;
mod gram;
mod hessian;
mod interface;
mod names;
mod nystrom;
mod on_host;
mod sparse;
mod sparse_matrix;
mod store;
mod strategy;
mod vecchia;

pub(crate) use dense_factor::DenseFactor;
pub(crate) use given::Given;
pub(crate) use hessian::Hessian;
pub use names::{Acceleration, Preconditioning};
pub(crate) use sparse_matrix::sparse_matrix;
pub(crate) use store::Store;
pub(crate) use strategy::{Setting, Strategy};
pub(crate) use vecchia::Vecchia;
