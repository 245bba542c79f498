//! Products with a block of a circulant matrix on a three-axis torus, by FFT in `f64`.
//!
//! The input and the output each fill a corner of the torus, so lines of padding are never
//! transformed. After the last axis, each frequency is an independent plane that stays in cache
//! while it is transformed, multiplied and transformed back.

use std::sync::Arc;

use num_complex::Complex64 as Complex;
use rayon::prelude::*;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftPlanner};

use super::Grid;
use crate::Result;
use crate::error::ensure;
use crate::vector::parallel::vectorised;
use crate::vector::{Pool, Real, zeroed};

/// Lines that are transposed together, so that each access moves whole cache lines.
const BUNDLE: usize = 8;
/// A smaller torus stays on the calling thread.
const THREADED_FROM: usize = 1 << 14;

const ZERO: Complex = Complex::new(0.0, 0.0);

/// Eigenvalues, divided by the size of the torus, with the first axis fastest and the last slowest.
pub(super) enum Spectrum {
    Real(Vec<f64>),
    Complex(Vec<Complex>),
}

pub(super) struct Circulant {
    pub torus: [usize; 3],
    last: (Arc<dyn RealToComplex<f64>>, Arc<dyn ComplexToReal<f64>>),
    /// Forward and back, for the first two axes.
    others: [[Arc<dyn Fft<f64>>; 2]; 2],
    spares: Pool<[f64]>,
}

/// The smallest even length from `least` on that has no prime factor above 5.
fn quick_length(least: usize) -> usize {
    let is_smooth = |&len: &usize| {
        [2, 3, 5].iter().fold(len, |mut rest, prime| {
            while rest.is_multiple_of(*prime) {
                rest /= prime;
            }
            rest
        }) == 1
    };
    let step = if least > 64 { 8 } else { 2 };
    if least <= 1 {
        1
    } else {
        (least.next_multiple_of(step)..)
            .step_by(step)
            .find(is_smooth)
            .unwrap_or(least)
    }
}

/// Calls `work(work space, item)` for each item, on all threads if `threaded`.
fn for_each<I: Send, W>(
    threaded: bool,
    items: Vec<I>,
    space: impl Fn() -> W + Sync + Send,
    work: impl Fn(&mut W, I) + Sync + Send,
) {
    if threaded {
        let least = items.len() / (4 * rayon::current_num_threads());
        items
            .into_par_iter()
            .with_min_len(least.max(1))
            .for_each_init(space, work);
    } else {
        let mut space = space();
        items.into_iter().for_each(|item| work(&mut space, item));
    }
}

impl Circulant {
    /// A torus on which cells of the `grid` that are `reaches` apart do not meet the other way round.
    pub fn around(grid: &Grid, reaches: [usize; 3]) -> Result<Self> {
        let side = |k: usize| {
            if grid.axes[k].periodic {
                grid.axes[k].len
            } else {
                quick_length(grid.axes[k].len + reaches[k])
            }
        };
        Self::new(std::array::from_fn(side))
    }

    pub fn new(torus: [usize; 3]) -> Result<Self> {
        let cells = torus.iter().map(|&side| side as f64).product::<f64>();
        ensure!(
            cells <= 2f64.powi(33),
            Shape,
            "the padded grid {torus:?} has more than 2³³ cells"
        );
        // The plans take memory too, and cannot report a lack of it.
        drop(zeroed::<Complex>(cells as usize)?);
        let mut real = RealFftPlanner::new();
        let mut complex = FftPlanner::new();
        let others = [0, 1].map(|axis| {
            [
                complex.plan_fft_forward(torus[axis]),
                complex.plan_fft_inverse(torus[axis]),
            ]
        });
        Ok(Self {
            torus,
            last: (
                real.plan_fft_forward(torus[2]),
                real.plan_fft_inverse(torus[2]),
            ),
            others,
            spares: Pool::default(),
        })
    }

    pub fn cells(&self) -> usize {
        self.torus.iter().product()
    }

    /// About the multiply-adds of a product.
    pub fn work(&self) -> f64 {
        1.2 * self.cells() as f64 * (self.cells() as f64).log2().max(1.0)
    }

    fn frequencies(&self) -> usize {
        self.torus[2] / 2 + 1
    }

    /// The length of the piece of the spectrum that one task handles: a plane, or all of a single line.
    fn part_len(&self) -> usize {
        match self.torus[0] * self.torus[1] {
            1 => self.frequencies(),
            plane => plane,
        }
    }

    /// The spectrum of the matrix whose first column is `kernel`.
    pub fn spectrum(&self, kernel: &[f64]) -> Result<Vec<Complex>> {
        let plane = self.torus[0] * self.torus[1];
        let share = 1.0 / self.cells() as f64;
        let mut spectrum = zeroed::<Complex>(plane * self.frequencies())?;
        let keep = |out: &mut [Complex], line: &mut [Complex]| {
            out.iter_mut()
                .zip(line)
                .for_each(|(out, value)| *out = *value * share)
        };
        let parts = spectrum.chunks_mut(self.part_len()).collect();
        self.transform(
            (kernel, self.torus),
            (&mut [], [0; 3]),
            1.0,
            parts,
            |part: &mut &mut [Complex], at, line| keep(&mut part[at..], line),
        )?;
        Ok(spectrum)
    }

