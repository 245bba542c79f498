//! Stored matrices and their kernels: dense, sparse, and the members of an ensemble.

mod dense;
mod ensemble;
#[cfg(any(feature = "faer", feature = "ndarray"))]
mod foreign;
mod kernel;
mod localised;
mod observed;
mod source;
mod sparse;

pub use dense::Dense;
pub use ensemble::Ensemble;
pub(crate) use kernel::{parallelism, project_out};
pub use localised::Localised;
pub(crate) use observed::{Observed, sparse_times_dense};
#[cfg(any(feature = "io", feature = "mpi"))]
pub(crate) use source::Source;
pub(crate) use source::{Piece, Triplets};
pub use sparse::Sparse;
#[cfg(feature = "mpi")]
pub(crate) use sparse::ensure_finite_entries;
