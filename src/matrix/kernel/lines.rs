//! Dense kernels, for matrices stored as contiguous lines: rows, columns or ensemble members.
//!
//! One loop, [`sweep`], does all the arithmetic. It takes dot products with some lines while it
//! adds multiples of others, so the fused step keeps memory streaming through both of its halves.

use std::array::from_fn;
use std::ops::Range;

use faer::MatRef;

use super::{DenseRows, Form, RowKernel, blend};
use crate::operator::{Fused, RowSum, Shape};
use crate::vector::parallel::vectorised;
use crate::vector::prefetch;
use crate::vector::{Real, Widen, sum_lanes};

/// Lines that share one pass over the vectors.
const GROUP: usize = 4;
/// Entries of a line in one step of the loop.
const LANES: usize = 8;
/// The size of a block that a second pass finds in the level-2 cache.
const CACHED_BYTES: usize = 256 << 10;

/// An entry less its `centre`, if `CENTRED`. A NaN centre makes it zero.
#[inline(always)]
pub(in crate::matrix) fn centred<S: Widen<T>, T: Real, const CENTRED: bool>(
    stored: S,
    centre: T,
) -> T {
    match CENTRED {
        false => stored.widen(),
        true if centre.is_nan() => T::zero(),
        true => stored.widen() - centre,
    }
}

/// Returns the dot product of each line in `dotted` with `x`, and adds each line in `added`, times
/// its coefficient, to `sum`. A side with no lines may have an empty vector.
#[inline(always)]
fn sweep<S: Widen<T>, T: Real, const DOTS: usize, const ADDS: usize, const CENTRED: bool>(
    (dotted, x): ([&[S]; DOTS], &[T]),
    (added, coefficients, sum): ([&[S]; ADDS], [T; ADDS], &mut [T]),
    centre: &[T],
) -> [T; DOTS] {
    let len = if DOTS > 0 { x.len() } else { sum.len() };
    let entry = centred::<S, T, CENTRED>;
    let dotted = dotted.map(|line| &line[..len]);
    let added = added.map(|line| &line[..len]);
    let centre = &centre[..if CENTRED { len } else { 0 }];
    let sum = &mut sum[..if ADDS > 0 { len } else { 0 }];
    // With no dot product the compiler vectorises the plain loop below, and would make gathers of this one.
    let steps = if DOTS > 0 { len / LANES } else { 0 };
    let mut partial = [[T::zero(); LANES]; DOTS];
    {
        let dotted = dotted.map(|line| &line.as_chunks::<LANES>().0[..steps]);
        let added = added.map(|line| &line.as_chunks::<LANES>().0[..steps]);
        let x = &x.as_chunks::<LANES>().0[..if DOTS > 0 { steps } else { 0 }];
        let sum = &mut sum.as_chunks_mut::<LANES>().0[..if ADDS > 0 { steps } else { 0 }];
        let centre = &centre.as_chunks::<LANES>().0[..if CENTRED { steps } else { 0 }];
        for step in 0..steps {
            let centre = if CENTRED {
                centre[step]
            } else {
                [T::zero(); LANES]
            };
            for k in 0..DOTS {
                let line = dotted[k][step];
                let x = x[step];
                for lane in 0..LANES {
                    partial[k][lane] += entry(line[lane], centre[lane]) * x[lane];
                }
            }
            if ADDS > 0 {
                let mut total = sum[step];
                for k in 0..ADDS {
                    let line = added[k][step];
                    for lane in 0..LANES {
                        total[lane] += entry(line[lane], centre[lane]) * coefficients[k];
                    }
                }
                sum[step] = total;
            }
        }
    }
    let mut dots = if steps > 0 {
        partial.map(sum_lanes)
    } else {
        [T::zero(); DOTS]
    };
    for i in steps * LANES..len {
        let centre = if CENTRED { centre[i] } else { T::zero() };
        for k in 0..DOTS {
            dots[k] += entry(dotted[k][i], centre) * x[i];
        }
        if ADDS > 0 {
            let mut total = sum[i];
            for k in 0..ADDS {
                total += entry(added[k][i], centre) * coefficients[k];
            }
            sum[i] = total;
        }
    }
    dots
}

