//! Covariances that depend on distance alone, on a grid.

use std::sync::Arc;

use rayon::prelude::*;

use super::circulant::{Circulant, Spectrum};
use super::grid::indices_of;
use super::{Correlation, Grid};
use crate::Result;
use crate::debug::debug_as;
use crate::error::fail;
use crate::operator::{Among, LinearOperator, Pointwise, Shape, Structure};
use crate::vector::{PerEntry, Pool, Real, first_not_finite, zeroed};

/// An eigenvalue within this share of the largest is zero to the rounding of the transform.
const ROUNDING: f64 = 64.0 * f64::EPSILON;
/// The paddings, as multiples of each axis, at which a factor is looked for.
const PADDINGS: [usize; 5] = [1, 2, 3, 5, 9];
/// Beyond the first padding, a torus may have this many cells.
const MOST_PADDED: usize = 1 << 27;

/// The covariance stdᵢ·ρ(distance)·stdⱼ between the cells of a grid. Products are by FFT, and exact
/// to rounding: only periodic axes wrap around.
///
/// Give it to [`Prior::covariance`](crate::Prior::covariance), or to
/// [`Prior::localised`](crate::Prior::localised).
///
/// ```
/// use weightspace::LinearOperator;
/// use weightspace::field::{Correlation, Grid, Stationary};
///
/// let covariance = Stationary::new(&Grid::new(&[3])?, &Correlation::exponential(1.0)?)?.with_std(2.0)?;
/// let mut column = [0.0; 3];
/// covariance.apply(&[1.0, 0.0, 0.0], &mut column)?;
/// assert!(f64::abs(column[2] - 4.0 * f64::exp(-2.0)) < 1e-12);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone)]
pub struct Stationary<T: Real = f64> {
    field: Weighted<T>,
    correlation: Correlation,
    /// The distance between cells along each axis, in correlation lengths.
    steps: [f64; 3],
    embedding: Arc<(Circulant, Spectrum)>,
}

/// A factor A of a [`Stationary`] covariance, with one column for each cell of a padded grid.
#[derive(Clone)]
pub struct StationaryFactor<T: Real = f64> {
    field: Weighted<T>,
    variance: f64,
    embedding: Arc<(Circulant, Spectrum)>,
}

/// Moves between a field and all the cells of its grid, with a factor on each kept cell.
#[derive(Clone)]
pub(super) struct Weighted<T: Real> {
    pub grid: Grid,
    std: PerEntry<T>,
    spares: Pool<[T]>,
}

impl<T: Real> Weighted<T> {
    pub fn new(grid: &Grid) -> Self {
        Self {
            grid: grid.clone(),
            std: PerEntry::All(T::one()),
            spares: Pool::default(),
        }
    }

    /// The factor, if it is the same for all cells and none is masked. Nothing is then copied.
    fn uniform(&self) -> Option<f64> {
        if let (PerEntry::All(std), None) = (&self.std, &self.grid.kept) {
            Some(std.as_f64())
        } else {
            None
        }
    }

    /// Lends `read` the `field` on all cells, and a factor that it still lacks.
    pub fn spread(&self, field: &[T], read: impl FnOnce(&[T], f64) -> Result) -> Result {
        if let Some(std) = self.uniform() {
            return read(field, std);
        }
        self.spares.with(field, self.grid.cells(), |full| {
            full.fill(T::zero());
            field.iter().enumerate().for_each(|(entry, &value)| {
                full[self.grid.cell_of(entry)] = self.std.at(entry) * value
            });
            read(full, 1.0)
        })
    }

    /// Lets `write` fill all cells, times the factor that it is given, and keeps the `field`.
    pub fn collect(&self, field: &mut [T], write: impl FnOnce(&mut [T], f64) -> Result) -> Result {
        if let Some(std) = self.uniform() {
            return write(field, std);
        }
        self.spares.with(&[], self.grid.cells(), |full| {
            write(full, 1.0)?;
            field.iter_mut().enumerate().for_each(|(entry, value)| {
                *value = self.std.at(entry) * full[self.grid.cell_of(entry)]
            });
            Ok(())
        })
    }

    fn variances(&self, unit: f64) -> Vec<f64> {
        (0..self.grid.len())
            .map(|entry| unit * self.std.at(entry).as_f64().powi(2))
            .collect()
    }
}

