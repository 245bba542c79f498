//! The products of a stored matrix, from those of its format.

use faer::{Mat, MatRef};

use super::lanes::{FEWEST_TO_SHARE, Interleaved, most_lanes};
use super::threads::{PerRow, Task, over_rows};
use super::{DenseRows, Form, RowKernel, Threaded, squares};
use crate::Result;
use crate::error::ensure_len;
use crate::operator::{Call, DenseMatrix, Fused, RowSum, StoredMatrix};
use crate::vector::{PerEntry, Real, compiled};

impl<T: Real> Threaded<'_, T> {
    fn serve(&self, call: Call<'_, '_, [T]>) -> Result {
        match call {
            Call::Apply(x, y) => self.apply(x, y),
            Call::Transpose(y, x) => self.apply_transpose(y, x),
            Call::Fused(step) => self.apply_fused(step),
            Call::Block(xs, ys) => self.apply_block(xs, ys),
            Call::TransposeBlock(ys, xs) => self.apply_transpose_block(ys, xs),
            Call::FusedBlock(steps) => self.apply_fused_block(steps),
        }
    }

    pub fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.kernel.shape().ensure_fits(x, y)?;
        self.run(y, &mut [], &|rows, y, _| {
            self.kernel.gather(rows.start, x, T::zero(), y)
        })
    }

    pub fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.kernel.shape().ensure_fits(x, y)?;
        self.run((), x, &|rows, (), sum| {
            self.kernel.scatter(rows.start, &y[rows], sum)
        })
    }

    pub fn apply_fused(&self, step: Fused<'_, [T]>) -> Result {
        step.ensure_fits(self.kernel.shape())?;
        let Fused {
            v,
            alpha,
            u,
            weights,
            z,
            scratch,
        } = step;
        self.run((u, scratch), z, &|rows, (u, scratch), z| {
            let weights = weights.map(|weights| &weights[rows.clone()]);
            self.kernel.fused(
                rows.start,
                Fused {
                    v,
                    alpha,
                    u,
                    weights,
                    z,
                    scratch,
                },
            );
        })
    }

    pub fn apply_block(&self, xs: &[&[T]], ys: &mut [&mut [T]]) -> Result {
        ensure_len("the block of outputs", ys.len(), xs.len(), "inputs")?;
        xs.iter()
            .zip(ys.iter())
            .try_for_each(|(x, y)| self.kernel.shape().ensure_fits(*x, y))?;
        let most = most_lanes(self.kernel);
        xs.chunks(most)
            .zip(ys.chunks_mut(most))
            .try_for_each(|(xs, ys)| {
                if xs.len() < FEWEST_TO_SHARE {
                    return xs.iter().zip(ys).try_for_each(|(x, y)| self.apply(x, y));
                }
                let ys: Vec<&mut [T]> = ys.iter_mut().map(|y| &mut **y).collect();
                self.in_lanes(xs, ys, &mut [], &|_, within, ys, tile: &mut Interleaved| {
                    for (k, y) in ys.iter_mut().enumerate() {
                        tile.lane(k)
                            .zip(&mut y[within.clone()])
                            .for_each(|(product, y)| *y = T::of(*product));
                    }
                })
            })
    }

    pub fn apply_transpose_block(&self, ys: &[&[T]], xs: &mut [&mut [T]]) -> Result {
        ensure_len("the block of outputs", xs.len(), ys.len(), "inputs")?;
        ys.iter()
            .zip(xs.iter())
            .try_for_each(|(y, x)| self.kernel.shape().ensure_fits(&**x, y))?;
        let most = most_lanes(self.kernel);
        ys.chunks(most)
            .zip(xs.chunks_mut(most))
            .try_for_each(|(ys, xs)| {
                if ys.len() < FEWEST_TO_SHARE {
                    return ys
                        .iter()
                        .zip(xs)
                        .try_for_each(|(y, x)| self.apply_transpose(y, x));
                }
                self.in_lanes(&[], (), xs, &|rows, _, (), tile: &mut Interleaved| {
                    for (k, y) in ys.iter().enumerate() {
                        tile.lane(k)
                            .zip(&y[rows.clone()])
                            .for_each(|(entry, y)| *entry = y.as_f64());
                    }
                })
            })
    }

    pub fn apply_fused_block(&self, steps: &mut [Fused<'_, [T]>]) -> Result {
        steps
            .iter()
            .try_for_each(|step| step.ensure_fits(self.kernel.shape()))?;
        steps
            .chunks_mut(most_lanes(self.kernel))
            .try_for_each(|steps| {
                if steps.len() < FEWEST_TO_SHARE {
                    return steps
                        .iter_mut()
                        .try_for_each(|step| self.apply_fused(step.again()));
                }
                let (vs, terms): (Vec<_>, Vec<_>) = steps
                    .iter()
                    .map(|step| (step.v, (step.alpha, step.weights)))
                    .unzip();
                let (us, mut zs): (Vec<_>, Vec<_>) = steps
                    .iter_mut()
                    .map(|step| (&mut *step.u, &mut *step.z))
                    .unzip();
                self.in_lanes(
                    &vs,
                    us,
                    &mut zs,
                    &|rows, within, us, tile: &mut Interleaved| {
                        for (k, (u, &(alpha, weights))) in us.iter_mut().zip(&terms).enumerate() {
                            for ((entry, u), row) in
                                tile.lane(k).zip(&mut u[within.clone()]).zip(rows.clone())
                            {
                                *u = T::of(super::blend(*entry, -alpha, u.as_f64()));
                                *entry = u.as_f64()
                                    * weights.map_or(1.0, |weights| weights[row].as_f64());
                            }
                        }
                    },
                )
            })
    }

    fn run<O: PerRow>(&self, outputs: O, sum: &mut [T], task: Task<'_, O, T>) -> Result {
        over_rows(self.kernel, outputs, (sum, self.accumulators), task)
    }
}

