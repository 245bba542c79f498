//! The operators of a least-squares form, which do not depend on the data.
//!
//! Each form is a map from the solver's unknown x to u − m, a penalty on x, and perhaps a metric. A
//! flat block is a part of x that the penalty leaves out.

use std::ops::Range;
use std::rc::Rc;

use super::factored::CovarianceFactor;
use super::watched::Watched;
use super::{Erased, Form, SharedOperator, product};
use crate::Result;
use crate::error::{ensure, fail};
use crate::gaussian::{Block, Role, Spread, once};
use crate::krylov::{INNER_SOLVE_ERROR, Inverse, Metric, Penalty};
use crate::operator::kernel::is_dense;
use crate::operator::lockstep::{Operand, Queue};
use crate::operator::{
    Dense, Entries, Hosted, LinearOperator, LowRank, Observed, Product, Shape, Terms, Transpose, Weights, work_of,
};
use crate::vector::{PerEntry, Real, Space, Vector, epsilon, scaled};

/// G·A is worth forming while G has at most this many entries for each row of A.
const FORMED_UP_TO: usize = 4;
/// Reading only the observed rows of A pays while it has this many rows for each entry of G.
const SKIPPING_FROM: usize = 8;

/// C as an operator.
pub(crate) struct Covariance<'a, V: Vector + ?Sized> {
    pub operator: SharedOperator<'a, V>,
    pub inexact: f64,
    pub stored_epsilon: f64,
    magnitudes: V::Owned,
}

impl<V: Vector + ?Sized> Covariance<'_, V> {
    pub fn metric<'b>(&'b self, queue: Option<&'b Queue<V>>) -> Metric<'b, V> {
        let operand = Operand { queue, ..Operand::alone(&self.operator) };
        Metric {
            operand,
            name: Role::Covariance.name(),
            magnitudes: Some(&self.magnitudes),
            stored_epsilon: self.stored_epsilon,
        }
    }
}

/// Where solves that run together wait for each operator.
pub(super) struct Queues<V: Vector + ?Sized> {
    pub mapped: Queue<V>,
    pub forward: Queue<V>,
    pub prior: Queue<V>,
    pub preconditioner: Queue<V>,
}

/// u − m = scalar·factor·x.
pub(crate) struct Mapping<'a, V: Vector + ?Sized> {
    pub scalar: f64,
    pub factor: Option<SharedOperator<'a, V>>,
    pub covariance: Option<Covariance<'a, V>>,
    penalty: Option<(Role, SharedOperator<'a, V>)>,
    has_prior: bool,
    /// The entries of x that have no prior, unless that is all of them.
    pub flat: Vec<Range<usize>>,
    mask: Option<V::Owned>,
    pub space: Space<'a>,
    /// This process's rows of G·factor, and the same with its transpose summed.
    pub local: SharedOperator<'a, V>,
    pub mapped: SharedOperator<'a, V>,
    /// `local` as one operator that may be stored, times a diagonal of stds.
    pub parts: (SharedOperator<'a, V>, Option<&'a PerEntry<V::Scalar>>),
    /// The cost of one product with G·factor, on the busiest process.
    pub work: f64,
    /// Whether G·factor has been formed.
    pub is_formed: bool,
    /// What is left of the memory budget.
    pub budget: f64,
    pub(super) queues: Queues<V>,
}

impl<'a, V: Vector + ?Sized> Mapping<'a, V> {
    pub fn new(problem: &'a Erased<'a, V>, form: Form, budget: f64) -> Result<Self> {
        Self::build(problem, form, None, budget)
    }

    /// The pseudoinverse form with a `factor` that stands in for the prior's covariance.
    pub fn through(problem: &'a Erased<'a, V>, factor: &CovarianceFactor, budget: f64) -> Result<Self> {
        Self::build(problem, Form::Pseudoinverse, Some(factor), budget)
    }

