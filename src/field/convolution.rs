//! Convolution on a grid.

use std::sync::Arc;

use rayon::prelude::*;

use super::Grid;
use super::circulant::{Circulant, Spectrum};
use super::grid::indices_of;
use super::stationary::Weighted;
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, ensure_len};
use crate::operator::{LinearOperator, Shape, Structure};
use crate::vector::parallel::vectorised;
use crate::vector::{Real, ensure_finite, zeroed};

/// A kernel with more weights than this that are not zero goes by FFT.
const MOST_DIRECT: usize = 100;

/// yᵢ = Σₖ kernelₖ·x₍ᵢ ₊ centre ₋ ₖ₎ on a grid, as SciPy's `convolve` with `mode="same"`.
///
/// The centre is at (len − 1)/2, rounded down, on each axis. Cells that are masked, or beyond an
/// axis that is not periodic, count as zero.
///
/// ```
/// use weightspace::LinearOperator;
/// use weightspace::field::{Convolution, Grid};
///
/// let blur = Convolution::new(&Grid::new(&[4])?, &[3], &[1.0, 2.0, 3.0])?;
/// let mut y = [0.0; 4];
/// blur.apply(&[0.0, 1.0, 0.0, 0.0], &mut y)?;
/// assert_eq!(y, [1.0, 2.0, 3.0, 0.0]);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone)]
pub struct Convolution<T: Real = f64> {
    field: Weighted<T>,
    /// How far each weight moves a value, and the weight.
    taps: Arc<Vec<([isize; 3], T)>>,
    embedding: Option<Arc<(Circulant, Spectrum)>>,
}

impl<T: Real> Convolution<T> {
    /// The `kernel` has this `shape`, with the last axis running fastest.
    pub fn new(grid: &Grid, shape: &[usize], kernel: &[T]) -> Result<Self> {
        ensure!(
            shape.len() == grid.dimensions,
            Shape,
            "the kernel has {} axes, but the grid has {}",
            shape.len(),
            grid.dimensions
        );
        let lens = Grid::new(shape)
            .map_err(|error| error.at("the kernel"))?
            .lens();
        ensure_len(
            "the kernel",
            kernel.len(),
            lens.iter().product(),
            "cells of its shape",
        )?;
        ensure_finite("the kernel", kernel)?;
        let shift = |cell: usize| {
            std::array::from_fn(|axis| {
                indices_of(cell, lens)[axis] as isize - (lens[axis] as isize - 1) / 2
            })
        };
        let lands = |shift: &[isize; 3]| {
            grid.axes
                .iter()
                .zip(shift)
                .all(|(axis, shift)| axis.periodic || shift.unsigned_abs() < axis.len)
        };
        let taps: Vec<_> = (0..kernel.len())
            .map(|cell| (shift(cell), kernel[cell]))
            .filter(|(shift, weight)| !weight.is_zero() && lands(shift))
            .collect();
        let mut embedding = None;
        if taps.len() > MOST_DIRECT {
            let circulant = Circulant::around(
                grid,
                std::array::from_fn(|axis| (lens[axis] / 2).min(grid.axes[axis].len - 1)),
            )?;
            let torus = circulant.torus;
            let mut column = zeroed::<f64>(circulant.cells())?;
            for (shift, weight) in &taps {
                let cell = (0..3).fold(0, |cell, axis| {
                    cell * torus[axis] + shift[axis].rem_euclid(torus[axis] as isize) as usize
                });
                column[cell] += weight.as_f64();
            }
            let spectrum = Spectrum::Complex(circulant.spectrum(&column)?);
            embedding = Some(Arc::new((circulant, spectrum)));
        }
        Ok(Self {
            field: Weighted::new(grid),
            taps: Arc::new(taps),
            embedding,
        })
    }

    fn product(&self, x: &[T], y: &mut [T], transposed: bool) -> Result {
        self.shape().ensure_fits(x, y)?;
        let lens = self.field.grid.lens();
        self.field.spread(x, |x, _| {
            self.field
                .collect(y, |y, _| match self.embedding.as_deref() {
                    Some((circulant, spectrum)) => {
                        circulant.apply((spectrum, transposed), 1.0, (x, lens), (y, lens))
                    }
                    None => {
                        let line = |(line, y): (usize, &mut [T])| {
                            self.line(x, line, y, if transposed { 1 } else { -1 })
                        };
                        if x.len() * self.taps.len() < 1 << 18 {
                            y.chunks_mut(lens[2]).enumerate().for_each(line);
                        } else {
                            y.par_chunks_mut(lens[2]).enumerate().for_each(line);
                        }
                        Ok(())
                    }
                })
        })
    }

    /// One line of the output, read from `sign` times each tap's shift away.
    fn line(&self, x: &[T], line: usize, y: &mut [T], sign: isize) {
        let [first, second, last] = &self.field.grid.axes;
        let len = y.len();
        y.fill(T::zero());
        for &(shift, weight) in self.taps.iter() {
            let [down, across, along] = shift.map(|shift| sign * shift);
            let Some((i, j)) = first
                .moved(line / second.len, down)
                .zip(second.moved(line % second.len, across))
            else {
                continue;
            };
            let source = &x[(i * second.len + j) * len..][..len];
            let turn = along.rem_euclid(len as isize) as usize;
            let (head, tail) = y.split_at_mut(len - turn);
            // Of the two parts of the turned line, one has come round the end.
            for (y, source, wanted) in [
                (head, &source[turn..], along >= 0),
                (tail, &source[..turn], along < 0),
            ] {
                if wanted || last.periodic {
                    vectorised(
                        #[inline(always)]
                        || {
                            y.iter_mut()
                                .zip(source)
                                .for_each(|(y, &x)| *y += weight * x)
                        },
                    );
                }
            }
        }
    }
}

impl<T: Real> LinearOperator<[T]> for Convolution<T> {
    fn shape(&self) -> Shape {
        Shape::new(self.field.grid.len(), self.field.grid.len())
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.product(x, y, false)
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.product(y, x, true)
    }

    fn work(&self) -> Option<f64> {
        let direct = (2 + self.taps.len() / 2) as f64 * self.field.grid.cells() as f64;
        Some(
            self.embedding
                .as_ref()
                .map_or(direct, |embedding| 2.0 * embedding.0.work()),
        )
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Library
    }
}

debug_as!([T: Real] Convolution<T>, |this| shape: this.shape());
