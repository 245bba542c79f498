//! Test vectors in the units that a solve works in.
//!
//! A fault in a small column or row hides behind the rounding of the large ones, although a prior
//! or the noise may make it as important as any. So the first trial tests B = Σ^(-1/2)·G·A, with
//! both sides taken as diagonal. B can be badly scaled too, so a second trial shortens its long
//! columns, as diagonal scaling of I + BᵀB would, and then evens out the rows. The length of a
//! column is estimated by its entry of Gᵀy, and that of a row by its entry of Gx.

use std::mem::swap;

use super::trial::Trial;
use super::{Direction, Tester};
use crate::Result;
use crate::error::ensure;
use crate::operator::LinearOperator;
use crate::vector::{PerEntry, Real, Vector, epsilon, host_view};

/// While no column of B is longer than this, the second trial would show nothing new.
const EVEN_UP_TO: f64 = 64.0;
/// An estimate from one product is often this many times too short, and would let its column drown the others.
const LUCK: f64 = 1024.0;
/// Scaling magnifies what an operator's coefficients lost to rounding, so rescaled trials allow this much.
const RESCALED_TOLERANCE: f64 = 1e-9;
/// A row that is this many rounding units of the longest, or fewer, may be the residue of a zero.
const RESIDUE: f64 = 1e3;
/// The rows of a symmetric operator count as even while none is shorter than this share of the longest.
const EVEN_ROWS: f64 = 1.0 / 4096.0;
/// Each round of balancing halves the logarithm of the rows' spread.
const MOST_ROUNDS: usize = 6;

/// What a problem says of the sizes on the two sides of an operator.
pub(crate) struct Units {
    /// The size of each unknown. One that is zero or infinite has none, and goes by its column's length.
    columns: PerEntry,
    /// One over the size of each row's noise.
    rows: PerEntry,
    /// The product that these describe.
    direction: Direction,
}

impl Units {
    pub fn new(columns: PerEntry, rows: PerEntry) -> Self {
        Self {
            columns,
            rows,
            direction: Direction::Forward,
        }
    }

    /// For an operator whose input may have any units, such as a regulariser or a whitener.
    pub fn of_own_columns() -> Self {
        Self::new(PerEntry::All(f64::INFINITY), PerEntry::All(1.0))
    }

    /// For an operator whose output may have any units, such as a factor.
    pub fn of_own_rows() -> Self {
        Self {
            direction: Direction::Transposed,
            ..Self::of_own_columns()
        }
    }
}

fn is_known(size: f64) -> bool {
    size > 0.0 && size.is_finite()
}

/// The trials of a symmetric operator C, and the diagonal D for which D·C·D has rows of about unit length.
pub(super) struct Balanced<V: Vector + ?Sized> {
    pub trials: Vec<Trial<V>>,
    pub sizes: PerEntry,
}

