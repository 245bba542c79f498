//! Sums of squares over a stored matrix A, in one streamed pass and in `f64`.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use super::lanes::tile_height;
use super::threads::{over_rows, parallelism};
use super::{DenseRows, Form, RowKernel};
use crate::Result;
use crate::error::ensure_len;
use crate::operator::Shape;
use crate::vector::parallel::blocks;
use crate::vector::{PerEntry, Pool, Real, zeroed};

/// With more columns, the threads share one Gram matrix.
const OWN_GRAM_UP_TO: usize = 1024;
/// The lines that all threads add to a shared Gram matrix at a time.
const SHARED_DEPTH: usize = 512;

/// The diagonal of AᵀDA.
pub(crate) fn of_columns<T: Real>(
    kernel: &dyn RowKernel<T>,
    weights: Option<&[T]>,
) -> Result<Vec<f64>> {
    weights.map_or(Ok(()), |weights| {
        ensure_len(
            "the weights",
            weights.len(),
            kernel.shape().rows,
            "rows of the operator",
        )
    })?;
    let mut sums = zeroed(kernel.shape().cols)?;
    over_rows(
        kernel,
        (),
        (&mut sums, &Pool::default()),
        &|rows, (), sums| {
            let mut buffer = Vec::new();
            let mut block_weights = Vec::new();
            for block in blocks(rows, kernel.cached_rows()) {
                block_weights.clear();
                block_weights.extend(
                    block
                        .clone()
                        .map(|row| weights.map_or(1.0, |weights| weights[row].as_f64())),
                );
                match kernel.form() {
                    Form::Sparse(sparse) => {
                        sparse.add_column_squares(block.start, &block_weights, sums)
                    }
                    Form::Dense(dense) => {
                        for_entries(
                            dense.tile(block, 0..sums.len(), &mut buffer),
                            |i, j, value| sums[j] += block_weights[i] * value * value,
                        );
                    }
                }
            }
        },
    )?;
    Ok(sums)
}

/// sum ← sum + tileᵀ·D·tile, in its lower triangle, where `weighted(i, x)` is Dᵢᵢ·x. `room` is work space.
fn add_gram(
    sum: MatMut<'_, f64>,
    tile: MatRef<'_, f64>,
    weighted: Option<impl Fn(usize, f64) -> f64>,
    room: &mut Mat<f64>,
    threads: Par,
) {
    let left = weighted.map_or(tile.transpose(), |weighted| {
        room.resize_with(tile.ncols(), tile.nrows(), |_, _| 0.0);
        for_entries(tile, |i, j, value| room[(j, i)] = weighted(i, value));
        Mat::as_ref(room)
    });
    let lower = BlockStructure::TriangularLower;
    let full = BlockStructure::Rectangular;
    matmul(sum, lower, Accum::Add, left, full, tile, full, 1.0, threads);
}

/// The lower triangle of AᵀDA.
pub(crate) fn gram<T: Real>(dense: &dyn DenseRows<T>, weights: Option<&[T]>) -> Result<Mat<f64>> {
    let order = dense.shape().cols;
    let add = |rows, mut sum: MatMut<'_, f64>, height, threads| {
        let mut buffer = Vec::new();
        let mut room = Mat::new();
        for block in blocks(rows, height) {
            let weighted =
                weights.map(|weights| move |i: usize, x| weights[block.start + i].as_f64() * x);
            add_gram(
                sum.as_mut(),
                dense.tile(block, 0..order, &mut buffer),
                weighted,
                &mut room,
                threads,
            );
        }
    };
    if order > OWN_GRAM_UP_TO {
        let mut sum = Mat::zeros(order, order);
        add(
            0..dense.shape().rows,
            sum.as_mut(),
            SHARED_DEPTH,
            Par::rayon(0),
        );
        return Ok(sum);
    }
    let mut sum = zeroed(order * order)?;
    over_rows(dense, (), (&mut sum, &Pool::default()), &|rows, (), sum| {
        add(
            rows,
            MatMut::from_column_major_slice_mut(sum, order, order),
            tile_height(order),
            Par::Seq,
        );
    })?;
    Ok(MatRef::from_column_major_slice(&sum, order, order).to_owned())
}

/// The lower triangle of A·S²·Aᵀ for a diagonal S of `scales`.
pub(crate) fn outer_gram<T: Real>(
    dense: &dyn DenseRows<T>,
    scales: Option<&PerEntry<T>>,
) -> Mat<f64> {
    let Shape { rows, cols } = dense.shape();
    let mut sum = Mat::zeros(rows, rows);
    let mut buffer = Vec::new();
    let mut room = Mat::new();
    for block in blocks(0..cols, SHARED_DEPTH.max((1 << 18) / rows.max(1))) {
        // The square of a scale can underflow where the scaled entry is ordinary.
        let twice = |scale: T, x: f64| scale.as_f64() * (scale.as_f64() * x);
        let weighted = scales.map(|scales| move |j: usize, x| twice(scales.at(block.start + j), x));
        let threads = parallelism((rows * rows) as f64 * block.len() as f64 / 2.0);
        add_gram(
            sum.as_mut(),
            dense.tile(0..rows, block, &mut buffer).transpose(),
            weighted,
            &mut room,
            threads,
        );
    }
    sum
}

/// The squared length of each row of A·`upper`, or of A itself.
pub(crate) fn of_rows<T: Real>(
    dense: &dyn DenseRows<T>,
    upper: Option<MatRef<'_, f64>>,
) -> Result<Vec<f64>> {
    let shape = dense.shape();
    let mut squares = zeroed(shape.rows)?;
    over_rows::<T, f64, _>(
        dense,
        &mut squares[..],
        (&mut [], &Pool::default()),
        &|rows, squares: &mut [f64], _| {
            let mut buffer = Vec::new();
            let mut product = Mat::<f64>::new();
            let height = tile_height(shape.cols);
            for (block, squares) in blocks(rows, height).zip(squares.chunks_mut(height)) {
                let mut tile = dense.tile(block.clone(), 0..shape.cols, &mut buffer);
                if let Some(upper) = upper {
                    product.resize_with(block.len(), shape.cols, |_, _| 0.0);
                    let triangle = BlockStructure::TriangularUpper;
                    let full = BlockStructure::Rectangular;
                    matmul(
                        product.as_mut(),
                        full,
                        Accum::Replace,
                        tile,
                        full,
                        upper,
                        triangle,
                        1.0,
                        Par::Seq,
                    );
                    tile = product.as_ref();
                }
                for_entries(tile, |i, _, value| squares[i] += value * value);
            }
        },
    )?;
    Ok(squares)
}

/// Visits a tile, whose rows or columns are contiguous, in the order of its storage.
#[inline(always)]
fn for_entries(tile: MatRef<'_, f64>, mut visit: impl FnMut(usize, usize, f64)) {
    if let Some(columns) = tile.try_as_col_major() {
        for j in 0..tile.ncols() {
            columns
                .col(j)
                .as_slice()
                .iter()
                .enumerate()
                .for_each(|(i, &value)| visit(i, j, value));
        }
    } else {
        let rows = tile
            .try_as_row_major()
            .expect("a tile is stored by rows or by columns");
        for i in 0..tile.nrows() {
            rows.row(i)
                .as_slice()
                .iter()
                .enumerate()
                .for_each(|(j, &value)| visit(i, j, value));
        }
    }
}
