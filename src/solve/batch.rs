//! The solves of one call: what they share, and how many run together.

use std::cell::OnceCell;

use super::Learnt;
use crate::Result;
use crate::costs::{BATCH_BUDGETS, WIDEST_BATCH};
use crate::formulation::{Form, Operators};
use crate::model::LinearModel;
use crate::vector::Vector;

/// The vectors of a block product are interleaved in groups of this many.
const LANES: usize = 8;

pub(crate) struct Batch<'a, V: Vector + ?Sized> {
    pub model: &'a LinearModel<'a, V>,
    pub(super) learnt: &'a Learnt<V>,
    pub(super) budget: f64,
    pub(super) solves: usize,
    /// How many of them run together.
    pub width: usize,
    operators: [OnceCell<Box<Operators<'a, V>>>; Form::ALL.len()],
    through_root: OnceCell<Box<Operators<'a, V>>>,
}

impl<'a, V: Vector + ?Sized> Batch<'a, V> {
    /// Collective.
    pub fn new(
        model: &'a LinearModel<'a, V>,
        learnt: &'a Learnt<V>,
        set_budget: Option<usize>,
        solves: usize,
    ) -> Result<Self> {
        let budget = model.budget(set_budget)?;
        let room = budget
            * if set_budget.is_some() {
                1.0
            } else {
                BATCH_BUDGETS
            };
        let shape = model.forward.shape();
        let entries = 3.0 * shape.rows as f64
            + 4.0 * shape.cols as f64
            + 5.0 * model.prior.weight_count(shape.cols) as f64;
        let fitting = (room / entries / size_of::<V::Scalar>() as f64) as usize;
        let whole_lanes = if fitting > LANES {
            fitting / LANES * LANES
        } else {
            fitting
        };
        // An error on one process must end the very solve that the others are in.
        let width = if model.spaces.group.is_some() {
            1
        } else {
            whole_lanes.min(solves).clamp(1, WIDEST_BATCH)
        };
        Ok(Self {
            model,
            learnt,
            budget,
            solves,
            width,
            operators: Default::default(),
            through_root: OnceCell::new(),
        })
    }

    /// Those of a form. Collective.
    pub(super) fn operators(&self, form: Form) -> Result<&Operators<'a, V>> {
        once(&self.operators[form as usize], || {
            form.formulation().operators(self.model, self.budget)
        })
    }

    /// Those that `make` gives for the root that the problem keeps of its prior's covariance.
    pub(super) fn operators_through_root(
        &self,
        make: impl FnOnce() -> Result<Operators<'a, V>>,
    ) -> Result<&Operators<'a, V>> {
        once(&self.through_root, make)
    }
}

fn once<T>(cell: &OnceCell<Box<T>>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|new| &**cell.get_or_init(|| Box::new(new))),
    }
}
