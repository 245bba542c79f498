//! Where a prior's unknowns are: their mean, their blocks and their masked cells.

use std::ops::Range;
use std::sync::Arc;

use crate::vector::{PerEntry, Real, Vector};

/// Everything about the unknown but its spread.
#[derive(Clone)]
pub(crate) struct Layout<T> {
    pub len: Option<usize>,
    /// Arbitrary in masked cells.
    pub mean: PerEntry<T>,
    /// Each masked cell, with the value that marks it.
    pub masked: Arc<Vec<(usize, T)>>,
    /// Empty for a prior of one block.
    pub blocks: Vec<Block>,
    /// Whether the columns of the factor are the members of an ensemble.
    pub members: bool,
    /// That of each ensemble that is a term of the prior.
    pub inflations: Vec<f64>,
    /// Whether it is made of two priors.
    pub joined: bool,
}

#[derive(Clone)]
pub(crate) struct Block {
    pub cells: Range<usize>,
    /// Its columns in the factor, if the prior has one.
    pub weights: Range<usize>,
    pub flat: bool,
}

impl<T: Real> Layout<T> {
    /// One block with a mean of zero.
    pub(super) fn new(len: Option<usize>) -> Self {
        Self {
            len,
            mean: PerEntry::All(T::zero()),
            masked: Arc::default(),
            blocks: Vec::new(),
            members: false,
            inflations: Vec::new(),
            joined: false,
        }
    }

    /// The mean, with zeros in the masked cells.
    pub fn plain_mean(&self, len: usize) -> Vec<T> {
        let mut mean = self.mean.to_vec(len);
        self.masked
            .iter()
            .for_each(|&(cell, _)| mean[cell] = T::zero());
        mean
    }

    /// u − m, with zeros in the masked cells.
    pub fn increment(&self, u: &[T]) -> Vec<T> {
        let mut increment: Vec<T> = u
            .iter()
            .enumerate()
            .map(|(cell, &u)| u - self.mean.at(cell))
            .collect();
        self.masked
            .iter()
            .for_each(|&(cell, _)| increment[cell] = T::zero());
        increment
    }

    /// m + `increment`, with its marks in the masked cells.
    pub fn restore(&self, mut increment: Vec<T>) -> Vec<T> {
        match &self.mean {
            PerEntry::Each(mean) => increment.axpby(1.0, mean, 1.0),
            PerEntry::All(mean) => increment.iter_mut().for_each(|u| *u += *mean),
        }
        self.marked(increment)
    }

    /// `field` with the marks in its masked cells.
    pub fn marked(&self, mut field: Vec<T>) -> Vec<T> {
        self.masked
            .iter()
            .for_each(|&(cell, gap)| field[cell] = gap);
        field
    }

    pub fn block_cells(&self) -> Vec<Range<usize>> {
        self.blocks
            .iter()
            .map(|block| block.cells.clone())
            .collect()
    }

    pub fn flat_blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| block.flat)
    }
}
