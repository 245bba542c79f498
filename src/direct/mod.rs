//! Factorisations of stored matrices, by faer, on the host and in `f64`.

mod cholesky;
mod lower;
mod pseudoinverse;
mod root;
mod symmetric;

use faer::{ColRef, MatRef};

pub(crate) use cholesky::Cholesky;
pub(crate) use lower::Lower;
pub use pseudoinverse::Pseudoinverse;
pub(crate) use root::Root;
pub(crate) use symmetric::{StoredSymmetric, inverse_roots};

use crate::{Error, ErrorKind};

/// The largest order for which a symmetric matrix is copied and factored only to examine it.
pub(crate) const SMALL_ORDER: usize = 2048;

pub(crate) fn times(matrix: MatRef<'_, f64>, x: &[f64]) -> Vec<f64> {
    (matrix * ColRef::from_slice(x)).iter().copied().collect()
}

pub(crate) fn failed(what: &str, cause: impl std::fmt::Debug) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the {what} failed ({cause:?}); use an iterative method"))
}
