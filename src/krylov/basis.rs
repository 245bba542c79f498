//! Keeps the gradients orthogonal, as exact arithmetic would. Otherwise rounding makes the solver
//! find the largest eigenvalues again and again.

use super::metric::Pair;
use crate::Result;
use crate::operator::Shape;
use crate::operator::kernel::project_out;
use crate::vector::{Pool, Real, Vector, host, host_mut, norm, zeroed};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BasisLimits {
    pub bytes: usize,
    /// What an iteration costs, in entries read. Infinite to keep a basis whatever it costs.
    pub iteration_work: f64,
}

/// The share of an iteration's cost that a basis may always add. Its average is half of that.
const FREE_SHARE: f64 = 0.2;
/// The further share for each e-folding by which the spectrum's unfound part is below its top.
const SHARE_PER_DECAY: f64 = 0.6;
/// Writing a vector to fresh memory takes as long as reading this many.
const WRITING: usize = 12;
/// A spectrum that has fallen by less than this, after this many steps, loses no orthogonality that matters.
const FLAT_BELOW: f64 = 2.0;
const FLAT_AFTER: usize = 4;
/// A basis that cannot hold this many vectors is not begun.
const FEWEST: usize = 8;

/// The gradients so far, at unit length, row after row.
pub(super) struct Basis<T: Real> {
    duals: Vec<T>,
    /// Empty where there is no metric.
    primals: Vec<T>,
    count: usize,
    len: usize,
    coefficients: Vec<T>,
    iteration_work: f64,
    spares: Pool<[T]>,
}

impl<T: Real> Basis<T> {
    /// A basis for at most `dimension` vectors like `first`, if the limits make one worthwhile.
    pub fn new<V: Vector<Scalar = T> + ?Sized>(
        first: &Pair<V>,
        dimension: usize,
        limits: BasisLimits,
    ) -> Result<Option<Self>> {
        let (len, arrays) = (first.dual.len().max(1), 1 + usize::from(first.is_paired()));
        let affordable = 4.0 * limits.iteration_work / (2 * len) as f64;
        let capacity = (limits.bytes / size_of::<T>() / arrays / len).min(affordable as usize);
        let too_dear = ((2 * FLAT_AFTER + WRITING) * len) as f64 > FREE_SHARE * limits.iteration_work;
        if capacity < FEWEST || too_dear || first.dual.as_host().is_none() {
            return Ok(None);
        }
        // Pages are not touched until a vector is written to them.
        let capacity = capacity.min(dimension);
        Ok(Some(Self {
            duals: zeroed(capacity * len)?,
            primals: zeroed((arrays - 1) * capacity * len)?,
            count: 0,
            len,
            coefficients: zeroed(capacity)?,
            iteration_work: limits.iteration_work,
            spares: Pool::default(),
        }))
    }

    /// Whether one more vector fits, and is worth its cost where the spectrum has fallen by `decay`.
    pub fn has_room(&self, decay: f64) -> bool {
        let share = FREE_SHARE + SHARE_PER_DECAY * (decay.ln() - 1.0).max(0.0);
        let is_flat = self.count >= FLAT_AFTER && decay < FLAT_BELOW && self.iteration_work.is_finite();
        let cost = ((2 * self.count + WRITING) * self.len) as f64;
        self.count < self.coefficients.len() && !is_flat && cost <= share * self.iteration_work
    }

    pub fn push<V: Vector<Scalar = T> + ?Sized>(&mut self, gradient: &Pair<V>, length: f64) -> Result {
        let place = self.count * self.len..(self.count + 1) * self.len;
        self.duals[place.clone()].axpby(1.0 / length, host(&*gradient.dual)?, 0.0);
        if gradient.is_paired() {
            self.primals[place].axpby(1.0 / length, host(gradient.primal())?, 0.0);
        }
        self.count += 1;
        Ok(())
    }

    /// Removes from `dual` what rounding has left in it of the earlier gradients. Returns the length of that.
    pub fn orthogonalise<V: Vector<Scalar = T> + ?Sized>(&mut self, dual: &mut V) -> Result<f64> {
        let primals = if self.primals.is_empty() { &self.duals } else { &self.primals };
        let (shape, coefficients) = (Shape::new(self.count, self.len), &mut self.coefficients[..self.count]);
        project_out(shape, [primals, &self.duals], coefficients, host_mut(dual)?, &self.spares)?;
        norm(&*coefficients)
    }
}
