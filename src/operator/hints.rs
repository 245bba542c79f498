//! What the library can learn of any operator without a product: from its structure, and from its hints.

use super::entries::for_valid_entries;
use super::{Entries, LinearOperator, Multiple, Pointwise, StoredMatrix, Structure, Terms};
use crate::Result;
use crate::vector::Vector;

/// A stored matrix's own squares may leave the range of `f64` behind a larger factor than 2 to this power.
const WIDEST_SCALE: f64 = 100.0;

/// The stored matrix that `operator` is a multiple of, with the factor.
pub(crate) fn stored_of<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
) -> Option<(f64, &dyn StoredMatrix<V::Scalar>)> {
    match operator.structure() {
        Structure::Stored(matrix) => Some((1.0, matrix)),
        Structure::Wraps(inner) | Structure::Inexact(inner, _) => stored_of(inner),
        Structure::Scaled(factor, inner) => {
            stored_of(inner).map(|(scale, matrix)| (factor * scale, matrix))
        }
        Structure::Opaque(_) | Structure::Library | Structure::Field(_) | Structure::Parts(_) => {
            None
        }
    }
}

/// The field's covariance that `operator` is a multiple of, with the factor.
pub(crate) fn pointwise_of<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
) -> Option<(f64, &dyn Pointwise)> {
    match operator.structure().unwrapped() {
        Structure::Field(field) => Some((1.0, field)),
        Structure::Scaled(factor, inner) => {
            pointwise_of(inner).map(|(scale, field)| (factor * scale, field))
        }
        _ => None,
    }
}

/// The dense matrix or ensemble that `operator` is a multiple of.
pub(crate) fn dense_of<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
) -> Option<Multiple<'_, V::Scalar>> {
    let (scale, stored) = stored_of(operator)?;
    let matrix = stored.dense()?;
    (scale.abs().log2().abs() < WIDEST_SCALE).then_some(Multiple { scale, matrix })
}

pub(crate) fn is_dense<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> bool {
    dense_of(operator).is_some()
}

/// The cost of one product, in dense entries read: stated, counted, or summed over the parts.
pub(crate) fn work_of<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> f64 {
    if let Some(stated) = operator
        .work()
        .filter(|work| work.is_finite() && *work >= 0.0)
    {
        return stated;
    }
    match (operator.structure().unwrapped(), operator.entries()) {
        (Structure::Scaled(_, inner), _) => work_of(inner),
        (_, Some(entries)) => entries.stored() as f64,
        (whole @ Structure::Parts(_), None) => whole.parts().map(|(_, part)| work_of(part)).sum(),
        _ => 2.0 * (operator.shape().rows as f64 + operator.shape().cols as f64),
    }
}

/// The memory of the stored matrices in an operator.
pub(crate) fn bytes_of<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> f64 {
    match stored_of(operator) {
        Some((_, matrix)) => matrix.bytes(),
        None => operator
            .structure()
            .parts()
            .map(|(_, part)| bytes_of(part))
            .sum(),
    }
}

/// The operator's entries, if it has any. A user's are first checked to be safe to index with.
pub(crate) fn valid_entries<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
) -> Result<Option<&dyn Entries>> {
    let Some(entries) = operator.entries() else {
        return Ok(None);
    };
    if operator.structure().involves_user() {
        for_valid_entries(
            entries,
            operator.shape(),
            0..operator.shape().rows,
            |_, _, _| {},
        )?;
    }
    Ok(Some(entries))
}

/// The diagonal of a square operator, as it states it or from its entries.
pub(crate) fn diagonal_of<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
) -> Option<Vec<f64>> {
    let rows = operator.shape().rows;
    usable(operator.diagonal(), rows).or_else(|| {
        let entries = operator.entries()?;
        let mut diagonal = vec![0.0; rows];
        entries.for_each(0..rows, &mut |i, j, value| {
            diagonal[i] += if i == j { value } else { 0.0 }
        });
        Some(diagonal)
    })
}

/// The squared length of each row, as the operator states it or from its entries.
pub(crate) fn row_squares_of<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
) -> Option<Vec<f64>> {
    let rows = operator.shape().rows;
    if let Some(stated) = usable(operator.row_squares(), rows) {
        return Some(stated);
    }
    // Entries that repeat a position add up before they are squared.
    let terms = Terms::<f64>::new(operator.entries()?, rows);
    let square = |row: usize| {
        let mut terms = terms.of_row(row).to_vec();
        terms.sort_unstable_by_key(|term| term.0);
        terms
            .chunk_by(|a, b| a.0 == b.0)
            .map(|same| same.iter().map(|term| term.1).sum::<f64>().powi(2))
            .sum()
    };
    Some((0..rows).map(square).collect())
}

/// A stated list, unless it has the wrong length or is not finite.
pub(super) fn usable(stated: Option<Vec<f64>>, len: usize) -> Option<Vec<f64>> {
    stated.filter(|stated| stated.len() == len && stated.iter().all(|value| value.is_finite()))
}
