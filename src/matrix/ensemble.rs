//! The factor A of an ensemble's covariance C = AAᵀ, applied without forming it.
//!
//! Column j of A is (member j − centre)/√(r − 1). The centre is subtracted from each entry before
//! it is multiplied: afterwards, 280 K ± 1 K would lose digits that the error bound counts on.

use std::marker::PhantomData;
use std::sync::Arc;

use super::kernel::lines::{ByColumns, centred};
use super::kernel::{OnThreads, Threaded, threaded_products};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, ensure_len, fail};
use crate::operator::{Call, LinearOperator, Shape};
use crate::vector::parallel::{for_chunks, vectorised};
use crate::vector::{Pool, Real, Widen, ensure_finite, first_not_finite, is_marker, zeroed};

/// The d × r factor of an ensemble's covariance, made by [`Prior::ensemble`](crate::Prior::ensemble).
///
/// `M` is a member, such as `&Vec<S>` or `&[S]`. Members are never copied or changed.
#[derive(Clone)]
pub struct Ensemble<M, S = f64, T: Real = S> {
    members: Vec<M>,
    /// NaN in masked cells.
    centre: Arc<Vec<T>>,
    inflation: f64,
    accumulators: Pool<[T]>,
    stored: PhantomData<S>,
}

impl<M: AsRef<[S]> + Sync, S: Widen<T>, T: Real> Ensemble<M, S, T> {
    /// Centres on `centre`, or on the members' mean. Cells where every member holds `gap` are masked.
    pub(crate) fn new(members: Vec<M>, centre: Option<Vec<T>>, gap: Option<S>) -> Result<Self> {
        let count = members.len();
        ensure!(
            count >= 2,
            InvalidInput,
            "an ensemble needs at least 2 members to have a spread, but has {count}"
        );
        let cells = members[0].as_ref().len();
        for (j, member) in members.iter().enumerate() {
            ensure_len(
                &format!("member {j}"),
                member.as_ref().len(),
                cells,
                "cells of member 0",
            )?;
        }
        let lines: Vec<&[S]> = members.iter().map(AsRef::as_ref).collect();
        let is_gap = |value: S| gap.is_some_and(|gap| is_marker(value, gap));
        let mean: Vec<T> = mean_of(&lines, is_gap)?;
        if first_not_finite(&mean).is_some() {
            (0..cells)
                .filter(|&i| !mean[i].is_finite())
                .try_for_each(|i| ensure_masked(&lines, i, is_gap))?;
        }
        let centre = Arc::new(match centre {
            None => mean,
            Some(mut centre) => {
                ensure_len("the prior mean", centre.len(), cells, "cells of a member")?;
                let masked: Vec<usize> = (0..cells).filter(|&cell| mean[cell].is_nan()).collect();
                masked.iter().for_each(|&cell| centre[cell] = T::zero());
                ensure_finite("the prior mean", &centre)?;
                masked.iter().for_each(|&cell| centre[cell] = T::nan());
                centre
            }
        });
        Ok(Self {
            members,
            centre,
            inflation: 1.0,
            accumulators: Pool::default(),
            stored: PhantomData,
        })
    }

    pub(crate) fn centre(&self) -> &Arc<Vec<T>> {
        &self.centre
    }

    pub(crate) fn inflated(self, factor: f64) -> Self {
        Self {
            inflation: self.inflation * factor,
            ..self
        }
    }

    fn scale(&self) -> T {
        T::of(self.inflation / ((self.members.len() - 1) as f64).sqrt())
    }

    /// outᵢ ← update(outᵢ, Aᵢⱼ·xᵢ), for the column j of `member`.
    pub(super) fn with_column(
        &self,
        member: usize,
        x: &[T],
        out: &mut [T],
        update: impl Fn(T, T) -> T + Sync,
    ) {
        let member = self.members[member].as_ref();
        let scale = self.scale();
        for_chunks(out, |cells, out| {
            let terms = member[cells.clone()]
                .iter()
                .zip(&self.centre[cells.clone()])
                .zip(&x[cells]);
            vectorised(
                #[inline(always)]
                || {
                    for (out, ((&stored, &centre), &x)) in out.iter_mut().zip(terms) {
                        *out = update(*out, scale * centred::<S, T, true>(stored, centre) * x);
                    }
                },
            );
        });
    }
}

