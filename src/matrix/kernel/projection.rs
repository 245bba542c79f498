//! The projection that keeps a Krylov basis orthogonal, on the kernels of dense rows.

use super::Threaded;
use super::lines::ByRows;
use crate::Result;
use crate::operator::Shape;
use crate::vector::{Pool, Real, Vector};

/// x ← x − Bᵀ·A·x, for two matrices of this `shape` that are stored by rows. A·x is left in `along`.
pub(crate) fn project_out<T: Real>(
    shape: Shape,
    [a, b]: [&[T]; 2],
    along: &mut [T],
    x: &mut [T],
    accumulators: &Pool<[T]>,
) -> Result {
    Threaded {
        kernel: &ByRows { shape, values: a },
        accumulators,
    }
    .apply(x, along)?;
    accumulators.with(&[], x.len(), |projection| {
        Threaded {
            kernel: &ByRows { shape, values: b },
            accumulators,
        }
        .apply_transpose(along, projection)?;
        x.axpby(-1.0, projection, 1.0);
        Ok(())
    })
}
