//! Two priors as one: their sum, or one block after the other.
//!
//! The result has a factor if both do, and is known by its products otherwise.

use std::sync::Arc;

use super::setup::{Rounding, Setup};
use super::{Block, Freshness, Layout, Prior, Role, Spread};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, fail};
use crate::krylov::{INNER_SOLVE_ERROR, Inverse};
use crate::operator::check::Findings;
use crate::operator::{Blocks, Diagonal, Identity, LinearOperator, LowRank, Snapshot, Stack};
use crate::vector::{PerEntry, Real};

/// The operator of a prior made by [`Prior::plus`] or [`Prior::followed_by`].
pub type Combined<A, B, T = f64> = Stack<Parts<A, B, T>, T>;

/// The two operators in a [`Combined`] prior.
pub struct Parts<A, B, T: Real = f64>(Part<A, T>, Part<B, T>);

enum Part<A, T: Real> {
    Flat(Identity<[T]>),
    Diagonal(Diagonal<T>),
    Given(Arc<A>),
    Outer(LowRank<Arc<A>, [T]>),
    Inverse(Inverse<Arc<A>>),
}

impl<A: LinearOperator<[T]>, T: Real> Part<A, T> {
    /// The prior's factor or its covariance, as `role` says.
    fn new(prior: &Prior<A, T>, len: usize, role: Role) -> Result<Self> {
        Ok(match &prior.spread {
            Spread::Flat => Self::Flat(Identity::new(len)),
            Spread::Std(std) if role == Role::Factor => {
                Self::Diagonal(Diagonal::new(std.to_vec(len))?)
            }
            Spread::Std(std) => {
                Self::Diagonal(Diagonal::new(std.map(|std| std * std).to_vec(len))?)
            }
            Spread::Operator(given, operator) if *given == role => Self::Given(operator.clone()),
            Spread::Operator(Role::Factor, factor) => Self::Outer(LowRank::new(factor.clone())),
            Spread::Operator(Role::Precision, precision) => {
                Self::Inverse(Inverse::new(precision.clone(), Role::Precision.name()))
            }
            Spread::Operator(..) => fail!(
                Unsupported,
                "a regulariser may have no covariance, so it cannot join another prior; \
                 stack the regularisers into one, with zero columns for flat unknowns"
            ),
        })
    }

    fn operator(&self) -> &dyn LinearOperator<[T]> {
        match self {
            Self::Flat(operator) => operator,
            Self::Diagonal(operator) => operator,
            Self::Given(operator) => operator,
            Self::Outer(operator) => operator,
            Self::Inverse(operator) => operator,
        }
    }
}

impl<A: LinearOperator<[T]>, B: LinearOperator<[T]>, T: Real> Blocks<T> for Parts<A, B, T> {
    fn block(&self, index: usize) -> Option<&dyn LinearOperator<[T]>> {
        [self.0.operator(), self.1.operator()].get(index).copied()
    }
}

impl<A: LinearOperator<[T]>, T: Real> Prior<A, T> {
    /// The prior of the sum of two independent fields: the means add, and so do the covariances.
    ///
    /// A precision joins by an inner solve. A flat prior or a regulariser is refused.
    pub fn plus<B: LinearOperator<[T]>>(
        self,
        other: Prior<B, T>,
    ) -> Result<Prior<Combined<A, B, T>, T>> {
        let Some(len) = self.layout.len.or(other.layout.len) else {
            fail!(
                Shape,
                "neither prior of the sum has a size; give one with `with_len`"
            );
        };
        let other = other
            .with_len(len)
            .map_err(|error| error.at("the second prior of the sum"))?;
        ensure!(
            !self.has_flat_part() && !other.has_flat_part(),
            Unsupported,
            "a flat prior has no covariance to add; give it as a block with `followed_by`"
        );
        let mean: Vec<T> = (0..len)
            .map(|cell| self.layout.mean.at(cell) + other.layout.mean.at(cell))
            .collect();
        let masked = Arc::new([&self.layout.masked[..], &other.layout.masked[..]].concat());
        let blocks = if self.layout.blocks.is_empty() {
            &other.layout.blocks
        } else {
            &self.layout.blocks
        };
        let layout = Layout {
            mean: mean.into(),
            masked,
            blocks: blocks.clone(),
            inflations: [&self.layout.inflations[..], &other.layout.inflations].concat(),
            ..Layout::new(Some(len))
        };
        self.join(&other, [len, len], layout, true)
    }

