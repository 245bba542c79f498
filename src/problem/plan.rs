//! One call's solves: what they share, and how many run together.

use std::cell::OnceCell;
use std::sync::Arc;

use super::accelerate::{Gram, Hessian};
use super::factored::CovarianceFactor;
use super::job::Job;
use super::{Choices, Erased, Form, Mapping, Solution};
use crate::Result;
use crate::krylov::Options;
use crate::operator::lockstep::{run_alone, run_together};
use crate::vector::Vector;

/// The most solves that run together.
const WIDEST: usize = 64;
/// Their vectors may take this many default budgets: the results are about as large.
const DEFAULT_BUDGETS: f64 = 8.0;

pub(crate) struct Plan<'a, V: Vector + ?Sized> {
    pub problem: &'a Erased<'a, V>,
    pub budget: f64,
    pub solves: usize,
    /// How many of them run together.
    pub width: usize,
    mappings: [OnceCell<Box<Mapping<'a, V>>>; 6],
    through_factor: OnceCell<Box<Mapping<'a, V>>>,
}

impl<'a, V: Vector + ?Sized> Plan<'a, V> {
    /// For `solves` solves. Collective.
    pub fn new(problem: &'a Erased<'a, V>, set_budget: Option<usize>, solves: usize) -> Result<Self> {
        let (budget, shape) = (problem.budget(set_budget)?, problem.forward.shape());
        let room = budget * if set_budget.is_some() { 1.0 } else { DEFAULT_BUDGETS };
        let vectors = 3 * shape.rows + 4 * shape.cols + 5 * problem.prior.weight_count(shape.cols);
        let fitting = (room / (vectors * size_of::<V::Scalar>()) as f64) as usize;
        let whole_lanes = if fitting > 8 { fitting / 8 * 8 } else { fitting };
        // An error on one process must end the very solve that the others are in.
        let width = if problem.spaces.group.is_some() { 1 } else { whole_lanes.min(solves).clamp(1, WIDEST) };
        Ok(Self { problem, budget, solves, width, mappings: Default::default(), through_factor: OnceCell::new() })
    }

    /// The mapping of a least-squares form.
    pub fn mapping(&self, form: Form) -> Result<&Mapping<'a, V>> {
        kept(&self.mappings[form as usize], || Mapping::new(self.problem, form, self.budget))
    }

    /// The mapping through the `factor` that the problem keeps of its prior's covariance.
    pub fn mapping_through(&self, factor: &CovarianceFactor) -> Result<&Mapping<'a, V>> {
        kept(&self.through_factor, || Mapping::through(self.problem, factor, self.budget))
    }
}

fn kept<T>(cell: &OnceCell<Box<T>>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|new| &**cell.get_or_init(|| Box::new(new))),
    }
}

impl<V: Vector + ?Sized> Erased<'_, V> {
    /// Solves with each observation's weight multiplied by its factor, which needs independent noise.
    pub(crate) fn solve_reweighted(
        &self,
        y: &[V::Scalar],
        options: Options<'_, Choices<'_>>,
        factors: Option<&[V::Scalar]>,
    ) -> Result<Solution<V::Scalar>> {
        let plan = Plan::new(self, options.choices.budget, 1)?;
        run_alone(Job::solve(&plan, y, options, factors))
    }

    /// u − m for each of several y′ or, if they are `loads`, the posterior covariance times each.
    pub(crate) fn responses(
        &self,
        inputs: &[&[V::Scalar]],
        loads: bool,
        options: &Options<'_, Choices<'_>>,
    ) -> Result<Vec<V::Owned>> {
        let plan = Plan::new(self, options.choices.budget, inputs.len())?;
        let zeros = crate::vector::zeroed(if loads { self.forward.shape().rows } else { 0 })?;
        let respond = async |input: &[V::Scalar]| {
            let load = loads.then(|| self.like.upload(input.to_vec())).transpose()?;
            Job::new(&plan, if loads { &zeros } else { input }, options.clone().innovation(), None)?
                .respond(load.as_deref())
                .await
        };
        run_together(inputs.iter().map(|input| respond(input)), plan.width).into_iter().collect()
    }

    /// The factor of a `hessian` of this problem, which is kept for later if the data is `complete`.
    pub(crate) fn gram(&self, hessian: &Hessian<'_, V>, tolerance: f64, complete: bool) -> Result<Option<Arc<Gram>>> {
        if complete {
            self.setup.preconditioners.gram(hessian, tolerance)
        } else {
            Ok(Gram::new(hessian, tolerance)?.map(Arc::new))
        }
    }

    pub(crate) fn solve_all(
        &self,
        solves: Vec<(&[V::Scalar], Options<'_, Choices<'_>>)>,
    ) -> Vec<Result<Solution<V::Scalar>>> {
        match Plan::new(self, solves.first().and_then(|first| first.1.choices.budget), solves.len()) {
            Ok(plan) => {
                run_together(solves.into_iter().map(|(y, options)| Job::solve(&plan, y, options, None)), plan.width)
            }
            Err(error) => vec![Err(error); solves.len()],
        }
    }
}