impl<M: AsRef<[S]> + Sync, S: Widen<T>, T: Real> OnThreads for Ensemble<M, S, T> {
    type Scalar = T;

    fn on_threads<R>(&self, product: impl FnOnce(Threaded<'_, T>) -> R) -> R {
        let kernel = &ByColumns::<_, T, true> {
            shape: self.shape(),
            column: |j: usize| self.members[j].as_ref(),
            centre: &self.centre,
            scale: self.scale(),
        };
        product(Threaded {
            kernel,
            accumulators: &self.accumulators,
        })
    }
}

/// The mean of each cell, which is not finite where any member is not, or has a gap.
fn mean_of<S: Real, T: Real>(
    members: &[&[S]],
    is_gap: impl Fn(S) -> bool + Sync + Copy,
) -> Result<Vec<T>> {
    const TILE: usize = 2048;
    let mut mean = zeroed(members[0].len())?;
    for_chunks(&mut mean, |range, mean| {
        for (start, mean) in range.step_by(TILE).zip(mean.chunks_mut(TILE)) {
            // Offsets from the first member: identical members then have exactly no spread.
            let origin = &members[0][start..];
            let offsets = &mut [0.0; TILE][..mean.len()];
            let offset = |value: S, origin: S| {
                if is_gap(value) {
                    f64::NAN
                } else {
                    value.as_f64() - origin.as_f64()
                }
            };
            // Several members at once keep more reads from memory in flight.
            for group in members.chunks(4) {
                let len = offsets.len();
                let origin = &origin[..offsets.len()];
                let lines: [&[S]; 4] = std::array::from_fn(|k| {
                    group
                        .get(k)
                        .map_or(origin, |member| &member[start..start + len])
                });
                vectorised(
                    #[inline(always)]
                    || {
                        for i in 0..len {
                            let [a, b, c, d] = [lines[0][i], lines[1][i], lines[2][i], lines[3][i]];
                            offsets[i] += (offset(a, origin[i]) + offset(b, origin[i]))
                                + (offset(c, origin[i]) + offset(d, origin[i]));
                        }
                    },
                );
            }
            for ((mean, offset), origin) in mean.iter_mut().zip(offsets).zip(origin) {
                *mean = T::of(origin.as_f64() + *offset / members.len() as f64);
            }
        }
    });
    Ok(mean)
}

/// A cell without a finite mean must be a gap in every member.
fn ensure_masked<S: Real>(members: &[&[S]], cell: usize, is_gap: impl Fn(S) -> bool) -> Result {
    let find = |test: &dyn Fn(S) -> bool| members.iter().position(|member| test(member[cell]));
    if let Some(j) = find(&|value| !value.is_finite() && !is_gap(value)) {
        fail!(
            NotFinite,
            "member {j} is {} at index {cell}; if that marks a cell missing in every member, use `Prior::masked_ensemble`",
            members[j][cell]
        );
    }
    match (find(&is_gap), find(&|value| !is_gap(value))) {
        (_, None) => Ok(()),
        (Some(without), Some(with)) => fail!(
            InvalidInput,
            "cell {cell} is missing in member {without} but not in member {with}; fill it, or mark it in every member"
        ),
        (None, _) => fail!(
            NotFinite,
            "the members' spread overflows at index {cell}; use larger units"
        ),
    }
}

impl<M: AsRef<[S]> + Sync, S: Widen<T>, T: Real> LinearOperator<[T]> for Ensemble<M, S, T> {
    fn shape(&self) -> Shape {
        Shape::new(self.centre.len(), self.members.len())
    }

    threaded_products!();
}

debug_as!([M, S, T: Real] Ensemble<M, S, T>, |this| members: this.members.len(), cells: this.centre.len());