    /// The prior of the unknown [this, `next`], whose blocks are independent.
    ///
    /// Each block can have a std, a factor, a covariance or a precision, or be
    /// [`flat`](Prior::flat). Flat blocks are handled exactly. The result then has a bound only
    /// if the problem can be factored. Read the blocks back with
    /// [`Solution::block`](crate::Solution::block).
    pub fn followed_by<B: LinearOperator<[T]>>(
        self,
        next: Prior<B, T>,
    ) -> Result<Prior<Combined<A, B, T>, T>> {
        let (Some(first), Some(second)) = (self.layout.len, next.layout.len) else {
            let which = if self.layout.len.is_none() {
                "first"
            } else {
                "next"
            };
            fail!(
                Shape,
                "the {which} block has no size; give it one with `with_len`"
            );
        };
        let mean = [
            self.layout.mean.to_vec(first),
            next.layout.mean.to_vec(second),
        ]
        .concat();
        let moved = next
            .layout
            .masked
            .iter()
            .map(|&(cell, gap)| (first + cell, gap));
        let masked = Arc::new(self.layout.masked.iter().copied().chain(moved).collect());
        let (mut blocks, weights) = self.blocks(first);
        blocks.extend(next.blocks(second).0.into_iter().map(|block| Block {
            cells: first + block.cells.start..first + block.cells.end,
            weights: weights + block.weights.start..weights + block.weights.end,
            flat: block.flat,
        }));
        let layout = Layout {
            mean: mean.into(),
            masked,
            blocks,
            ..Layout::new(Some(first + second))
        };
        self.join(&next, [first, second], layout, false)
    }

    /// The blocks, and the number of weights.
    fn blocks(&self, len: usize) -> (Vec<Block>, usize) {
        let weights = self.weight_count::<[T]>(len);
        let whole = || {
            vec![Block {
                cells: 0..len,
                weights: 0..weights,
                flat: matches!(self.spread, Spread::Flat),
            }]
        };
        (
            if self.layout.blocks.is_empty() {
                whole()
            } else {
                self.layout.blocks.clone()
            },
            weights,
        )
    }

    fn join<B: LinearOperator<[T]>>(
        &self,
        other: &Prior<B, T>,
        lens: [usize; 2],
        layout: Layout<T>,
        summed: bool,
    ) -> Result<Prior<Combined<A, B, T>, T>> {
        let roles = [self.spread.role(), other.spread.role()];
        let role = if roles.iter().flatten().all(|&role| role == Role::Factor) {
            Role::Factor
        } else {
            Role::Covariance
        };
        let parts = Parts(
            Part::new(self, lens[0], role)?,
            Part::new(other, lens[1], role)?,
        );
        let operator = Stack::new(parts, summed, summed && role == Role::Covariance)?;

        // Each part is tested alone, at its own scale.
        let inner_solve = if roles.contains(&Some(Role::Precision)) {
            INNER_SOLVE_ERROR * T::EPSILON
        } else {
            0.0
        };
        let mut first = self.erased::<[T]>();
        let mut second = other.erased::<[T]>();
        first.examine(lens[0], &[], Freshness::Verified)?;
        second.examine(lens[1], &[], Freshness::Verified)?;
        let inner_solve = inner_solve
            .max(self.setup.inner_solve)
            .max(other.setup.inner_solve);
        let inexact = first
            .findings()
            .inexact
            .max(second.findings().inexact)
            .max(inner_solve);
        let findings = Findings {
            inexact,
            has_column_squares: false,
            ..Findings::trusted()
        };
        let mut setup = Setup {
            tested: findings.into(),
            inner_solve,
            ..Setup::default()
        };
        if first.snapshot_id().or(second.snapshot_id()).is_some() {
            let snapshot = Snapshot::new::<[T]>(&operator, &PerEntry::All(1.0), &[]);
            setup.snapshot = Some(Arc::new(snapshot.map_err(|error| error.at(role.name()))?));
        }
        if role == Role::Covariance {
            let first = first.rounding::<[T]>(&[])?;
            let second = second.rounding::<[T]>(&[])?;
            let magnitudes: Vec<T> = if summed {
                (0..lens[0])
                    .map(|cell| first.magnitudes.at(cell) + second.magnitudes.at(cell))
                    .collect()
            } else {
                [
                    first.magnitudes.to_vec(lens[0]),
                    second.magnitudes.to_vec(lens[1]),
                ]
                .concat()
            };
            let stored_epsilon = first.stored_epsilon.max(second.stored_epsilon);
            setup.rounding = Rounding {
                magnitudes: magnitudes.into(),
                stored_epsilon,
            }
            .into();
        }
        let spread = if roles == [None, None] {
            Spread::Flat
        } else {
            Spread::Operator(role, Arc::new(operator))
        };
        Ok(Prior {
            spread,
            layout: Layout {
                joined: true,
                ..layout
            },
            setup: Arc::new(setup),
        })
    }
}

debug_as!([A, B, T: Real] Parts<A, B, T>, |_|);