/// The eigenvalues of the `correlation` on a torus with these `steps` between cells, in lengths.
fn eigenvalues(
    circulant: &Circulant,
    steps: [f64; 3],
    correlation: &Correlation,
) -> Result<Vec<f64>> {
    let torus = circulant.torus;
    let mut kernel = zeroed::<f64>(circulant.cells())?;
    let square =
        |axis: usize, index: usize| (index.min(torus[axis] - index) as f64 * steps[axis]).powi(2);
    kernel
        .par_chunks_mut(torus[2])
        .enumerate()
        .for_each(|(line, values)| {
            let [i, j, _] = indices_of(line * torus[2], torus);
            for k in 0..=torus[2] / 2 {
                values[k] = correlation.at((square(0, i) + square(1, j) + square(2, k)).sqrt());
                values[(torus[2] - k) % torus[2]] = values[k];
            }
        });
    if let Some(cell) = first_not_finite(&kernel) {
        let r = indices_of(cell, torus)
            .iter()
            .enumerate()
            .map(|(axis, &index)| square(axis, index))
            .sum::<f64>()
            .sqrt();
        fail!(
            NotFinite,
            "the correlation function is {} at r = {r}; it must be finite",
            kernel[cell]
        );
    }
    Ok(circulant
        .spectrum(&kernel)?
        .into_iter()
        .map(|value| value.re)
        .collect())
}

/// The most negative eigenvalue as a share of the largest, unless rounding explains it.
fn negativity(eigenvalues: &[f64]) -> Option<f64> {
    let (least, most) = eigenvalues
        .iter()
        .fold((0.0f64, 0.0f64), |(least, most), &value| {
            (least.min(value), most.max(value))
        });
    (least < -ROUNDING * most).then_some(least / most)
}

/// The distance between cells along each axis, in correlation lengths.
fn steps(grid: &Grid, correlation: &Correlation) -> Result<[f64; 3]> {
    let lengths = correlation.lengths(grid.dimensions)?;
    Ok(std::array::from_fn(|axis| {
        (grid.axes[axis].spacing.abs() / lengths[axis]).min(1e100)
    }))
}

/// A torus for the grid, with up to `padding` times each axis added, as far as the correlation reaches.
fn embed(grid: &Grid, correlation: &Correlation, padding: usize) -> Result<Circulant> {
    let steps = steps(grid, correlation)?;
    let reach = |axis: usize| {
        let cells = grid.axes[axis].len - 1;
        let reach = (correlation.reach / steps[axis]) as usize;
        (padding * cells).min(reach.max(reach.saturating_mul(2).saturating_sub(cells)))
    };
    Circulant::around(grid, std::array::from_fn(reach))
}

impl<T: Real> Stationary<T> {
    /// The correlation itself, with a std of 1.
    ///
    /// A function that is valid in open space may not be so around a periodic axis that is only a
    /// few lengths long. That is an error.
    pub fn new(grid: &Grid, correlation: &Correlation) -> Result<Self> {
        let steps = steps(grid, correlation)?;
        // A slice of the grid across all its periodic axes is a torus, whose spectrum is exact.
        let around = Circulant::new(
            grid.axes
                .map(|axis| if axis.periodic { axis.len } else { 1 }),
        )?;
        if let Some(share) = negativity(&eigenvalues(&around, steps, correlation)?) {
            fail!(
                NotPositive,
                "the correlation is not valid around the periodic axes: an eigenvalue is {share:.1e} of the largest. \
                 Shorten it, or use Gaspari–Cohn with a half-width of at most a quarter of the period"
            );
        }
        let circulant = embed(grid, correlation, 1)?;
        let spectrum = Spectrum::Real(eigenvalues(&circulant, steps, correlation)?);
        Ok(Self {
            field: Weighted::new(grid),
            correlation: correlation.clone(),
            steps,
            embedding: Arc::new((circulant, spectrum)),
        })
    }

    /// The same correlation with this standard deviation: one, or one for each kept cell.
    pub fn with_std(mut self, std: impl Into<PerEntry<T>>) -> Result<Self> {
        self.field.std = std.into();
        self.field
            .std
            .ensure_len("the std", self.field.grid.len(), "kept cells of the grid")?;
        self.field
            .std
            .ensure_each("the std", |std| std >= T::zero(), "it must not be negative")?;
        Ok(self)
    }