    fn build(problem: &'a Erased<'a, V>, form: Form, given: Option<&CovarianceFactor>, budget: f64) -> Result<Self> {
        let (prior, like, spaces) = (&problem.prior, problem.like, &problem.spaces);
        ensure!(
            !spaces.state.is_split() || matches!(form, Form::WeightSpace | Form::MinimumNorm),
            Unsupported,
            "the {form} form cannot work on a split state; leave the form to the library"
        );
        let (mut scalar, mut factor, mut covariance, mut penalty, mut stds) = (1.0, None, None, None, None);
        match (form, &prior.spread) {
            (_, Spread::Flat) => {}
            (Form::Constrained, _) => covariance = Some(problem.covariance()?),
            (Form::Precision, Spread::Std(std)) => {
                penalty =
                    Some((Role::Regulariser, problem.diagonal(|cell| V::Scalar::of(std.at(cell).as_f64().recip()))?));
            }
            (Form::Precision, Spread::Operator(role, operator)) => {
                penalty = Some((*role, Rc::new(Watched::new(operator, role.name())) as SharedOperator<'a, V>));
            }
            (Form::Pseudoinverse, Spread::Operator(..)) => {
                factor = Some(match given {
                    Some(given) => Rc::new(given.matrix.clone()) as SharedOperator<'a, V>,
                    None => Rc::new(prior.root(like)?.factor()),
                })
            }
            (_, Spread::Std(PerEntry::All(std))) if !spaces.state.is_split() => scalar = std.as_f64(),
            (_, Spread::Std(std)) => (factor, stds) = (problem.local_factor()?, Some(std)),
            _ => factor = problem.local_factor()?,
        }

        // A later operator would be blamed for a NaN that G passes on, unless G's outputs are scanned.
        let scanned = prior.operator().is_some_and(|operator| operator.origin().involves_user());
        let forward: SharedOperator<'a, V> =
            Rc::new(Watched::new(problem.forward, "`forward`").scanning_steps(scanned));
        let (reduced, spent) = if form == Form::WeightSpace { problem.reduced(budget)? } else { (None, 0.0) };
        let mut work = match &reduced {
            Some(reduced) => work_of(reduced),
            None => work_of(problem.forward) + problem.prior_work(),
        };
        work = spaces.observations.max(work)?;
        let local = match (reduced, &factor) {
            (Some(reduced), _) => reduced,
            (None, Some(factor)) => Rc::new(Product::new(forward.clone(), factor.clone())?),
            (None, None) => forward.clone(),
        };
        let len = local.shape().cols;
        let in_weights = prior.operator().is_some() && factor.is_some();
        let space = if in_weights { spaces.replicated(len) } else { spaces.state.clone() };
        let in_x = |block: &Block| if form == Form::WeightSpace { block.weights.clone() } else { block.cells.clone() };
        let spent = spaces.observations.max(spent)?;
        let mut mapping = Self {
            scalar,
            factor: factor.map(|factor| spaces.summed(factor, in_weights && spaces.state.is_split())),
            covariance,
            penalty,
            has_prior: form != Form::MinimumNorm,
            flat: match given {
                Some(given) => Some(given.flat.clone()).filter(|flat| !flat.is_empty()).into_iter().collect(),
                None if form == Form::MinimumNorm => Vec::new(),
                None => prior.layout.flat_blocks().map(in_x).collect(),
            },
            mask: None,
            mapped: spaces.summed(local.clone(), !space.is_split()),
            parts: (if stds.is_some() { forward } else { local.clone() }, stds),
            space,
            local,
            work,
            is_formed: spent > 0.0,
            budget: budget - spent,
            queues: Queues {
                mapped: Queue::default(),
                forward: Queue::default(),
                prior: Queue::default(),
                preconditioner: Queue::default(),
            },
        };
        if !mapping.flat.is_empty() {
            mapping.mask = Some(mapping.mask(like)?);
        }
        Ok(mapping)
    }

    /// The entries of x that a unit penalty holds.
    pub fn penalised(&self) -> impl Iterator<Item = usize> {
        (0..self.space.held().len()).filter(|j| self.has_prior && !self.flat.iter().any(|flat| flat.contains(j)))
    }

    /// Ones in those entries, and zeros in the others.
    pub fn mask(&self, like: &V) -> Result<V::Owned> {
        let mut mask = vec![V::Scalar::of(0.0); self.space.held().len()];
        self.penalised().for_each(|j| mask[j] = V::Scalar::of(1.0));
        like.upload(mask)
    }

    /// (scalar·factor)ᵀ·`load`.
    pub fn pulled_back(&self, load: &V) -> Result<V::Owned> {
        match &self.factor {
            Some(factor) => product(&Transpose::new(factor), load),
            None => scaled(self.scalar, load),
        }
    }

    pub fn penalty(&self) -> Penalty<'_, V> {
        match (&self.penalty, &self.mask) {
            _ if !self.has_prior => Penalty::None,
            (Some((Role::Precision, precision)), _) => Penalty::Precision(precision),
            (Some((_, regulariser)), _) => Penalty::Regulariser(regulariser),
            (None, Some(mask)) => Penalty::Masked(&**mask),
            (None, None) => Penalty::Unit,
        }
    }
}

impl<'a, V: Vector + ?Sized> Erased<'a, V> {
    fn diagonal(&self, entry: impl Fn(usize) -> V::Scalar) -> Result<SharedOperator<'a, V>> {
        Ok(Rc::new(Weights::<V>(self.like.upload((0..self.forward.shape().cols).map(entry).collect())?)))
    }

