//! What a field's covariance can tell beyond products. `field/` holds the implementations.

/// A covariance whose unknowns have positions, and whose entries can be looked up.
pub trait Pointwise {
    /// Its part for a list of `unknowns`, which may repeat.
    fn among(&self, unknowns: &[usize]) -> Among;
}

/// Both fields go by places in that list.
#[allow(missing_debug_implementations, reason = "it holds a function")]
pub struct Among {
    /// In correlation lengths.
    pub positions: Vec<[f64; 3]>,
    pub covariance: Box<dyn Fn(usize, usize) -> f64 + Sync>,
}
