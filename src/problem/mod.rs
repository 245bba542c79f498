//! The public face: [`Problem`], its options, and the [`Solution`] with its [`Report`].

mod erased;
mod kept;
mod options;
mod ownership;
mod report;
#[cfg(feature = "io")]
mod restore;
mod signature;
mod solution;
mod typed;

pub(crate) use erased::Erased;
pub(crate) use ownership::ensure_belongs;
pub use report::Report;
use signature::Signature;
pub use solution::Solution;
pub(crate) use solution::Vectors;
pub use typed::Problem;
