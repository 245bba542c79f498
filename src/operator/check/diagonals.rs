//! Holds a stated `diagonal`, `row_squares` or `column_squares` against products.
//!
//! One product with a unit vector gives one entry exactly, so only a short list can be tested in
//! full. For a long one, a few products with random signs estimate every entry. The entries that
//! are farthest from their estimates are then tested exactly, with the two ends and the two extremes.

use super::trial::Trial;
use super::{Direction, Tester, rounding_mismatch};
use crate::Result;
use crate::error::ensure;
use crate::operator::LinearOperator;
use crate::operator::hints::usable;
use crate::vector::{Real, Vector, epsilon, host_view, norm, weighted_dot, zeroed};

/// A variance decides a posterior std, so a list of this length is tested in full.
const IN_FULL_UP_TO: usize = 64;
const ESTIMATING_PRODUCTS: usize = 8;
const SUSPECTS: usize = 4;
/// Column squares only scale the columns, so they may be off by this factor.
const COLUMN_SLACK: f64 = 2.0;

/// A list that an operator may state.
#[derive(Clone, Copy, PartialEq)]
enum List {
    Diagonal,
    RowSquares,
}

impl<V: Vector + ?Sized> Tester<'_, V> {
    /// For an operator whose transpose may be `inexact` by this much.
    pub(super) fn stated_diagonals(
        &mut self,
        operator: &dyn LinearOperator<V>,
        inexact: f64,
    ) -> Result {
        let shape = operator.shape();
        // A split forward operator's lists are never used.
        if self.space.is_shared() {
            return Ok(());
        }
        if let Some(stated) =
            usable(operator.diagonal(), shape.rows).filter(|_| shape.rows == shape.cols)
        {
            self.stated(operator, List::Diagonal, &stated, 0.0)?;
        }
        if let Some(stated) = usable(operator.row_squares(), shape.rows) {
            self.stated(operator, List::RowSquares, &stated, inexact)?;
        }
        Ok(())
    }

    fn stated(
        &mut self,
        operator: &dyn LinearOperator<V>,
        list: List,
        stated: &[f64],
        inexact: f64,
    ) -> Result {
        let rounding = rounding_mismatch::<V>(operator.shape());
        let tolerance = (10.0 * (rounding + inexact)).max(1e-6);
        let largest = stated.max_abs()?;
        let indices = if stated.len() <= IN_FULL_UP_TO {
            (0..stated.len()).collect()
        } else {
            self.suspects(operator, list, stated)?
        };
        for index in indices {
            let unit = self.unit_vector(stated.len(), Some(index))?;
            // A product may spread the rounding of its largest entries over all.
            let (method, exact, spread) = if list == List::Diagonal {
                let column = self.product(operator, Direction::Forward, &unit)?;
                let size = if stated[index] == 0.0 {
                    largest
                } else {
                    norm(&*column)?
                };
                (
                    "diagonal",
                    host_view(&*column)?[index].as_f64(),
                    100.0 * epsilon::<V>() * size,
                )
            } else {
                let row = self.product(operator, Direction::Transposed, &unit)?;
                let spread = if stated[index] == 0.0 {
                    rounding * rounding * largest
                } else {
                    0.0
                };
                ("row_squares", norm(&*row)?.powi(2), spread)
            };
            ensure!(
                (stated[index] - exact).abs() <= tolerance * exact.abs() + spread,
                Inconsistent,
                "`{method}` gives {:.6e} at index {index}, but the products give {exact:.6e}. \
                 Correct it, or leave the method out",
                stated[index]
            );
        }
        Ok(())
    }

    fn suspects(
        &mut self,
        operator: &dyn LinearOperator<V>,
        list: List,
        stated: &[f64],
    ) -> Result<Vec<usize>> {
        // Scaled by the stated diagonal, the other entries of a covariance's row add the least noise.
        let scale = |j: usize| {
            if list == List::Diagonal && stated[j] > 0.0 {
                1.0 / stated[j].sqrt()
            } else {
                1.0
            }
        };
        let cols = operator.shape().cols;
        let largest = (0..cols).map(scale).fold(0.0, f64::max);
        let mut estimates = zeroed::<f64>(stated.len())?;
        for _ in 0..ESTIMATING_PRODUCTS {
            let signs = self.probes.host::<f64>(cols).into_iter().map(f64::signum);
            let x: Vec<f64> = signs
                .enumerate()
                .map(|(j, sign)| sign * scale(j) / largest)
                .collect();
            let image = self.product(
                operator,
                Direction::Forward,
                &*self.like.upload(crate::vector::convert(&x))?,
            )?;
            for (i, (estimate, image)) in estimates
                .iter_mut()
                .zip(host_view(&*image)?.iter())
                .enumerate()
            {
                let sample = if list == List::Diagonal {
                    image.as_f64() / x[i]
                } else {
                    image.as_f64().powi(2)
                };
                *estimate += sample / ESTIMATING_PRODUCTS as f64;
            }
        }
        let doubt = |i: usize| {
            let size = estimates[i].abs().max(stated[i].abs());
            if size > 0.0 {
                (estimates[i] - stated[i]).abs() / size
            } else {
                0.0
            }
        };
        let mut indices: Vec<usize> = (0..stated.len()).collect();
        indices.select_nth_unstable_by(SUSPECTS, |&a, &b| doubt(b).total_cmp(&doubt(a)));
        indices.truncate(SUSPECTS);
        indices.extend(landmarks(stated));
        Ok(indices)
    }

    /// Whether `column_squares` can serve to scale the columns, with weights and without.
    pub(super) fn column_squares_hold(
        &mut self,
        operator: &dyn LinearOperator<V>,
        trial: &Trial<V>,
    ) -> Result<bool> {
        let cols = operator.shape().cols;
        let mut weights = self.like.zeros_like(trial.y.len())?;
        let plain = usable(operator.column_squares(None)?, cols);
        if self.space.max(plain.is_none().into())? > 0.0 {
            return Ok(false);
        }
        weights.set_product(&trial.y, &trial.y);
        let weighted = usable(operator.column_squares(Some(&weights))?, cols);
        let lists = [(plain, None), (weighted, Some(&*weights))];
        let mut holds = lists.iter().all(|(stated, _)| stated.is_some());

        // Processes must probe one column at a time, so the last that holds any speaks for all.
        let mine = lists[0].0.as_deref().map_or(Vec::new(), landmarks);
        let claim = if mine.is_empty() {
            -1.0
        } else {
            self.space.held().start as f64
        };
        let speaks = self.space.max(claim)? == claim;
        for turn in 0..LANDMARKS {
            let index = mine.get(turn).copied().filter(|_| speaks);
            let column = self.product(
                operator,
                Direction::Forward,
                &*self.unit_vector(cols, index)?,
            )?;
            for (stated, weights) in &lists {
                let [exact] = self
                    .space
                    .sum([weighted_dot(&*column, &column, *weights)?])?;
                if let Some((stated, index)) = stated.as_ref().zip(index) {
                    // An empty column may come out as the rounding of the others.
                    let is_empty = stated[index] == 0.0
                        && exact <= epsilon::<V>().powf(1.5) * stated.max_abs()?;
                    holds &= is_empty
                        || (exact / COLUMN_SLACK..=exact * COLUMN_SLACK).contains(&stated[index]);
                }
            }
        }
        Ok(self.space.max((!holds).into())? == 0.0)
    }

    fn unit_vector(&self, len: usize, index: Option<usize>) -> Result<V::Owned> {
        let mut unit = zeroed(len)?;
        index
            .into_iter()
            .for_each(|index| unit[index] = V::Scalar::of(1.0));
        self.like.upload(unit)
    }
}

const LANDMARKS: usize = 4;

/// The two ends of a list, where boundaries are got wrong, and its two extremes.
fn landmarks(values: &[f64]) -> Vec<usize> {
    let by_value = |a: &usize, b: &usize| values[*a].total_cmp(&values[*b]);
    let indices = || 0..values.len();
    let found: [_; LANDMARKS] = [
        indices().next(),
        indices().next_back(),
        indices().min_by(by_value),
        indices().max_by(by_value),
    ];
    found.into_iter().flatten().collect()
}
