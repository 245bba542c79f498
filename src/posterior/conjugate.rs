//! A basis Z with ZᵀHZ = I, so that H⁻¹ = ZZᵀ, for a definite H with a condition number up to about 1/ε².
//!
//! Each pass projects H on the basis so far by products, factors the result, and divides the basis by
//! that factor. A projection that is singular to rounding is shifted first. This is the shifted
//! Cholesky QR factorisation, and three to five passes make it as accurate as Householder's.

use std::ops::Range;

use faer::{Mat, MatRef};

use super::square::{gross_lengths, image_fits, lengths_of};
use crate::Result;
use crate::direct::Lower;
use crate::operator::Shape;
use crate::operator::matrices::{by_blocks, scaled_rows};
use crate::vector::Real;
use crate::vector::parallel::blocks;

const MOST_PASSES: usize = 10;

/// The relative error to allow in an exact figure.
pub(super) fn exact_to<T: Real>() -> f64 {
    f64::max(1e-7, 1e3 * T::EPSILON)
}

/// How far the products with H can be trusted.
#[derive(Clone, Copy)]
pub(super) struct Trust {
    /// Their relative error.
    pub rounding: f64,
    /// H is singular to rounding once the rounding of a product with a basis vector is this share of its length.
    pub most_noise: f64,
}

pub(super) struct Conjugate {
    pub basis: Mat<f64>,
    /// Absent if H was well enough conditioned for one pass. The basis is then upper triangular.
    pub pair: Option<Pair>,
    /// The roots of H's diagonal.
    pub lengths: Vec<f64>,
}

/// H⁻¹ = Z·`correction`·Zᵀ, for the basis Z that the last pass `measured`.
///
/// Products with that Z repeat the rounding errors that the pass saw, and that the correction allows for.
/// Products with the final basis would make new ones.
pub(super) struct Pair {
    measured: Mat<f64>,
    correction: Mat<f64>,
}

/// A matrix F, by its products with the same blocks of columns that the passes took.
pub(super) struct Mapped<'a> {
    pub product: &'a dyn Fn(MatRef<'_, f64>) -> Result<Mat<f64>>,
    pub rows: usize,
    pub width: usize,
    /// The bytes for F·Z.
    pub room: f64,
}

impl Mapped<'_> {
    /// Calls `visit` with blocks of columns Uₖ and Vₖ, whose UₖVₖᵀ add up to F·H⁻¹·Fᵀ.
    pub fn for_columns(
        &self,
        basis: &Mat<f64>,
        pair: Option<&Pair>,
        mut visit: impl FnMut(&Mat<f64>, &Mat<f64>) -> Result,
    ) -> Result {
        let shape = Shape::new(self.rows, basis.ncols());
        let mut blocks = blocks(0..shape.cols, self.width);
        let of = |matrix: &Mat<f64>, columns: Range<usize>| {
            (self.product)(matrix.subcols(columns.start, columns.len()))
        };
        let Some(Pair {
            measured,
            correction,
        }) = pair
        else {
            return blocks
                .try_for_each(|columns| of(basis, columns).and_then(|both| visit(&both, &both)));
        };
        let image = image_fits(shape, self.room)
            .then(|| by_blocks(shape, self.width, |columns| of(measured, columns)))
            .transpose()?;
        blocks.try_for_each(|columns| {
            let correction = correction.subcols(columns.start, columns.len());
            match &image {
                Some(image) => visit(
                    &(image * correction),
                    &image.subcols(columns.start, columns.len()).to_owned(),
                ),
                None => visit(
                    &(self.product)((measured * correction).as_ref())?,
                    &of(measured, columns)?,
                ),
            }
        })
    }
}

