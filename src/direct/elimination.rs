//! Gaussian elimination with complete pivoting, whose rank depends on the units of no row and no column.
//!
//! Each entry carries the magnitude of the largest term that went into it, and is set to zero once
//! it is no more than the rounding of that term. The rank is reached when nothing is left.
//!
//! A row is only ever reduced by heavier ones. So heavy rows that repeat each other leave exact
//! zeros, and light rows keep their say beside them. Reflections would mix the two.

use faer::Mat;
use faer::perm::{swap_cols_idx, swap_rows_idx};
use rayon::prelude::*;

use crate::vector::parallel::vectorised;
use crate::vector::power_of_two_near;

/// A trailing matrix with fewer entries is updated on the calling thread.
const THREADED_FROM: usize = 1 << 16;

/// The U of K = L·U, where L has full column rank and no entry above 1.
pub(super) struct Echelon {
    /// U on scaled columns, in the order of the pivots. It is zero below its diagonal.
    upper: Mat<f64>,
    magnitudes: Mat<f64>,
    columns: Vec<usize>,
    /// A power of two near the largest entry of each column of K.
    pub units: Vec<f64>,
    /// The largest factor by which a pivot is below the terms that made it. It is about the
    /// condition number of K in the best units for its rows and columns.
    pub cancellation: f64,
}

/// L and U for a finite `matrix`, each of whose entries is known to ε times its magnitude.
pub(super) fn eliminate(mut matrix: Mat<f64>, mut magnitudes: Mat<f64>) -> (Mat<f64>, Echelon) {
    let (height, width) = matrix.shape();
    // Each step adds to an entry's rounding, and passes on that of the pivot's row and column.
    let tolerance = f64::EPSILON * (4.0 * height.min(width) as f64).max(64.0);
    let units: Vec<f64> = matrix
        .col_iter()
        .map(|column| power_of_two_near(column.norm_max()))
        .collect();
    for (j, unit) in units.iter().enumerate() {
        for (entry, magnitude) in matrix
            .col_as_slice_mut(j)
            .iter_mut()
            .zip(magnitudes.col_as_slice_mut(j))
        {
            (*entry, *magnitude) = flushed(*entry / unit, *magnitude / unit, tolerance);
        }
    }
    let mut largest: Vec<f64> = matrix.col_iter().map(|column| column.norm_max()).collect();
    let mut rows: Vec<usize> = (0..height).collect();
    let mut columns: Vec<usize> = (0..width).collect();
    let mut cancellation = 1.0f64;
    let mut rank = 0;

    for k in 0..height.min(width) {
        let column = k + place_of_largest(&largest[k..]);
        if largest[column] < f64::MIN_POSITIVE {
            break;
        }
        let row = k + place_of_largest(&matrix.col_as_slice(column)[k..]);
        for array in [&mut matrix, &mut magnitudes] {
            swap_cols_idx(array.as_mut(), k, column);
            swap_rows_idx(array.as_mut(), k, row);
        }
        largest.swap(k, column);
        columns.swap(k, column);
        rows.swap(k, row);

        let pivot = matrix[(k, k)];
        let loss = magnitudes[(k, k)] / pivot.abs();
        let below = &mut matrix.col_as_slice_mut(k)[k + 1..];
        below.iter_mut().for_each(|entry| *entry /= pivot);
        let of_quotient =
            |(multiplier, own): (&f64, &f64)| larger(own / pivot.abs(), multiplier.abs() * loss);
        let step = Step {
            magnitudes: below
                .iter()
                .zip(&magnitudes.col_as_slice(k)[k + 1..])
                .map(of_quotient)
                .collect(),
            multipliers: below.to_vec(),
            tolerance,
        };
        step.update_trailing(&mut matrix, &mut magnitudes, &mut largest[k + 1..]);
        cancellation = cancellation.max(loss);
        rank += 1;
    }

    let trapezoid = |array: &Mat<f64>| {
        Mat::from_fn(rank, width, |k, j| if k <= j { array[(k, j)] } else { 0.0 })
    };
    let echelon = Echelon {
        upper: trapezoid(&matrix),
        magnitudes: trapezoid(&magnitudes),
        columns,
        units,
        cancellation,
    };
    // The magnitudes have served, and their memory takes L.
    let mut lower = magnitudes;
    lower.truncate(height, rank);
    for k in 0..rank {
        for (place, &row) in rows.iter().enumerate() {
            lower[(row, k)] = if place > k {
                matrix[(place, k)]
            } else {
                f64::from(place == k)
            };
        }
    }
    (lower, echelon)
}

/// A well-conditioned basis for the range of a finite `matrix`, whose entries are exact.
pub(crate) fn range_basis(matrix: Mat<f64>) -> Mat<f64> {
    let magnitudes = Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)].abs());
    eliminate(matrix, magnitudes).0
}

impl Echelon {
    pub fn rank(&self) -> usize {
        self.upper.nrows()
    }

