//! Dense Cholesky factors.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Mat, MatMut, Par};

use crate::matrix::parallelism;

/// A lower triangle L, with zeros above it.
pub(crate) struct Lower(pub Mat<f64>);

impl Lower {
    /// The Cholesky factor of the matrix whose lower triangle is given, if it has one.
    pub fn of(mut matrix: Mat<f64>) -> Option<Self> {
        let order = matrix.nrows();
        let threads = parallelism((matrix.nrows() as f64).powi(3) / 24.0);
        let mut memory = MemBuffer::new(cholesky_in_place_scratch::<f64>(
            order,
            threads,
            Default::default(),
        ));
        cholesky_in_place(
            matrix.as_mut(),
            Default::default(),
            threads,
            MemStack::new(&mut memory),
            Default::default(),
        )
        .ok()?;
        (0..order).for_each(|j| matrix.col_as_slice_mut(j)[..j].fill(0.0));
        Some(Self(matrix))
    }

    /// X ← (LLᵀ)⁻¹·X.
    pub fn solve(&self, mut x: MatMut<'_, f64>) {
        solve_lower_triangular_in_place(self.0.as_ref(), x.as_mut(), Par::Seq);
        solve_upper_triangular_in_place(self.0.transpose(), x, Par::Seq);
    }

    /// L⁻ᵀ, which is a factor of (LLᵀ)⁻¹.
    pub fn inverse_transpose(&self) -> Mat<f64> {
        let mut upper = Mat::zeros(self.0.nrows(), self.0.nrows());
        invert_lower_triangular(
            upper.transpose_mut(),
            self.0.as_ref(),
            parallelism((self.0.nrows() as f64).powi(3) / 24.0),
        );
        upper
    }

    pub fn log_determinant(&self) -> f64 {
        2.0 * self
            .0
            .diagonal()
            .column_vector()
            .iter()
            .map(|pivot| pivot.ln())
            .sum::<f64>()
    }
}
