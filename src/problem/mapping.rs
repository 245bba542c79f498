//! The operators of a least-squares form, which do not depend on the data.
//!
//! Each form is a map from the solver's unknown x to u − m, a penalty on x, and perhaps a metric. A
//! flat block is a part of x that the penalty leaves out.

use std::ops::Range;
use std::rc::Rc;

use super::watched::Watched;
use super::{Erased, Form, SharedOperator, product};
use crate::Result;
use crate::error::{ensure, fail};
use crate::gaussian::{Block, NoiseWeights, Role, Spread, once};
use crate::krylov::{INNER_SOLVE_ERROR, Inverse, Metric, Penalty};
use crate::operator::kernel::is_dense;
use crate::operator::lockstep::{Operand, Queue};
use crate::operator::{
    Dense, Entries, Hosted, LinearOperator, LowRank, Observed, Product, Shape, Terms, Weights, work_of,
};
use crate::vector::{PerEntry, Probes, Real, Space, Vector, epsilon, norm, power_of_two_near};

/// The typical singular value that flat columns are scaled to. Unit penalties start the spectrum
/// at 1, and flat unknowns converge fastest from inside it.
const FLAT_STRENGTH: f64 = 16.0;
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

/// u − m = scalar·factor·x, where the flat entries of x are in units of `flat_unit`.
pub(crate) struct Mapping<'a, V: Vector + ?Sized> {
    pub scalar: f64,
    pub factor: Option<SharedOperator<'a, V>>,
    pub covariance: Option<Covariance<'a, V>>,
    penalty: Option<(Role, SharedOperator<'a, V>)>,
    has_prior: bool,
    /// The entries of x that have no prior, unless that is all of them.
    pub flat: Vec<Range<usize>>,
    pub flat_unit: f64,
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
    pub fn new(problem: &'a Erased<'a, V>, form: Form, weights: &NoiseWeights<'_, V>, budget: f64) -> Result<Self> {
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
                factor = Some(Rc::new(prior.root(like)?.factor()) as SharedOperator<'a, V>)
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
            flat: if form == Form::MinimumNorm { Vec::new() } else { prior.layout.flat_blocks().map(in_x).collect() },
            flat_unit: 1.0,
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
            let probe = mapping.scaled(&*Probes::new().next(like, len)?, 1.0, 0.0)?;
            let image = spaces.observations.length(weights.norm_of(&*product(&mapping.local, &*probe)?)?)?;
            mapping.flat_unit = power_of_two_near(FLAT_STRENGTH * norm(&*probe)? / (weights.gain * image));
            let scaling = Weights::<V>(mapping.on_flat(mapping.flat_unit, 1.0, like)?);
            mapping.local = Rc::new(Product::new(mapping.local, scaling)?);
            mapping.mapped = spaces.summed(mapping.local.clone(), true);
            mapping.parts = (mapping.local.clone(), None);
            mapping.mask = Some(mapping.on_flat(0.0, 1.0, like)?);
        }
        Ok(mapping)
    }

    fn on_flat(&self, flat: f64, other: f64, like: &V) -> Result<V::Owned> {
        let mut values = vec![V::Scalar::of(other); self.space.held().len()];
        self.flat.iter().for_each(|range| values[range.clone()].fill(V::Scalar::of(flat)));
        like.upload(values)
    }

    /// `x` with its flat entries times `flat`, and the others times `other`.
    pub fn scaled(&self, x: &V, flat: f64, other: f64) -> Result<V::Owned> {
        let mut result = x.zeros_like(x.len())?;
        result.set_product(x, &*self.on_flat(flat, other, x)?);
        Ok(result)
    }

    /// `x` with its flat entries times their unit.
    pub fn with_flat_unit(&self, x: &V) -> Result<V::Owned> {
        if self.flat.is_empty() { crate::vector::scaled(1.0, x) } else { self.scaled(x, self.flat_unit, 1.0) }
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
                Rc::new(Inverse { operator: Watched::new(precision, role.name()), name: role.name() })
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
