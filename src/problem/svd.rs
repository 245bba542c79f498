//! The minimum-norm solution by a dense SVD of the whitened forward operator.

use faer::Mat;

use super::job::{Answer, Job};
use crate::Result;
use crate::direct::{Pseudoinverse, Root, SMALL_ORDER};
use crate::error::ensure;
use crate::gaussian::{NoiseWeights, once};
use crate::krylov::{Accuracy, Stop, Summary, Tolerance, Weighting};
use crate::operator::lockstep::run_alone;
use crate::operator::{LinearOperator, to_matrix};
use crate::vector::{Real, Vector, convert, epsilon};

/// The library picks the SVD up to this rows·cols·min(rows, cols), a fraction of a second.
const MOST_WORK: f64 = 1e9;
/// And up to this many entries, of which it holds three `f64` copies.
const MOST_ENTRIES: f64 = 4e6;

/// A W with WᵀW = M.
enum Whitener {
    Identity,
    Diagonal(Vec<f64>),
    Full(Root),
}

impl Whitener {
    fn apply(&self, mut x: Vec<f64>) -> Vec<f64> {
        match self {
            Self::Identity => {}
            Self::Diagonal(roots) => x.iter_mut().zip(roots).for_each(|(x, root)| *x *= root),
            Self::Full(root) => return (root.factor().product)(x, true),
        }
        x
    }
}

pub(super) struct Factored {
    whitener: Whitener,
    inverse: Pseudoinverse,
}

impl<V: Vector + ?Sized> Job<'_, '_, V> {
    /// Whether the forward operator is a small dense matrix, and the noise is independent.
    pub fn suits_svd(&self) -> bool {
        let (rows, cols) = (self.forward.shape().rows as f64, self.forward.shape().cols as f64);
        let dense = self.forward.entries().is_some_and(|entries| entries.stored() as f64 >= rows * cols);
        let small = rows * cols <= MOST_ENTRIES && rows * cols * rows.min(cols) <= MOST_WORK;
        dense && small && self.problem.noise.independent_std().is_some()
    }

    pub fn by_svd(&self) -> Result<Answer<V>> {
        Tolerance::validate(self.limits.tolerance, false)?;
        let weights = self.noise_weights()?;
        let own;
        let Factored { whitener, inverse } = if self.shares.is_none() {
            once(&self.problem.setup.svd, || self.factor_by_svd(&weights))?
        } else {
            own = self.factor_by_svd(&weights)?;
            &own
        };
        let (x, change) = inverse.refined(&whitener.apply(convert(&self.data.to_host()?)))?;
        let departure = self.problem.like.upload(convert(&x))?;
        let residual = self.residual_at(&departure)?;
        let b = run_alone(self.pull_of(&residual, &weights, None))?;
        let misfit = weights.square_of(&residual)?;
        let accuracy = Accuracy::Estimate { relative: change + self.inexact(weights.inexact) + epsilon::<V>() };
        let summary = Summary { stop: Stop::Converged, iterations: 0, accuracy };
        Ok(Answer { departure, w: None, b, iterate: None, residual, misfit, penalty: 0.0, summary, warm: false })
    }

    fn factor_by_svd(&self, weights: &NoiseWeights<'_, V>) -> Result<Factored> {
        let whitener = match weights.weighting() {
            Weighting::Diagonal(None) => Whitener::Identity,
            Weighting::Diagonal(Some(weights)) => {
                Whitener::Diagonal(weights.to_host()?.iter().map(|w| w.as_f64().sqrt()).collect())
            }
            Weighting::Full(precision, _) => {
                let rows = self.data.len();
                ensure!(
                    rows <= SMALL_ORDER,
                    Unsupported,
                    "the SVD takes up to {SMALL_ORDER} correlated observations, not {rows}; use LSQR"
                );
                Whitener::Full(Root::new(&to_matrix(precision, self.problem.like)?)?)
            }
        };
        let mut matrix = to_matrix(&self.forward, self.problem.like)?;
        if !matches!(whitener, Whitener::Identity) {
            let columns: Vec<Vec<f64>> =
                (0..matrix.ncols()).map(|j| whitener.apply(matrix.col_as_slice(j).to_vec())).collect();
            let rows = whitener.apply(vec![0.0; matrix.nrows()]).len();
            matrix = Mat::from_fn(rows, columns.len(), |i, j| columns[j][i]);
        }
        let stored_epsilon = self.forward.entries().map_or(epsilon::<V>(), |entries| entries.epsilon());
        Ok(Factored { whitener, inverse: Pseudoinverse::of_matrix(matrix, stored_epsilon)? })
    }
}