    /// output ← gain·(the matrix or its transpose)·input, where each comes with the corner that it fills.
    pub fn apply<T: Real>(
        &self,
        (spectrum, transposed): (&Spectrum, bool),
        gain: f64,
        input: (&[T], [usize; 3]),
        output: (&mut [T], [usize; 3]),
    ) -> Result {
        let parts = (0..self.torus[0] * self.torus[1] * self.frequencies())
            .step_by(self.part_len())
            .collect();
        self.transform(input, output, gain, parts, |first: &mut usize, at, line| {
            vectorised(
                #[inline(always)]
                || match spectrum {
                    Spectrum::Real(values) => line
                        .iter_mut()
                        .zip(&values[*first + at..])
                        .for_each(|(entry, value)| *entry *= value),
                    Spectrum::Complex(values) => {
                        let pairs = line.iter_mut().zip(&values[*first + at..]);
                        pairs.for_each(|(entry, value)| {
                            *entry *= if transposed { value.conj() } else { *value }
                        });
                    }
                },
            );
        })
    }

    /// Transforms, calls `act(part, offset in it, a line of the transform)`, and transforms back.
    /// `parts` stand for consecutive pieces of the spectrum.
    fn transform<T: Real, P: Send>(
        &self,
        (input, from): (&[T], [usize; 3]),
        (output, to): (&mut [T], [usize; 3]),
        gain: f64,
        mut parts: Vec<P>,
        act: impl Fn(&mut P, usize, &mut [Complex]) + Sync,
    ) -> Result {
        let frequencies = self.frequencies();
        let plane = self.torus[0] * self.torus[1];
        let threaded = self.cells() >= THREADED_FROM;
        if plane == 1 {
            let mut lines = Lines::new(self, 1);
            lines.forward(self, input, 0);
            parts
                .iter_mut()
                .for_each(|part| act(part, 0, &mut lines.spectra));
            lines.back(self, 0, gain, output);
            return Ok(());
        }
        let lines_in = from[0] * from[1];
        let lines_out = (to[0] * to[1]).max(1);
        let stages = |bundles: &mut [f64]| {
            // Bundle after bundle, and in each, frequency after frequency.
            let bundles: &mut [[Complex; BUNDLE]] = bytemuck::cast_slice_mut(bundles);
            let items = input
                .chunks(BUNDLE * from[2])
                .zip(bundles.chunks_mut(frequencies))
                .collect();
            for_each(
                threaded,
                items,
                || Lines::new(self, BUNDLE),
                |lines, (input, bundle): (&[T], &mut [[Complex; BUNDLE]])| {
                    input
                        .chunks(from[2])
                        .enumerate()
                        .for_each(|(line, input)| lines.forward(self, input, line));
                    bundle.iter_mut().enumerate().for_each(|(k, out)| {
                        *out = std::array::from_fn(|line| lines.spectra[line * frequencies + k])
                    });
                },
            );
            self.spares
                .with(&[], 2 * lines_out * frequencies, |planes| {
                    let (planes, bundles): (&mut [Complex], &[_]) =
                        (bytemuck::cast_slice_mut(planes), bundles);
                    let items = planes
                        .chunks_mut(lines_out)
                        .zip(parts)
                        .enumerate()
                        .collect();
                    for_each(
                        threaded,
                        items,
                        || Plane::new(self, from, to),
                        |work, (k, (out, mut part)): (usize, (&mut [Complex], P))| {
                            let gathered = work.gathered.as_chunks_mut::<BUNDLE>().0.iter_mut();
                            gathered
                                .zip(bundles[k..].iter().step_by(frequencies))
                                .for_each(|(out, bundle)| *out = *bundle);
                            work.convolve(self, out, |at, line| act(&mut part, at, line));
                        },
                    );
                    let items = output
                        .chunks_mut((BUNDLE * to[2]).max(1))
                        .enumerate()
                        .collect();
                    for_each(
                        threaded,
                        items,
                        || Lines::new(self, BUNDLE),
                        |lines, (bundle, output): (usize, &mut [T])| {
                            let count = output.len() / to[2];
                            for (k, plane) in planes.chunks(lines_out).enumerate() {
                                plane[bundle * BUNDLE..][..count]
                                    .iter()
                                    .enumerate()
                                    .for_each(|(line, &value)| {
                                        lines.spectra[line * frequencies + k] = value
                                    });
                            }
                            output
                                .chunks_mut(to[2])
                                .enumerate()
                                .for_each(|(line, output)| lines.back(self, line, gain, output));
                        },
                    );
                    Ok(())
                })
        };
        let run = || {
            self.spares.with(
                &[],
                2 * lines_in.next_multiple_of(BUNDLE) * frequencies,
                stages,
            )
        };
        // Inside the pool, its threads stay awake from one stage to the next.
        if threaded {
            rayon::scope(|_| run())
        } else {
            run()
        }
    }
}

