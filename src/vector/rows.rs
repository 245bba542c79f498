//! Room for a basis, in the same place as its vectors.

use faer::MatRef;

use super::Sum;
use crate::Result;

/// The rows of two matrices, X̂ and X = X̂·K for a metric K. Without a metric they are one matrix.
pub trait Rows<V: ?Sized> {
    /// Sets one row of X̂ to a·`dual`, and of X to a·`primal`.
    fn set(&mut self, row: usize, a: f64, dual: &V, primal: &V) -> Result;

    /// `dual` ← `dual` − X̂ᵀ·X·`dual`, over the first `count` rows. Returns the length of X·`dual`.
    fn project_out(&mut self, count: usize, dual: &mut V) -> Result<Sum>;

    /// Keeps only the combinations of the first rows that the columns of `mixing` give.
    fn mix(&mut self, mixing: MatRef<'_, f64>) -> Result;
}
