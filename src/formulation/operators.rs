//! The operators of a form, which do not depend on the data.
//!
//! A form has an unknown x, a control-variable transform u − m = T·x, a penalty on x, and perhaps a
//! metric. A flat block is a part of x that the penalty leaves out.

use std::ops::Range;
use std::rc::Rc;

use crate::Result;
use crate::gaussian::Spread;
use crate::krylov::Penalty;
use crate::krylov::batch::Queue;
use crate::model::{Covariance, LinearModel, diagonal};
use crate::operator::{Product, SharedOperator, Transpose, product, work_of};
use crate::vector::{PerEntry, Real, Space, Vector, scaled};

/// What a form chooses.
pub(super) struct Design<'a, V: Vector + ?Sized> {
    pub transform: Transform<'a, V>,
    pub penalty: PenaltyOperator<'a, V>,
    pub metric: Option<Covariance<'a, V>>,
    /// The entries of x that a unit penalty leaves out.
    pub flat: Vec<Range<usize>>,
    /// G·T as one operator, if there is a quicker one than the two in turn, and the bytes that it takes.
    pub shortcut: Option<(SharedOperator<'a, V>, f64)>,
}

/// T.
pub(super) enum Transform<'a, V: Vector + ?Sized> {
    Scalar(f64),
    Stds(&'a PerEntry<V::Scalar>),
    Factor(SharedOperator<'a, V>),
}

pub(super) enum PenaltyOperator<'a, V: Vector + ?Sized> {
    None,
    Unit,
    Regulariser(SharedOperator<'a, V>),
    Precision(SharedOperator<'a, V>),
}

impl<'a, V: Vector + ?Sized> Design<'a, V> {
    pub fn new(transform: Transform<'a, V>, penalty: PenaltyOperator<'a, V>) -> Self {
        Self {
            transform,
            penalty,
            metric: None,
            flat: Vec::new(),
            shortcut: None,
        }
    }
}

impl<'a, V: Vector + ?Sized> Transform<'a, V> {
    /// The prior's own factor. A prior without one leaves the unknown as it is.
    pub fn of_prior(model: &'a LinearModel<'a, V>) -> Self {
        match &model.prior.spread {
            // Another process may have another number.
            Spread::Std(PerEntry::All(std)) if !model.spaces.state.is_split() => {
                Self::Scalar(std.as_f64())
            }
            Spread::Std(stds) => Self::Stds(stds),
            Spread::Operator(_, factor) => Self::Factor(Rc::new(**factor)),
            Spread::Flat => Self::Scalar(1.0),
        }
    }
}

/// Where solves that run together wait for each operator.
pub(crate) struct Queues<V: Vector + ?Sized> {
    pub matrix: Queue<V>,
    pub forward: Queue<V>,
    pub prior: Queue<V>,
    pub preconditioner: Queue<V>,
}

pub(crate) struct Operators<'a, V: Vector + ?Sized> {
    /// T is `factor` if there is one, and otherwise this number.
    pub scalar: f64,
    pub factor: Option<SharedOperator<'a, V>>,
    /// The metric, if x is measured by C⁻¹.
    pub covariance: Option<Covariance<'a, V>>,
    penalty: PenaltyOperator<'a, V>,
    /// The entries of x that have no prior, unless that is all of them.
    pub flat: Vec<Range<usize>>,
    mask: Option<V::Owned>,
    /// That of x.
    pub space: Space<'a>,
    /// This process's rows of G·factor.
    pub local: SharedOperator<'a, V>,
    /// The same, with its transpose summed over the processes.
    pub matrix: SharedOperator<'a, V>,
    /// `local` is `stored`, which may be a stored matrix, times the diagonal of `stds`.
    pub stored: SharedOperator<'a, V>,
    pub stds: Option<&'a PerEntry<V::Scalar>>,
    /// The cost of one product with G·factor, on the busiest process.
    pub work: f64,
    /// Whether G·factor has been formed.
    pub is_formed: bool,
    /// What is left of the memory budget.
    pub budget: f64,
    pub queues: Queues<V>,
}

impl<'a, V: Vector + ?Sized> Operators<'a, V> {
    /// Collective.
    pub(super) fn new(
        model: &'a LinearModel<'a, V>,
        design: Design<'a, V>,
        budget: f64,
    ) -> Result<Self> {
        let Design {
            transform,
            penalty,
            metric,
            flat,
            shortcut,
        } = design;
        let spaces = &model.spaces;
        let is_in_weights = matches!(transform, Transform::Factor(_));
        let (scalar, stds, factor) = match transform {
            Transform::Scalar(scalar) => (scalar, None, None),
            Transform::Stds(stds) => (
                1.0,
                Some(stds),
                Some(diagonal(model, |cell| stds.at(cell))?),
            ),
            Transform::Factor(factor) => (1.0, None, Some(factor)),
        };
        let forward: SharedOperator<'a, V> = Rc::new(model.forward);
        let work = shortcut.as_ref().map_or_else(
            || work_of(&forward) + model.prior_work(),
            |(own, _)| work_of(own),
        );
        let spent = spaces
            .observations
            .max(shortcut.as_ref().map_or(0.0, |(_, bytes)| *bytes))?;
        let local = match (shortcut, &factor) {
            (Some((shortcut, _)), _) => shortcut,
            (None, Some(factor)) => Rc::new(Product::new(forward.clone(), factor.clone())?),
            (None, None) => forward.clone(),
        };
        let space = if is_in_weights {
            spaces.replicated(local.shape().cols)
        } else {
            spaces.state.clone()
        };
        let mut operators = Self {
            scalar,
            factor: factor
                .map(|factor| spaces.summed(factor, is_in_weights && spaces.state.is_split())),
            covariance: metric,
            penalty,
            flat,
            mask: None,
            matrix: spaces.summed(local.clone(), !space.is_split()),
            stored: if stds.is_some() {
                forward
            } else {
                local.clone()
            },
            stds,
            space,
            local,
            work: spaces.observations.max(work)?,
            is_formed: spent > 0.0,
            budget: budget - spent,
            queues: Queues {
                matrix: Queue::default(),
                forward: Queue::default(),
                prior: Queue::default(),
                preconditioner: Queue::default(),
            },
        };
        if !operators.flat.is_empty() {
            operators.mask = Some(operators.mask(model.like)?);
        }
        Ok(operators)
    }

    /// The entries of x that a unit penalty holds.
    pub fn penalised(&self) -> impl Iterator<Item = usize> {
        let has_prior = !matches!(self.penalty, PenaltyOperator::None);
        (0..self.space.held().len())
            .filter(move |j| has_prior && !self.flat.iter().any(|flat| flat.contains(j)))
    }

    /// Ones in those entries, and zeros in the others.
    pub fn mask(&self, like: &V) -> Result<V::Owned> {
        let mut mask = vec![V::Scalar::of(0.0); self.space.held().len()];
        self.penalised().for_each(|j| mask[j] = V::Scalar::of(1.0));
        like.upload(mask)
    }

    /// Tᵀ·v.
    pub fn adjoint_transform(&self, v: &V) -> Result<V::Owned> {
        match &self.factor {
            Some(factor) => product(&Transpose::new(factor), v),
            None => scaled(self.scalar, v),
        }
    }

    pub fn penalty(&self) -> Penalty<'_, V> {
        match (&self.penalty, &self.mask) {
            (PenaltyOperator::None, _) => Penalty::None,
            (PenaltyOperator::Precision(precision), _) => Penalty::Precision(precision),
            (PenaltyOperator::Regulariser(regulariser), _) => Penalty::Regulariser(regulariser),
            (PenaltyOperator::Unit, Some(mask)) => Penalty::Masked(&**mask),
            (PenaltyOperator::Unit, None) => Penalty::Unit,
        }
    }
}
