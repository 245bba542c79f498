//! From one data vector to its answer: which form and method to use, and what to try when they fall short.

mod batch;
mod choices;
mod factored;
mod head_start;
mod iterate;
mod learnt;
mod method;
mod request;
mod route;
mod scaled;

pub(crate) use batch::Batch;
pub use choices::Choices;
pub(crate) use learnt::Learnt;
pub use method::Method;
pub(crate) use request::{Found, Ran, Request};
pub(crate) use route::solve;
