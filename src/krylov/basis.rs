//! Reorthogonalisation.
//!
//! Problem: rounding makes the gradients lose their orthogonality, and the solver then finds the
//! largest eigenvalues again and again.
//! Method: each gradient is orthogonalised against all before it, while that pays and fits. Then
//! the basis shrinks to the Ritz vectors that have converged, since orthogonality is lost only along those.
//! Paper: Parlett and Scott (1979), "The Lanczos algorithm with selective orthogonalization".

use faer::{Mat, Side};

use super::Tridiagonal;
use super::host_rows::HostRows;
use super::metric::Pair;
use crate::Result;
use crate::costs::{BASIS_FREE_SHARE, BASIS_SHARE_PER_DECAY, BASIS_WRITING};
use crate::vector::{Rows, Sum, Vector, epsilon};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BasisLimits {
    pub bytes: usize,
    /// What an iteration costs, in entries read. Infinite to keep a basis whatever it costs.
    pub iteration_work: f64,
}

/// A spectrum that has fallen by less than this, after this many steps, loses no orthogonality that matters.
const FLAT_BELOW: f64 = 1.5;
const FLAT_AFTER: usize = 6;
/// A basis that cannot hold this many vectors is not begun.
const FEWEST: usize = 8;
/// Eigenvectors are sought among at most this many of the first gradients, as the cost is its cube.
const MOST_EXAMINED: usize = 256;
/// An eigenvector is found once its residual is this many roundings of ‖H‖.
const FOUND_WITHIN: f64 = 64.0;

/// The gradients so far, or the eigenvectors that they span, at unit length and row after row.
pub(super) struct Basis<V: Vector + ?Sized> {
    rows: Box<dyn Rows<V>>,
    capacity: usize,
    count: usize,
    len: usize,
    dimension: usize,
    /// The Lanczos matrix of the gradients, until the basis has shrunk.
    steps: Option<Tridiagonal>,
    iteration_work: f64,
}

impl<V: Vector + ?Sized> Basis<V> {
    /// A basis of at most `dimension` vectors that begins with `first`, if the limits make one worthwhile.
    pub fn new(
        first: &Pair<V>,
        length: f64,
        dimension: usize,
        limits: BasisLimits,
    ) -> Result<Option<Self>> {
        let len = first.dual.len().max(1);
        let arrays = 1 + usize::from(first.is_paired());
        let affordable = 4.0 * limits.iteration_work / (2 * len) as f64;
        let capacity =
            (limits.bytes / size_of::<V::Scalar>() / arrays / len).min(affordable as usize);
        let too_dear = ((2 * FLAT_AFTER + BASIS_WRITING) * len) as f64
            > BASIS_FREE_SHARE * limits.iteration_work;
        if capacity < FEWEST || dimension == 0 || too_dear {
            return Ok(None);
        }
        let capacity = capacity.min(dimension);
        let rows = match first.dual.as_host() {
            Some(_) => {
                Some(Box::new(HostRows::new(capacity, len, first.is_paired())?) as Box<dyn Rows<V>>)
            }
            None => first.dual.rows_like(capacity, first.is_paired())?,
        };
        let Some(rows) = rows else { return Ok(None) };
        let steps = Some(Tridiagonal::default());
        let mut basis = Self {
            rows,
            capacity,
            count: 0,
            len,
            dimension,
            steps,
            iteration_work: limits.iteration_work,
        };
        basis.push(first, length).map(|()| Some(basis))
    }

    /// Whether it holds every gradient so far.
    pub fn is_whole(&self) -> bool {
        self.steps.is_some()
    }

    /// Records a step of CG length `gamma` and gradient ratio `delta`.
    pub fn record(&mut self, gamma: f64, delta: f64) {
        self.steps
            .iter_mut()
            .for_each(|steps| steps.push_step(gamma, delta));
    }

    /// Adds the next vector, or shrinks. The spectrum has fallen by `decay`. Successive vectors
    /// `alternate` in sign from Lanczos's if they are CG's. Returns whether the basis is still of use.
    pub fn offer(
        &mut self,
        vector: &Pair<V>,
        length: f64,
        decay: f64,
        alternate: bool,
    ) -> Result<bool> {
        if length == 0.0 {
            return Ok(false);
        } else if self.is_whole() && self.has_room(decay) {
            self.push(vector, length)?;
        } else if let Some(steps) = self.steps.take() {
            self.shrink(&steps, if alternate { -1.0 } else { 1.0 })?;
        }
        Ok(self.count > 0)
    }

    fn has_room(&self, decay: f64) -> bool {
        let share = BASIS_FREE_SHARE + BASIS_SHARE_PER_DECAY * (decay.ln() - 1.0).max(0.0);
        let is_flat =
            self.count >= FLAT_AFTER && decay < FLAT_BELOW && self.iteration_work.is_finite();
        let cost = ((2 * self.count + BASIS_WRITING) * self.len) as f64;
        self.count < self.capacity && !is_flat && cost <= share * self.iteration_work
    }

