//! Operators with at most one entry in a row.

use std::marker::PhantomData;
use std::ops::Range;

use super::{Entries, LinearOperator, Shape, Structure};
use crate::Result;
use crate::debug::debug_as;
use crate::error::fail;
use crate::vector::parallel::for_chunks;
use crate::vector::{Real, Vector, ensure_finite};

/// The identity: y = x.
pub struct Identity<V: ?Sized = [f64]> {
    len: usize,
    vector: PhantomData<fn(&V)>,
}

impl<V: Vector + ?Sized> Identity<V> {
    /// The `len` × `len` identity.
    pub fn new(len: usize) -> Self {
        Self {
            len,
            vector: PhantomData,
        }
    }
}

impl<V: Vector + ?Sized> Clone for Identity<V> {
    fn clone(&self) -> Self {
        Self::new(self.len)
    }
}

impl<V: Vector + ?Sized> LinearOperator<V> for Identity<V> {
    fn shape(&self) -> Shape {
        Shape::new(self.len, self.len)
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.shape().ensure_fits(x, y)?;
        y.axpby(1.0, x, 0.0);
        Ok(())
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.apply(y, x)
    }

    fn entries(&self) -> Option<&dyn Entries> {
        Some(self)
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Library
    }
}

impl<V: Vector + ?Sized> Entries for Identity<V> {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        (rows.start..rows.end.min(self.len)).for_each(|i| visit(i, i, 1.0));
    }

    fn stored(&self) -> usize {
        self.len
    }

    fn epsilon(&self) -> f64 {
        f64::EPSILON
    }
}

/// A diagonal matrix: yᵢ = dᵢ·xᵢ.
#[derive(Clone, Debug)]
pub struct Diagonal<T = f64>(Vec<T>);

impl<T: Real> Diagonal<T> {
    /// The matrix with this diagonal.
    pub fn new(diagonal: impl Into<Vec<T>>) -> Result<Self> {
        let diagonal = diagonal.into();
        ensure_finite("the diagonal", &diagonal)?;
        Ok(Self(diagonal))
    }
}

impl<T: Real> LinearOperator<[T]> for Diagonal<T> {
    fn shape(&self) -> Shape {
        Shape::new(self.0.len(), self.0.len())
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        y.set_product(&self.0, x);
        Ok(())
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.apply(y, x)
    }

    fn entries(&self) -> Option<&dyn Entries> {
        Some(self)
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Library
    }
}

impl<T: Real> Entries for Diagonal<T> {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        (rows.start..rows.end.min(self.0.len())).for_each(|i| visit(i, i, self.0[i].as_f64()));
    }

    fn stored(&self) -> usize {
        self.0.len()
    }

    fn epsilon(&self) -> f64 {
        T::EPSILON
    }
}

/// Point observations: yᵢ is x at cell i of the list. The transpose adds up cells that repeat.
#[derive(Clone, Debug)]
pub struct Selection<T = f64> {
    cells: Vec<usize>,
    len: usize,
    scalar: PhantomData<T>,
}

impl<T: Real> Selection<T> {
    /// Picks `cells`, counted from 0, out of a vector of length `len`.
    pub fn new(cells: impl IntoIterator<Item = usize>, len: usize) -> Result<Self> {
        let cells: Vec<usize> = cells.into_iter().collect();
        if let Some(i) = cells.iter().position(|&cell| cell >= len) {
            fail!(
                Shape,
                "entry {i} selects cell {}, but there are only {len}; cells count from 0",
                cells[i]
            );
        }
        Ok(Self {
            cells,
            len,
            scalar: PhantomData,
        })
    }
}

impl<T: Real> LinearOperator<[T]> for Selection<T> {
    fn shape(&self) -> Shape {
        Shape::new(self.cells.len(), self.len)
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        for_chunks(y, |rows, y| {
            y.iter_mut()
                .zip(&self.cells[rows])
                .for_each(|(y, &cell)| *y = x[cell])
        });
        Ok(())
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        x.scale(0.0);
        self.cells
            .iter()
            .zip(y)
            .for_each(|(&cell, &y)| x[cell] += y);
        Ok(())
    }

    fn entries(&self) -> Option<&dyn Entries> {
        Some(self)
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Library
    }
}

impl<T: Real> Entries for Selection<T> {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        (rows.start..rows.end.min(self.cells.len())).for_each(|i| visit(i, self.cells[i], 1.0));
    }

    fn stored(&self) -> usize {
        self.cells.len()
    }

    fn epsilon(&self) -> f64 {
        f64::EPSILON
    }
}

/// The operator type of a [`Noise`](crate::Noise) or [`Prior`](crate::Prior) that has none.
#[derive(Clone, Copy, Debug)]
pub enum NoOperator {}

impl<V: Vector + ?Sized> LinearOperator<V> for NoOperator {
    fn shape(&self) -> Shape {
        match *self {}
    }

    fn apply(&self, _: &V, _: &mut V) -> Result {
        match *self {}
    }

    fn apply_transpose(&self, _: &V, _: &mut V) -> Result {
        match *self {}
    }
}

debug_as!([V: ?Sized] Identity<V>, |this| len: this.len);