    /// The first pivot over the smallest. Beyond `cancellation`, it shows how the rows' weights differ.
    pub fn pivot_ratio(&self) -> f64 {
        let pivots = (0..self.rank()).map(|k| self.upper[(k, k)].abs());
        pivots.fold(1.0, |most, pivot| {
            most.max(self.upper[(0, 0)].abs() / pivot)
        })
    }

    /// The x with U·x = z that is zero outside the pivot columns.
    pub fn back_substitute(&self, mut z: Vec<f64>) -> Vec<f64> {
        let mut x = vec![0.0; self.columns.len()];
        for k in (0..self.rank()).rev() {
            let column = self.upper.col_as_slice(k);
            let entry = z[k] / column[k];
            z[..k]
                .iter_mut()
                .zip(column)
                .for_each(|(z, above)| *z -= entry * above);
            x[self.columns[k]] = entry / self.units[self.columns[k]];
        }
        x
    }

    /// The h for which Uᵀ·h is g in the pivot columns.
    pub fn forward_substitute(&self, g: &[f64]) -> Vec<f64> {
        let mut h = Vec::with_capacity(self.rank());
        for (k, &j) in self.columns[..self.rank()].iter().enumerate() {
            let column = self.upper.col_as_slice(k);
            let known: f64 = column.iter().zip(&h).map(|(above, h)| above * h).sum();
            h.push((g[j] / self.units[j] - known) / column[k]);
        }
        h
    }

    /// The factors of Uᵀ, whose columns span the row space of K in its own units.
    pub fn eliminate_transpose(&self) -> (Mat<f64>, Self) {
        let transposed = |array: &Mat<f64>| {
            let mut matrix = Mat::zeros(self.columns.len(), self.rank());
            for (place, &j) in self.columns.iter().enumerate() {
                (0..self.rank()).for_each(|k| matrix[(j, k)] = array[(k, place)] * self.units[j]);
            }
            matrix
        };
        eliminate(transposed(&self.upper), transposed(&self.magnitudes))
    }
}

/// The multiples of the pivot row that are taken from the rows below it.
struct Step {
    multipliers: Vec<f64>,
    magnitudes: Vec<f64>,
    tolerance: f64,
}

impl Step {
    /// Updates the last columns, one for each of `largest`, which receive the largest entry that is left.
    fn update_trailing(
        &self,
        matrix: &mut Mat<f64>,
        magnitudes: &mut Mat<f64>,
        largest: &mut [f64],
    ) {
        let pivot_row = matrix.nrows() - self.multipliers.len() - 1;
        let first_column = matrix.ncols() - largest.len();
        let [entries, magnitudes] = [matrix, magnitudes].map(|array| {
            let columns = array.get_mut(pivot_row.., first_column..).col_iter_mut();
            columns.filter_map(|column| Some(column.try_as_col_major_mut()?.as_slice_mut()))
        });
        let threaded = self.multipliers.len() * largest.len() >= THREADED_FROM;
        let columns: Vec<_> = entries.zip(magnitudes).zip(largest).collect();
        let update = |((column, magnitudes), largest): ((&mut [f64], &mut [f64]), &mut f64)| {
            // Sparse matrices leave most columns as they are.
            if column[0] != 0.0 {
                *largest = self.update(column, magnitudes);
            }
        };
        if threaded {
            columns.into_par_iter().for_each(update)
        } else {
            columns.into_iter().for_each(update)
        }
    }

    /// `column` begins at the pivot row. Returns the largest magnitude below that.
    fn update(&self, column: &mut [f64], magnitudes: &mut [f64]) -> f64 {
        let head = column[0];
        let of_head = magnitudes[0];
        let entries = column[1..].iter_mut().zip(&mut magnitudes[1..]);
        vectorised(
            #[inline(always)]
            || {
                // Magnitudes order as their bits do, and a maximum of integers is vectorised.
                let mut largest = 0;
                for ((entry, magnitude), (multiplier, of_multiplier)) in
                    entries.zip(self.multipliers.iter().zip(&self.magnitudes))
                {
                    let of_product = larger(multiplier.abs() * of_head, of_multiplier * head.abs());
                    (*entry, *magnitude) = flushed(
                        *entry - multiplier * head,
                        larger(*magnitude, of_product),
                        self.tolerance,
                    );
                    largest = entry.abs().to_bits().max(largest);
                }
                f64::from_bits(largest)
            },
        )
    }
}

/// An entry and its magnitude. One that is only rounding becomes an exact zero.
#[inline(always)]
fn flushed(entry: f64, magnitude: f64, tolerance: f64) -> (f64, f64) {
    if entry.abs() > tolerance * magnitude {
        (entry, magnitude)
    } else {
        (0.0, 0.0)
    }
}

/// `f64::max` without its care for NaN, which keeps a loop from being vectorised.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

fn place_of_largest(values: &[f64]) -> usize {
    (0..values.len()).fold(0, |best, k| {
        if values[k].abs() > values[best].abs() {
            k
        } else {
            best
        }
    })
}
