//! Products, multiples and transposes of operators. Nothing is multiplied out.

use std::marker::PhantomData;
use std::ops::Range;

use super::{
    Composite, Entries, Fused, LinearOperator, Part, PartName, Shape, Structure, diagonal_of,
    row_squares_of,
};
use crate::Result;
use crate::debug::debug_as;
use crate::error::ensure;
use crate::vector::{Pool, Vector};

/// Lends `work` one intermediate vector for each of `inputs`.
pub(super) fn with_block<V: Vector + ?Sized>(
    inputs: &[&V],
    len: usize,
    work: impl FnOnce(&mut [&mut V]) -> Result,
) -> Result {
    let mut block = inputs
        .iter()
        .map(|input| input.zeros_like(len))
        .collect::<Result<Vec<_>>>()?;
    work(
        &mut block
            .iter_mut()
            .map(|vector| &mut **vector)
            .collect::<Vec<_>>(),
    )
}

fn shared<'a, V: ?Sized>(block: &'a [&mut V]) -> Vec<&'a V> {
    block.iter().map(|vector| &**vector).collect()
}

/// The product A·B. It keeps A's fused step.
///
/// ```
/// use weightspace::LinearOperator;
/// use weightspace::operator::{Diagonal, Product, Selection};
///
/// let weighted_stations = Product::new(Selection::new([2], 3)?, Diagonal::new([1.0, 2.0, 3.0])?)?;
/// let mut y = [0.0];
/// weighted_stations.apply(&[1.0; 3], &mut y)?;
/// assert_eq!(y, [3.0]);
/// # Ok::<(), weightspace::Error>(())
/// ```
pub struct Product<A, B, V: Vector + ?Sized = [f64]> {
    left: A,
    right: B,
    between: Pool<V>,
}

impl<V: Vector + ?Sized, A: LinearOperator<V>, B: LinearOperator<V>> Product<A, B, V> {
    /// `left`·`right`: `right` is applied first.
    pub fn new(left: A, right: B) -> Result<Self> {
        let a = left.shape();
        let b = right.shape();
        ensure!(
            a.cols == b.rows,
            Shape,
            "cannot multiply {a} by {b}: the left's columns must match the right's rows"
        );
        Ok(Self {
            left,
            right,
            between: Pool::default(),
        })
    }

    fn inner_len(&self) -> usize {
        self.left.shape().cols
    }
}

impl<V: Vector + ?Sized, A: LinearOperator<V>, B: LinearOperator<V>> LinearOperator<V>
    for Product<A, B, V>
{
    fn shape(&self) -> Shape {
        Shape::new(self.left.shape().rows, self.right.shape().cols)
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.shape().ensure_fits(x, y)?;
        self.between.with(x, self.inner_len(), |between| {
            self.right.apply(x, between)?;
            self.left.apply(between, y)
        })
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.shape().ensure_fits(x, y)?;
        self.between.with(y, self.inner_len(), |between| {
            self.left.apply_transpose(y, between)?;
            self.right.apply_transpose(between, x)
        })
    }

    fn apply_fused(&self, mut step: Fused<'_, V>) -> Result {
        step.ensure_fits(self.shape())?;
        self.between.with(step.v, self.inner_len(), |v| {
            self.right.apply(step.v, v)?;
            self.between.with(v, self.inner_len(), |z| {
                self.left.apply_fused(step.through(v, z))?;
                self.right.apply_transpose(z, step.z)
            })
        })
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        with_block(xs, self.inner_len(), |between| {
            self.right.apply_block(xs, between)?;
            self.left.apply_block(&shared(between), ys)
        })
    }

    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        with_block(ys, self.inner_len(), |between| {
            self.left.apply_transpose_block(ys, between)?;
            self.right.apply_transpose_block(&shared(between), xs)
        })
    }

    fn apply_fused_block(&self, steps: &mut [Fused<'_, V>]) -> Result {
        let inputs: Vec<&V> = steps.iter().map(|step| step.v).collect();
        with_block(&inputs, self.inner_len(), |vs| {
            self.right.apply_block(&inputs, vs)?;
            with_block(&inputs, self.inner_len(), |zs| {
                let inner = steps
                    .iter_mut()
                    .zip(vs.iter().zip(zs.iter_mut()))
                    .map(|(step, (v, z))| step.through(v, z));
                self.left
                    .apply_fused_block(&mut inner.collect::<Vec<_>>())?;
                self.right.apply_transpose_block(
                    &shared(zs),
                    &mut steps
                        .iter_mut()
                        .map(|step| &mut *step.z)
                        .collect::<Vec<_>>(),
                )
            })
        })
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Parts(self)
    }
}

