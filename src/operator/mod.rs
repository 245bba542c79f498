//! Linear operators: the trait, stored matrices, their algebra, and checks for your own.

mod algebra;
mod call;
pub mod check;
mod checked;
mod closures;
mod complex;
mod elementary;
mod entries;
mod fused;
mod hints;
mod hosted;
mod internal;
mod kronecker;
mod linear_operator;
pub(crate) mod matrices;
mod pointers;
mod pointwise;
mod provided;
mod shape;
mod snapshot;
mod stack;
mod stored;
mod turns;

pub use algebra::{LowRank, Product, Scaled, Transpose};
pub(crate) use call::{Call, Direction, products_by_call};
pub(crate) use checked::{Checked, Guard};
pub use closures::{Closures, Stateful};
pub use complex::{ComplexOperator, Interleaved};
pub use elementary::{Diagonal, Identity, NoOperator, Selection};
pub use entries::Entries;
pub(crate) use entries::Terms;
pub use fused::Fused;
pub(crate) use hints::{
    bytes_of, dense_of, diagonal_of, is_dense, pointwise_of, row_squares_of, stored_of,
    valid_entries, work_of,
};
pub(crate) use hosted::Hosted;
pub(crate) use internal::{ByProducts, Counted, OnHost, Summed, Weights, masked};
pub use kronecker::Kronecker;
pub use linear_operator::LinearOperator;
pub(crate) use linear_operator::{Composite, Part, PartName, SharedOperator, Structure};
pub(crate) use matrices::{product, to_matrix};
pub use pointers::InexactAdjoint;
pub(crate) use pointwise::{Among, Pointwise};
#[cfg(feature = "mpi")]
pub(crate) use provided::Implementor;
pub use shape::Shape;
pub(crate) use snapshot::{Snapshot, Threshold, has_another_image};
pub use stack::{Blocks, Stack};
pub(crate) use stored::{DenseMatrix, Multiple, RowSum, StoredMatrix};

// Their public path is here. Nothing in this folder uses them.
pub use crate::matrix::{Dense, Ensemble, Localised, Sparse};
