//! Seeded random vectors, for testing an operator and for measuring its size.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{Real, Vector};
use crate::Result;

/// A stream of probe vectors, the same on every run.
pub(crate) struct Probes(Xoshiro256PlusPlus);

impl Probes {
    pub(crate) fn new() -> Self {
        Self::from_offset(0)
    }

    /// The stream for the part of a split vector that starts at `offset`.
    pub(crate) fn from_offset(offset: usize) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(offset as u64))
    }

    /// Of either sign, with a magnitude from ½ to 1½: none is small enough to hide a fault.
    #[inline]
    fn entry<T: Real>(&mut self) -> T {
        let centred = self.0.next_u64() as i64 as f64 / i64::MAX as f64;
        T::of(centred + 0.5f64.copysign(centred))
    }

    pub(crate) fn host<T: Real>(&mut self, len: usize) -> Vec<T> {
        (0..len).map(|_| self.entry()).collect()
    }

    pub(crate) fn next<V: Vector + ?Sized>(&mut self, like: &V, len: usize) -> Result<V::Owned> {
        like.upload(super::filled(len, || self.entry())?)
    }

    /// The same with each entry times `size(index)`.
    pub(crate) fn sized<V: Vector + ?Sized>(
        &mut self,
        like: &V,
        len: usize,
        size: impl Fn(usize) -> f64,
    ) -> Result<V::Owned> {
        let mut values = super::zeroed(len)?;
        values
            .iter_mut()
            .enumerate()
            .for_each(|(index, value)| *value = V::Scalar::of(size(index) * self.entry::<f64>()));
        like.upload(values)
    }
}