/// outₖ ← scale·⟨line k, x⟩ + keep·outₖ.
#[inline(always)]
fn dot_lines<'a, S: Widen<T>, T: Real, const CENTRED: bool>(
    line: impl Fn(usize) -> &'a [S],
    centre: &[T],
    (scale, x): (T, &[T]),
    (keep, out): (T, &mut [T]),
) {
    let (groups, rest) = out.as_chunks_mut::<GROUP>();
    let grouped = groups.len() * GROUP;
    for (group, out) in groups.iter_mut().enumerate() {
        let lines = from_fn(|k| line(group * GROUP + k));
        let dots = sweep::<S, T, GROUP, 0, CENTRED>((lines, x), ([], [], &mut []), centre);
        *out = from_fn(|k| blend(scale * dots[k], keep, out[k]));
    }
    for (k, out) in rest.iter_mut().enumerate() {
        let [dot] =
            sweep::<S, T, 1, 0, CENTRED>(([line(grouped + k)], x), ([], [], &mut []), centre);
        *out = blend(scale * dot, keep, *out);
    }
}

/// sum ← sum + scale·Σₖ coefficientₖ·line k.
#[inline(always)]
fn add_lines<'a, S: Widen<T>, T: Real, const CENTRED: bool>(
    line: impl Fn(usize) -> &'a [S],
    centre: &[T],
    (scale, coefficients): (T, &[T]),
    sum: &mut [T],
) {
    let (groups, rest) = coefficients.as_chunks::<GROUP>();
    for (group, coefficients) in groups.iter().enumerate() {
        let lines = from_fn(|k| line(group * GROUP + k));
        sweep::<S, T, 0, GROUP, CENTRED>(
            ([], &[]),
            (lines, coefficients.map(|c| scale * c), sum),
            centre,
        );
    }
    for (k, &coefficient) in rest.iter().enumerate() {
        let lines = [line(groups.len() * GROUP + k)];
        sweep::<S, T, 0, 1, CENTRED>(([], &[]), (lines, [scale * coefficient], sum), centre);
    }
}

/// A matrix whose rows are contiguous.
pub(in crate::matrix) struct ByRows<'a, S> {
    pub shape: Shape,
    pub values: &'a [S],
}

impl<S> ByRows<'_, S> {
    #[inline(always)]
    fn row(&self, i: usize) -> &[S] {
        &self.values[i * self.shape.cols..][..self.shape.cols]
    }
}

