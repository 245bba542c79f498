//! H as a sparse matrix, for a sparse B whose columns meet few others.

use super::Hessian;
use crate::Result;
use crate::costs::{SPARSE_BYTES_PER_ENTRY, SPARSE_PAIR};
use crate::direct::{Precision, Upper};
use crate::krylov::Penalty;
use crate::operator::{Entries, Terms, is_dense};
use crate::vector::{Real, Vector};

/// H = KᵀK + Q, where K is B above any regulariser. `None` unless all of these have entries, the
/// noise is independent, and it takes at most `most_work` and `most_bytes`.
pub(crate) fn sparse_matrix<S: Precision, V: Vector + ?Sized>(
    hessian: &Hessian<'_, V>,
    most_work: f64,
    most_bytes: f64,
) -> Result<Option<Upper<S>>> {
    let order = hessian.order();
    let Some((stored, factor)) = sparse_parts(hessian).filter(|_| hessian.has_diagonal_weighting())
    else {
        return Ok(None);
    };
    let weights = hessian.weights()?;
    let (regulariser, added) = match hessian.operators.penalty() {
        Penalty::Regulariser(l) => match l.entries() {
            Some(entries) => (
                Some((entries, l.shape().rows)),
                Terms::collect(order, |_| {}),
            ),
            None => return Ok(None),
        },
        Penalty::Precision(q) => match q.entries() {
            Some(entries) => (None, Terms::new(entries, order)),
            None => return Ok(None),
        },
        _ => (
            None,
            Terms::collect(order, |add| {
                hessian.operators.penalised().for_each(|j| add(j, j, 1.0))
            }),
        ),
    };
    let cells = hessian.forward.shape().cols;
    let spreading = factor.map_or(1.0, |factor| factor.stored() as f64 / cells.max(1) as f64);
    let entries =
        spreading * stored.stored() as f64 + regulariser.map_or(0, |(l, _)| l.stored()) as f64;
    if SPARSE_BYTES_PER_ENTRY * entries > most_bytes || SPARSE_PAIR * entries > most_work {
        return Ok(None);
    }

    let observations = hessian.forward.shape().rows;
    let factor = factor.map(|factor| Terms::<f64>::new(factor, cells));
    let columns = Terms::<f64>::collect(order, |add| {
        stored.for_each(0..observations, &mut |i, j, value| {
            let weighted = value
                * weights
                    .as_ref()
                    .map_or(1.0, |weights| weights[i].as_f64().sqrt());
            match &factor {
                None => add(j, i, weighted * hessian.column_scale(j)),
                Some(factor) => factor
                    .of_row(j)
                    .iter()
                    .for_each(|&(k, a)| add(k, i, weighted * a * hessian.scale)),
            }
        });
        if let Some((l, rows)) = regulariser {
            l.for_each(0..rows, &mut |i, j, value| add(j, observations + i, value));
        }
    });
    let rows = columns.transposed(observations + regulariser.map_or(0, |(_, rows)| rows));
    let pairs: f64 = (0..rows.rows())
        .map(|i| (rows.of_row(i).len() as f64).powi(2) / 2.0)
        .sum();
    if SPARSE_PAIR * pairs > most_work {
        return Ok(None);
    }
    Ok(Upper::normal(&rows, &columns, &added, most_bytes))
}

/// B's entries, but for the scales of its columns; or those of G and of a sparse factor A.
fn sparse_parts<'a, V: Vector + ?Sized>(
    hessian: &Hessian<'a, V>,
) -> Option<(&'a dyn Entries, Option<&'a dyn Entries>)> {
    if let Some(entries) = hessian.operators.stored.entries() {
        return Some((entries, None));
    }
    let factor = hessian
        .operators
        .factor
        .as_ref()
        .filter(|factor| !is_dense(*factor))?;
    Some((hessian.forward.entries()?, Some(factor.entries()?)))
}
