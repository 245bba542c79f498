//! Seeded random vectors for sampling.

use rand::{Rng, SeedableRng};
use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use crate::Result;
use crate::vector::{Real, filled};

/// Seeded vectors of independent entries with mean 0 and variance 1.
pub(crate) struct Variates {
    generator: Xoshiro256PlusPlus,
    /// ±1, which estimate traces best, and not normal.
    signs: bool,
}

impl Variates {
    pub fn normal(seed: u64) -> Self {
        Self {
            generator: SeedableRng::seed_from_u64(seed),
            signs: false,
        }
    }

    pub fn signs(seed: u64) -> Self {
        Self {
            signs: true,
            ..Self::normal(seed)
        }
    }

    /// Each vector has a generator of its own, so the thread count does not matter.
    pub fn vectors<T: Real>(&mut self, count: usize, len: usize) -> Result<Vec<Vec<T>>> {
        let (seeds, signs): (Vec<u64>, _) = (
            (0..count).map(|_| self.generator.next_u64()).collect(),
            self.signs,
        );
        let vector = |seed: u64| {
            let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
            let mut next = || {
                if signs {
                    1f64.copysign(generator.next_u64() as i64 as f64)
                } else {
                    StandardNormal.sample(&mut generator)
                }
            };
            filled(len, || T::of(next()))
        };
        if count * len < 1 << 16 {
            seeds.into_iter().map(vector).collect()
        } else {
            seeds.into_par_iter().map(vector).collect()
        }
    }
}
