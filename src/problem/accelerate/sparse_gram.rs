//! The sparse Cholesky factor of H, for a sparse B whose columns meet few others.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{LltRef, SymbolicCholesky, SymmetricOrdering, factorize_symbolic_cholesky};
use faer::sparse::{SparseColMat, SymbolicSparseColMat};
use faer::{Conj, MatMut, Par, Side};

use super::{GRAM_TOLERANCE, Hessian};
use crate::Result;
use crate::operator::kernel::parallelism;
use crate::operator::{Entries, Terms};
use crate::vector::{Real, Vector};

/// The cost of one product of two entries, in entries read. It covers their ordering too.
pub(super) const COST_PER_PAIR: f64 = 40.0;

/// H, and the pattern of its factor.
pub(super) struct Analysed {
    upper: SparseColMat<usize, f64>,
    symbolic: SymbolicCholesky<usize>,
    largest: f64,
}

pub(super) struct SparseGram {
    symbolic: SymbolicCholesky<usize>,
    values: Vec<f64>,
    pub largest: f64,
}

impl Analysed {
    /// `None` if H would cost more than `most_work` or `most_bytes`, or is too ill-conditioned to form.
    pub fn new<V: Vector + ?Sized>(
        hessian: &Hessian<'_, V>,
        entries: &dyn Entries,
        most_work: f64,
        most_bytes: f64,
    ) -> Result<Option<Self>> {
        let Some(weights) = hessian.diagonal_weights()? else { return Ok(None) };
        let (order, count) = (hessian.order(), hessian.mapping.local.shape().rows);
        let whitened = |i: usize, j: usize, value: f64| {
            value * hessian.column_scale(j) * weights.map_or(1.0, |weights| weights[i].as_f64().sqrt())
        };
        let columns = Terms::<f64>::collect(order, |add| {
            entries.for_each(0..count, &mut |i, j, value| add(j, i, whitened(i, j, value)))
        });
        let rows = columns.transposed(count);
        let pairs: f64 = (0..count).map(|i| (rows.of_row(i).len() as f64).powi(2) / 2.0).sum();
        if COST_PER_PAIR * pairs > most_work {
            return Ok(None);
        }

        let (mut starts, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
        let (mut sums, mut last_seen, mut row_sums, mut trace) =
            (vec![0.0; order], vec![usize::MAX; order], vec![0.0; order], 0.0);
        for j in 0..order {
            (sums[j], last_seen[j]) = (1.0, j);
            indices.push(j);
            for &(i, in_column) in columns.of_row(j) {
                for &(k, in_row) in rows.of_row(i).iter().take_while(|term| term.0 <= j) {
                    if std::mem::replace(&mut last_seen[k], j) != j {
                        sums[k] = 0.0;
                        indices.push(k);
                    }
                    sums[k] += in_column * in_row;
                }
            }
            for &k in &indices[starts[j]..] {
                values.push(sums[k]);
                row_sums[k] += f64::abs(sums[k]);
                row_sums[j] += if k < j { f64::abs(sums[k]) } else { 0.0 };
            }
            trace += sums[j];
            starts.push(indices.len());
            if 48.0 * indices.len() as f64 > most_bytes {
                return Ok(None);
            }
        }
        let largest = row_sums.into_iter().fold(1.0, f64::max).min(trace);
        // Rounding grows with the length of a row of the factor, which is about the root of the order.
        if !(..=GRAM_TOLERANCE).contains(&(f64::EPSILON * trace.min(largest * (order as f64).sqrt()))) {
            return Ok(None);
        }
        let upper =
            SparseColMat::new(SymbolicSparseColMat::new_unsorted_checked(order, order, starts, None, indices), values);
        let symbolic =
            factorize_symbolic_cholesky(upper.symbolic(), Side::Upper, SymmetricOrdering::Amd, Default::default());
        let fits = |symbolic: &SymbolicCholesky<usize>| 16.0 * symbolic.len_val() as f64 <= most_bytes;
        Ok(symbolic.ok().filter(fits).map(|symbolic| Self { upper, symbolic, largest }))
    }

    /// About the multiply-adds of the factorisation.
    pub fn work(&self) -> f64 {
        (self.symbolic.len_val() as f64).powi(2) / self.symbolic.nrows().max(1) as f64
    }

    pub fn factor(self) -> Option<SparseGram> {
        let (threads, Self { upper, symbolic, largest }) = (parallelism(self.work() / 20.0), self);
        let mut values = vec![0.0; symbolic.len_val()];
        let mut memory = MemBuffer::new(symbolic.factorize_numeric_llt_scratch::<f64>(threads, Default::default()));
        let stack = MemStack::new(&mut memory);
        symbolic
            .factorize_numeric_llt(
                &mut values,
                upper.as_ref(),
                Side::Upper,
                Default::default(),
                threads,
                stack,
                Default::default(),
            )
            .ok()?;
        Some(SparseGram { symbolic, values, largest })
    }
}

impl SparseGram {
    /// X ← H⁻¹·X.
    pub fn solve(&self, x: MatMut<'_, f64>) {
        let mut memory = MemBuffer::new(self.symbolic.solve_in_place_scratch::<f64>(x.ncols(), Par::Seq));
        LltRef::new(&self.symbolic, &self.values).solve_in_place_with_conj(
            Conj::No,
            x,
            Par::Seq,
            MemStack::new(&mut memory),
        );
    }
}
