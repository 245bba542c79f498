//! One pass over a stored matrix for many vectors, interleaved in `f64`.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::threads::{PerRow, over_rows};
use super::{Form, LANES, RowKernel, Threaded};
use crate::Result;
use crate::vector::parallel::{blocks, for_chunks};
use crate::vector::{Pool, Real, zeroed};

/// Fewer vectors are quicker one by one.
pub(super) const FEWEST_TO_SHARE: usize = 4;
/// Rows for which the interleaved entries stay in the level-1 cache.
const STRIP: usize = 64;

pub(super) fn most_lanes<T: Real>(kernel: &dyn RowKernel<T>) -> usize {
    match kernel.form() {
        Form::Dense(_) => 8 * LANES,
        Form::Sparse(_) => LANES,
    }
}

/// The height of a dense tile: enough for a matrix product to run at speed, and no more.
pub(super) fn tile_height(cols: usize) -> usize {
    ((1 << 16) / cols.max(1))
        .clamp(((1 << 21) / cols.max(1)).clamp(LANES, 256), 2048)
        .next_multiple_of(LANES)
}

/// Some rows of several vectors, row after row.
pub(super) struct Interleaved<'a> {
    values: &'a mut [f64],
    width: usize,
}

impl Interleaved<'_> {
    #[inline]
    pub fn lane(&mut self, k: usize) -> impl Iterator<Item = &mut f64> {
        self.values
            .chunks_exact_mut(self.width)
            .map(move |row| &mut row[k])
    }
}

/// Given some rows, their place in the thread's outputs, and A·v there, leaves y in its place.
type Between<'a, O> = &'a (dyn Fn(Range<usize>, Range<usize>, &mut O, &mut Interleaved<'_>) + Sync);

impl<T: Real> Threaded<'_, T> {
    /// Forms A·vₖ, lets `between` turn that into yₖ, and sets zₖ ← Aᵀ·yₖ. Either list may be empty.
    pub(super) fn in_lanes<O: PerRow>(
        &self,
        vs: &[&[T]],
        outputs: O,
        zs: &mut [&mut [T]],
        between: Between<'_, O>,
    ) -> Result {
        let cols = self.kernel.shape().cols;
        let width = vs.len().max(zs.len()).next_multiple_of(LANES);
        let room = |wanted: bool| zeroed::<f64>(if wanted { (cols + 1) * width } else { 0 });
        let gathers = !vs.is_empty();
        let scatters = !zs.is_empty();
        let mut v = room(gathers)?;
        let mut sums = room(scatters)?;
        let v = on_cache_lines(&mut v, cols * width);
        for_chunks(v.as_chunks_mut::<LANES>().0, |groups, out| {
            for (group, out) in groups.zip(out) {
                let j = group / (width / LANES);
                let first = group % (width / LANES) * LANES;
                out.iter_mut()
                    .zip(vs.iter().skip(first))
                    .for_each(|(out, v)| *out = v[j].as_f64());
            }
        });
        let v = &*v;
        let form = self.kernel.form();
        let height = match form {
            Form::Dense(_) => tile_height(cols),
            Form::Sparse(_) => STRIP.next_multiple_of(self.kernel.alignment()),
        };
        over_rows(
            self.kernel,
            outputs,
            (&mut sums, &Pool::default()),
            &|rows, mut outputs, sums| {
                let mut tile = vec![0.0; (height.min(rows.len()) + 1) * width];
                let mut buffer = Vec::new();
                let z = on_cache_lines(sums, cols * width);
                for block in blocks(rows.clone(), height) {
                    let u = on_cache_lines(&mut tile, block.len() * width);
                    u.fill(0.0);
                    let mut exchange = |u: &mut [f64]| {
                        for (strip, values) in
                            blocks(block.clone(), STRIP).zip(u.chunks_mut(STRIP * width))
                        {
                            let within = strip.start - rows.start..strip.end - rows.start;
                            between(
                                strip,
                                within,
                                &mut outputs,
                                &mut Interleaved { values, width },
                            );
                        }
                    };
                    match form {
                        Form::Sparse(sparse) => {
                            if gathers {
                                sparse.gather_lanes(
                                    block.start,
                                    v.as_chunks().0,
                                    u.as_chunks_mut().0,
                                );
                            }
                            exchange(u);
                            if scatters {
                                sparse.scatter_lanes(
                                    block.start,
                                    u.as_chunks().0,
                                    z.as_chunks_mut().0,
                                );
                            }
                        }
                        Form::Dense(dense) => {
                            let matrix = dense.tile(block.clone(), 0..cols, &mut buffer);
                            if gathers {
                                add_product(u, v, matrix.transpose(), width);
                            }
                            exchange(u);
                            if scatters {
                                add_product(z, u, matrix, width);
                            }
                        }
                    }
                }
                // The threads' sums are added entry by entry, wherever each had its cache lines.
                let skipped = skip_to_cache_line(sums);
                sums.copy_within(skipped.., 0);
            },
        )?;
        for strip in blocks(0..if scatters { cols } else { 0 }, STRIP) {
            let mut sums = Interleaved {
                values: &mut sums[strip.start * width..strip.end * width],
                width,
            };
            for (k, z) in zs.iter_mut().enumerate() {
                sums.lane(k)
                    .zip(&mut z[strip.clone()])
                    .for_each(|(sum, z)| *z = T::of(*sum));
            }
        }
        Ok(())
    }
}

fn skip_to_cache_line(values: &[f64]) -> usize {
    values
        .as_ptr()
        .align_offset(size_of::<[f64; LANES]>())
        .min(LANES)
        .min(values.len())
}

/// `len` of the values, unless there are none, such that no group of lanes straddles two lines.
fn on_cache_lines(values: &mut [f64], len: usize) -> &mut [f64] {
    let skipped = skip_to_cache_line(values);
    values.get_mut(skipped..skipped + len).unwrap_or_default()
}

/// out ← out + left·right, where the first two have `width` rows and are stored by columns.
fn add_product(out: &mut [f64], left: &[f64], right: MatRef<'_, f64>, width: usize) {
    let out = MatMut::from_column_major_slice_mut(out, width, right.ncols());
    matmul(
        out,
        Accum::Add,
        MatRef::from_column_major_slice(left, width, right.nrows()),
        right,
        1.0,
        Par::Seq,
    );
}
