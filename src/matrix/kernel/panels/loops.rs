//! The products of the sparse format.

#![allow(unsafe_code, reason = "the inner loops index without bounds checks")]

use std::array::from_fn;

use super::Panels;
use crate::matrix::kernel::{Form, LANES, RowKernel, SparseRows, blend};
use crate::operator::{Fused, Shape};
use crate::vector::parallel::vectorised;
use crate::vector::{HUGE_PAGE, Real, Widen, prefetch};

/// Indices in one step of the loop over a long row.
const STEP: usize = 4;
/// How many indices ahead the matrix is fetched. Misses on the vectors starve the hardware's prefetcher.
const AHEAD: usize = 512;
/// How many entries ahead the lines of interleaved vectors are fetched.
const LINES_AHEAD: usize = 24;

impl<S: Real> Panels<S> {
    /// Asserts what the unchecked loops need: whole panels of this matrix, and one entry per column.
    fn assert_block(&self, first: usize, rows: usize, cols: usize) {
        assert!(
            cols == self.shape.cols && first <= self.shape.rows && rows <= self.shape.rows - first
        );
        let height = 1 << self.row_bits;
        let end = first + rows;
        assert!(
            rows == 0
                || first.is_multiple_of(height)
                    && (end.is_multiple_of(height) || end == self.shape.rows)
        );
    }

    /// Returns the dot product of the row `dotted` with `v`, while it adds `y` times the row `added`
    /// to `z`. Doing both at once keeps memory streaming.
    #[inline(always)]
    fn sweep<T: Real, const WIDTH: usize>(
        &self,
        (dotted, v): (Option<usize>, &[T]),
        (added, y, z): (Option<usize>, T, &mut [T]),
    ) -> T
    where
        S: Widen<T>,
    {
        let row = |row: Option<usize>, len: usize| {
            assert!(
                row.is_none()
                    || len == self.shape.cols && self.width == WIDTH && self.row_bits == 0
            );
            row.map_or((&[][..], &[][..]), |row| self.tile::<WIDTH>(row))
        };
        let (dot_indices, dot_values) = row(dotted, v.len());
        let (add_indices, add_values) = row(added, z.len());
        let dot = |sum: &mut [T; WIDTH], j: u32, values: [S; WIDTH]| {
            // SAFETY: j + WIDTH is at most shape.cols by the invariant, which is v's length.
            let v = unsafe { *v.as_ptr().add(j as usize).cast::<[T; WIDTH]>() };
            *sum = from_fn(|k| sum[k] + values[k].widen() * v[k]);
        };
        let mut add = |j: u32, values: [S; WIDTH]| {
            // SAFETY: j + WIDTH is at most shape.cols by the invariant, which is z's length.
            let z = unsafe { &mut *z.as_mut_ptr().add(j as usize).cast::<[T; WIDTH]>() };
            *z = from_fn(|k| z[k] + values[k].widen() * y);
        };
        let dot_steps = dot_indices
            .as_chunks::<STEP>()
            .0
            .iter()
            .zip(dot_values.as_chunks::<STEP>().0);
        let add_steps = add_indices
            .as_chunks::<STEP>()
            .0
            .iter()
            .zip(add_values.as_chunks::<STEP>().0);
        let shared = dot_steps.len().min(add_steps.len());
        let dotted_steps = dot_steps.len();
        let mut sums = [[T::zero(); WIDTH]; 2];
        let mut dot_step = |(indices, values): (&[u32; STEP], &[[S; WIDTH]; STEP])| {
            prefetch(indices.as_ptr().wrapping_add(AHEAD), false);
            prefetch(values.as_ptr().wrapping_add(AHEAD), false);
            (0..STEP).for_each(|k| dot(&mut sums[k % 2], indices[k], values[k]));
        };
        for (dotted, (indices, values)) in dot_steps.clone().zip(add_steps) {
            dot_step(dotted);
            (0..STEP).for_each(|k| add(indices[k], values[k]));
        }
        dot_steps.skip(shared).for_each(dot_step);
        let dot_rest = dotted_steps * STEP;
        let add_rest = shared * STEP;
        dot_indices[dot_rest..]
            .iter()
            .zip(&dot_values[dot_rest..])
            .for_each(|(&j, &values)| dot(&mut sums[0], j, values));
        add_indices[add_rest..]
            .iter()
            .zip(&add_values[add_rest..])
            .for_each(|(&j, &values)| add(j, values));
        sums.as_flattened()
            .iter()
            .fold(T::zero(), |total, &sum| total + sum)
    }

