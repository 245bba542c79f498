//! An operator as a dense matrix, with how far each entry can be trusted.

use faer::Mat;

use crate::Result;
use crate::direct::{Weighted, rounding_magnitudes};
use crate::operator::matrices::times_matrix;
use crate::operator::{LinearOperator, Transpose, to_matrix};
use crate::vector::{Probes, Real, Vector, epsilon};

const PROBES: usize = 2;

/// From the operator's entries, or by products along its shorter side.
pub(super) fn formed<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    like: &V,
) -> Result<Weighted> {
    if operator.entries().is_some() {
        let matrix = to_matrix(operator, like)?;
        return Ok(Weighted {
            magnitudes: rounding_magnitudes::<V::Scalar>(&matrix),
            ..Weighted::plain(matrix)
        });
    }
    let shape = operator.shape();
    let (matrix, magnitudes) = if shape.rows < shape.cols {
        let (matrix, magnitudes) = by_products(&Transpose::new(operator), like)?;
        (
            matrix.transpose().to_owned(),
            magnitudes.transpose().to_owned(),
        )
    } else {
        by_products(operator, like)?
    };
    Ok(Weighted {
        magnitudes: Some(magnitudes),
        ..Weighted::plain(matrix)
    })
}

/// The matrix, and the magnitudes whose rounding its entries hold.
fn by_products<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    like: &V,
) -> Result<(Mat<f64>, Mat<f64>)> {
    let matrix = to_matrix(operator, like)?;
    let (rows, cols) = matrix.shape();
    // Any units for the rows give a limit on the rounding. Columns in large units spoil the first choice.
    let largest: Vec<f64> = matrix.row_iter().map(|row| row.norm_max()).collect();
    let mut balanced = vec![0.0f64; rows];
    for column in matrix.col_iter() {
        let unit = column.norm_max();
        for (most, entry) in balanced.iter_mut().zip(column.iter()) {
            *most = most.max(entry.abs() / unit);
        }
    }
    let by_largest = column_rounding(operator, &matrix, &largest, like)?;
    let by_balanced = column_rounding(operator, &matrix, &balanced, like)?;

    // The factorisation itself allows for 64 roundings of each magnitude.
    let own = (epsilon::<V>() / f64::EPSILON / 16.0).max(1.0);
    let magnitude = |i: usize, j: usize| {
        let rounding = (largest[i] * by_largest[j]).min(balanced[i] * by_balanced[j]);
        (own * matrix[(i, j)].abs()).max(rounding / f64::EPSILON / 4.0)
    };
    let magnitudes = Mat::from_fn(rows, cols, magnitude);
    Ok((matrix, magnitudes))
}

/// The typical rounding error in each column of the operator's `matrix`, in these `row_units`.
///
/// A column can be all rounding, as where a difference cancels a constant. The transposed product
/// rounds in another way, so its disagreement with the columns shows by how much.
fn column_rounding<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    matrix: &Mat<f64>,
    row_units: &[f64],
    like: &V,
) -> Result<Vec<f64>> {
    let rows = matrix.nrows();
    let signs: Vec<f64> = Probes::new().host(rows * PROBES);
    let probe = |i: usize, k: usize| {
        if row_units[i] > 0.0 {
            signs[k * rows + i] / row_units[i]
        } else {
            0.0
        }
    };
    let probes = Mat::from_fn(rows, PROBES, |i, k| V::Scalar::of(probe(i, k)).as_f64());
    let images = times_matrix(&Transpose::new(operator), probes.as_ref(), like)?;
    let gaps = images - matrix.transpose() * &probes;
    let typical = gaps
        .row_iter()
        .map(|gap| gap.norm_max() / (rows as f64).sqrt());
    Ok(typical.collect())
}
