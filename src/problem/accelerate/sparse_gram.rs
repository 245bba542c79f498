//! H as a sparse matrix, for a sparse B whose columns meet few others.

use super::Hessian;
use crate::Result;
use crate::direct::{Precision, Upper};
use crate::krylov::Penalty;
use crate::operator::kernel::is_dense;
use crate::operator::{Entries, Terms};
use crate::vector::{Real, Vector};

/// The cost of one product of two entries, in entries read. It covers their ordering too.
pub(super) const COST_PER_PAIR: f64 = 40.0;
/// An entry of K is held by rows and by columns.
pub(super) const BYTES_PER_ENTRY: f64 = 32.0;

impl<V: Vector + ?Sized> Hessian<'_, V> {
    /// H = KᵀK + Q, where K is B above any regulariser. `None` unless all of these have entries, the
    /// noise is independent, and it takes at most `most_work` and `most_bytes`.
    pub fn sparse<S: Precision>(&self, most_work: f64, most_bytes: f64) -> Result<Option<Upper<S>>> {
        let order = self.order();
        let (Some(weights), Some((stored, factor))) = (self.diagonal_weights()?, self.sparse_parts()) else {
            return Ok(None);
        };
        let (regulariser, added) = match self.mapping.penalty() {
            Penalty::Regulariser(l) => match l.entries() {
                Some(entries) => (Some((entries, l.shape().rows)), Terms::collect(order, |_| {})),
                None => return Ok(None),
            },
            Penalty::Precision(q) => match q.entries() {
                Some(entries) => (None, Terms::new(entries, order)),
                None => return Ok(None),
            },
            _ => (None, Terms::collect(order, |add| self.mapping.penalised().for_each(|j| add(j, j, 1.0)))),
        };
        let cells = self.forward.shape().cols;
        let spreading = factor.map_or(1.0, |factor| factor.stored() as f64 / cells.max(1) as f64);
        let entries = spreading * stored.stored() as f64 + regulariser.map_or(0, |(l, _)| l.stored()) as f64;
        if BYTES_PER_ENTRY * entries > most_bytes || COST_PER_PAIR * entries > most_work {
            return Ok(None);
        }

        let observations = self.forward.shape().rows;
        let factor = factor.map(|factor| Terms::<f64>::new(factor, cells));
        let columns = Terms::<f64>::collect(order, |add| {
            stored.for_each(0..observations, &mut |i, j, value| {
                let weighted = value * weights.map_or(1.0, |weights| weights[i].as_f64().sqrt());
                match &factor {
                    None => add(j, i, weighted * self.column_scale(j)),
                    Some(factor) => factor.of_row(j).iter().for_each(|&(k, a)| add(k, i, weighted * a * self.scale)),
                }
            });
            if let Some((l, rows)) = regulariser {
                l.for_each(0..rows, &mut |i, j, value| add(j, observations + i, value));
            }
        });
        let rows = columns.transposed(observations + regulariser.map_or(0, |(_, rows)| rows));
        let pairs: f64 = (0..rows.rows()).map(|i| (rows.of_row(i).len() as f64).powi(2) / 2.0).sum();
        if COST_PER_PAIR * pairs > most_work {
            return Ok(None);
        }
        Ok(Upper::normal(&rows, &columns, &added, most_bytes))
    }

    /// B's entries, but for the scales of its columns; or those of G and of a sparse factor A.
    fn sparse_parts(&self) -> Option<(&dyn Entries, Option<&dyn Entries>)> {
        if let Some(entries) = self.mapping.parts.0.entries() {
            return Some((entries, None));
        }
        let factor = self.mapping.factor.as_ref().filter(|factor| !is_dense(*factor))?;
        Some((self.forward.entries()?, Some(factor.entries()?)))
    }
}