/// Work space for transforms along the last axis.
struct Lines {
    real: Vec<f64>,
    spectra: Vec<Complex>,
    scratch: Vec<Complex>,
}

impl Lines {
    fn new(circulant: &Circulant, count: usize) -> Self {
        let scratch = circulant
            .last
            .0
            .get_scratch_len()
            .max(circulant.last.1.get_scratch_len());
        Self {
            real: vec![0.0; circulant.torus[2]],
            spectra: vec![ZERO; count * circulant.frequencies()],
            scratch: vec![ZERO; scratch],
        }
    }

    fn forward<T: Real>(&mut self, circulant: &Circulant, input: &[T], line: usize) {
        self.real
            .iter_mut()
            .zip(input)
            .for_each(|(real, value)| *real = value.as_f64());
        self.real[input.len()..].fill(0.0);
        let spectrum =
            &mut self.spectra[line * circulant.frequencies()..][..circulant.frequencies()];
        // It fails only on wrong lengths.
        _ = circulant
            .last
            .0
            .process_with_scratch(&mut self.real, spectrum, &mut self.scratch);
    }

    fn back<T: Real>(&mut self, circulant: &Circulant, line: usize, gain: f64, output: &mut [T]) {
        let spectrum =
            &mut self.spectra[line * circulant.frequencies()..][..circulant.frequencies()];
        // It complains of the rounding in the imaginary parts at either end, and rightly ignores them.
        _ = circulant
            .last
            .1
            .process_with_scratch(spectrum, &mut self.real, &mut self.scratch);
        output
            .iter_mut()
            .zip(&self.real)
            .for_each(|(output, real)| *output = T::of(gain * real));
    }
}

/// Work space for one frequency of the last axis.
struct Plane {
    from: [usize; 3],
    to: [usize; 3],
    gathered: Vec<Complex>,
    /// The rows that are not padding, at the full length of the middle axis.
    rows: Vec<Complex>,
    columns: Vec<Complex>,
    scratch: Vec<Complex>,
}

impl Plane {
    fn new(circulant: &Circulant, from: [usize; 3], to: [usize; 3]) -> Self {
        let scratch = circulant
            .others
            .iter()
            .flatten()
            .map(|fft| fft.get_inplace_scratch_len())
            .max()
            .unwrap_or(0);
        let lens = [
            (from[0] * from[1]).next_multiple_of(BUNDLE),
            from[0].max(to[0]) * circulant.torus[1],
            BUNDLE * circulant.torus[0],
            scratch,
        ];
        let [gathered, rows, columns, scratch] = lens.map(|len| vec![ZERO; len]);
        Self {
            from,
            to,
            gathered,
            rows,
            columns,
            scratch,
        }
    }

    fn convolve(
        &mut self,
        circulant: &Circulant,
        out: &mut [Complex],
        mut act: impl FnMut(usize, &mut [Complex]),
    ) {
        let Self {
            from,
            to,
            gathered,
            rows,
            columns,
            scratch,
        } = self;
        let [height, width, _] = circulant.torus;
        let [[down, up], [forth, back]] = &circulant.others;
        for (row, gathered) in rows
            .chunks_mut(width)
            .zip(gathered.chunks(from[1]))
            .take(from[0])
        {
            row[..from[1]].copy_from_slice(gathered);
            row[from[1]..].fill(ZERO);
        }
        forth.process_with_scratch(&mut rows[..from[0] * width], scratch);
        if height == 1 {
            act(0, rows);
        }
        for first in (0..width).step_by(BUNDLE).filter(|_| height > 1) {
            let columns = &mut columns[..BUNDLE.min(width - first) * height];
            for (k, column) in columns.chunks_mut(height).enumerate() {
                column[..from[0]]
                    .iter_mut()
                    .zip(rows[first + k..].iter().step_by(width))
                    .for_each(|(out, value)| *out = *value);
                column[from[0]..].fill(ZERO);
            }
            down.process_with_scratch(columns, scratch);
            act(first * height, columns);
            up.process_with_scratch(columns, scratch);
            for (k, column) in columns.chunks(height).enumerate() {
                rows[first + k..]
                    .iter_mut()
                    .step_by(width)
                    .zip(&column[..to[0]])
                    .for_each(|(out, value)| *out = *value);
            }
        }
        if to[0] > 0 {
            back.process_with_scratch(&mut rows[..to[0] * width], scratch);
            out.chunks_mut(to[1])
                .zip(rows.chunks(width))
                .for_each(|(out, row)| out.copy_from_slice(&row[..to[1]]));
        }
    }
}
