//! Random problems in harsh units, with every kind of noise, prior and storage.
//!
//! Entries have few bits and units are powers of two, so that a matrix which is meant to be
//! singular is exactly so.

use faer::{Mat, Scale, concat};
use rand::{Rng, SeedableRng};
use weightspace::operator::{Closures, Dense, Sparse};
use weightspace::{BoxedOperator, LinearOperator, Noise, Prior, Result};

use crate::exact::Exact;

pub type Operator = BoxedOperator<'static>;

pub struct Random(rand_xoshiro::Xoshiro256PlusPlus);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(SeedableRng::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.0.next_u64() % limit as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Uniform in −1..1.
    fn next(&mut self) -> f64 {
        self.0.next_u64() as i64 as f64 / i64::MAX as f64
    }

    fn coarse(&mut self, rows: usize, cols: usize) -> Mat<f64> {
        Mat::from_fn(rows, cols, |_, _| (self.next() * 8.0).round() / 8.0)
    }

    /// Lower triangular, and far from singular.
    fn triangle(&mut self, order: usize) -> Mat<f64> {
        let below = self.coarse(order, order);
        Mat::from_fn(order, order, |i, j| {
            if i > j {
                below[(i, j)] / 2.0
            } else {
                f64::from(i == j)
            }
        })
    }

    /// Powers of two within 2^±`bits`.
    fn units(&mut self, len: usize, bits: f64) -> Vec<f64> {
        (0..len)
            .map(|_| (self.next() * bits).round().exp2())
            .collect()
    }

    /// `matrix` in some storage, whose name is added to `notes`.
    fn stored(&mut self, matrix: &Mat<f64>, notes: &mut Vec<String>) -> Operator {
        let (rows, cols) = matrix.shape();
        let by_rows: Vec<f64> = matrix
            .row_iter()
            .flat_map(|row| row.iter().copied())
            .collect();
        let narrow: Vec<f32> = by_rows.iter().map(|&entry| entry as f32).collect();
        let fits_f32 = narrow
            .iter()
            .zip(&by_rows)
            .all(|(&narrow, &wide)| f64::from(narrow) == wide);
        let dense = Dense::row_major(rows, cols, by_rows.clone()).unwrap();
        let (name, operator): (_, Operator) = match self.below(6) {
            0 | 1 => {
                let triplets = by_rows
                    .iter()
                    .enumerate()
                    .map(|(k, &entry)| (k / cols, k % cols, entry));
                (
                    "sparse",
                    Box::new(
                        Sparse::from_triplets(rows, cols, triplets.filter(|entry| entry.2 != 0.0))
                            .unwrap(),
                    ),
                )
            }
            2 if fits_f32 => (
                "f32",
                Box::new(Dense::row_major(rows, cols, narrow).unwrap().widened()),
            ),
            3 => {
                let copy = dense.clone();
                let forward = move |x: &[f64], y: &mut [f64]| dense.apply(x, y);
                (
                    "opaque",
                    Box::new(Closures::new(copy.shape(), forward, move |y, x| {
                        copy.apply_transpose(y, x)
                    })),
                )
            }
            _ => ("dense", Box::new(dense)),
        };
        notes.push(name.into());
        operator
    }
}

fn rows_times(matrix: &Mat<f64>, units: &[f64]) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| {
        matrix[(i, j)] * units[i]
    })
}

fn columns_over(matrix: &Mat<f64>, units: &[f64]) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| {
        matrix[(i, j)] / units[j]
    })
}

fn diagonal(values: &[f64]) -> Mat<f64> {
    rows_times(&Mat::identity(values.len(), values.len()), values)
}

/// Every prior is u − m = `factor`·x, with the penalty ‖`roughness`·x‖².
pub struct Case {
    pub g: Mat<f64>,
    pub y: Vec<f64>,
    pub mean: Vec<f64>,
    pub missing: Vec<bool>,
    pub noise_covariance: Exact,
    pub factor: Mat<f64>,
    pub roughness: Mat<f64>,
    /// Whether the noise and the prior are of the size of the signal, in the units of each row and column.
    pub is_balanced: bool,
    pub notes: Vec<String>,
}

pub struct Parts {
    pub forward: Operator,
    pub noise: Noise<Operator>,
    pub prior: Prior<Operator>,
}

