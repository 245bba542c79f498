//! [`Problem`]: chooses the form and the method, solves, and reports.

pub(crate) mod accelerate;
mod choices;
mod erased;
mod job;
mod least_squares;
mod mapping;
mod observation_space;
mod observations;
mod ownership;
mod pairing;
mod plan;
mod report;
#[cfg(feature = "io")]
mod restore;
mod solution;
mod start;
mod svd;
mod watched;

use std::sync::Arc;

pub use choices::{Acceleration, Choices, Form, Method};
use erased::Setup;
pub(crate) use erased::{Erased, SharedOperator, Spaces};
pub(crate) use mapping::Mapping;
pub(crate) use observations::{Missing, Observations};
pub(crate) use ownership::ensure_belongs;
use pairing::Pairing;
use plan::Plan;
pub use report::Report;
pub use solution::Solution;
#[cfg(feature = "io")]
pub(crate) use solution::Vectors;

use crate::Result;
use crate::debug::debug_as;
use crate::gaussian::{Noise, Prior};
use crate::krylov::Options;
use crate::operator::check::{Tester, ensure_finite_output};
use crate::operator::{LinearOperator, NoOperator};
use crate::vector::{Real, Vector};

/// The model y = G·u + noise, with a prior on u. It holds no data, and solves for any y.
///
/// `G`, `W` and `A` are the operator types of the forward model, the noise and the prior. A problem
/// is cheap to clone, and is `Send + Sync` when they are. To keep an operator, pass a reference.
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
    forward: Arc<G>,
    noise: Noise<W, V::Scalar>,
    prior: Prior<A, V::Scalar>,
    /// An empty vector, which says where vectors are stored.
    like: Arc<V::Owned>,
    pairing: Arc<Pairing<V::Scalar>>,
    /// How far each of the three operators is from exact, beyond rounding.
    inexact: [f64; 3],
    setup: Arc<Setup>,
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
    pub fn with_storage(like: &V, forward: G, noise: Noise<W, V::Scalar>, prior: Prior<A, V::Scalar>) -> Result<Self> {
        Self::assemble(Arc::new(like.zeros_like(0)?), (Arc::new(forward), None), noise, prior, None)
    }

    /// The same problem with other noise. No other set-up or test is repeated.
    pub fn with_noise<W2: LinearOperator<V>>(&self, noise: Noise<W2, V::Scalar>) -> Result<Problem<G, W2, A, V>> {
        Problem::assemble(
            self.like.clone(),
            self.tested_forward(),
            noise,
            self.prior.clone(),
            Some(self.pairing.clone()),
        )
    }

    /// The same problem with another forward operator. The noise and the prior keep their set-up.
    pub fn with_forward<G2: LinearOperator<V>>(&self, forward: G2) -> Result<Problem<G2, W, A, V>> {
        Problem::assemble(self.like.clone(), (Arc::new(forward), None), self.noise.clone(), self.prior.clone(), None)
    }

    /// The same problem with another prior. The forward operator and the noise keep their set-up.
    pub fn with_prior<A2: LinearOperator<V>>(&self, prior: Prior<A2, V::Scalar>) -> Result<Problem<G, W, A2, V>> {
        Problem::assemble(self.like.clone(), self.tested_forward(), self.noise.clone(), prior, None)
    }

    pub(crate) fn erased(&self) -> Erased<'_, V> {
        Erased {
            forward: &*self.forward,
            noise: self.noise.erased(),
            prior: self.prior.erased(),
            like: &self.like,
            pairing: &self.pairing,
            inexact: self.inexact,
            setup: &self.setup,
            spaces: Spaces::local(self.forward.shape()),
        }
    }

    fn tested_forward(&self) -> (Arc<G>, Option<f64>) {
        (self.forward.clone(), Some(self.inexact[0]))
    }

    fn assemble(
        like: Arc<V::Owned>,
        (forward, tested): (Arc<G>, Option<f64>),
        noise: Noise<W, V::Scalar>,
        prior: Prior<A, V::Scalar>,
        pairing: Option<Arc<Pairing<V::Scalar>>>,
    ) -> Result<Self> {
        let spaces = Spaces::local(forward.shape());
        Self::assemble_in(&spaces, like, (forward, tested), noise, prior, pairing)
    }

    /// A problem of which this process holds the parts that `spaces` name. Collective.
    #[cfg(feature = "mpi")]
    pub(crate) fn part(
        spaces: &Spaces<'_>,
        like: &V,
        forward: G,
        noise: Noise<W, V::Scalar>,
        prior: Prior<A, V::Scalar>,
    ) -> Result<Self> {
        Self::assemble_in(spaces, Arc::new(like.zeros_like(0)?), (Arc::new(forward), None), noise, prior, None)
    }

    fn assemble_in(
        spaces: &Spaces<'_>,
        like: Arc<V::Owned>,
        (forward, tested): (Arc<G>, Option<f64>),
        noise: Noise<W, V::Scalar>,
        prior: Prior<A, V::Scalar>,
        pairing: Option<Arc<Pairing<V::Scalar>>>,
    ) -> Result<Self> {
        let (shape, storage): (_, &V) = (forward.shape(), &like);
        let at_forward = |error: crate::Error| error.at("`forward`");
        let (in_noise, in_prior) =
            (noise.erased().prepare(shape.rows, storage)?, prior.erased().prepare(shape.cols, storage)?);
        let mut tester = Tester::new(storage);
        if spaces.state.is_split() {
            tester = tester.over(spaces.state.clone());
        }
        let in_forward = tested.map_or_else(|| tester.user_parts(&forward).map_err(at_forward), Ok)?;
        let pairing = match pairing {
            Some(pairing) => pairing,
            None => Arc::new(Pairing::new(&forward, &prior.layout, storage, &spaces.state).map_err(at_forward)?),
        };
        let mut inexact = [in_forward, in_noise, in_prior];
        for mismatch in &mut inexact {
            *mismatch = spaces.observations.max(*mismatch)?;
        }
        Ok(Self { forward, noise, prior, like, pairing, inexact, setup: Arc::default() })
    }

    /// The forward operator G.
    pub fn forward(&self) -> &G {
        &self.forward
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
    pub fn solve_with(&self, y: &[V::Scalar], options: Options<'_, Choices<'_>>) -> Result<Solution<V::Scalar>> {
        self.erased().solve_reweighted(y, options, None)
    }

    /// The posterior mean for each of several data vectors, with default options.
    ///
    /// The solves share each pass over the operators, and each stops by its own bound.
    pub fn solve_many(&self, ys: &[impl AsRef<[V::Scalar]>]) -> Result<Vec<Solution<V::Scalar>>> {
        let named = |(k, result): (usize, Result<_>)| result.map_err(|error| error.at(format!("data vector {k}")));
        self.solve_many_with(ys, |_| Options::new()).into_iter().enumerate().map(named).collect()
    }

    /// [`solve_many`](Self::solve_many) with the options that `options` gives for each index, and a
    /// result for each. The first one's memory budget holds for all.
    pub fn solve_many_with<'o>(
        &self,
        ys: &[impl AsRef<[V::Scalar]>],
        mut options: impl FnMut(usize) -> Options<'o, Choices<'o>>,
    ) -> Vec<Result<Solution<V::Scalar>>> {
        self.erased().solve_all(ys.iter().enumerate().map(|(k, y)| (y.as_ref(), options(k))).collect())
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
    pub fn objective_with(&self, y: &[V::Scalar], u: &[V::Scalar], options: Options<'_, Choices<'_>>) -> Result<f64> {
        self.erased().objective_at(y, u, &options.choices)
    }
}

/// A new vector `operator`·x, which must be finite.
pub(crate) fn product<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>, x: &V) -> Result<V::Owned> {
    let mut y = x.zeros_like(operator.shape().rows)?;
    operator.apply(x, &mut y)?;
    ensure_finite_output("apply", &*y).map(|()| y)
}

impl<G, W, A, V: Vector + ?Sized> Clone for Problem<G, W, A, V> {
    fn clone(&self) -> Self {
        Self {
            forward: self.forward.clone(),
            noise: self.noise.clone(),
            prior: self.prior.clone(),
            like: self.like.clone(),
            pairing: self.pairing.clone(),
            inexact: self.inexact,
            setup: self.setup.clone(),
        }
    }
}

debug_as!([G: LinearOperator<V>, W, A, V: Vector + ?Sized] Problem<G, W, A, V>, |this| shape: this.forward.shape());
