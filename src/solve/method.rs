//! The algorithms, as users name them.

use std::fmt;

/// The algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// LSQR, which loses the fewest digits to rounding.
    Lsqr,
    /// Conjugate gradients.
    Cg,
    /// A truncated singular value decomposition, for an ill-posed matrix with no prior. Asking for it
    /// asks for [`Lu`](Self::Lu), which turns to the SVD where its pivots show no rank.
    Svd,
    /// Newton steps with a Cholesky factor of the Hessian, dense or sparse.
    Cholesky,
    /// Dense Gaussian elimination with complete pivoting, which serves any rank and any weights.
    Lu,
}

impl Method {
    pub(crate) fn is_factorisation(self) -> bool {
        !matches!(self, Self::Lsqr | Self::Cg)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lsqr => "LSQR",
            Self::Cg => "CG",
            Self::Svd => "SVD",
            Self::Cholesky => "Cholesky",
            Self::Lu => "LU",
        })
    }
}