impl Case {
    pub fn new(random: &mut Random) -> (Self, Result<Parts>) {
        let (rows, cols) = (1 + random.below(10), 1 + random.below(8));
        let mut notes = vec![format!("{rows} × {cols}")];
        let base = Self::structure(random, rows, cols, &mut notes);
        let [row_bits, column_bits] = [(); 2].map(|()| random.pick(&[0.0, 0.0, 6.0, 20.0, 45.0]));
        let (row_units, column_units) = (
            random.units(rows, row_bits),
            random.units(cols, column_bits),
        );
        let g = columns_over(&rows_times(&base, &row_units), &column_units);

        let noise_bits = random.pick(&[0, 0, 0, -10, -20, -30]);
        let prior_bits = random.pick(&[0, 0, 0, -20, 12, 24, 40]);
        let [noise_is_matched, prior_is_matched] = [(); 2].map(|()| !random.one_in(4));
        let sizes = |units: &[f64], is_matched: bool, bits: i32| -> Vec<f64> {
            units
                .iter()
                .map(|&unit| if is_matched { unit } else { 1.0 } * 2f64.powi(bits))
                .collect()
        };
        let noise_std = sizes(&row_units, noise_is_matched, noise_bits);
        let prior_std = sizes(&column_units, prior_is_matched, prior_bits);
        notes.push(format!(
            "rows 2^±{row_bits}, noise 2^{noise_bits}, matched {noise_is_matched}"
        ));
        notes.push(format!(
            "columns 2^±{column_bits}, prior 2^{prior_bits}, matched {prior_is_matched}"
        ));

        let mean_size = random.pick(&[0.0, 0.0, 1.0, 1e6]);
        let mean: Vec<f64> = column_units
            .iter()
            .map(|unit| mean_size * unit * random.next())
            .collect();
        let truth = Mat::from_fn(cols, 1, |j, _| mean[j] + column_units[j] * random.next());
        let misfit = random.pick(&[1.0, 1e-3, 2f64.powi(noise_bits)]);
        let signal = &g * truth;
        let y = (0..rows)
            .map(|i| signal[(i, 0)] + misfit * row_units[i] * random.next())
            .collect();
        let has_gaps = random.one_in(5);
        let missing = (0..rows)
            .map(|i| has_gaps && i > 0 && random.one_in(3))
            .collect();
        notes.push(format!(
            "mean {mean_size:e}, misfit {misfit:.0e}, gaps {has_gaps}"
        ));

        notes.push("G".into());
        let forward = random.stored(&g, &mut notes);
        let (noise, noise_covariance) = Self::noise(random, &noise_std, &mut notes);
        let (prior, factor, roughness) = Self::prior(random, &prior_std, &mut notes);
        let parts = noise.and_then(|noise| {
            Ok(Parts {
                forward,
                noise,
                prior: prior?.with_mean(&mean)?,
            })
        });
        let is_balanced = noise_is_matched
            && prior_is_matched
            && noise_bits == 0
            && prior_bits == 0
            && mean_size < 1e6;
        (
            Self {
                g,
                y,
                mean,
                missing,
                noise_covariance,
                factor,
                roughness,
                is_balanced,
                notes,
            },
            parts,
        )
    }

    /// G in plain units.
    fn structure(
        random: &mut Random,
        rows: usize,
        cols: usize,
        notes: &mut Vec<String>,
    ) -> Mat<f64> {
        let mut g = random.coarse(rows, cols);
        let kind = random.pick(&[
            "full",
            "full",
            "low rank",
            "few entries",
            "repeats",
            "sites",
            "time stamps",
        ]);
        notes.push(kind.into());
        match kind {
            "low rank" => {
                let rank = 1 + random.below(rows.min(cols));
                g = random.coarse(rows, rank) * random.coarse(rank, cols);
            }
            "few entries" => {
                g = Mat::from_fn(
                    rows,
                    cols,
                    |i, j| if random.one_in(3) { g[(i, j)] } else { 0.0 },
                )
            }
            "repeats" => {
                let sources: Vec<usize> = (0..rows).map(|i| random.below(i / 2 + 1)).collect();
                g = Mat::from_fn(rows, cols, |i, j| g[(sources[i], j)]);
            }
            "sites" => {
                let cells: Vec<usize> = (0..rows).map(|_| random.below(cols)).collect();
                g = Mat::from_fn(rows, cols, |i, j| f64::from(cells[i] == j));
            }
            "time stamps" => {
                let epoch = random.pick(&[2020.0, 1728000.0, 1728000000.0]);
                g.col_mut(0).fill(1.0);
                (0..rows).for_each(|i| g[(i, cols - 1)] = epoch + random.below(64) as f64);
            }
            _ => {}
        }
        g
    }

    fn noise(
        random: &mut Random,
        std: &[f64],
        notes: &mut Vec<String>,
    ) -> (Result<Noise<Operator>>, Exact) {
        let kind = random.pick(&[
            "std",
            "std",
            "std",
            "std",
            "covariance",
            "low rank",
            "whitener",
            "precision",
        ]);
        notes.push(format!("noise: {kind}"));
        let triangle = random.triangle(std.len());
        let outer = |factor: &Mat<f64>| &Exact::of(factor) * &Exact::of(factor).t();
        let whitener = columns_over(&triangle, std);
        let precision = outer(&whitener.transpose().to_owned());
        match kind {
            "covariance" => {
                let covariance = outer(&rows_times(&triangle, std));
                (
                    Noise::covariance(random.stored(&covariance.rounded(), notes)),
                    covariance,
                )
            }
            "low rank" => {
                let factor = rows_times(&random.coarse(std.len(), 2), std);
                let noise = Noise::std(std)
                    .and_then(|noise| noise.plus_low_rank(random.stored(&factor, notes)));
                (noise, &outer(&diagonal(std)) + &outer(&factor))
            }
            "whitener" => (
                Noise::whitener(random.stored(&whitener, notes)),
                precision.inverse(),
            ),
            "precision" => (
                Noise::precision(random.stored(&precision.rounded(), notes)),
                precision.inverse(),
            ),
            _ if std.iter().all(|&each| each == std[0]) => {
                (Noise::std(std[0]).map(Noise::boxed), outer(&diagonal(std)))
            }
            _ => (Noise::std(std).map(Noise::boxed), outer(&diagonal(std))),
        }
    }

