//! Linear operators: the trait, stored matrices, their algebra, and checks for your own.

mod algebra;
pub mod check;
mod checked;
mod closures;
mod complex;
mod dense;
mod elementary;
mod ensemble;
mod entries;
#[cfg(any(feature = "faer", feature = "ndarray"))]
mod foreign;
mod hosted;
mod internal;
pub(crate) mod kernel;
mod kronecker;
mod linear_operator;
mod localised;
pub(crate) mod lockstep;
pub(crate) mod matrices;
mod observed;
mod pointers;
mod provided;
mod snapshot;
mod source;
mod sparse;
mod stack;
mod turns;

pub use algebra::{LowRank, Product, Scaled, Transpose};
pub(crate) use checked::{Checked, Trust};
pub use closures::{Closures, Stateful};
pub use complex::{ComplexOperator, Interleaved};
pub use dense::Dense;
pub use elementary::{Diagonal, Identity, NoOperator, Selection};
pub use ensemble::Ensemble;
pub use entries::Entries;
pub(crate) use entries::{diagonal_of, row_squares_of, valid_entries};
pub(crate) use hosted::Hosted;
pub(crate) use internal::{ByProducts, OnHost, Summed, Weights, masked};
pub use kronecker::Kronecker;
pub use linear_operator::{Fused, LinearOperator, Origin, Shape};
pub(crate) use linear_operator::{bytes_of, work_of};
pub use localised::Localised;
pub(crate) use matrices::to_matrix;
pub(crate) use observed::{Observed, Terms};
pub use pointers::InexactAdjoint;
pub(crate) use snapshot::{Snapshot, Threshold, has_another_image};
#[cfg(any(feature = "io", feature = "mpi"))]
pub(crate) use source::Source;
pub(crate) use source::{Piece, Triplets};
pub use sparse::Sparse;
#[cfg(feature = "mpi")]
pub(crate) use sparse::ensure_finite_entries;
pub use stack::{Blocks, Stack};
