//! How host loops use the processor: SIMD chosen at run time, and threads for long vectors.
//!
//! Work is split by length alone and summed in a fixed order, so every run gives the same bits.

use std::ops::Range;

use rayon::prelude::*;

/// Entries that one task handles.
const CHUNK: usize = 1 << 14;
/// Shorter vectors stay on the calling thread: waking another costs more than it saves.
const THREADED_FROM: usize = 1 << 17;

/// Runs `kernel` compiled for the widest SIMD of this processor. Only inlined code gains.
#[inline(always)]
pub(crate) fn vectorised<R>(kernel: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(kernel)
}

/// Calls `update` on consecutive chunks of `values`, each with its range.
pub(crate) fn for_chunks<T: Send>(
    values: &mut [T],
    update: impl Fn(Range<usize>, &mut [T]) + Sync,
) {
    if !is_threaded(values.len()) {
        return update(0..values.len(), values);
    }
    let update = |(index, chunk): (usize, &mut [T])| {
        update(index * CHUNK..index * CHUNK + chunk.len(), chunk)
    };
    values.par_chunks_mut(CHUNK).enumerate().for_each(update);
}

/// Evaluates `leaf` on consecutive chunks of `0..len` and merges the results pairwise.
pub(crate) fn reduce_chunks<R: Send>(
    len: usize,
    leaf: &(dyn Fn(Range<usize>) -> R + Sync),
    merge: fn(R, R) -> R,
) -> R {
    fn halve<R: Send>(
        range: Range<usize>,
        threaded: bool,
        leaf: &(dyn Fn(Range<usize>) -> R + Sync),
        merge: fn(R, R) -> R,
    ) -> R {
        if range.len() <= CHUNK {
            return leaf(range);
        }
        let middle = range.start + (range.len() / 2).next_multiple_of(CHUNK);
        let left = || halve(range.start..middle, threaded, leaf, merge);
        let right = || halve(middle..range.end, threaded, leaf, merge);
        let (left, right) = both(threaded, left, right);
        merge(left, right)
    }
    halve(0..len, is_threaded(len), leaf, merge)
}

/// Updates consecutive chunks of equally long `vectors`, and adds up what `leaf` returns for them, pairwise.
pub(crate) fn sum_over_chunks<T: Send, const N: usize>(
    vectors: [&mut [T]; N],
    leaf: Leaf<'_, T, N>,
) -> [f64; N] {
    fn halve<T: Send, const N: usize>(
        start: usize,
        mut left: [&mut [T]; N],
        threaded: bool,
        leaf: Leaf<'_, T, N>,
    ) -> [f64; N] {
        let len = left[0].len();
        if len <= CHUNK {
            return leaf(start..start + len, left);
        }
        let middle = (len / 2).next_multiple_of(CHUNK);
        let right = left
            .each_mut()
            .map(|vector| vector.split_off_mut(middle..).unwrap_or_default());
        let (left, right) = both(
            threaded,
            || halve(start, left, threaded, leaf),
            || halve(start + middle, right, threaded, leaf),
        );
        std::array::from_fn(|k| left[k] + right[k])
    }
    let threaded = is_threaded(vectors[0].len());
    halve(0, vectors, threaded, leaf)
}

type Leaf<'a, T, const N: usize> = &'a (dyn Fn(Range<usize>, [&mut [T]; N]) -> [f64; N] + Sync);

fn is_threaded(len: usize) -> bool {
    len >= THREADED_FROM && rayon::current_num_threads() > 1
}

fn both<R: Send>(
    threaded: bool,
    left: impl FnOnce() -> R + Send,
    right: impl FnOnce() -> R + Send,
) -> (R, R) {
    if threaded {
        rayon::join(left, right)
    } else {
        (left(), right())
    }
}

/// Consecutive parts of `range`, each `len` long but the last.
pub(crate) fn blocks(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range
        .clone()
        .step_by(len)
        .map(move |start| start..range.end.min(start + len))
}
