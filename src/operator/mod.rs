//! Linear operators: the trait, stored matrices, their algebra, and checks for your own.

mod algebra;
pub mod check;
mod closures;
mod complex;
mod dense;
mod elementary;
mod ensemble;
mod entries;
mod internal;
mod kernel;
mod linear_operator;
mod pointers;
mod sparse;
mod stack;

pub use algebra::{LowRank, Product, Scaled, Transpose};
pub use closures::{Closures, Stateful};
pub use complex::{ComplexOperator, Interleaved};
pub use dense::Dense;
pub use elementary::{Diagonal, Identity, NoOperator, Selection};
pub use ensemble::Ensemble;
pub use entries::Entries;
pub(crate) use entries::to_matrix;
pub(crate) use internal::{ByProducts, OnHost, Weights, masked};
pub use linear_operator::{Fused, LinearOperator, Origin, Shape};
pub use pointers::InexactAdjoint;
pub use sparse::Sparse;
pub use stack::{Blocks, Stack};