    /// A factor, for [`Prior::factor`](crate::Prior::factor). It makes samples cheap.
    ///
    /// It exists if some padding of the grid has no negative eigenvalue beyond rounding. If none up
    /// to ten times each axis does, that is an error: nothing is clipped.
    pub fn factor(&self) -> Result<StationaryFactor<T>> {
        let grid = &self.field.grid;
        let mut share = 0.0;
        for padding in PADDINGS {
            let padded = grid
                .axes
                .iter()
                .map(|axis| {
                    if axis.periodic || axis.len == 1 {
                        1
                    } else {
                        1 + padding
                    }
                })
                .product::<usize>();
            if padding > 1 && padded * grid.cells() > MOST_PADDED {
                break;
            }
            let circulant = embed(grid, &self.correlation, padding)?;
            let mut values = eigenvalues(&circulant, self.steps, &self.correlation)?;
            let Some(negative) = negativity(&values) else {
                values
                    .iter_mut()
                    .for_each(|value| *value = (value.max(0.0) / circulant.cells() as f64).sqrt());
                let embedding = Arc::new((circulant, Spectrum::Real(values)));
                return Ok(StationaryFactor {
                    field: self.field.clone(),
                    variance: self.correlation.at(0.0),
                    embedding,
                });
            };
            share = negative;
        }
        fail!(
            NotPositive,
            "no padding gives this covariance a factor: an eigenvalue stays at {share:.1e} of the largest. \
             Give the covariance itself to `Prior::covariance`, which needs none"
        )
    }
}

impl<T: Real> LinearOperator<[T]> for Stationary<T> {
    fn shape(&self) -> Shape {
        Shape::new(self.field.grid.len(), self.field.grid.len())
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        let (circulant, spectrum) = &*self.embedding;
        let lens = self.field.grid.lens();
        self.field.spread(x, |x, before| {
            self.field.collect(y, |y, after| {
                circulant.apply((spectrum, false), before * after, (x, lens), (y, lens))
            })
        })
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.apply(y, x)
    }

    fn work(&self) -> Option<f64> {
        Some(self.embedding.0.work())
    }

    fn diagonal(&self) -> Option<Vec<f64>> {
        Some(self.field.variances(self.correlation.at(0.0)))
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Field(self)
    }
}

impl<T: Real> Pointwise for Stationary<T> {
    fn among(&self, unknowns: &[usize]) -> Among {
        let Weighted { grid, std, .. } = &self.field;
        let (axes, lens) = (grid.axes, grid.lens());
        let place = |indices: [usize; 3]| [0, 1, 2].map(|k| indices[k] as f64 * self.steps[k]);
        // Some correlations take a hundred exponentials, so each lag is evaluated once.
        let correlation = &self.correlation;
        let steps = self.steps;
        let by_lag: Vec<f64> = (0..grid.cells())
            .into_par_iter()
            .map(|cell| {
                let lags = indices_of(cell, lens);
                let squares = (0..3).map(|k| (lags[k] as f64 * steps[k]).powi(2));
                correlation.at(squares.sum::<f64>().sqrt())
            })
            .collect();
        let site = |&entry: &usize| {
            (
                indices_of(grid.cell_of(entry), lens),
                std.at(entry).as_f64(),
            )
        };
        let sites: Vec<([usize; 3], f64)> = unknowns.iter().map(site).collect();
        Among {
            positions: sites.iter().map(|site| place(site.0)).collect(),
            covariance: Box::new(move |a, b| {
                let lag = |k: usize| {
                    let lag = sites[a].0[k].abs_diff(sites[b].0[k]);
                    if axes[k].periodic {
                        lag.min(lens[k] - lag)
                    } else {
                        lag
                    }
                };
                sites[a].1 * by_lag[(lag(0) * lens[1] + lag(1)) * lens[2] + lag(2)] * sites[b].1
            }),
        }
    }
}

impl<T: Real> LinearOperator<[T]> for StationaryFactor<T> {
    fn shape(&self) -> Shape {
        Shape::new(self.field.grid.len(), self.embedding.0.cells())
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        let (circulant, spectrum) = &*self.embedding;
        self.field.collect(y, |y, std| {
            circulant.apply(
                (spectrum, false),
                std,
                (x, circulant.torus),
                (y, self.field.grid.lens()),
            )
        })
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        let (circulant, spectrum) = &*self.embedding;
        self.field.spread(y, |y, std| {
            circulant.apply(
                (spectrum, false),
                std,
                (y, self.field.grid.lens()),
                (x, circulant.torus),
            )
        })
    }

    fn work(&self) -> Option<f64> {
        Some(2.0 * self.embedding.0.work())
    }

    fn row_squares(&self) -> Option<Vec<f64>> {
        Some(self.field.variances(self.variance))
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Library
    }
}

debug_as!([T: Real] Stationary<T>, |this| shape: this.shape(), correlation: this.correlation);
debug_as!([T: Real] StationaryFactor<T>, |this| shape: this.shape());
