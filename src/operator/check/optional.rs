//! Holds the optional routes to a product against the plain one: fused steps, blocks and entries.

use super::trial::{Product, Trial};
use super::{Direction, Tester, on_a_test_vector};
use crate::Result;
use crate::error::ensure;
use crate::operator::entries::for_valid_entries;
use crate::operator::{Fused, LinearOperator};
use crate::vector::{Real, Vector, convert, host_view, power_of_two_near, scaled, zeroed};

/// Blocks are first tested with this many vectors, and again when a wider one is about to be used.
pub(crate) const FIRST_WIDTH: usize = 3;
/// α, and whether there are weights. A step often has a branch of its own for each.
const KINDS_OF_STEP: [(f64, bool); 4] = [(0.5, true), (0.0, false), (-1.25, false), (0.0, true)];

/// The vectors of one fused step under test.
struct Step<V: Vector + ?Sized> {
    alpha: f64,
    weights: Option<V::Owned>,
    v: V::Owned,
    /// G·v.
    image: V::Owned,
    old_u: V::Owned,
    u: V::Owned,
    z: V::Owned,
    scratch: V::Owned,
}

impl<V: Vector + ?Sized> Step<V> {
    fn arguments(&mut self) -> Fused<'_, V> {
        Fused {
            v: &self.v,
            alpha: self.alpha,
            u: &mut self.u,
            weights: self.weights.as_deref(),
            z: &mut self.z,
            scratch: &mut self.scratch,
        }
    }
}

/// The factor on the test vector at `index` in a block. All differ, so that a mix-up of places shows.
fn factor_at(index: usize) -> f64 {
    0.25 + 0.75 / (1.0 + index as f64)
}