impl<V: Vector + ?Sized, A: LinearOperator<V>, B: LinearOperator<V>> Composite<V>
    for Product<A, B, V>
{
    fn part(&self, index: usize) -> Option<Part<'_, V>> {
        match index {
            0 => Some((PartName::Own("the left factor"), &self.left)),
            1 => Some((PartName::Own("the right factor"), &self.right)),
            _ => None,
        }
    }
}

/// The multiple s·A. It keeps A's fused step.
pub struct Scaled<A, V: Vector + ?Sized = [f64]> {
    factor: f64,
    operator: A,
    inputs: Pool<V>,
}

impl<V: Vector + ?Sized, A: LinearOperator<V>> Scaled<A, V> {
    /// `factor`·`operator`.
    pub fn new(factor: f64, operator: A) -> Result<Self> {
        ensure!(
            factor.is_finite(),
            NotFinite,
            "the scale factor is {factor}; it must be finite"
        );
        Ok(Self {
            factor,
            operator,
            inputs: Pool::default(),
        })
    }

    /// Scaling the input, not the output, keeps the operator's own result within range.
    fn with_scaled(&self, x: &V, product: impl FnOnce(&V) -> Result) -> Result {
        if self.factor == 1.0 {
            return product(x);
        }
        self.inputs.with(x, x.len(), |scaled| {
            scaled.axpby(self.factor, x, 0.0);
            product(scaled)
        })
    }

    fn rescale(&self, output: &mut V) {
        if self.factor != 1.0 {
            output.scale(self.factor);
        }
    }
}

impl<V: Vector + ?Sized, A: LinearOperator<V>> LinearOperator<V> for Scaled<A, V> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.with_scaled(x, |x| self.operator.apply(x, y))
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.operator
            .apply_transpose(y, x)
            .map(|()| self.rescale(x))
    }

    fn apply_fused(&self, step: Fused<'_, V>) -> Result {
        let Fused {
            v,
            alpha,
            u,
            weights,
            z,
            scratch,
        } = step;
        self.with_scaled(v, |v| {
            self.operator.apply_fused(Fused {
                v,
                alpha,
                u,
                weights,
                z,
                scratch,
            })
        })
        .map(|()| self.rescale(z))
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        self.operator
            .apply_block(xs, ys)
            .map(|()| ys.iter_mut().for_each(|y| self.rescale(y)))
    }

    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        self.operator
            .apply_transpose_block(ys, xs)
            .map(|()| xs.iter_mut().for_each(|x| self.rescale(x)))
    }

    fn column_squares(&self, weights: Option<&V>) -> Result<Option<Vec<f64>>> {
        let scaled = |squares: Vec<f64>| {
            squares
                .into_iter()
                .map(|square| self.factor * (self.factor * square))
                .collect()
        };
        Ok(self.operator.column_squares(weights)?.map(scaled))
    }

    fn diagonal(&self) -> Option<Vec<f64>> {
        Some(
            diagonal_of(&self.operator)?
                .into_iter()
                .map(|entry| self.factor * entry)
                .collect(),
        )
    }

    fn row_squares(&self) -> Option<Vec<f64>> {
        Some(
            row_squares_of(&self.operator)?
                .into_iter()
                .map(|square| self.factor * (self.factor * square))
                .collect(),
        )
    }

    fn entries(&self) -> Option<&dyn Entries> {
        self.operator.entries().map(|_| self as &dyn Entries)
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Scaled(self.factor, &self.operator)
    }
}

