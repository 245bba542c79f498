//! A vector's length and how it is split over processes. Every global sum goes through here.

use super::{Dot, Vector};
use crate::Result;

/// The collective operations of a group of processes. Each process must make the same calls.
pub trait Communicator {
    /// Replaces each value by its sum over all processes, with the same bits on each.
    fn sum(&self, values: &mut [f64]) -> Result;
    /// The largest value over all processes, or NaN if any is NaN.
    fn max(&self, value: f64) -> Result<f64>;
}

impl<C: Communicator + ?Sized> Communicator for &C {
    fn sum(&self, values: &mut [f64]) -> Result {
        (**self).sum(values)
    }
    fn max(&self, value: f64) -> Result<f64> {
        (**self).max(value)
    }
}

/// The group of one process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Local;

impl Communicator for Local {
    fn sum(&self, _: &mut [f64]) -> Result {
        Ok(())
    }
    fn max(&self, value: f64) -> Result<f64> {
        Ok(value)
    }
}

/// A length, and the part of it that this process holds.
#[derive(Clone, Debug)]
pub struct Space<C = Local> {
    held: std::ops::Range<usize>,
    total: usize,
    split_over: Option<C>,
}

impl<C: Communicator> Space<C> {
    /// Every process holds all `len` entries.
    pub fn whole(len: usize) -> Self {
        Self { held: 0..len, total: len, split_over: None }
    }

    /// This process holds the entries `held` out of `total`.
    pub fn split(held: std::ops::Range<usize>, total: usize, communicator: C) -> Self {
        Self { held, total, split_over: Some(communicator) }
    }

    /// The entries that this process holds.
    pub fn held(&self) -> std::ops::Range<usize> {
        self.held.clone()
    }

    /// The length over all processes.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Several global dot products, in one reduction. Collective.
    pub fn dots<V: Vector + ?Sized, const N: usize>(&self, terms: [Dot<'_, V>; N]) -> Result<[f64; N]> {
        self.sum(V::dots(terms)?)
    }

    /// The largest magnitude over all processes. Collective.
    pub fn max_abs<V: Vector + ?Sized>(&self, x: &V) -> Result<f64> {
        let mine = x.max_abs()?;
        self.split_over.as_ref().map_or(Ok(mine), |group| group.max(mine))
    }

    /// Completes this process's parts of sums over this space.
    pub(crate) fn sum<const N: usize>(&self, mut parts: [f64; N]) -> Result<[f64; N]> {
        if let Some(group) = &self.split_over {
            group.sum(&mut parts)?;
        }
        Ok(parts)
    }

    /// Completes one sum over this space and one over `other`, in a single reduction.
    pub(crate) fn sum_beside(&self, mine: f64, other: &Self, theirs: f64) -> Result<[f64; 2]> {
        if self.split_over.is_some() && other.split_over.is_some() {
            return self.sum([mine, theirs]);
        }
        Ok([self.sum([mine])?[0], other.sum([theirs])?[0]])
    }
}
