//! One data vector: which observations it has, and their values.

use crate::Result;
use crate::error::{ensure_len, fail};
use crate::vector::{Real, first_not_finite, is_marker};

/// How the user declares observations missing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Missing<'a> {
    pub flags: Option<&'a [bool]>,
    pub marker: Option<f64>,
}

/// How a data vector is to be read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading<'a> {
    pub missing: Missing<'a>,
    /// Whether it is y′ = y − G·m already.
    pub is_innovation: bool,
    /// A factor on Σ^(-½), which acts on u as one on the prior's std does.
    pub strength: Option<f64>,
}

pub(crate) struct Observations<T> {
    /// Zero where missing.
    pub values: Vec<T>,
    /// The missing rows, in order.
    pub missing: Vec<usize>,
}

impl<T: Real> Observations<T> {
    pub fn new(y: &[T], rows: usize, declared: Missing<'_>) -> Result<Self> {
        ensure_len("the data", y.len(), rows, "rows of `forward`")?;
        ensure_len(
            "the list of missing flags",
            declared.flags.map_or(rows, <[bool]>::len),
            rows,
            "observations",
        )?;
        let is_missing = |&row: &usize| {
            declared.flags.is_some_and(|flags| flags[row])
                || declared
                    .marker
                    .is_some_and(|marker| is_marker(y[row], T::of(marker)))
        };
        let any_declared = declared.flags.is_some() || declared.marker.is_some();
        let missing = if any_declared {
            (0..rows).filter(is_missing).collect()
        } else {
            Vec::new()
        };
        let mut observations = Self {
            values: y.to_vec(),
            missing,
        };
        observations.clear_missing();
        if let Some(row) = first_not_finite(&observations.values) {
            fail!(
                NotFinite,
                "the data is {} at index {row}; if that marks a gap, declare it with `missing_value`",
                y[row]
            );
        }
        Ok(observations)
    }

    /// values ← values − `predicted`.
    pub fn subtract(&mut self, predicted: &[T]) {
        self.values
            .iter_mut()
            .zip(predicted)
            .for_each(|(y, &predicted)| *y = *y - predicted);
        self.clear_missing();
    }

    /// The factor on each observation's weight: `factors`, and zero where missing. `None` is all ones.
    pub fn weights(&self, factors: Option<&[T]>) -> Option<Vec<T>> {
        if self.missing.is_empty() && factors.is_none() {
            return None;
        }
        let mut observation_weights =
            factors.map_or_else(|| vec![T::one(); self.values.len()], <[T]>::to_vec);
        self.missing
            .iter()
            .for_each(|&row| observation_weights[row] = T::zero());
        Some(observation_weights)
    }

    fn clear_missing(&mut self) {
        self.missing
            .iter()
            .for_each(|&row| self.values[row] = T::zero());
    }
}
