//! A [`Problem`] whose parts lie on many ranks. It holds no solver code.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use mpi::traits::Communicator;

use super::Traffic;
use super::group::Group;
use super::guarded::Guarded;
use crate::Result;
use crate::debug::debug_as;
use crate::error::ensure;
use crate::gaussian::{Noise, Prior, Role, Spread};
use crate::krylov::Options;
use crate::model::Spaces;
use crate::operator::product;
use crate::operator::{LinearOperator, NoOperator, Shape};
use crate::posterior::{Figures, Marginal, Posterior};
use crate::problem::{Erased, Problem, Solution};
use crate::solve::Choices;
use crate::vector::{Communicator as _, Probes, Real, Space, norm};

/// One rank's part of a problem. Every method is collective, and fails on all ranks or on none.
pub struct SplitProblem<'c, G, W = NoOperator, A = NoOperator, T: Real = f64> {
    local: Problem<Guarded<'c, G>, W, A, [T]>,
    layout: Layout<'c>,
}

struct Layout<'c> {
    group: Rc<Group<'c>>,
    /// What this rank holds, and the total.
    observations: (Range<usize>, usize),
    state: (Range<usize>, usize),
    state_is_split: bool,
}

impl Layout<'_> {
    fn spaces(&self) -> Spaces<'_> {
        let group = &*self.group;
        let leads = self.group.rank() == 0;
        let split =
            |(held, total): &(Range<usize>, usize)| Space::split(held.clone(), *total, group);
        let state = if self.state_is_split {
            split(&self.state)
        } else {
            Space::replicated(self.state.1, group, leads)
        };
        Spaces {
            observations: split(&self.observations),
            state,
            group: Some((group, leads)),
        }
    }
}

impl<'c, T: Real, G: LinearOperator<[T]>, W: LinearOperator<[T]>, A: LinearOperator<[T]>>
    SplitProblem<'c, G, W, A, T>
{
    /// Each rank brings its rows of G and its block of Σ, as ordinary operators, and the same whole
    /// prior, which can be of any kind. Each gets the whole of u.
    pub fn by_observations(
        communicator: &'c impl Communicator,
        forward: G,
        noise: Noise<W, T>,
        prior: Prior<A, T>,
    ) -> Result<Self> {
        Self::new(Group::new(communicator)?, false, forward, noise, prior)
    }

    /// Each rank brings its slice of the unknown too: its part of the mean and of a std, its rows of
    /// a factor, or its cells of every member. Each gets its slice of u.
    ///
    /// `forward` maps this rank's slice to this rank's observations. It is a stored matrix if those
    /// depend on no other slice. Otherwise it is a [`SplitSparse`](super::SplitSparse), or your own
    /// operator that does its own exchange.
    pub fn by_state(
        communicator: &'c impl Communicator,
        forward: G,
        noise: Noise<W, T>,
        prior: Prior<A, T>,
    ) -> Result<Self> {
        Self::new(Group::new(communicator)?, true, forward, noise, prior)
    }

    fn new(
        group: Group<'c>,
        state_is_split: bool,
        operator: G,
        noise: Noise<W, T>,
        prior: Prior<A, T>,
    ) -> Result<Self> {
        let group = Rc::new(group);
        let Shape { rows, cols } = operator.shape();
        group.together(|| {
            prior.prepare::<[T]>(cols, &[])?;
            let state = if state_is_split {
                group.place(cols)?
            } else {
                (0..cols, cols)
            };
            let layout = Layout {
                group: group.clone(),
                observations: group.place(rows)?,
                state,
                state_is_split,
            };
            ensure_same_prior(&group, &prior, cols, state_is_split)?;
            let exchanges = state_is_split && group.max(operator.entries().is_none().into())? > 0.0;
            let forward = Guarded {
                operator,
                group: exchanges.then(|| group.clone()),
            };
            Ok(Self {
                local: Problem::part(layout.spaces(), &[][..], forward, noise, prior)?,
                layout,
            })
        })
    }

    /// The posterior mean, for this rank's part `y` of the data.
    pub fn solve(&self, y: &[T]) -> Result<Solution<T>> {
        self.solve_with(y, Options::new())
    }

    /// The options must be the same on all ranks, but for gaps, observers and time budgets. One
    /// rank's observer or clock stops all.
    pub fn solve_with(&self, y: &[T], options: Options<'_, Choices<'_>>) -> Result<Solution<T>> {
        self.layout.group.together(|| {
            ensure!(
                self.layout.group.agree_on(&[digest(&options)], 0.0)?,
                InvalidInput,
                "the ranks have different options; give all the same tolerance, limits, method and kind of start"
            );
            self.erased()?.solve(y, options, None)
        })
    }

    /// The exact std of this rank's unknowns. It needs at most 4,096 weights that are not split.
    pub fn std(&self, solution: &Solution<T>) -> Result<Figures<T>> {
        self.of_posterior(solution, |posterior| posterior.std())
    }

    /// This rank's cells of the updated members, as from [`Posterior::ensemble`].
    pub fn ensemble(&self, solution: &Solution<T>) -> Result<Vec<Vec<T>>> {
        self.of_posterior(solution, |posterior| posterior.ensemble())
    }

    /// The mean and std of Σ weightsᵢ·uᵢ, from this rank's `weights`. It needs a proper prior.
    pub fn linear(&self, solution: &Solution<T>, weights: &[T]) -> Result<Marginal> {
        self.of_posterior(solution, |posterior| posterior.linear(weights))
    }

    /// The forward operator.
    pub fn forward(&self) -> &G {
        &self.local.forward().operator
    }

    /// This rank's part of the prior.
    pub fn prior(&self) -> &Prior<A, T> {
        self.local.prior()
    }

    /// What this rank has sent so far, besides what the forward operator sends by itself. Not collective.
    pub fn traffic(&self) -> Traffic {
        self.layout.group.traffic.get()
    }

    fn of_posterior<R>(
        &self,
        solution: &Solution<T>,
        work: impl FnOnce(Posterior<'_, T>) -> Result<R>,
    ) -> Result<R> {
        self.layout
            .group
            .together(|| work(Posterior::new(self.erased()?, solution)?))
    }

    fn erased(&self) -> Result<Erased<'_, [T]>> {
        self.local.erased_in(self.layout.spaces())
    }
}

