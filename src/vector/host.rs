//! Slices in host memory as vectors. Arithmetic is in `f64` for both precisions: these loops are
//! bound by memory, and a sum of `f32` squares would lose digits and range.

use std::array::from_fn;

use super::parallel::{for_chunks, reduce_chunks, sum_over_chunks, vectorised};
use super::real::ByPrecision;
use super::{Dot, Instances, Real, Vector};
use crate::Result;
use crate::error::{ensure_len, fail};

/// Independent partial sums, which the compiler keeps in SIMD registers.
const LANES: usize = 16;

impl<T: Real> Vector for [T] {
    type Scalar = T;
    type Owned = Vec<T>;

    fn len(&self) -> usize {
        self.len()
    }

    fn zeros_like(&self, len: usize) -> Result<Vec<T>> {
        super::zeroed(len)
    }

    fn dots<const N: usize>(terms: [Dot<'_, Self>; N]) -> Result<[f64; N]> {
        let len = terms.first().map_or(0, |term| term.x.len());
        for vector in terms
            .iter()
            .flat_map(|term| [Some(term.x), Some(term.y), term.weights])
            .flatten()
        {
            ensure_len(
                "a vector in a dot product",
                vector.len(),
                len,
                "entries of the first",
            )?;
        }
        let leaf = |range: std::ops::Range<usize>| {
            terms.each_ref().map(|Dot { x, y, weights }| {
                dot(
                    &x[range.clone()],
                    &y[range.clone()],
                    weights.map(|weights| &weights[range.clone()]),
                )
            })
        };
        Ok(reduce_chunks(len, &leaf, |left, right| {
            from_fn(|k| left[k] + right[k])
        }))
    }

    fn axpby(&mut self, a: f64, x: &Self, b: f64) {
        if b == 0.0 {
            combine(self, x, x, move |_, x, _| a * x);
        } else {
            combine(self, x, x, move |old, x, _| a * x + b * old);
        }
    }

    fn scale(&mut self, a: f64) {
        for_chunks(self, |_, chunk| {
            if a == 0.0 {
                return chunk.fill(T::zero());
            }
            vectorised(
                #[inline(always)]
                move || {
                    chunk
                        .iter_mut()
                        .for_each(|entry| *entry = T::of(a * entry.as_f64()))
                },
            );
        });
    }

    fn set_product(&mut self, x: &Self, y: &Self) {
        combine(self, x, y, |_, x, y| x * y);
    }

    fn max_abs(&self) -> Result<f64> {
        // Magnitudes order as their bits do, with NaN on top, which `f64::max` would drop.
        let leaf = |range: std::ops::Range<usize>| {
            vectorised(
                #[inline(always)]
                || {
                    self[range]
                        .iter()
                        .fold(0, |most, entry| entry.as_f64().abs().to_bits().max(most))
                },
            )
        };
        Ok(f64::from_bits(reduce_chunks(self.len(), &leaf, u64::max)))
    }

    fn upload(&self, host: Vec<T>) -> Result<Vec<T>> {
        Ok(host)
    }

    fn to_host(&self) -> Result<Vec<T>> {
        Ok(self.to_vec())
    }

    fn into_host(owned: Vec<T>) -> Result<Vec<T>> {
        Ok(owned)
    }

    fn axpby_square(&mut self, a: f64, x: &Self, b: f64) -> Result<f64> {
        ensure_len(
            "a vector in a sum",
            x.len(),
            self.len(),
            "entries of the other",
        )?;
        let [square] = update_together([self], x, move |[old], x| {
            [a * x + if b == 0.0 { 0.0 } else { b * old }]
        });
        Ok(square)
    }

    fn as_host(&self) -> Option<&[T]> {
        Some(self)
    }

    fn as_host_mut(&mut self) -> Option<&mut [T]> {
        Some(self)
    }

    fn instance<I: Instances>() -> I::Of<Self> {
        struct OfSlices<I>(I);
        impl<I: Instances> ByPrecision for OfSlices<I> {
            type Of<S: Real> = I::Of<[S]>;

            fn of_f64() -> Self::Of<f64> {
                I::of_f64()
            }
            fn of_f32() -> Self::Of<f32> {
                I::of_f32()
            }
        }
        T::pick::<OfSlices<I>>()
    }
}

/// outᵢ ← formula(outᵢ, xᵢ, yᵢ).
fn combine<T: Real>(
    out: &mut [T],
    x: &[T],
    y: &[T],
    formula: impl Fn(f64, f64, f64) -> f64 + Sync + Copy,
) {
    let len = out.len().min(x.len()).min(y.len());
    for_chunks(&mut out[..len], |range, chunk| {
        vectorised(
            #[inline(always)]
            move || {
                for ((out, x), y) in chunk.iter_mut().zip(&x[range.clone()]).zip(&y[range]) {
                    *out = T::of(formula(out.as_f64(), x.as_f64(), y.as_f64()));
                }
            },
        );
    });
}

/// Sets entry i of each of `outs` by `formula(those entries, xᵢ)`, and returns their squared lengths.
/// All have the same length, and each is read and written once.
pub(crate) fn update_together<T: Real, const N: usize>(
    outs: [&mut [T]; N],
    x: &[T],
    formula: impl Fn([f64; N], f64) -> [f64; N] + Sync + Copy,
) -> [f64; N] {
    const WIDTH: usize = LANES / 2;
    sum_over_chunks(outs, &|range, mut outs| {
        let (x, x_tail) = x[range].as_chunks::<WIDTH>();
        let mut sums = vectorised(
            #[inline(always)]
            || {
                let outs = outs
                    .each_mut()
                    .map(|out| &mut out.as_chunks_mut::<WIDTH>().0[..x.len()]);
                let mut sums = [[0.0; WIDTH]; N];
                for step in 0..x.len() {
                    let (mut entries, x): ([[T; WIDTH]; N], _) =
                        (from_fn(|k| outs[k][step]), x[step]);
                    for lane in 0..WIDTH {
                        let new = formula(from_fn(|k| entries[k][lane].as_f64()), x[lane].as_f64());
                        for k in 0..N {
                            entries[k][lane] = T::of(new[k]);
                            sums[k][lane] += entries[k][lane].as_f64() * entries[k][lane].as_f64();
                        }
                    }
                    (0..N).for_each(|k| outs[k][step] = entries[k]);
                }
                sums.map(sum_lanes)
            },
        );
        for (i, x) in (x.len() * WIDTH..).zip(x_tail) {
            for (k, new) in formula(from_fn(|k| outs[k][i].as_f64()), x.as_f64())
                .into_iter()
                .enumerate()
            {
                outs[k][i] = T::of(new);
                sums[k] += outs[k][i].as_f64().powi(2);
            }
        }
        sums
    })
}

fn dot<T: Real>(x: &[T], y: &[T], weights: Option<&[T]>) -> f64 {
    vectorised(
        #[inline(always)]
        || match weights {
            None => sum_terms(x, y, y, |x, y, _| x * y),
            Some(weights) => sum_terms(x, y, weights, |x, y, weight| x * weight * y),
        },
    )
}

#[inline(always)]
fn sum_terms<T: Real>(x: &[T], y: &[T], z: &[T], term: impl Fn(f64, f64, f64) -> f64) -> f64 {
    let (x, x_tail) = x.as_chunks::<LANES>();
    let (y, y_tail) = y.as_chunks::<LANES>();
    let (z, z_tail) = z.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for ((x, y), z) in x.iter().zip(y).zip(z) {
        for lane in 0..LANES {
            sums[lane] += term(x[lane].as_f64(), y[lane].as_f64(), z[lane].as_f64());
        }
    }
    let tail = x_tail.iter().zip(y_tail).zip(z_tail);
    tail.fold(sum_lanes(sums), |sum, ((x, y), z)| {
        sum + term(x.as_f64(), y.as_f64(), z.as_f64())
    })
}

/// Adds up partial sums. Inlined, it makes the compiler narrow the SIMD of the loop that fills them.
#[inline(never)]
pub(crate) fn sum_lanes<T: Real, const N: usize>(mut sums: [T; N]) -> T {
    let mut width = N;
    while width > 1 {
        width /= 2;
        for lane in 0..width {
            sums[lane] += sums[lane + width];
        }
    }
    sums[0]
}

/// The index of the first NaN or infinity.
pub(crate) fn first_not_finite<T: Real>(values: &[T]) -> Option<usize> {
    if values.max_abs().is_ok_and(f64::is_finite) {
        return None;
    }
    values.iter().position(|value| !value.is_finite())
}

/// Refuses an input that holds a NaN or an infinity.
pub(crate) fn ensure_finite<T: Real>(what: &str, values: &[T]) -> Result {
    if let Some(index) = first_not_finite(values) {
        fail!(
            NotFinite,
            "{what} is {} at index {index}; every entry must be finite",
            values[index]
        );
    }
    Ok(())
}

/// Refuses a NaN or an infinity that `method` returned.
pub(crate) fn ensure_finite_output<V: Vector + ?Sized>(method: &str, output: &V) -> Result {
    if !output.max_abs()?.is_finite() {
        ensure_finite(&format!("the output of `{method}`"), &output.to_host()?)?;
        fail!(NotFinite, "the output of `{method}` is not finite");
    }
    Ok(())
}