    /// The prior, its factor and its roughness.
    fn prior(
        random: &mut Random,
        std: &[f64],
        notes: &mut Vec<String>,
    ) -> (Result<Prior<Operator>>, Mat<f64>, Mat<f64>) {
        let cells = std.len();
        let kind = random.pick(&[
            "flat",
            "flat",
            "regulariser",
            "regulariser",
            "precision",
            "block",
            "proper",
            "proper",
            "proper",
        ]);
        let identity = Mat::<f64>::identity(cells, cells);
        match kind {
            "regulariser" => {
                let stencil: &[f64] = random.pick(&[&[1.0][..], &[-1.0, 1.0], &[1.0, -2.0, 1.0]]);
                let entry = |i: usize, j: usize| {
                    j.checked_sub(i)
                        .and_then(|k| stencil.get(k))
                        .copied()
                        .unwrap_or(0.0)
                };
                let roughness = columns_over(
                    &Mat::from_fn((cells + 1).saturating_sub(stencil.len()), cells, entry),
                    std,
                );
                notes.push(format!("prior: regulariser {stencil:?}"));
                (
                    Prior::regulariser(random.stored(&roughness, notes)),
                    identity,
                    roughness,
                )
            }
            "precision" => {
                let roughness = columns_over(&random.triangle(cells), std);
                notes.push("prior: precision".into());
                (
                    Prior::precision(random.stored(&(roughness.transpose() * &roughness), notes)),
                    identity,
                    roughness,
                )
            }
            "block" if cells > 1 => {
                let own = 1 + random.below(cells - 1);
                let (prior, factor) = Self::proper(random, &std[..own], notes);
                let (flat, weights) = (cells - own, factor.ncols());
                notes.push(format!("and {flat} flat"));
                let prior = prior.and_then(|prior| {
                    prior
                        .with_len(own)?
                        .followed_by(Prior::flat().with_len(flat)?)
                });
                let factor = concat![
                    [factor, Mat::<f64>::zeros(own, flat)],
                    [
                        Mat::<f64>::zeros(flat, weights),
                        Mat::<f64>::identity(flat, flat)
                    ]
                ];
                (
                    prior.map(Prior::boxed),
                    factor,
                    Mat::identity(weights, weights + flat),
                )
            }
            "proper" => {
                let (prior, factor) = Self::proper(random, std, notes);
                let weights = factor.ncols();
                (prior, factor, Mat::identity(weights, weights))
            }
            _ => {
                notes.push("prior: flat".into());
                (Ok(Prior::flat().boxed()), identity, Mat::zeros(0, cells))
            }
        }
    }

    fn proper(
        random: &mut Random,
        std: &[f64],
        notes: &mut Vec<String>,
    ) -> (Result<Prior<Operator>>, Mat<f64>) {
        let cells = std.len();
        let kind = random.pick(&[
            "std",
            "std",
            "factor",
            "covariance",
            "singular covariance",
            "ensemble",
        ]);
        notes.push(format!("prior: {kind}"));
        let columns = 1 + random.below(cells + 1);
        let factor = rows_times(
            &if kind == "covariance" {
                random.triangle(cells)
            } else {
                random.coarse(cells, columns)
            },
            std,
        );
        match kind {
            "std" if std.iter().all(|&each| each == std[0]) => {
                (Prior::std(std[0]).map(Prior::boxed), diagonal(std))
            }
            "std" => (Prior::std(std).map(Prior::boxed), diagonal(std)),
            "factor" => (Prior::factor(random.stored(&factor, notes)), factor),
            "ensemble" => {
                // Five members around zero, for which √(r − 1) is exact.
                let members = rows_times(&random.coarse(cells, 5), std);
                let listed: Vec<Vec<f64>> =
                    (0..5).map(|k| members.col_as_slice(k).to_vec()).collect();
                (
                    Prior::ensemble_around(listed, vec![0.0; cells]).map(Prior::boxed),
                    members * Scale(0.5),
                )
            }
            _ => (
                Prior::covariance(random.stored(&(&factor * factor.transpose()), notes)),
                factor,
            ),
        }
    }
}
