//! An input that is one number for all entries, or one for each.

use std::sync::Arc;

use super::{Real, ensure_finite};
use crate::Result;
use crate::error::{ensure, ensure_len};

/// One number for all entries, or one for each. Made from a number, a `Vec`, an array or a slice.
#[derive(Clone, Debug)]
pub enum PerEntry<T = f64> {
    /// The same number for every entry.
    All(T),
    /// One number for each entry.
    Each(Arc<Vec<T>>),
}

impl<T: Real> From<T> for PerEntry<T> {
    fn from(value: T) -> Self {
        Self::All(value)
    }
}

impl<T: Real> From<Vec<T>> for PerEntry<T> {
    fn from(values: Vec<T>) -> Self {
        Self::Each(Arc::new(values))
    }
}

macro_rules! from_copy {
    ($($list:ty $(, $len:ident)?;)*) => {$(
        impl<T: Real $(, const $len: usize)?> From<$list> for PerEntry<T> {
            fn from(values: $list) -> Self {
                values.to_vec().into()
            }
        }
    )*};
}

from_copy!(&[T]; &Vec<T>; [T; N], N; &[T; N], N;);

impl<T: Real> PerEntry<T> {
    pub(crate) fn len(&self) -> Option<usize> {
        match self {
            Self::All(_) => None,
            Self::Each(values) => Some(values.len()),
        }
    }

    /// The numbers as given: one, or all.
    pub(crate) fn values(&self) -> &[T] {
        match self {
            Self::All(value) => std::slice::from_ref(value),
            Self::Each(values) => values,
        }
    }

    pub(crate) fn at(&self, index: usize) -> T {
        match self {
            Self::All(value) => *value,
            Self::Each(values) => values[index],
        }
    }

    /// The numbers for `len` entries: the one repeated, or all of them.
    pub fn to_vec(&self, len: usize) -> Vec<T> {
        match self {
            Self::All(value) => vec![*value; len],
            Self::Each(values) => values.to_vec(),
        }
    }

    pub(crate) fn map(&self, function: impl Fn(T) -> T) -> Self {
        match self {
            Self::All(value) => Self::All(function(*value)),
            Self::Each(values) => values
                .iter()
                .copied()
                .map(function)
                .collect::<Vec<_>>()
                .into(),
        }
    }

    pub(crate) fn widened(&self) -> PerEntry {
        match self {
            Self::All(value) => PerEntry::All(value.as_f64()),
            Self::Each(values) => super::convert::<T, f64>(values).into(),
        }
    }

    pub(crate) fn ensure_len(&self, what: &str, needed: usize, needed_by: &str) -> Result {
        ensure_len(what, self.len().unwrap_or(needed), needed, needed_by)
    }

    /// Requires every number to be finite and to pass `test`, which `rule` puts in words.
    pub(crate) fn ensure_each(&self, what: &str, test: impl Fn(T) -> bool, rule: &str) -> Result {
        if let Self::All(value) = self {
            ensure!(
                value.is_finite(),
                NotFinite,
                "{what} is {value}; it must be finite"
            );
        }
        ensure_finite(what, self.values())?;
        for (index, &value) in self.values().iter().enumerate() {
            let place = || {
                self.len()
                    .map(|_| format!(" at index {index}"))
                    .unwrap_or_default()
            };
            ensure!(
                test(value),
                InvalidInput,
                "{what} is {value}{}; {rule}",
                place()
            );
        }
        Ok(())
    }
}
