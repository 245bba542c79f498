//! A least-squares solution from a dense factorisation.

use super::wide::Wide;

pub(crate) struct Fitted {
    pub x: Vec<Wide>,
    /// An estimate of the relative error.
    pub error: f64,
    /// Whether K·x is no more than the rounding of b.
    pub is_negligible: bool,
    pub rank: usize,
    /// Whether x is from the truncated SVD.
    pub is_truncated: bool,
}