    fn sweep_rows<T: Real>(
        &self,
        dotted: (Option<usize>, &[T]),
        added: (Option<usize>, T, &mut [T]),
    ) -> T
    where
        S: Widen<T>,
    {
        if self.width == 1 {
            return self.sweep::<T, 1>(dotted, added);
        }
        // An entry without a neighbour is paired with a zero, and zero times NaN or infinity is NaN.
        let (mut added_row, y, z) = added;
        if let Some(row) = added_row.take_if(|_| !y.is_finite()) {
            self.for_unpadded(row, &mut |j, value| z[j] += value.widen() * y);
        }
        let mut dot = self.sweep::<T, 2>(dotted, (added_row, y, z));
        if let (Some(row), v) = dotted
            && dot.is_nan()
        {
            dot = T::zero();
            self.for_unpadded(row, &mut |j, value| dot += value.widen() * v[j]);
        }
        dot
    }

    /// Calls `visit(column, value)` for the entries of a row of pairs, without the zeros that pad them.
    #[cold]
    fn for_unpadded(&self, row: usize, visit: &mut dyn FnMut(usize, S)) {
        self.for_each(row..row + 1, |_, j, value| visit(j, value));
    }

    /// Calls `visit(row within the panel, column, value)`, having fetched that column's line of `lines`.
    #[inline(always)]
    fn for_panel_lines(
        &self,
        panel: usize,
        lines: *const [f64; LANES],
        mut visit: impl FnMut(usize, usize, f64),
    ) {
        let mut ahead = self
            .indices
            .get(self.start(panel) + LINES_AHEAD..)
            .filter(|_| self.width == 1 && self.tiles == 1)
            .unwrap_or_default()
            .iter();
        self.for_panel(
            panel,
            #[inline(always)]
            |i, j, value| {
                ahead.next().inspect(|&&index| {
                    prefetch(lines.wrapping_add((index >> self.row_bits) as usize), true)
                });
                visit(i, j, value.as_f64());
            },
        );
    }
}