/// A matrix that lends its format. All that a stored matrix can do follows from that.
pub(crate) trait OnThreads: Sync {
    type Scalar: Real;

    fn on_threads<R>(&self, work: impl FnOnce(Threaded<'_, Self::Scalar>) -> R) -> R;

    fn around(&self, call: Call<'_, '_, [Self::Scalar]>) -> Result {
        self.on_threads(|matrix| serve(&matrix, call))
    }
}

fn serve<T: Real>(matrix: &Threaded<'_, T>, call: Call<'_, '_, [T]>) -> Result {
    compiled!([T]: fn(&Threaded<'_, T>, Call<'_, '_, [T]>) -> Result = |matrix, call| matrix.serve(call))(
        matrix, call,
    )
}

impl<T: Real, M: OnThreads<Scalar = T>> StoredMatrix<T> for M {
    fn bytes(&self) -> f64 {
        self.on_threads(|matrix| {
            matrix.kernel.entry_bytes() as f64 * matrix.kernel.entry_count() as f64
        })
    }

    fn work_per_product(&self) -> f64 {
        self.on_threads(|matrix| {
            matrix.kernel.entry_cost() as f64 * matrix.kernel.entry_count() as f64
        })
    }

    fn weighted_column_squares(&self, weights: Option<&[T]>) -> Result<Vec<f64>> {
        let sum = compiled!([T]: fn(&dyn RowKernel<T>, Option<&[T]>) -> Result<Vec<f64>> = squares::of_columns);
        self.on_threads(|matrix| sum(matrix.kernel, weights))
    }

    fn dense(&self) -> Option<&dyn DenseMatrix<T>> {
        self.on_threads(|matrix| matches!(matrix.kernel.form(), Form::Dense(_)))
            .then_some(self)
    }
}

/// Only `StoredMatrix::dense` gives a matrix out as a dense one, once it has seen its form.
fn on_dense_rows<T: Real, R>(
    matrix: &impl OnThreads<Scalar = T>,
    work: impl FnOnce(&dyn DenseRows<T>) -> R,
) -> R {
    matrix.on_threads(|matrix| match matrix.kernel.form() {
        Form::Dense(rows) => work(rows),
        Form::Sparse(_) => unreachable!("a sparse matrix was given out as a dense one"),
    })
}

impl<T: Real, M: OnThreads<Scalar = T>> DenseMatrix<T> for M {
    fn width(&self) -> usize {
        self.on_threads(|matrix| matrix.kernel.shape().cols)
    }

    fn gram(&self, weights: Option<&[T]>) -> Result<Mat<f64>> {
        let gram =
            compiled!([T]: fn(&dyn DenseRows<T>, Option<&[T]>) -> Result<Mat<f64>> = squares::gram);
        on_dense_rows(self, |rows| gram(rows, weights))
    }

    fn outer_gram(&self, scales: Option<&PerEntry<T>>) -> Result<Mat<f64>> {
        let gram = compiled!([T]: fn(&dyn DenseRows<T>, Option<&PerEntry<T>>) -> Mat<f64> = squares::outer_gram);
        Ok(on_dense_rows(self, |rows| gram(rows, scales)))
    }

    fn row_squares_times(&self, upper: Option<MatRef<'_, f64>>) -> Result<Vec<f64>> {
        let sum = compiled!([T]: fn(&dyn DenseRows<T>, Option<MatRef<'_, f64>>) -> Result<Vec<f64>> = squares::of_rows);
        on_dense_rows(self, |rows| sum(rows, upper))
    }

    fn combine_rows(&self, sums: &mut [RowSum<'_, T>]) {
        on_dense_rows(self, |rows| rows.combine(sums));
    }
}

/// The products and the structure of `LinearOperator<[T]>`, for a type that is [`OnThreads`].
macro_rules! threaded_products {
    () => {
        $crate::operator::products_by_call!([T]);

        fn structure(&self) -> $crate::operator::Structure<'_, [T]> {
            $crate::operator::Structure::Stored(self)
        }
    };
}
pub(in crate::matrix) use threaded_products;
