//! Dense Cholesky factors.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Mat, MatMut, Par};

use crate::matrix::parallelism;

/// Up to this order, faer's recursion into blocks takes longer than the arithmetic of one vector.
const SUBSTITUTED_UP_TO: usize = 48;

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
        if x.ncols() == 1
            && x.nrows() <= SUBSTITUTED_UP_TO
            && let Some(x) = x.as_mut().col_mut(0).try_as_col_major_mut()
        {
            return self.substitute(x.as_slice_mut());
        }
        solve_lower_triangular_in_place(self.0.as_ref(), x.as_mut(), Par::Seq);
        solve_upper_triangular_in_place(self.0.transpose(), x, Par::Seq);
    }

    fn substitute(&self, x: &mut [f64]) {
        for j in 0..x.len() {
            let column = &self.0.col_as_slice(j)[j..];
            x[j] /= column[0];
            let found = x[j];
            let below = x[j + 1..].iter_mut().zip(&column[1..]);
            below.for_each(|(x, entry)| *x -= found * entry);
        }
        for j in (0..x.len()).rev() {
            let column = &self.0.col_as_slice(j)[j..];
            let below = x[j + 1..].iter().zip(&column[1..]).rev();
            x[j] = below.fold(x[j], |rest, (x, entry)| rest - x * entry) / column[0];
        }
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