impl<S: Widen<T>, T: Real> RowKernel<T> for Panels<S> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn entries_above(&self, row: usize) -> usize {
        self.width * self.start(row.div_ceil(1 << self.row_bits))
    }

    fn entry_bytes(&self) -> usize {
        size_of::<S>() + size_of::<u32>() / self.width
    }

    fn entry_cost(&self) -> usize {
        super::SPARSE_COST
    }

    fn alignment(&self) -> usize {
        1 << self.row_bits
    }

    fn cached_rows(&self) -> usize {
        1 << self.row_bits
    }

    fn gather(&self, first: usize, v: &[T], keep: T, u: &mut [T]) {
        self.assert_block(first, u.len(), v.len());
        for (panel, u) in (first >> self.row_bits..).zip(u.chunks_mut(1 << self.row_bits)) {
            if self.row_bits == 0 {
                u[0] = blend(
                    self.sweep_rows((Some(panel), v), (None, T::zero(), &mut [])),
                    keep,
                    u[0],
                );
                continue;
            }
            u.iter_mut().for_each(|u| *u = blend(T::zero(), keep, *u));
            // SAFETY: by the invariant, as u is a whole panel and v has shape.cols entries.
            self.for_panel(panel, |i, j, value| unsafe {
                *u.get_unchecked_mut(i) += value.widen() * *v.get_unchecked(j)
            });
        }
    }

    fn scatter(&self, first: usize, y: &[T], z: &mut [T]) {
        self.assert_block(first, y.len(), z.len());
        for (panel, y) in (first >> self.row_bits..).zip(y.chunks(1 << self.row_bits)) {
            if self.row_bits == 0 {
                self.sweep_rows((None, &[]), (Some(panel), y[0], z));
                continue;
            }
            // SAFETY: by the invariant, as y is a whole panel and z has shape.cols entries.
            self.for_panel(panel, |i, j, value| unsafe {
                *z.get_unchecked_mut(j) += value.widen() * *y.get_unchecked(i)
            });
        }
    }

    fn fused(&self, first: usize, step: Fused<'_, [T]>) {
        if self.row_bits > 0 {
            return crate::matrix::kernel::fuse_in_cache(self, first, step);
        }
        let Fused {
            v,
            alpha,
            u,
            weights,
            z,
            ..
        } = step;
        let mut rows = |v: &[T], z: &mut [T]| {
            let mut behind = None;
            let mut y = T::zero();
            for (offset, u) in u.iter_mut().enumerate() {
                let row = Some(first + offset);
                *u = blend(self.sweep_rows((row, v), (behind, y, z)), T::of(-alpha), *u);
                behind = row;
                y = weights.map_or(*u, |weights| weights[offset] * *u);
            }
            self.sweep_rows((None, &[]), (behind, y, z));
        };
        // A row touches hundreds of small pages of vectors that are too short to be given huge ones.
        let cols = v.len();
        let bytes = size_of_val(v);
        let moved = (HUGE_PAGE / 8..4 * HUGE_PAGE).contains(&bytes)
            && self.count >= 64 * cols
            && self
                .spares
                .with(
                    &[],
                    ((2 * bytes).next_multiple_of(HUGE_PAGE) + HUGE_PAGE) / 8,
                    |room| {
                        let skipped = room.as_ptr().align_offset(HUGE_PAGE).min(HUGE_PAGE / 8);
                        let (own_v, own_z) =
                            bytemuck::cast_slice_mut::<f64, T>(&mut room[skipped..])[..2 * cols]
                                .split_at_mut(cols);
                        own_v.copy_from_slice(v);
                        own_z.copy_from_slice(z);
                        rows(own_v, own_z);
                        z.copy_from_slice(own_z);
                        Ok(())
                    },
                )
                .is_ok();
        if !moved {
            rows(v, z);
        }
    }

    fn form(&self) -> Form<'_, T> {
        Form::Sparse(self)
    }
}

impl<S: Real> SparseRows for Panels<S> {
    fn gather_lanes(&self, first: usize, v: &[[f64; LANES]], u: &mut [[f64; LANES]]) {
        for (panel, u) in (first >> self.row_bits..).zip(u.chunks_mut(1 << self.row_bits)) {
            let old = u[0];
            vectorised(
                #[inline(always)]
                || {
                    self.for_panel_lines(panel, v.as_ptr(), |i, j, value| {
                        add_lanes(&mut u[i], value, v[j])
                    })
                },
            );
            if self.width == 2 && u[0].iter().any(|sum| sum.is_nan()) {
                u[0] = old;
                self.for_unpadded(panel, &mut |j, value| {
                    add_lanes(&mut u[0], value.as_f64(), v[j])
                });
            }
        }
    }

    fn scatter_lanes(&self, first: usize, y: &[[f64; LANES]], z: &mut [[f64; LANES]]) {
        for (panel, y) in (first >> self.row_bits..).zip(y.chunks(1 << self.row_bits)) {
            if self.width == 2 && !y[0].iter().all(|y| y.is_finite()) {
                self.for_unpadded(panel, &mut |j, value| {
                    add_lanes(&mut z[j], value.as_f64(), y[0])
                });
                continue;
            }
            vectorised(
                #[inline(always)]
                || {
                    self.for_panel_lines(panel, z.as_ptr(), |i, j, value| {
                        add_lanes(&mut z[j], value, y[i])
                    })
                },
            );
        }
    }

    fn add_column_squares(&self, first: usize, weights: &[f64], sums: &mut [f64]) {
        for (panel, weights) in (first >> self.row_bits..).zip(weights.chunks(1 << self.row_bits)) {
            self.for_panel(panel, |i, j, value| {
                sums[j] += weights[i] * value.as_f64() * value.as_f64()
            });
        }
    }
}

#[inline(always)]
fn add_lanes(sum: &mut [f64; LANES], factor: f64, lanes: [f64; LANES]) {
    *sum = from_fn(|k| sum[k] + factor * lanes[k]);
}
