//! [`Problem`], which keeps its operators' types so that it is `Send + Sync` when they are, and does no work itself.

use std::sync::Arc;

use super::kept::{Given, Kept, Latest};
use super::{Erased, Solution};
use crate::Result;
use crate::debug::debug_as;
use crate::gaussian::{Borrowed, Noise, Prior};
use crate::krylov::Options;
use crate::model::{Reading, Spaces};
use crate::operator::{Checked, LinearOperator, NoOperator};
use crate::solve::Choices;
use crate::vector::{Real, Vector, compiled};

/// The model y = G·u + noise, with a prior on u. It holds no data, and solves for any y.
///
/// `G`, `W` and `A` are the operator types of the forward model, the noise and the prior. A problem
/// is cheap to clone, and is `Send + Sync` when they are. To keep an operator, pass a reference.
/// An operator of your own may change between two calls: each call looks, and answers for it as it is then.
///
/// ```
/// use weightspace::{Noise, Prior, Problem, operator::Dense};
///
/// let forward = Dense::from_rows(&[[2.0, 1.0], [1.0, 3.0], [0.0, 1.0]])?;
/// let problem = Problem::new(forward, Noise::std(1.0)?, Prior::std(1.0)?)?;
/// let solution = problem.solve(&[1.0, 2.0, 4.0])?;
/// assert!(f64::abs(solution.u()[0] + 7.0 / 47.0) < 1e-6);
/// println!("{}", solution.report());
/// # Ok::<(), weightspace::Error>(())
/// ```
pub struct Problem<G, W = NoOperator, A = NoOperator, V: Vector + ?Sized = [f64]> {
    operators: Arc<Operators<G, W, A>>,
    noise: Noise<W, V::Scalar>,
    prior: Prior<A, V::Scalar>,
    /// An empty vector, which says where vectors are stored.
    like: Arc<V::Owned>,
    kept: Arc<Latest<V>>,
}

/// The forms of the operators that solves use. The noise's and the prior's are needed only for a user's code.
struct Operators<G, W, A> {
    forward: Checked<Arc<G>>,
    noise: Option<Checked<Arc<W>>>,
    prior: Option<Checked<Arc<A>>>,
}

impl<G, W, A> Operators<G, W, A> {
    fn given<'a, V: Vector + ?Sized>(
        &'a self,
        noise: &'a Noise<W, V::Scalar>,
        prior: &'a Prior<A, V::Scalar>,
        like: &'a V,
        spaces: Spaces<'a>,
    ) -> Given<'a, V>
    where
        G: LinearOperator<V>,
        W: LinearOperator<V>,
        A: LinearOperator<V>,
    {
        let guards = [
            Some(&self.forward.guard),
            self.noise.as_ref().map(|noise| &noise.guard),
            self.prior.as_ref().map(|prior| &prior.guard),
        ];
        Given {
            forward: &*self.forward.operator,
            noise: noise.erased(),
            prior: prior.erased(),
            guards,
            like,
            spaces,
        }
    }
}

impl<T: Real, G, W, A> Problem<G, W, A, [T]>
where
    G: LinearOperator<[T]>,
    W: LinearOperator<[T]>,
    A: LinearOperator<[T]>,
{
    /// Checks that the parts fit, and tests each user's operator that has not been tested yet.
    pub fn new(forward: G, noise: Noise<W, T>, prior: Prior<A, T>) -> Result<Self> {
        Self::with_storage(&[], forward, noise, prior)
    }
}