    fn push(&mut self, gradient: &Pair<V>, length: f64) -> Result {
        self.rows
            .set(self.count, 1.0 / length, &gradient.dual, gradient.primal())?;
        self.count += 1;
        Ok(())
    }

    /// Replaces the gradients by the Ritz vectors that have converged.
    fn shrink(&mut self, steps: &Tridiagonal, sign: f64) -> Result {
        // A basis that spans the whole space leaves nothing but rounding to iterate on.
        let order = if self.count < self.dimension {
            steps.diagonal.len().min(MOST_EXAMINED)
        } else {
            0
        };
        self.count = 0;
        let entry = |i: usize, j: usize| match i.abs_diff(j) {
            0 => steps.diagonal[i],
            1 => sign * steps.beside[i.min(j)],
            _ => 0.0,
        };
        let eigen = (order >= FEWEST)
            .then(|| Mat::from_fn(order, order, entry).self_adjoint_eigen(Side::Lower));
        let Some(Ok(eigen)) = eigen else {
            return Ok(());
        };
        let most = FOUND_WITHIN * epsilon::<V>() * steps.size() / steps.beside[order - 1];
        let found: Vec<usize> = (0..order)
            .filter(|&k| eigen.U()[(order - 1, k)].abs() <= most)
            .collect();
        let mixing = Mat::from_fn(order, found.len(), |i, k| eigen.U()[(i, found[k])]);
        self.count = found.len();
        if found.is_empty() {
            Ok(())
        } else {
            self.rows.mix(mixing.as_ref())
        }
    }

    /// Removes from `dual` what rounding has left in it of the basis. Returns the length of that.
    pub fn orthogonalise(&mut self, dual: &mut V) -> Result<Sum> {
        self.rows.project_out(self.count, dual)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vector::norm;

    const LEN: usize = 64;

    fn pair(dual: &[f64]) -> Pair<[f64]> {
        let mut pair = Pair::zeros(dual, LEN, false).unwrap();
        pair.dual.copy_from_slice(dual);
        pair
    }

    fn begin(first: &[f64], capacity: usize) -> Option<Basis<[f64]>> {
        let limits = BasisLimits {
            bytes: 8 * LEN * capacity,
            iteration_work: f64::INFINITY,
        };
        Basis::new(&pair(first), norm(first).unwrap(), LEN, limits).unwrap()
    }

    fn unit(k: usize) -> Vec<f64> {
        (0..LEN).map(|j| f64::from(j == k)).collect()
    }

    #[test]
    fn a_whole_basis_removes_its_span_and_nothing_else() {
        assert!(begin(&unit(0), FEWEST - 1).is_none());
        let mut basis = begin(&unit(0), FEWEST).unwrap();
        assert!(basis.offer(&pair(&unit(2)), 1.0, 1.0, true).unwrap());

        let mut vector = vec![0.0; LEN];
        vector[..3].copy_from_slice(&[3.0, 7.0, 4.0]);
        assert_eq!(
            basis
                .orthogonalise(&mut vector[..])
                .and_then(Sum::get)
                .unwrap(),
            5.0
        );
        assert_eq!(vector[..3], [0.0, 7.0, 0.0]);
    }

    #[test]
    fn a_full_basis_shrinks_to_the_eigenvectors_that_cg_has_found() {
        // Two eigenvalues stand far above a cluster, so only theirs converge in 12 steps.
        let mut spectrum: Vec<f64> = (0..LEN).map(|k| 1.0 + k as f64).collect();
        spectrum[..2].copy_from_slice(&[1e5, 1e4]);
        let mut gradient = vec![1.0; LEN];
        let mut direction = gradient.clone();
        let mut basis = begin(&gradient, 12).unwrap();
        while basis.is_whole() {
            let before = norm(&gradient[..]).unwrap().powi(2);
            let image: Vec<f64> = direction
                .iter()
                .zip(&spectrum)
                .map(|(p, h)| p * h)
                .collect();
            let gamma = before
                / direction
                    .iter()
                    .zip(&image)
                    .map(|(p, q)| p * q)
                    .sum::<f64>();
            gradient.axpby(-gamma, &image, 1.0);
            basis.orthogonalise(&mut gradient[..]).unwrap();
            let length = norm(&gradient[..]).unwrap();
            let delta = length * length / before;
            direction.axpby(1.0, &gradient, delta);
            basis.record(gamma, delta);
            assert!(basis.offer(&pair(&gradient), length, 1e5, true).unwrap());
        }
        for k in 0..LEN {
            let removed = basis
                .orthogonalise(&mut unit(k)[..])
                .and_then(Sum::get)
                .unwrap();
            assert!((removed - f64::from(k < 2)).abs() < 1e-9, "{k}: {removed}");
        }
    }
}