impl<V: Vector + ?Sized> Tester<'_, V> {
    /// The one or two trials of an operator in `units`.
    pub(super) fn scaled_trials(
        &mut self,
        operator: &dyn LinearOperator<V>,
        units: &Units,
    ) -> Result<Vec<Trial<V>>> {
        let there = units.direction;
        let back_again = units.direction.opposite();
        let shape = there.shape(operator);
        let (rows, largest_row) = self.normalised(&units.rows)?;
        let (columns, largest_column) = self.normalised(&units.columns)?;
        let y = self.sized_probe(&rows, shape.rows)?;
        let back = self.product(operator, back_again, &y)?;

        let lengths = host_view(&*back)?;
        let length = |j: usize| lengths[j].as_f64().abs();
        let has_unknown = self.space.max(
            units
                .columns
                .values()
                .iter()
                .any(|&size| !is_known(size))
                .into(),
        )? > 0.0;
        let longest = self.largest((0..shape.cols).map(|j| columns.at(j) * length(j)))?;
        let longest = if longest > 0.0 { longest } else { 1.0 };
        let widest = self.largest(
            (0..shape.cols)
                .filter(|&j| columns.at(j) == 0.0)
                .map(length),
        )?;
        let first_size = |j: usize| match columns.at(j) {
            0.0 => longest / widest.min(LUCK * length(j)),
            size => size,
        };
        let first_sizes = if has_unknown {
            self.listed_sizes(shape.cols, first_size, 1.0)?
        } else {
            columns.clone()
        };

        let strength = (longest * largest_column * largest_row).clamp(1.0, 1e100);
        let second_size = |j: usize| match columns.at(j) {
            0.0 => longest / strength / length(j),
            size => size.min(longest / strength / length(j)),
        };
        // A column that the transpose leaves out has no length, and must not be given too small an input.
        let second_sizes = (has_unknown || strength > EVEN_UP_TO)
            .then(|| self.listed_sizes(shape.cols, second_size, epsilon::<V>().powf(-0.75)))
            .transpose()?;
        drop(lengths);

        let x = self.sized_probe(&first_sizes, shape.cols)?;
        let forth = self.product(operator, there, &x)?;
        let mut trials = vec![Trial {
            input_sizes: first_sizes,
            ..self.trial(operator, [x, y], [forth, back])?
        }];
        if let Some(sizes) = second_sizes {
            let x = self.sized_probe(&sizes, shape.cols)?;
            drop(sizes);
            let forth = self.product(operator, there, &x)?;
            let y = self.evening_probe(
                &forth,
                &rows,
                if has_unknown { f64::INFINITY } else { strength },
            )?;
            let back = self.product(operator, back_again, &y)?;
            trials.push(self.trial(operator, [x, y], [forth, back])?);
        }
        for trial in &mut trials[1..] {
            trial.tolerance = trial.tolerance.max(RESCALED_TOLERANCE);
        }
        for trial in trials.iter_mut().filter(|_| there == Direction::Transposed) {
            swap(&mut trial.x, &mut trial.y);
            swap(&mut trial.forth, &mut trial.back);
            trial.sides.reverse();
            trial.input_sizes = rows.clone();
        }
        Ok(trials)
    }

    /// A y that brings the `rows` of the image `forth` to one length, stretching none by more than `most`.
    fn evening_probe(&mut self, forth: &V, rows: &PerEntry, most: f64) -> Result<V::Owned> {
        let forth = host_view(forth)?;
        let length = |i: usize| rows.at(i) * forth[i].as_f64().abs();
        let longest = self.largest((0..forth.len()).map(length))?;
        let residue = RESIDUE * epsilon::<V>() * longest;
        let stretch = |i: usize| {
            if length(i) > residue {
                (longest / length(i)).min(most)
            } else {
                1.0
            }
        };
        let largest = self.largest((0..forth.len()).map(|i| rows.at(i) * stretch(i)))?;
        let unit = if largest > 0.0 { 1.0 / largest } else { 0.0 };
        self.probes
            .sized(self.like, forth.len(), |i| rows.at(i) * stretch(i) * unit)
    }

    /// Trials of a symmetric operator, in units that are evened out round by round (Ruiz's scaling).
    ///
    /// It stops at a trial whose sides differ, and then keeps the units of the one before.
    pub(super) fn balanced(&mut self, operator: &dyn LinearOperator<V>) -> Result<Balanced<V>> {
        let shape = operator.shape();
        ensure!(
            shape.rows == shape.cols,
            Shape,
            "a symmetric operator must be square, but this is {shape}"
        );
        let mut balanced = Balanced {
            trials: Vec::new(),
            sizes: PerEntry::All(1.0),
        };
        let mut sizes = PerEntry::All(1.0);
        for round in 0..MOST_ROUNDS {
            let x = self.sized_probe(&sizes, shape.rows)?;
            let y = self.sized_probe(&sizes, shape.rows)?;
            let forth = self.product(operator, Direction::Forward, &x)?;
            let back = self.product(operator, Direction::Forward, &y)?;
            let mut trial = Trial {
                way_back: Direction::Forward,
                ..self.trial(operator, [x, y], [forth, back])?
            };
            if round > 0 {
                trial.tolerance = trial.tolerance.max(RESCALED_TOLERANCE);
            }
            let is_symmetric = trial.is_within_rounding();
            let evener = {
                let forth = host_view(&*trial.forth)?;
                let back = host_view(&*trial.back)?;
                let length =
                    |i: usize| sizes.at(i) * forth[i].as_f64().abs().max(back[i].as_f64().abs());
                let longest = self.largest((0..shape.rows).map(length))?;
                if longest > 0.0 && (is_symmetric || round == 0) {
                    balanced.sizes = sizes.map(|size| size / longest.sqrt());
                }
                let is_short = |i: usize| length(i) > 0.0 && length(i) < EVEN_ROWS * longest;
                let evener = |i: usize| {
                    sizes.at(i)
                        * if is_short(i) {
                            longest.sqrt() / length(i).sqrt()
                        } else {
                            1.0
                        }
                };
                (0..shape.rows)
                    .any(is_short)
                    .then(|| (0..shape.rows).map(evener).collect::<Vec<_>>())
            };
            // The first trial and the latest are enough to keep.
            balanced.trials.truncate(1);
            balanced.trials.push(trial);
            let Some(evener) = evener.filter(|_| is_symmetric) else {
                break;
            };
            sizes = self.normalised(&evener.into())?.0;
        }
        Ok(balanced)
    }

    /// Normalised sizes, with each infinite one replaced by the largest of the others times `if_empty`.
    fn listed_sizes(
        &self,
        len: usize,
        size: impl Fn(usize) -> f64,
        if_empty: f64,
    ) -> Result<PerEntry> {
        let fallback = if_empty * self.largest((0..len).map(&size))?;
        let fallback = if is_known(fallback) { fallback } else { 1.0 };
        Ok((0..len)
            .map(|index| size(index).min(fallback) / fallback)
            .collect::<Vec<_>>()
            .into())
    }

    fn sized_probe(&mut self, sizes: &PerEntry, len: usize) -> Result<V::Owned> {
        self.probes.sized(self.like, len, |index| sizes.at(index))
    }

    /// `sizes` over the largest of them, which keeps products within range, and that largest. Unknown sizes become zero.
    fn normalised(&self, sizes: &PerEntry) -> Result<(PerEntry, f64)> {
        let largest = self.largest(sizes.values().iter().copied())?;
        Ok((
            sizes.map(|size| if is_known(size) { size / largest } else { 0.0 }),
            largest,
        ))
    }

    /// The largest finite value on any process, or zero.
    fn largest(&self, values: impl Iterator<Item = f64>) -> Result<f64> {
        self.space.max(values.fold(0.0, |most, value| {
            if value > most && value.is_finite() {
                value
            } else {
                most
            }
        }))
    }
}