impl<V: Vector + ?Sized, G, W, A> Problem<G, W, A, V>
where
    G: LinearOperator<V>,
    W: LinearOperator<V>,
    A: LinearOperator<V>,
{
    /// A problem whose solves keep their vectors in the same kind of storage as `like`. Data and
    /// results are still in host memory.
    pub fn with_storage(
        like: &V,
        forward: G,
        noise: Noise<W, V::Scalar>,
        prior: Prior<A, V::Scalar>,
    ) -> Result<Self> {
        let spaces = Spaces::local(forward.shape());
        Self::part(spaces, like, forward, noise, prior)
    }

    /// The same problem with other noise. The prior keeps its set-up, and a user's G is tested in the new units.
    pub fn with_noise<W2: LinearOperator<V>>(
        &self,
        noise: Noise<W2, V::Scalar>,
    ) -> Result<Problem<G, W2, A, V>> {
        let forward = self.operators.forward.operator.clone();
        let prior = self.prior.clone();
        Problem::assemble(
            self.spaces(),
            self.like.clone(),
            forward,
            noise,
            prior,
            Some(&self.kept.get()),
        )
    }

    /// The same problem with another forward operator. The noise and the prior keep their set-up.
    pub fn with_forward<G2: LinearOperator<V>>(&self, forward: G2) -> Result<Problem<G2, W, A, V>> {
        Problem::with_storage(
            &**self.like,
            forward,
            self.noise.clone(),
            self.prior.clone(),
        )
    }

    /// The same problem with another prior. The noise keeps its set-up, and a user's G is tested in the new units.
    pub fn with_prior<A2: LinearOperator<V>>(
        &self,
        prior: Prior<A2, V::Scalar>,
    ) -> Result<Problem<G, W, A2, V>> {
        let forward = self.operators.forward.operator.clone();
        Problem::assemble(
            self.spaces(),
            self.like.clone(),
            forward,
            self.noise.clone(),
            prior,
            None,
        )
    }

    /// The problem with its operators as they are now. For a user's operators that takes a product
    /// or two, so a call makes only one of these.
    pub(crate) fn erased(&self) -> Result<Erased<'_, V>> {
        self.erased_in(self.spaces())
    }

    /// The same for a problem of which this process holds the parts that `spaces` name. Collective.
    pub(crate) fn erased_in<'a>(&'a self, spaces: Spaces<'a>) -> Result<Erased<'a, V>> {
        let Operators {
            forward,
            noise,
            prior,
        } = &*self.operators;
        let checked = [
            Some(forward as Borrowed<'_, V>),
            noise.as_ref().map(|noise| noise as Borrowed<'_, V>),
            prior.as_ref().map(|prior| prior as Borrowed<'_, V>),
        ];
        Erased::new(
            self.operators
                .given(&self.noise, &self.prior, &**self.like, spaces),
            checked,
            &self.kept,
        )
    }

    fn spaces(&self) -> Spaces<'_> {
        Spaces::local(self.forward().shape())
    }

    /// A problem of which this process holds the parts that `spaces` name. Collective.
    pub(crate) fn part(
        spaces: Spaces<'_>,
        like: &V,
        forward: G,
        noise: Noise<W, V::Scalar>,
        prior: Prior<A, V::Scalar>,
    ) -> Result<Self> {
        Self::assemble(
            spaces,
            Arc::new(like.zeros_like(0)?),
            Arc::new(forward),
            noise,
            prior,
            None,
        )
    }

    /// An `earlier` problem has the same forward operator and prior.
    fn assemble(
        spaces: Spaces<'_>,
        like: Arc<V::Owned>,
        forward: Arc<G>,
        noise: Noise<W, V::Scalar>,
        prior: Prior<A, V::Scalar>,
        earlier: Option<&Kept<V>>,
    ) -> Result<Self> {
        let mut operators = Operators {
            forward: Checked::new(forward, "`forward`"),
            noise: noise
                .users_operator()
                .map(|(operator, name)| Checked::new(operator, name)),
            prior: prior
                .users_operator()
                .map(|(operator, name)| Checked::new(operator, name)),
        };
        operators.forward.guard.scans_steps = operators.prior.is_some();
        let test = compiled!(V: fn(Given<'_, V>, Option<&Kept<V>>) -> Result<Kept<V>> = Kept::new);
        let kept = test(operators.given(&noise, &prior, &**like, spaces), earlier)?;
        Ok(Self {
            operators: Arc::new(operators),
            noise,
            prior,
            like,
            kept: Arc::new(Latest::new(kept)),
        })
    }

    /// The forward operator G.
    pub fn forward(&self) -> &G {
        &self.operators.forward.operator
    }

    /// The noise.
    pub fn noise(&self) -> &Noise<W, V::Scalar> {
        &self.noise
    }

    /// The prior.
    pub fn prior(&self) -> &Prior<A, V::Scalar> {
        &self.prior
    }

    /// The posterior mean for the data `y`, with default options.
    pub fn solve(&self, y: &[V::Scalar]) -> Result<Solution<V::Scalar>> {
        self.solve_with(y, Options::new())
    }

    /// The posterior mean for the data `y`.
    ///
    /// Not converging is an error, whose [`last_solution`](crate::Error::last_solution) is the last
    /// iterate.
    pub fn solve_with(
        &self,
        y: &[V::Scalar],
        options: Options<'_, Choices<'_>>,
    ) -> Result<Solution<V::Scalar>> {
        self.erased()?.solve(y, options, None)
    }

    /// The posterior mean for each of several data vectors, with default options.
    ///
    /// The solves share each pass over the operators, and each stops by its own bound.
    pub fn solve_many(&self, ys: &[impl AsRef<[V::Scalar]>]) -> Result<Vec<Solution<V::Scalar>>> {
        let named = |(k, result): (usize, Result<_>)| {
            result.map_err(|error| error.at(format!("data vector {k}")))
        };
        self.solve_many_with(ys, |_| Options::new())
            .into_iter()
            .enumerate()
            .map(named)
            .collect()
    }

    /// [`solve_many`](Self::solve_many) with the options that `options` gives for each index, and a
    /// result for each. The first one's memory budget holds for all.
    ///
    /// A product that fails ends only the solve that asked for it.
    pub fn solve_many_with<'o>(
        &self,
        ys: &[impl AsRef<[V::Scalar]>],
        mut options: impl FnMut(usize) -> Options<'o, Choices<'o>>,
    ) -> Vec<Result<Solution<V::Scalar>>> {
        let mut solves = ys.iter().enumerate().map(|(k, y)| (y.as_ref(), options(k)));
        let mut results = Vec::new();
        while results.len() < ys.len() {
            match self.erased() {
                Ok(problem) => results.extend(problem.solve_all(solves.by_ref().collect())),
                Err(error) => results.extend(solves.next().map(|_| Err(error))),
            }
        }
        results
    }

    /// ½‖y − Gu‖²_Σ + ½⟨C†(u − m), u − m⟩ at any `u`: the function that the answer minimises.
    ///
    /// It is infinite where u − m is outside the range of C. A singular C given as a covariance
    /// may have up to 2,048 unknowns; a factor may have any size.
    pub fn objective(&self, y: &[V::Scalar], u: &[V::Scalar]) -> Result<f64> {
        self.objective_with(y, u, Options::new())
    }

    /// [`objective`](Self::objective), with the options that say what the data is: missing
    /// observations, and an innovation.
    pub fn objective_with(
        &self,
        y: &[V::Scalar],
        u: &[V::Scalar],
        options: Options<'_, Choices<'_>>,
    ) -> Result<f64> {
        let objective = compiled!(V: fn(&Erased<'_, V>, &[V::Scalar], &[V::Scalar], Reading<'_>) -> Result<f64> =
            |problem, y, u, reading| problem.objective_at(y, u, reading));
        objective(&self.erased()?, y, u, options.choices.reading)
    }
}

impl<G, W, A, V: Vector + ?Sized> Clone for Problem<G, W, A, V> {
    fn clone(&self) -> Self {
        Self {
            operators: self.operators.clone(),
            noise: self.noise.clone(),
            prior: self.prior.clone(),
            like: self.like.clone(),
            kept: self.kept.clone(),
        }
    }
}

debug_as!([G: LinearOperator<V>, W, A, V: Vector + ?Sized] Problem<G, W, A, V>, |this| shape: this.operators.forward.shape());
