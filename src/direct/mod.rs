//! Factorisations of stored matrices, by faer, on the host and in `f64`.

mod cholesky;
mod elimination;
mod fitted;
mod host_matrix;
mod inverse_norm;
mod lower;
mod pseudoinverse;
mod root;
mod shortest;
mod sparse;
mod symmetric;
mod truncated;
pub(crate) mod wide;
mod width;

use faer::{ColRef, MatRef};

pub(crate) use cholesky::Cholesky;
pub(crate) use elimination::range_basis;
pub(crate) use fitted::Fitted;
pub(crate) use host_matrix::HostMatrix;
pub(crate) use inverse_norm::{inverse_norm, inverse_norms};
pub(crate) use lower::Lower;
pub use pseudoinverse::Pseudoinverse;
pub(crate) use pseudoinverse::rounding_magnitudes;
pub(crate) use root::Root;
pub(crate) use shortest::{Shortest, Target, Weighted};
pub(crate) use sparse::{Analysed, Precision, SparseLower, Upper};
pub(crate) use symmetric::{SAVED_EPSILON, StoredSymmetric, inverse_roots};

use crate::{Error, ErrorKind};

/// The largest order for which a symmetric matrix is copied and factored only to examine it.
pub(crate) const SMALL_ORDER: usize = 2048;

pub(crate) fn times(matrix: MatRef<'_, f64>, x: &[f64]) -> Vec<f64> {
    (matrix * ColRef::from_slice(x)).iter().copied().collect()
}

pub(crate) fn failed(what: &str, cause: impl std::fmt::Debug) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("the {what} failed ({cause:?}); use an iterative method"),
    )
}
