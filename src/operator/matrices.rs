//! Operators applied to dense matrices, and turned into them, a block of columns at a time.

use std::ops::Range;

use faer::{Mat, MatRef};

use super::{LinearOperator, Shape};
use crate::Result;
use crate::error::ensure;
use crate::vector::parallel::blocks;
use crate::vector::{Real, Vector, ensure_finite_output, fits_in_memory};

/// A new vector `operator`·x, which must be finite.
pub(crate) fn product<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    x: &V,
) -> Result<V::Owned> {
    let mut y = x.zeros_like(operator.shape().rows)?;
    operator.apply(x, &mut y)?;
    ensure_finite_output("apply", &*y).map(|()| y)
}

/// How many vectors of an operator should share one pass over it, within about 128 MB.
pub(crate) fn block_width(shape: Shape) -> usize {
    ((1 << 24) / shape.rows.max(shape.cols).max(1)).clamp(1, 64)
}

/// The columns of a matrix as vectors that are stored like `like`.
pub(crate) fn upload_columns<V: Vector + ?Sized>(
    matrix: MatRef<'_, f64>,
    like: &V,
) -> Result<Vec<V::Owned>> {
    matrix
        .col_iter()
        .map(|column| like.upload(column.iter().map(|&entry| V::Scalar::of(entry)).collect()))
        .collect()
}

/// A matrix with `rows` rows, from its columns.
pub(crate) fn from_columns<V: Vector + ?Sized>(
    rows: usize,
    columns: Vec<V::Owned>,
) -> Result<Mat<f64>> {
    let mut matrix = zero_matrix(Shape::new(rows, columns.len()))?;
    for (j, column) in columns.into_iter().enumerate() {
        matrix
            .col_as_slice_mut(j)
            .iter_mut()
            .zip(V::into_host(column)?)
            .for_each(|(out, entry)| *out = entry.as_f64());
    }
    Ok(matrix)
}

/// New vectors G·xₖ, in one pass.
pub(crate) fn block_product<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    xs: &[V::Owned],
) -> Result<Vec<V::Owned>> {
    let mut ys = xs
        .iter()
        .map(|x| x.zeros_like(operator.shape().rows))
        .collect::<Result<Vec<_>>>()?;
    let xs: Vec<&V> = xs.iter().map(|x| &**x).collect();
    operator.apply_block(
        &xs,
        &mut ys.iter_mut().map(|y| &mut **y).collect::<Vec<_>>(),
    )?;
    Ok(ys)
}

/// The matrix whose columns in each range, at most `width` wide, `block` supplies.
pub(crate) fn by_blocks(
    shape: Shape,
    width: usize,
    mut block: impl FnMut(Range<usize>) -> Result<Mat<f64>>,
) -> Result<Mat<f64>> {
    let mut matrix = zero_matrix(shape)?;
    for columns in blocks(0..shape.cols, width) {
        matrix
            .subcols_mut(columns.start, columns.len())
            .copy_from(block(columns)?);
    }
    Ok(matrix)
}

/// Some columns of the identity.
pub(crate) fn unit_columns(len: usize, columns: Range<usize>) -> Mat<f64> {
    Mat::from_fn(len, columns.len(), |i, j| f64::from(i == columns.start + j))
}

/// G·X.
pub(crate) fn times_matrix<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    x: MatRef<'_, f64>,
    like: &V,
) -> Result<Mat<f64>> {
    let shape = operator.shape();
    by_blocks(
        Shape::new(shape.rows, x.ncols()),
        block_width(Shape::new(longest_side(operator), 0)),
        |columns| {
            let xs = upload_columns(x.subcols(columns.start, columns.len()), like)?;
            from_columns::<V>(shape.rows, block_product(operator, &xs)?)
        },
    )
}

/// The longest vector that a product with `operator` passes through.
fn longest_side<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> usize {
    let Shape { rows, cols } = operator.shape();
    operator
        .structure()
        .parts()
        .map(|(_, part)| longest_side(part))
        .fold(rows.max(cols), usize::max)
}

/// Zeros, or an error where `Mat::zeros` would abort or the process be killed.
pub(crate) fn zero_matrix(shape: Shape) -> Result<Mat<f64>> {
    let bytes = 8.0 * shape.rows as f64 * shape.cols as f64;
    let mut matrix = Mat::new();
    ensure!(
        fits_in_memory(bytes) && matrix.try_reserve(shape.rows, shape.cols).is_ok(),
        Unsupported,
        "a dense {shape} matrix does not fit in memory; use an iterative method"
    );
    matrix.resize_with(shape.rows, shape.cols, |_, _| 0.0);
    Ok(matrix)
}

/// The operator as a dense matrix, for the direct methods.
pub(crate) fn to_matrix<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    like: &V,
) -> Result<Mat<f64>> {
    let shape = operator.shape();
    let Some(entries) = operator.entries() else {
        return by_blocks(shape, block_width(shape), |columns| {
            times_matrix(operator, unit_columns(shape.cols, columns).as_ref(), like)
        });
    };
    let mut matrix = zero_matrix(shape)?;
    entries.for_each(0..shape.rows, &mut |i, j, value| matrix[(i, j)] += value);
    Ok(matrix)
}

/// diag(`factors`)·`matrix`.
pub(crate) fn scaled_rows(mut matrix: Mat<f64>, factors: &[f64]) -> Mat<f64> {
    (0..matrix.ncols()).for_each(|j| {
        matrix
            .col_as_slice_mut(j)
            .iter_mut()
            .zip(factors)
            .for_each(|(entry, factor)| *entry *= factor)
    });
    matrix
}
