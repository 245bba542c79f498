//! The forms of the equations. Each is one file, which builds its system, encodes a start, decodes
//! the answer and states its error. `form.rs` lists them.

mod constrained;
mod form;
mod interface;
mod least_squares;
mod minimum_norm;
mod observation_space;
mod operators;
mod posed;
mod precision;
pub(crate) mod pseudoinverse;
mod start;
mod weight_space;

pub use form::Form;
pub(crate) use interface::{Formulation, Inputs, Rules, Splitting};
pub(crate) use operators::Operators;
pub(crate) use posed::{Answer, Posed, Wanted};
pub(crate) use start::{Earlier, Part, Provenance, Start};