impl<V: Vector + ?Sized, A: LinearOperator<V>> Entries for Scaled<A, V> {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        if let Some(entries) = self.operator.entries() {
            entries.for_each(rows, &mut |i, j, value| visit(i, j, self.factor * value));
        }
    }

    fn stored(&self) -> usize {
        self.operator.entries().map_or(0, Entries::stored)
    }

    fn epsilon(&self) -> f64 {
        self.operator.entries().map_or(0.0, Entries::epsilon)
    }
}

/// The transpose Aᵀ.
pub struct Transpose<A, V: ?Sized = [f64]>(A, PhantomData<fn(&V)>);

impl<V: Vector + ?Sized, A: LinearOperator<V>> Transpose<A, V> {
    /// The transpose of `operator`.
    pub fn new(operator: A) -> Self {
        Self(operator, PhantomData)
    }
}

impl<V: Vector + ?Sized, A: LinearOperator<V>> LinearOperator<V> for Transpose<A, V> {
    fn shape(&self) -> Shape {
        self.0.shape().transposed()
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.shape().ensure_fits(x, y)?;
        self.0.apply_transpose(x, y)
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.shape().ensure_fits(x, y)?;
        self.0.apply(y, x)
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        self.0.apply_transpose_block(xs, ys)
    }

    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        self.0.apply_block(ys, xs)
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Parts(self)
    }
}

impl<V: Vector + ?Sized, A: LinearOperator<V>> Composite<V> for Transpose<A, V> {
    fn part(&self, index: usize) -> Option<Part<'_, V>> {
        match index {
            0 => Some((PartName::Own("the transposed operator"), &self.0)),
            _ => None,
        }
    }
}

/// The symmetric semidefinite operator AAᵀ, for a factor A of any shape.
pub struct LowRank<A, V: Vector + ?Sized = [f64]> {
    factor: A,
    weights: Pool<V>,
}

impl<V: Vector + ?Sized, A: LinearOperator<V>> LowRank<A, V> {
    /// `factor`·`factor`ᵀ.
    pub fn new(factor: A) -> Self {
        Self {
            factor,
            weights: Pool::default(),
        }
    }
}

impl<V: Vector + ?Sized, A: LinearOperator<V>> LinearOperator<V> for LowRank<A, V> {
    fn shape(&self) -> Shape {
        Shape::new(self.factor.shape().rows, self.factor.shape().rows)
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.shape().ensure_fits(x, y)?;
        self.weights.with(x, self.factor.shape().cols, |weights| {
            self.factor.apply_transpose(x, weights)?;
            self.factor.apply(weights, y)
        })
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.apply(y, x)
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        Product::new(&self.factor, Transpose::new(&self.factor))?.apply_block(xs, ys)
    }

    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        self.apply_block(ys, xs)
    }

    fn diagonal(&self) -> Option<Vec<f64>> {
        row_squares_of(&self.factor)
    }

    fn work(&self) -> Option<f64> {
        Some(2.0 * super::work_of(&self.factor))
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Parts(self)
    }
}

impl<V: Vector + ?Sized, A: LinearOperator<V>> Composite<V> for LowRank<A, V> {
    fn part(&self, index: usize) -> Option<Part<'_, V>> {
        match index {
            0 => Some((PartName::Own("the low-rank factor"), &self.factor)),
            _ => None,
        }
    }
}

debug_as!([A: LinearOperator<V>, B: LinearOperator<V>, V: Vector + ?Sized] Product<A, B, V>, |this| shape: this.shape());
debug_as!([A: LinearOperator<V>, V: Vector + ?Sized] Scaled<A, V>, |this| shape: this.shape());
debug_as!([A: LinearOperator<V>, V: Vector + ?Sized] Transpose<A, V>, |this| shape: this.shape());
debug_as!([A: LinearOperator<V>, V: Vector + ?Sized] LowRank<A, V>, |this| shape: this.shape());
