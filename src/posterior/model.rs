//! A problem with one set of missing observations: the solves that all posterior figures rest on.

use std::cell::Cell;

use super::limits::Limits;
use crate::Result;
use crate::error::{ensure, fail};
use crate::gaussian::{Drawer, NoiseWeights, Role};
use crate::krylov::Options;
use crate::operator::matrices::{block_product, block_width};
use crate::operator::{Shape, Transpose};
use crate::problem::Erased;
use crate::solve::Choices;
use crate::vector::{Real, Vector};

pub(super) struct Model<'a, T: Real> {
    pub problem: Erased<'a, [T]>,
    pub missing: Vec<bool>,
    pub limits: Limits,
    /// Whether the noise is a robust fit's, for which nothing that the problem has kept holds.
    pub is_reweighted: bool,
    /// Whether the data are known to determine all that the prior leaves free.
    pub is_determined: Cell<bool>,
}

pub(super) fn slices<T>(vectors: &[Vec<T>]) -> Vec<&[T]> {
    vectors.iter().map(Vec::as_slice).collect()
}

impl<'a, T: Real> Model<'a, T> {
    pub fn new(problem: Erased<'a, [T]>, missing: Vec<bool>) -> Self {
        Self {
            problem,
            missing,
            limits: Limits::default(),
            is_reweighted: false,
            is_determined: Cell::new(false),
        }
    }

    pub fn shape(&self) -> Shape {
        self.problem.forward.shape()
    }

    pub fn kept(&self) -> Vec<usize> {
        (0..self.missing.len())
            .filter(|&row| !self.missing[row])
            .collect()
    }

    pub fn is_complete(&self) -> bool {
        !self.missing.contains(&true)
    }

    /// Whether what the problem keeps from its solves holds here.
    pub fn shares_setup(&self) -> bool {
        self.is_complete() && !self.is_reweighted
    }

    /// The bytes that may go to saving work. Collective.
    pub fn room(&self) -> Result<f64> {
        self.problem.budget(self.limits.budget)
    }

    /// The cells of the flat blocks, in order.
    pub fn flat_cells(&self) -> Vec<usize> {
        self.problem
            .prior
            .layout
            .flat_blocks()
            .flat_map(|block| block.cells.clone())
            .collect()
    }

    pub fn options(&self) -> Options<'_, Choices<'_>> {
        let mut options = Options::<Choices<'_>>::new().innovation();
        options.choices.budget = self.limits.budget;
        options.choices.reading.missing.flags = (!self.is_complete()).then_some(&self.missing[..]);
        // A solve with a strength of its own neither uses nor keeps the problem's set-up.
        options.choices.reading.strength = self.is_reweighted.then_some(1.0);
        options
    }

    pub fn weights(&self) -> Result<NoiseWeights<'_, [T]>> {
        let observation_weights = (!self.is_complete()).then(|| {
            self.missing
                .iter()
                .map(|&missing| T::of((!missing).into()))
                .collect::<Vec<_>>()
        });
        self.problem.noise_weights(observation_weights.as_deref())
    }

    /// How many random vectors to work on at once.
    pub fn batch(&self) -> usize {
        block_width(self.shape()).next_multiple_of(8)
    }

    /// Whether some directions have no prior.
    pub fn is_improper(&self) -> bool {
        self.problem.prior.has_flat_part()
            || self.problem.prior.spread.role() == Some(Role::Regulariser)
    }

    /// Refuses a split problem, for `what` cannot be computed from one process's part.
    pub fn ensure_whole(&self, what: &str) -> Result {
        ensure!(
            self.problem.spaces.group.is_none(),
            Unsupported,
            "{what} cannot be computed for a problem that is split over processes"
        );
        Ok(())
    }

    /// K·y′, which is u − m.
    pub fn gain(&self, ys: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        self.problem
            .increments(&slices(ys), false, &self.options(), &|_| false)
    }

    /// GᵀΣ⁻¹·y.
    pub fn adjoint_residuals(&self, ys: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let weights = self.weights()?;
        let weigh = |y: &Vec<T>| {
            let mut weighted = weights.weigh(&crate::vector::scaled(weights.gain, &y[..])?)?;
            weighted.scale(weights.gain);
            Ok(weighted)
        };
        block_product::<[T]>(
            &Transpose::new(self.problem.forward),
            &ys.iter().map(weigh).collect::<Result<Vec<_>>>()?,
        )
    }

    /// `field` with zeros in the flat blocks, or in the others.
    pub fn without(&self, flat: bool, mut field: Vec<T>) -> Vec<T> {
        let blocks = self.problem.prior.layout.blocks.iter();
        blocks
            .filter(|block| block.flat == flat)
            .for_each(|block| field[block.cells.clone()].fill(T::zero()));
        field
    }

    pub fn noise_drawer(&self) -> Result<Drawer<'_, T>> {
        let rows = self.shape().rows;
        Drawer::of_noise(
            &self.problem.noise,
            rows,
            self.limits.for_draws(rows, self.room()?),
        )
    }
}

pub(super) fn undetermined<R>() -> Result<R> {
    fail!(
        Unsupported,
        "the posterior is improper: the data do not determine all that the prior leaves free, so some spread is infinite. \
         Give those unknowns a std"
    )
}
