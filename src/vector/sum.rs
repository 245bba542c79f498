//! A sum that may still be on its way.
//!
//! Reading a sum from a device means waiting for the device. An iteration therefore queues all the
//! sums of one reduction before it reads the first, and one wait serves them all.

use crate::Result;
use crate::debug::debug_as;

/// This process's part of a sum.
pub enum Sum {
    Known(f64),
    Queued(Box<dyn FnOnce() -> Result<f64>>),
}

impl Sum {
    pub(crate) const ZERO: Self = Self::Known(0.0);

    pub(crate) fn get(self) -> Result<f64> {
        match self {
            Self::Known(sum) => Ok(sum),
            Self::Queued(wait) => wait(),
        }
    }

    pub(crate) fn get_all<const N: usize>(sums: [Self; N]) -> Result<[f64; N]> {
        let mut values = [0.0; N];
        for (value, sum) in values.iter_mut().zip(sums) {
            *value = sum.get()?;
        }
        Ok(values)
    }

    pub(crate) fn map(self, function: impl FnOnce(f64) -> f64 + 'static) -> Self {
        match self {
            Self::Known(sum) => Self::Known(function(sum)),
            Self::Queued(wait) => Self::Queued(Box::new(move || wait().map(function))),
        }
    }
}

debug_as!([] Sum, |_|);
