//! Instances of the generic solver for `f64`. A debug build of any program that uses this crate
//! links to these, and does not compile its own.

use crate::operator::{Dense, Sparse};
use crate::{BoxedOperator, Loss, Options, Problem, Result};

type Any = BoxedOperator<'static>;

type Uses = fn(&Problem<Any, Any, Any>, &[f64]) -> Result<[Any; 2]>;

#[used]
static INSTANCES: Uses = |problem, y| {
    let solution = problem.solve_robust(y, Loss::huber(1.0)?, Options::new())?.solution;
    let posterior = problem.posterior(&solution)?;
    _ = (
        problem.with_prior(problem.prior().clone()),
        problem.solve_many(&[y]),
        problem.tune(&[y]),
        problem.evidence(&[y]),
    );
    _ = (posterior.std(), posterior.leverage(), posterior.samples(1), posterior.ensemble(), posterior.linear(y));
    Ok([Box::new(Dense::from_rows(&[y])?), Box::new(Sparse::from_triplets(1, 1, [(0, 0, 1.0)])?)])
};
