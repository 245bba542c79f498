//! A vector's length and how it is split over processes. Every global sum goes through here.

use std::ops::Range;

use super::{Dot, Vector};
use crate::Result;
use crate::debug::debug_as;

/// The collective operations of a group of processes. Each process must make the same calls.
pub trait Communicator {
    /// Replaces each value by its sum over all processes, with the same bits on each.
    fn sum(&self, values: &mut [f64]) -> Result;
    /// The largest value over all processes, or NaN if any is NaN.
    fn max(&self, value: f64) -> Result<f64>;
}

/// A length, and the part of it that this process holds.
#[derive(Clone)]
pub struct Space<'a> {
    held: Range<usize>,
    total: usize,
    group: Option<&'a dyn Communicator>,
    /// Whether another process answers for these entries in sums.
    replica: bool,
    is_split: bool,
}

impl<'a> Space<'a> {
    /// Every process holds all `len` entries.
    pub fn whole(len: usize) -> Self {
        Self {
            held: 0..len,
            total: len,
            group: None,
            replica: false,
            is_split: false,
        }
    }

    /// This process holds the entries `held` out of `total`.
    pub fn split(held: Range<usize>, total: usize, communicator: &'a dyn Communicator) -> Self {
        Self {
            held,
            total,
            group: Some(communicator),
            replica: false,
            is_split: true,
        }
    }

    /// Every process holds all entries, and takes the leader's sums, so that none decides otherwise
    /// by a last bit.
    pub(crate) fn replicated(len: usize, communicator: &'a dyn Communicator, leads: bool) -> Self {
        Self {
            group: Some(communicator),
            replica: !leads,
            ..Self::whole(len)
        }
    }

    /// The entries that this process holds.
    pub fn held(&self) -> Range<usize> {
        self.held.clone()
    }

    /// The length over all processes.
    pub fn total(&self) -> usize {
        self.total
    }

    pub(crate) fn is_split(&self) -> bool {
        self.is_split
    }

    /// Whether sums over this space involve other processes.
    pub(crate) fn is_shared(&self) -> bool {
        self.group.is_some()
    }

    /// Several global dot products, in one reduction. Collective.
    pub fn dots<V: Vector + ?Sized, const N: usize>(
        &self,
        terms: [Dot<'_, V>; N],
    ) -> Result<[f64; N]> {
        self.sum(V::dots(terms)?)
    }

    /// The largest magnitude over all processes. Collective.
    pub fn max_abs<V: Vector + ?Sized>(&self, x: &V) -> Result<f64> {
        self.max(x.max_abs()?)
    }

    pub(crate) fn max(&self, mine: f64) -> Result<f64> {
        self.group.map_or(Ok(mine), |group| group.max(mine))
    }

    pub(crate) fn min(&self, mine: f64) -> Result<f64> {
        Ok(-self.max(-mine)?)
    }

    /// The length of a vector from that of this process's part.
    pub(crate) fn length(&self, mine: f64) -> Result<f64> {
        let longest = self.max(mine)?;
        if !self.is_shared() || longest == 0.0 {
            return Ok(longest);
        }
        Ok(longest * self.sum([(mine / longest).powi(2)])?[0].sqrt())
    }

    /// Completes this process's parts of sums over this space.
    pub(crate) fn sum<const N: usize>(&self, mut parts: [f64; N]) -> Result<[f64; N]> {
        self.sum_all(&mut parts).map(|()| parts)
    }

    pub(crate) fn sum_all(&self, parts: &mut [f64]) -> Result {
        let len = parts.len();
        self.sum_with_votes(parts, len)
    }

    /// As `sum_all` for the first `count` values. The others are added up over every process.
    pub(crate) fn sum_with_votes(&self, values: &mut [f64], count: usize) -> Result {
        if self.replica {
            values[..count].fill(0.0);
        }
        self.group.map_or(Ok(()), |group| group.sum(values))
    }

    /// Completes one sum over this space and one over `other`, in a single reduction.
    pub(crate) fn sum_beside(&self, mine: f64, other: &Self, theirs: f64) -> Result<[f64; 2]> {
        if self.is_shared() && other.is_shared() {
            let mut both = [mine, if other.replica { 0.0 } else { theirs }];
            return self.sum_with_votes(&mut both, 1).map(|()| both);
        }
        Ok([self.sum([mine])?[0], other.sum([theirs])?[0]])
    }
}

debug_as!([] Space<'_>, |this| held: this.held, total: this.total);
