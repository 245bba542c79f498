//! Reorthogonalisation.
//!
//! Problem: rounding makes the gradients lose their orthogonality, and the solver then finds the
//! largest eigenvalues again and again.
//! Method: each gradient is orthogonalised against all before it, while that pays and fits. Then
//! the basis shrinks to the Ritz vectors that have converged, since orthogonality is lost only along those.
//! Paper: Parlett and Scott (1979), "The Lanczos algorithm with selective orthogonalization".

use faer::{Mat, Side};

use super::Tridiagonal;
use super::metric::Pair;
use crate::Result;
use crate::costs::{BASIS_FREE_SHARE, BASIS_SHARE_PER_DECAY, BASIS_WRITING};
use crate::matrix::project_out;
use crate::operator::Shape;
use crate::vector::parallel::blocks;
use crate::vector::{Pool, Real, Vector, host, host_mut, norm, zeroed};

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
pub(super) struct Basis<T: Real> {
    duals: Vec<T>,
    /// Empty where there is no metric.
    primals: Vec<T>,
    count: usize,
    len: usize,
    dimension: usize,
    coefficients: Vec<T>,
    /// The Lanczos matrix of the gradients, until the basis has shrunk.
    steps: Option<Tridiagonal>,
    iteration_work: f64,
    spares: Pool<[T]>,
}

impl<T: Real> Basis<T> {
    /// A basis of at most `dimension` vectors that begins with `first`, if the limits make one worthwhile.
    pub fn new<V: Vector<Scalar = T> + ?Sized>(
        first: &Pair<V>,
        length: f64,
        dimension: usize,
        limits: BasisLimits,
    ) -> Result<Option<Self>> {
        let len = first.dual.len().max(1);
        let arrays = 1 + usize::from(first.is_paired());
        let affordable = 4.0 * limits.iteration_work / (2 * len) as f64;
        let capacity = (limits.bytes / size_of::<T>() / arrays / len).min(affordable as usize);
        let too_dear = ((2 * FLAT_AFTER + BASIS_WRITING) * len) as f64
            > BASIS_FREE_SHARE * limits.iteration_work;
        if capacity < FEWEST || dimension == 0 || too_dear || first.dual.as_host().is_none() {
            return Ok(None);
        }
        // Pages are not touched until a vector is written to them.
        let capacity = capacity.min(dimension);
        let mut basis = Self {
            duals: zeroed(capacity * len)?,
            primals: zeroed((arrays - 1) * capacity * len)?,
            count: 0,
            len,
            dimension,
            coefficients: zeroed(capacity)?,
            steps: Some(Tridiagonal::default()),
            iteration_work: limits.iteration_work,
            spares: Pool::default(),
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
    pub fn offer<V: Vector<Scalar = T> + ?Sized>(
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
            self.shrink(&steps, if alternate { -1.0 } else { 1.0 });
        }
        Ok(self.count > 0)
    }

    fn has_room(&self, decay: f64) -> bool {
        let share = BASIS_FREE_SHARE + BASIS_SHARE_PER_DECAY * (decay.ln() - 1.0).max(0.0);
        let is_flat =
            self.count >= FLAT_AFTER && decay < FLAT_BELOW && self.iteration_work.is_finite();
        let cost = ((2 * self.count + BASIS_WRITING) * self.len) as f64;
        self.count < self.coefficients.len() && !is_flat && cost <= share * self.iteration_work
    }

    fn push<V: Vector<Scalar = T> + ?Sized>(&mut self, gradient: &Pair<V>, length: f64) -> Result {
        let place = self.count * self.len..(self.count + 1) * self.len;
        self.duals[place.clone()].axpby(1.0 / length, host(&*gradient.dual)?, 0.0);
        if gradient.is_paired() {
            self.primals[place].axpby(1.0 / length, host(gradient.primal())?, 0.0);
        }
        self.count += 1;
        Ok(())
    }

    /// Replaces the gradients by the Ritz vectors that have converged.
    fn shrink(&mut self, steps: &Tridiagonal, sign: f64) {
        // A basis that spans the whole space leaves nothing but rounding to iterate on.
        let order = if self.count < self.dimension {
            steps.diagonal.len().min(MOST_EXAMINED)
        } else {
            0
        };
        let len = self.len;
        let entry = |i: usize, j: usize| match i.abs_diff(j) {
            0 => steps.diagonal[i],
            1 => sign * steps.beside[i.min(j)],
            _ => 0.0,
        };
        let eigen = (order >= FEWEST)
            .then(|| Mat::from_fn(order, order, entry).self_adjoint_eigen(Side::Lower));
        let Some(Ok(eigen)) = eigen else {
            return self.count = 0;
        };
        let most = FOUND_WITHIN * T::EPSILON * steps.size() / steps.beside[order - 1];
        let found: Vec<usize> = (0..order)
            .filter(|&k| eigen.U()[(order - 1, k)].abs() <= most)
            .collect();
        let mixing = Mat::from_fn(order, found.len(), |i, k| eigen.U()[(i, found[k])]);
        for rows in [&mut self.duals, &mut self.primals]
            .into_iter()
            .filter(|rows| !rows.is_empty())
        {
            for strip in blocks(0..if found.is_empty() { 0 } else { len }, 512) {
                let mixed = Mat::from_fn(strip.len(), order, |j, i| {
                    rows[i * len + strip.start + j].as_f64()
                }) * &mixing;
                for (k, row) in rows.chunks_mut(len).take(found.len()).enumerate() {
                    row[strip.clone()]
                        .iter_mut()
                        .zip(mixed.col_as_slice(k))
                        .for_each(|(out, &new)| *out = T::of(new));
                }
            }
            rows.truncate(found.len() * len);
            rows.shrink_to_fit();
        }
        self.count = found.len();
    }

    /// Removes from `dual` what rounding has left in it of the basis. Returns the length of that.
    pub fn orthogonalise<V: Vector<Scalar = T> + ?Sized>(&mut self, dual: &mut V) -> Result<f64> {
        let primals = if self.primals.is_empty() {
            &self.duals
        } else {
            &self.primals
        };
        let shape = Shape::new(self.count, self.len);
        let coefficients = &mut self.coefficients[..self.count];
        project_out(
            shape,
            [primals, &self.duals],
            coefficients,
            host_mut(dual)?,
            &self.spares,
        )?;
        norm(&*coefficients)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 64;

    fn pair(dual: &[f64]) -> Pair<[f64]> {
        let mut pair = Pair::zeros(dual, LEN, false).unwrap();
        pair.dual.copy_from_slice(dual);
        pair
    }

    fn begin(first: &[f64], capacity: usize) -> Option<Basis<f64>> {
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
        assert_eq!(basis.orthogonalise(&mut vector[..]).unwrap(), 5.0);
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
            let removed = basis.orthogonalise(&mut unit(k)[..]).unwrap();
            assert!((removed - f64::from(k < 2)).abs() < 1e-9, "{k}: {removed}");
        }
    }
}