impl<V: Vector + ?Sized> Tester<'_, V> {
    /// Returns the largest mismatch.
    pub(super) fn fused(
        &mut self,
        operator: &dyn LinearOperator<V>,
        trial: &Trial<V>,
    ) -> Result<f64> {
        (0..KINDS_OF_STEP.len()).try_fold(0.0, |worst, index| {
            let mut step = self.step(trial, index)?;
            operator
                .apply_fused(step.arguments())
                .map_err(on_a_test_vector("apply_fused"))?;
            Ok(self
                .judge_step(operator, trial, step, "apply_fused")?
                .max(worst))
        })
    }

    pub(super) fn fused_block(
        &mut self,
        operator: &dyn LinearOperator<V>,
        trial: &Trial<V>,
        width: usize,
    ) -> Result {
        let mut steps = (0..width)
            .map(|index| self.step(trial, index))
            .collect::<Result<Vec<_>>>()?;
        let mut arguments: Vec<_> = steps.iter_mut().map(Step::arguments).collect();
        operator
            .apply_fused_block(&mut arguments)
            .map_err(on_a_test_vector("apply_fused_block"))?;
        steps.into_iter().try_for_each(|step| {
            self.judge_step(operator, trial, step, "apply_fused_block")
                .map(drop)
        })
    }

    fn step(&mut self, trial: &Trial<V>, index: usize) -> Result<Step<V>> {
        let (alpha, is_weighted) = KINDS_OF_STEP[index % KINDS_OF_STEP.len()];
        let rows = trial.forth.len();
        // With G·v near 1, Gᵀ·G·v stays within range.
        let factor = factor_at(index) / power_of_two_near(self.space.max_abs(&*trial.forth)?);
        let image = scaled(factor, &*trial.forth)?;
        // Entry by entry as large as G·v, so that neither term of u hides the other.
        let mut old_u = self.like.zeros_like(rows)?;
        old_u.set_product(&image, &*self.probe(rows)?);
        let mut weights = self.like.zeros_like(rows)?;
        weights.set_product(&trial.y, &*scaled(factor_at(index), &*trial.y)?);
        Ok(Step {
            alpha,
            weights: is_weighted.then_some(weights),
            v: scaled(factor, &*trial.x)?,
            u: scaled(1.0, &*old_u)?,
            z: self.unset(trial.x.len())?,
            // A step that reads its scratch before writing it must not find D·u there.
            scratch: scaled(3.0, &*old_u)?,
            image,
            old_u,
        })
    }

    fn judge_step(
        &mut self,
        operator: &dyn LinearOperator<V>,
        trial: &Trial<V>,
        step: Step<V>,
        method: &str,
    ) -> Result<f64> {
        let Step {
            alpha,
            weights,
            v,
            image,
            mut old_u,
            u,
            z,
            mut scratch,
        } = step;
        let case = if weights.is_some() {
            "with weights"
        } else {
            "without weights"
        };
        let judge = |tester: &mut Self, name: &str, product: Product<'_, V>, found: V::Owned| {
            let comparison = tester.compare(operator, &product, found, trial.tolerance)?;
            ensure!(
                comparison.agrees,
                WrongFusedStep,
                "`{method}` differs from the two products by {:.1e} in {name}, {case} and α = {alpha}. It must set \
                 u ← G·v − αu, then overwrite z ← Gᵀ·D·u, and repeated calls must give the same result",
                comparison.mismatch
            );
            Ok(comparison.mismatch)
        };
        old_u.axpby(1.0, &u, alpha);
        let forward = Product {
            direction: Direction::Forward,
            input: &*v,
            image: &*image,
            weights: &*trial.y,
        };
        let in_u = judge(self, "u", forward, old_u)?;

        weights
            .iter()
            .for_each(|weights| scratch.set_product(weights, &u));
        let input: &V = if weights.is_some() { &scratch } else { &u };
        let expected = self.product(operator, Direction::Transposed, input)?;
        let transposed = Product {
            direction: Direction::Transposed,
            input,
            image: &*expected,
            weights: &*trial.x,
        };
        Ok(judge(self, "z", transposed, z)?.max(in_u))
    }

    pub(super) fn block(
        &mut self,
        operator: &dyn LinearOperator<V>,
        trial: &Trial<V>,
        direction: Direction,
        width: usize,
    ) -> Result {
        let product = trial.product(direction);
        let method = format!("{}_block", direction.method());
        let inputs = (0..width)
            .map(|index| scaled(factor_at(index), product.input))
            .collect::<Result<Vec<_>>>()?;
        let mut outputs = (0..width)
            .map(|_| self.unset(product.image.len()))
            .collect::<Result<Vec<_>>>()?;
        let from: Vec<&V> = inputs.iter().map(|input| &**input).collect();
        let mut onto: Vec<&mut V> = outputs.iter_mut().map(|output| &mut **output).collect();
        let result = match direction {
            Direction::Forward => operator.apply_block(&from, &mut onto),
            Direction::Transposed => operator.apply_transpose_block(&from, &mut onto),
        };
        result.map_err(on_a_test_vector(&method))?;
        for (index, mut output) in outputs.into_iter().enumerate() {
            output.scale(1.0 / factor_at(index));
            let comparison = self.compare(operator, &product, output, trial.tolerance)?;
            ensure!(
                comparison.agrees,
                Inconsistent,
                "`{method}` differs from `{}` by {:.1e} for vector {index} of {width}. \
                 It must overwrite each output with the product of the input at the same place",
                direction.method(),
                comparison.mismatch
            );
        }
        Ok(())
    }

    /// Reads the entries in two ranges of rows, as the library may.
    pub(super) fn entries(&mut self, operator: &dyn LinearOperator<V>, trial: &Trial<V>) -> Result {
        let Some(entries) = operator.entries() else {
            return Ok(());
        };
        let shape = operator.shape();
        let x = host_view(&*trial.x)?;
        let mut sums = zeroed::<f64>(shape.rows)?;
        for rows in [0..shape.rows / 2, shape.rows / 2..shape.rows] {
            for_valid_entries(entries, shape, rows, |i, j, value| {
                sums[i] += value * x[j].as_f64()
            })?;
        }
        let found = self.like.upload(convert(&sums))?;
        let comparison = self.compare(
            operator,
            &trial.product(Direction::Forward),
            found,
            trial.tolerance,
        )?;
        ensure!(
            comparison.agrees,
            Inconsistent,
            "the matrix that `entries` lists differs from `apply` by {:.1e}. \
             It must list every entry once, as (row, column, value), with any factor that `apply` uses",
            comparison.mismatch
        );
        Ok(())
    }
}