/// A number that differs where options would make ranks take different steps.
fn digest(Options { limits, choices }: &Options<'_, Choices<'_>>) -> f64 {
    let mut hasher = DefaultHasher::new();
    let steps = (
        limits.tolerance,
        limits.cap,
        limits.iteration_budget,
        choices.form,
        choices.method,
        choices.acceleration,
    );
    let start = choices.start.as_ref().map(std::mem::discriminant);
    (
        format!("{steps:?}"),
        start,
        choices.preconditioner.is_some(),
    )
        .hash(&mut hasher);
    (hasher.finish() >> 12) as f64
}

/// Refuses a prior that cannot be split, or whose parts that all ranks share differ among them.
fn ensure_same_prior<T: Real, A: LinearOperator<[T]>>(
    group: &Group<'_>,
    prior: &Prior<A, T>,
    len: usize,
    split: bool,
) -> Result {
    let kind = [
        prior
            .spread
            .role()
            .map_or(0.0, |role| 1.0 + role as u8 as f64),
        prior.operator().is_some().into(),
        prior.has_flat_part().into(),
    ];
    ensure!(
        group.agree_on(&kind, 0.0)?,
        InvalidInput,
        "the ranks have different kinds of prior; give all the same"
    );
    if split {
        ensure!(
            matches!(prior.spread.role(), None | Some(Role::Factor)) && !prior.layout.joined,
            Unsupported,
            "a split state needs a std, a factor, an ensemble or a flat prior. For any other, split the observations alone"
        );
        let columns = prior.operator().map_or(0, |factor| factor.shape().cols);
        ensure!(
            group.agree_on(&[columns as f64], 0.0)?,
            Shape,
            "the ranks have different numbers of members, or of the factor's columns"
        );
        return Ok(());
    }
    let spread = match &prior.spread {
        Spread::Flat => Vec::new(),
        Spread::Std(std) => std.to_vec(len),
        Spread::Operator(_, operator) => {
            product(operator, &Probes::new().host(operator.shape().cols)[..])?
        }
    };
    let figures = [
        len as f64,
        norm(&spread[..])?,
        norm(&prior.layout.plain_mean(len)[..])?,
    ];
    ensure!(
        group.agree_on(&figures[..1], 0.0)? && group.agree_on(&figures[1..], T::EPSILON.sqrt())?,
        InvalidInput,
        "the ranks have different unknowns or priors. Give each the whole prior, or use `by_state`"
    );
    Ok(())
}

debug_as!([G, W, A, T: Real] SplitProblem<'_, G, W, A, T>, |this| observations: this.layout.observations, state: this.layout.state);