impl<S: Widen<T>, T: Real> RowKernel<T> for ByRows<'_, S> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn entry_bytes(&self) -> usize {
        size_of::<S>()
    }

    /// Rows this long leave the level-2 cache before the second product reads them.
    fn entry_cost(&self) -> usize {
        1 + usize::from(2 * self.shape.cols * size_of::<S>() > CACHED_BYTES)
    }

    fn alignment(&self) -> usize {
        GROUP
    }

    fn cached_rows(&self) -> usize {
        (CACHED_BYTES / size_of::<S>() / self.shape.cols.max(1) + 1).next_multiple_of(GROUP)
    }

    fn gather(&self, first: usize, v: &[T], keep: T, u: &mut [T]) {
        vectorised(
            #[inline(always)]
            || dot_lines::<S, T, false>(|k| self.row(first + k), &[], (T::one(), v), (keep, u)),
        );
    }

    fn scatter(&self, first: usize, y: &[T], z: &mut [T]) {
        vectorised(
            #[inline(always)]
            || add_lines::<S, T, false>(|k| self.row(first + k), &[], (T::one(), y), z),
        );
    }

    /// Per entry, one read from memory for the dot product and one from cache, a group later.
    fn fused(&self, first: usize, step: Fused<'_, [T]>) {
        let Fused {
            v,
            u,
            weights,
            z,
            scratch,
            ..
        } = step;
        let keep = T::of(-step.alpha);
        let weighted = |i: usize, u: T| weights.map_or(u, |weights| weights[i] * u);
        // The first group has none before it to add, and the last ones have none after to dot.
        let lead = GROUP.min(u.len());
        let piped = (u.len() - lead) / GROUP * GROUP;
        self.gather(first, v, keep, &mut u[..lead]);
        vectorised(
            #[inline(always)]
            || {
                for behind in (0..piped).step_by(GROUP) {
                    let ahead = behind + GROUP;
                    let rows_from = |start: usize| from_fn(|k| self.row(first + start + k));
                    let coefficients = from_fn(|k| weighted(behind + k, u[behind + k]));
                    let dots = sweep::<S, T, GROUP, GROUP, false>(
                        (rows_from(ahead), v),
                        (rows_from(behind), coefficients, z),
                        &[],
                    );
                    u[ahead..]
                        .iter_mut()
                        .zip(dots)
                        .for_each(|(u, dot)| *u = blend(dot, keep, *u));
                }
            },
        );
        self.gather(first + lead + piped, v, keep, &mut u[lead + piped..]);
        let last = &mut scratch[..u.len() - piped];
        last.iter_mut()
            .zip(piped..)
            .for_each(|(y, i)| *y = weighted(i, u[i]));
        self.scatter(first + piped, last, z);
    }

    fn form(&self) -> Form<'_, T> {
        Form::Dense(self)
    }
}

impl<S: Widen<T>, T: Real> DenseRows<T> for ByRows<'_, S> {
    fn tile<'a>(
        &'a self,
        rows: Range<usize>,
        columns: Range<usize>,
        buffer: &'a mut Vec<f64>,
    ) -> MatRef<'a, f64> {
        if S::EPSILON == f64::EPSILON {
            let all = MatRef::from_row_major_slice(
                bytemuck::cast_slice(self.values),
                self.shape.rows,
                self.shape.cols,
            );
            return all.get(rows, columns);
        }
        buffer.clear();
        vectorised(
            #[inline(always)]
            || {
                rows.clone().for_each(|i| {
                    buffer.extend(
                        self.row(i)[columns.clone()]
                            .iter()
                            .map(|value| value.as_f64()),
                    )
                })
            },
        );
        MatRef::from_row_major_slice(buffer, rows.len(), columns.len())
    }
}

/// A matrix whose column j is scale·(column(j) − centre), with the centre only if `CENTRED`.
pub(in crate::matrix) struct ByColumns<'a, F, T, const CENTRED: bool> {
    pub shape: Shape,
    pub column: F,
    pub centre: &'a [T],
    pub scale: T,
}

/// Rows for which the vectors stay in the level-1 cache while the columns stream past.
const TILE: usize = 2048;
/// How many sums ahead the entries of scattered rows are fetched.
const SUMS_AHEAD: usize = 24;
/// Shorter pieces of columns defeat the prefetcher.
const SHORTEST_PIECE: usize = 512;