    /// This process's rows of the prior's factor A, if it has one.
    pub fn local_factor(&self) -> Result<Option<SharedOperator<'_, V>>> {
        Ok(match &self.prior.spread {
            Spread::Std(std) => Some(self.diagonal(|cell| std.at(cell))?),
            Spread::Operator(Role::Factor, factor) => Some(Rc::new(Watched::new(factor, Role::Factor.name()))),
            _ => None,
        })
    }

    pub fn covariance(&self) -> Result<Covariance<'_, V>> {
        let (prior, mut inexact) = (&self.prior, 0.0);
        let operator: SharedOperator<'_, V> = match (self.local_factor()?, &prior.spread) {
            (Some(factor), _) => Rc::new(LowRank::new(factor)),
            (_, Spread::Operator(role @ Role::Covariance, covariance)) => {
                Rc::new(Watched::new(covariance, role.name()))
            }
            (_, Spread::Operator(role @ Role::Precision, precision)) => {
                inexact = INNER_SOLVE_ERROR * epsilon::<V>();
                Rc::new(Inverse::new(Watched::new(precision, role.name()), role.name()))
            }
            _ => fail!(Unsupported, "this prior has no covariance"),
        };
        let rounding = prior.rounding(self.like)?;
        let magnitudes = self.like.upload(rounding.magnitudes.to_vec(self.forward.shape().cols))?;
        Ok(Covariance { operator, inexact, stored_epsilon: rounding.stored_epsilon, magnitudes })
    }

    /// G·A as one operator, for a sparse G and a dense A or an ensemble, and the bytes that it takes.
    fn reduced(&self, budget: f64) -> Result<(Option<SharedOperator<'_, V>>, f64)> {
        let Spread::Operator(Role::Factor, factor) = &self.prior.spread else { return Ok((None, 0.0)) };
        let (shape, factor, spaces) = (self.forward.shape(), **factor, &self.spaces);
        let sparse = |entries: &&dyn Entries| entries.stored() <= FORMED_UP_TO * shape.cols && is_dense(factor);
        let entries = self.forward.entries().filter(sparse).filter(|_| !self.forward.origin().involves_user());
        let terms = |entries| self.pairing.terms.get_or_init(|| Terms::new(entries, shape.rows));
        let form = || match entries {
            Some(entries) => Ok(terms(entries)
                .times(factor)?
                .map(|values| Dense::of_products(Shape::new(shape.rows, factor.shape().cols), values))),
            None => self.forward.times_dense(factor),
        };
        let bytes = shape.rows as f64 * factor.shape().cols as f64 * size_of::<V::Scalar>() as f64;
        let pays = is_dense(factor) && bytes <= budget && spaces.observations.total() <= spaces.state.total();
        if spaces.everywhere(pays)?
            && let Some(formed) = once(&self.pairing.product, form)?
        {
            return Ok((Some(Rc::new(Hosted(formed))), bytes));
        }
        let skipping = entries.filter(|entries| entries.stored() * SKIPPING_FROM <= shape.cols);
        Ok((
            skipping.map(|entries| Rc::new(Hosted(Observed::new(terms(entries), factor))) as SharedOperator<'_, V>),
            0.0,
        ))
    }
}
