//! Results that may have been sampled.

use std::fmt;

use crate::Result;
use crate::error::ensure;
use crate::vector::{Real, convert, first_not_finite};

/// The posterior of one number.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Marginal {
    /// Its mean.
    pub mean: f64,
    /// Its standard deviation.
    pub std: f64,
}

/// A number, and how far sampling may have moved it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Figure {
    /// The number.
    pub value: f64,
    /// Zero if nothing was sampled.
    pub standard_error: f64,
}

impl Figure {
    pub(super) fn exact(value: f64) -> Self {
        Self {
            value,
            standard_error: 0.0,
        }
    }

    /// The mean of two or more independent samples.
    pub(super) fn mean_of(samples: impl IntoIterator<Item = f64>) -> Self {
        let samples: Vec<f64> = samples.into_iter().collect();
        let count = samples.len() as f64;
        let value = samples.iter().sum::<f64>() / count;
        let scatter: f64 = samples.iter().map(|sample| (sample - value).powi(2)).sum();
        Self {
            value,
            standard_error: (scatter / (count - 1.0) / count).sqrt(),
        }
    }

    /// self + factor·other. The errors add in full, as shared probes make them do.
    pub(super) fn plus(self, factor: f64, other: Self) -> Self {
        Self {
            value: self.value + factor * other.value,
            standard_error: self.standard_error + factor.abs() * other.standard_error,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(1);
        write!(f, "{:.digits$}", self.value)?;
        if self.standard_error > 0.0 {
            write!(f, " ± {:.digits$}", self.standard_error)
        } else {
            Ok(())
        }
    }
}

/// One number for each unknown or observation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Figures<T = f64> {
    /// The numbers.
    pub values: Vec<T>,
    /// The standard error of each: zeros if nothing was sampled.
    pub standard_errors: Vec<T>,
    /// The samples that were taken: zero if the numbers are exact.
    pub samples: usize,
}

impl<T: Real> Figures<T> {
    pub(super) fn finite(self) -> Result<Self> {
        ensure!(
            first_not_finite(&self.values).is_none(),
            NotFinite,
            "the posterior's variances overflow; use other units, or f64"
        );
        Ok(self)
    }

    pub(super) fn exact(values: &[f64]) -> Self {
        Self {
            values: convert(values),
            standard_errors: vec![T::zero(); values.len()],
            samples: 0,
        }
    }
}
