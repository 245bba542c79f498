//! What users call the preconditioners, in options and in reports.

use std::fmt;

/// The preconditioner that CG or LSQR ran with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preconditioning {
    /// There was none.
    None,
    /// Columns were scaled.
    Diagonal,
    /// A Cholesky factor of the Hessian.
    Cholesky,
    /// A randomised approximation of this rank.
    Nystrom(usize),
    /// The one from [`Options::preconditioner`](crate::Options::preconditioner).
    Given,
    /// A sparse inverse Cholesky factor in observation space, for readings of a field at points.
    Vecchia,
}

impl fmt::Display for Preconditioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Diagonal => f.write_str("diagonal"),
            Self::Cholesky => f.write_str("Cholesky"),
            Self::Nystrom(rank) => write!(f, "Nyström, rank {rank}"),
            Self::Given => f.write_str("given"),
            Self::Vecchia => f.write_str("Vecchia"),
        }
    }
}

/// How iterations are saved. None changes the answer or weakens its bound.
///
/// The preconditioners serve the weight-space form without flat blocks. One that is asked for and
/// cannot serve, or does not fit in the memory budget, is an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acceleration {
    /// Whichever the operators' sizes and the first iterations show to pay.
    #[default]
    Automatic,
    /// Plain CG or LSQR.
    None,
    /// Keep the search directions orthogonal. It serves every form.
    Reorthogonalised,
    /// Scale by the diagonal of H. Needs a std prior and [column squares](crate::LinearOperator::column_squares).
    Diagonal,
    /// Factor H, or its counterpart in observation space if that is smaller.
    Gram,
    /// Remove the largest eigenvalues of H by a randomised approximation of this rank.
    Nystrom(usize),
}

impl Acceleration {
    pub(crate) fn names_a_preconditioner(self) -> bool {
        !matches!(self, Self::Automatic | Self::None | Self::Reorthogonalised)
    }
}