impl<'a, S: Widen<T>, T: Real, F: Fn(usize) -> &'a [S] + Sync, const CENTRED: bool> RowKernel<T>
    for ByColumns<'a, F, T, CENTRED>
{
    fn shape(&self) -> Shape {
        self.shape
    }

    fn entry_bytes(&self) -> usize {
        size_of::<S>()
    }

    /// With many columns, the shortest pieces together do not stay in the level-2 cache.
    fn entry_cost(&self) -> usize {
        1 + usize::from(SHORTEST_PIECE * self.shape.cols * size_of::<S>() > 4 * CACHED_BYTES)
    }

    fn alignment(&self) -> usize {
        LANES
    }

    fn cached_rows(&self) -> usize {
        (CACHED_BYTES / size_of::<S>() / self.shape.cols.max(1))
            .clamp(SHORTEST_PIECE, TILE)
            .next_multiple_of(LANES)
    }

    fn gather(&self, first: usize, v: &[T], keep: T, u: &mut [T]) {
        for (start, u) in (first..).step_by(TILE).zip(u.chunks_mut(TILE)) {
            let centre = if CENTRED { &self.centre[start..] } else { &[] };
            vectorised(
                #[inline(always)]
                || {
                    u.iter_mut().for_each(|u| *u = blend(T::zero(), keep, *u));
                    add_lines::<S, T, CENTRED>(
                        |j| &(self.column)(j)[start..],
                        centre,
                        (self.scale, v),
                        u,
                    );
                },
            );
        }
    }

    fn scatter(&self, first: usize, y: &[T], z: &mut [T]) {
        for (start, y) in (first..).step_by(TILE).zip(y.chunks(TILE)) {
            let centre = if CENTRED { &self.centre[start..] } else { &[] };
            vectorised(
                #[inline(always)]
                || {
                    dot_lines::<S, T, CENTRED>(
                        |j| &(self.column)(j)[start..],
                        centre,
                        (self.scale, y),
                        (T::one(), z),
                    )
                },
            );
        }
    }

    fn form(&self) -> Form<'_, T> {
        Form::Dense(self)
    }
}

impl<'a, S: Widen<T>, T: Real, F: Fn(usize) -> &'a [S] + Sync, const CENTRED: bool> DenseRows<T>
    for ByColumns<'a, F, T, CENTRED>
{
    fn tile<'b>(
        &'b self,
        rows: Range<usize>,
        columns: Range<usize>,
        buffer: &'b mut Vec<f64>,
    ) -> MatRef<'b, f64> {
        let height = rows.len();
        let scale = self.scale.as_f64();
        buffer.resize(height * columns.len(), 0.0);
        let centre = if CENTRED {
            &self.centre[rows.clone()]
        } else {
            &[]
        };
        for (j, out) in columns.clone().zip(buffer.chunks_mut(height.max(1))) {
            let column = &(self.column)(j)[rows.clone()];
            vectorised(
                #[inline(always)]
                || {
                    for (i, (out, &stored)) in out.iter_mut().zip(column).enumerate() {
                        let centre = if CENTRED { centre[i] } else { T::zero() };
                        *out = scale * centred::<S, T, CENTRED>(stored, centre).as_f64();
                    }
                },
            );
        }
        MatRef::from_column_major_slice(buffer, height, columns.len())
    }

    fn combine(&self, sums: &mut [RowSum<'_, T>]) {
        let count = self.shape.cols;
        let centre = if CENTRED {
            &self.centre[..self.shape.rows]
        } else {
            &[]
        };
        for first in (0..count).step_by(GROUP) {
            // The last group overlaps the one before it, or repeats a column.
            let first = first.min(count.saturating_sub(GROUP));
            let columns: [&[S]; GROUP] =
                from_fn(|k| &(self.column)((first + k).min(count - 1))[..self.shape.rows]);
            for index in 0..sums.len() {
                if let Some(RowSum {
                    terms: [.., (row, _)],
                    ..
                }) = sums.get(index + SUMS_AHEAD)
                {
                    columns
                        .iter()
                        .for_each(|column| prefetch(column.as_ptr().wrapping_add(*row), false));
                }
                let RowSum { terms, out } = &mut sums[index];
                let mut total = [T::zero(); GROUP];
                for &(row, weight) in *terms {
                    let centre = if CENTRED { centre[row] } else { T::zero() };
                    let values: [S; GROUP] = from_fn(|k| columns[k][row]);
                    if !centre.is_nan() {
                        total = from_fn(|k| total[k] + weight * (values[k].widen() - centre));
                    }
                }
                let total = total.map(|total| self.scale * total);
                match out[first..].first_chunk_mut() {
                    Some(out) => *out = total,
                    None => out.copy_from_slice(&total[..count]),
                }
            }
        }
    }
}
