//! The products of a stored matrix, from those of its format.

use super::RowKernel;
use super::lanes::{FEWEST_TO_SHARE, Interleaved, most_lanes};
use super::threads::{PerRow, Task, over_rows};
use crate::Result;
use crate::error::ensure_len;
use crate::operator::Fused;
use crate::vector::{Pool, Real};

/// A format, and the accumulators of its threads: together, an operator.
pub(in crate::operator) struct Threaded<'a, T: Real> {
    pub kernel: &'a dyn RowKernel<T>,
    pub accumulators: &'a Pool<[T]>,
}

impl<T: Real> Threaded<'_, T> {
    pub fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.kernel.shape().ensure_fits(x, y)?;
        self.run(y, &mut [], &|rows, y, _| self.kernel.gather(rows.start, x, T::zero(), y))
    }

    pub fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.kernel.shape().ensure_fits(x, y)?;
        self.run((), x, &|rows, (), sum| self.kernel.scatter(rows.start, &y[rows], sum))
    }

    pub fn apply_fused(&self, step: Fused<'_, [T]>) -> Result {
        step.ensure_fits(self.kernel.shape())?;
        let Fused { v, alpha, u, weights, z, scratch } = step;
        self.run((u, scratch), z, &|rows, (u, scratch), z| {
            let weights = weights.map(|weights| &weights[rows.clone()]);
            self.kernel.fused(rows.start, Fused { v, alpha, u, weights, z, scratch });
        })
    }

    pub fn apply_block(&self, xs: &[&[T]], ys: &mut [&mut [T]]) -> Result {
        ensure_len("the block of outputs", ys.len(), xs.len(), "inputs")?;
        xs.iter().zip(ys.iter()).try_for_each(|(x, y)| self.kernel.shape().ensure_fits(*x, y))?;
        let most = most_lanes(self.kernel);
        xs.chunks(most).zip(ys.chunks_mut(most)).try_for_each(|(xs, ys)| {
            if xs.len() < FEWEST_TO_SHARE {
                return xs.iter().zip(ys).try_for_each(|(x, y)| self.apply(x, y));
            }
            let ys: Vec<&mut [T]> = ys.iter_mut().map(|y| &mut **y).collect();
            self.in_lanes(xs, ys, &mut [], &|_, within, ys, tile: &mut Interleaved| {
                for (k, y) in ys.iter_mut().enumerate() {
                    tile.lane(k).zip(&mut y[within.clone()]).for_each(|(product, y)| *y = T::of(*product));
                }
            })
        })
    }

    pub fn apply_transpose_block(&self, ys: &[&[T]], xs: &mut [&mut [T]]) -> Result {
        ensure_len("the block of outputs", xs.len(), ys.len(), "inputs")?;
        ys.iter().zip(xs.iter()).try_for_each(|(y, x)| self.kernel.shape().ensure_fits(&**x, y))?;
        let most = most_lanes(self.kernel);
        ys.chunks(most).zip(xs.chunks_mut(most)).try_for_each(|(ys, xs)| {
            if ys.len() < FEWEST_TO_SHARE {
                return ys.iter().zip(xs).try_for_each(|(y, x)| self.apply_transpose(y, x));
            }
            self.in_lanes(&[], (), xs, &|rows, _, (), tile: &mut Interleaved| {
                for (k, y) in ys.iter().enumerate() {
                    tile.lane(k).zip(&y[rows.clone()]).for_each(|(entry, y)| *entry = y.as_f64());
                }
            })
        })
    }

    pub fn apply_fused_block(&self, steps: &mut [Fused<'_, [T]>]) -> Result {
        steps.iter().try_for_each(|step| step.ensure_fits(self.kernel.shape()))?;
        steps.chunks_mut(most_lanes(self.kernel)).try_for_each(|steps| {
            if steps.len() < FEWEST_TO_SHARE {
                return steps.iter_mut().try_for_each(|step| self.apply_fused(step.again()));
            }
            let (vs, terms): (Vec<_>, Vec<_>) = steps.iter().map(|step| (step.v, (step.alpha, step.weights))).unzip();
            let (us, mut zs): (Vec<_>, Vec<_>) = steps.iter_mut().map(|step| (&mut *step.u, &mut *step.z)).unzip();
            self.in_lanes(&vs, us, &mut zs, &|rows, within, us, tile: &mut Interleaved| {
                for (k, (u, &(alpha, weights))) in us.iter_mut().zip(&terms).enumerate() {
                    for ((entry, u), row) in tile.lane(k).zip(&mut u[within.clone()]).zip(rows.clone()) {
                        *u = T::of(super::blend(*entry, -alpha, u.as_f64()));
                        *entry = u.as_f64() * weights.map_or(1.0, |weights| weights[row].as_f64());
                    }
                }
            })
        })
    }

    fn run<O: PerRow>(&self, outputs: O, sum: &mut [T], task: Task<'_, O, T>) -> Result {
        over_rows(self.kernel, outputs, (sum, self.accumulators), task)
    }
}

/// The products of `LinearOperator<[T]>`, for a type whose `on_threads` lends a [`Threaded`].
macro_rules! threaded_products {
    () => {
        fn apply(&self, x: &[T], y: &mut [T]) -> Result {
            self.on_threads(|matrix| matrix.apply(x, y))
        }
        fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
            self.on_threads(|matrix| matrix.apply_transpose(y, x))
        }
        fn apply_fused(&self, step: $crate::operator::Fused<'_, [T]>) -> Result {
            self.on_threads(|matrix| matrix.apply_fused(step))
        }
        fn apply_block(&self, xs: &[&[T]], ys: &mut [&mut [T]]) -> Result {
            self.on_threads(|matrix| matrix.apply_block(xs, ys))
        }
        fn apply_transpose_block(&self, ys: &[&[T]], xs: &mut [&mut [T]]) -> Result {
            self.on_threads(|matrix| matrix.apply_transpose_block(ys, xs))
        }
        fn apply_fused_block(&self, steps: &mut [$crate::operator::Fused<'_, [T]>]) -> Result {
            self.on_threads(|matrix| matrix.apply_fused_block(steps))
        }
        fn row_squares(&self) -> Option<Vec<f64>> {
            self.on_threads(|matrix| $crate::operator::kernel::squares::of_rows(matrix.kernel, None)).ok()?
        }
        fn column_squares(&self, weights: Option<&[T]>) -> Result<Option<Vec<f64>>> {
            self.on_threads(|matrix| $crate::operator::kernel::squares::of_columns(matrix.kernel, weights)).map(Some)
        }
        fn lend_kernel(&self, borrower: $crate::operator::kernel::Borrower<'_, T>) {
            self.on_threads(|matrix| (borrower.0)(matrix.kernel))
        }
        fn origin(&self) -> $crate::operator::Origin<'_, [T]> {
            $crate::operator::Origin::Library
        }
    };
}
pub(in crate::operator) use threaded_products;