impl Conjugate {
    /// `project` gives ZᵀHZ, where no Z is the identity, or gives up. `None` then, and if H is singular to rounding.
    pub fn new<T: Real>(
        trust: Trust,
        mut project: impl FnMut(Option<MatRef<'_, f64>>) -> Result<Option<Mat<f64>>>,
    ) -> Result<Option<Self>> {
        let Some(whole) = project(None)? else {
            return Ok(None);
        };
        let lengths = lengths_of(&whole);
        let Some(first) = Division::by(&whole, trust.rounding) else {
            return Ok(None);
        };
        drop(whole);
        if first.error <= exact_to::<T>() || first.is_slight() {
            return Ok(Some(Self {
                basis: first.inverse,
                pair: None,
                lengths,
            }));
        }
        let mut basis = first.inverse;
        let mut was_slight = false;
        for _ in 1..MOST_PASSES {
            // The products see the basis as a `T` holds it.
            let measured = Mat::from_fn(basis.nrows(), basis.ncols(), |i, j| {
                T::of(basis[(i, j)]).as_f64()
            });
            let gross = gross_lengths(measured.as_ref(), &lengths);
            if !gross
                .iter()
                .all(|gross| T::EPSILON * gross <= trust.most_noise)
            {
                return Ok(None);
            }
            let Some(mut projection) = project(Some(measured.as_ref()))? else {
                return Ok(None);
            };
            keep_better_of_each_pair(&mut projection, &gross);
            let Some(division) = Division::by(&projection, trust.rounding) else {
                return Ok(None);
            };
            drop(projection);
            basis = &measured * &division.inverse;
            // What this pass still had to mix, times the rounding of a product, is the error of the pair.
            let noise = T::EPSILON * gross.iter().copied().fold(0.0, f64::max);
            let is_final = was_slight || noise * division.excess.sqrt() <= 0.01 * exact_to::<T>();
            was_slight = division.is_slight();
            if is_final && was_slight {
                let correction = &division.inverse * division.inverse.transpose();
                let is_sound = gross_lengths(basis.as_ref(), &lengths)
                    .iter()
                    .all(|gross| T::EPSILON * gross <= trust.most_noise);
                return Ok(is_sound.then_some(Self {
                    basis,
                    pair: Some(Pair {
                        measured,
                        correction,
                    }),
                    lengths,
                }));
            }
        }
        Ok(None)
    }
}

/// Fills the lower triangle. Of zᵢᵀ(Hzⱼ) and zⱼᵀ(Hzᵢ), that one has the smaller rounding error in which H
/// acts on the vector that cancels more.
fn keep_better_of_each_pair(projection: &mut Mat<f64>, gross: &[f64]) {
    for j in 0..gross.len() {
        for i in (j + 1..gross.len()).filter(|&i| gross[i] > gross[j]) {
            projection[(i, j)] = projection[(j, i)];
        }
    }
}

/// The inverse transpose of a Cholesky factor.
struct Division {
    inverse: Mat<f64>,
    /// About its relative error in any direction.
    error: f64,
    /// The trace of the scaled matrix's inverse less its order: zero for a diagonal matrix.
    excess: f64,
}

impl Division {
    /// Whether the matrix was so nearly diagonal that its factor is as exact as its entries.
    fn is_slight(&self) -> bool {
        self.excess <= 10.0 + 0.01 * self.inverse.nrows() as f64
    }

    /// Of the matrix with this lower triangle, shifted as far as its `rounding` makes that necessary.
    fn by(matrix: &Mat<f64>, rounding: f64) -> Option<Self> {
        let order = matrix.nrows();
        let scales: Vec<f64> = lengths_of(matrix).into_iter().map(f64::recip).collect();
        if !scales.iter().all(|scale| scale.is_normal()) {
            return None;
        }
        let least_shift = 16.0 * rounding * (order as f64).sqrt();
        let shifts = std::iter::successors(Some(least_shift), |shift| Some(32.0 * shift))
            .take_while(|&shift| shift < 32.0);
        std::iter::once(0.0).chain(shifts).find_map(|shift| {
            let entry = |i, j| {
                if i == j {
                    1.0 + shift
                } else {
                    matrix[(i, j)] * scales[i] * scales[j]
                }
            };
            let inverse = Lower::of(Mat::from_fn(order, order, entry))?.inverse_transpose();
            // This trace of the scaled matrix's inverse is at least that inverse's norm.
            let trace = inverse.squared_norm_l2();
            let is_sound = if shift == 0.0 {
                rounding * trace <= 0.01
            } else {
                shift * trace <= 2.0 * order as f64
            };
            is_sound.then(|| Self {
                inverse: scaled_rows(inverse, &scales),
                error: if shift == 0.0 {
                    4.0 * rounding * trace
                } else {
                    1.0
                },
                excess: if shift == 0.0 {
                    (trace - order as f64).abs()
                } else {
                    f64::INFINITY
                },
            })
        })
    }
}
