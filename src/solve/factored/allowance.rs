//! What a factorisation may take.

use crate::vector::fits_in_memory;

#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    /// In entries read from memory.
    pub work: f64,
    pub bytes: f64,
    /// A factor on the sizes at which one route takes over from another, which tests lower.
    pub sizes: f64,
}

impl Allowance {
    pub fn covers(&self, work: f64, bytes: f64) -> bool {
        work <= self.work && bytes <= self.bytes && fits_in_memory(bytes)
    }
}
