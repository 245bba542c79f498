//! Operators made of blocks: stacked, side by side, along the diagonal, or summed.
//!
//! The four differ only in whether the blocks share their rows and whether they share their columns.

use std::ops::Range;

use super::algebra::with_block;
use super::{
    Composite, Entries, Fused, LinearOperator, Part, PartName, Shape, Structure, diagonal_of,
    row_squares_of,
};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, ensure_len};
use crate::vector::{Pool, Real, Vector};

/// A list of operators: a tuple of two to six of any types, or an array or `Vec` of one type.
pub trait Blocks<T: Real> {
    /// The operator at `index`, or `None` past the end.
    fn block(&self, index: usize) -> Option<&dyn LinearOperator<[T]>>;
}

impl<T: Real, A: LinearOperator<[T]>> Blocks<T> for Vec<A> {
    fn block(&self, index: usize) -> Option<&dyn LinearOperator<[T]>> {
        Some(self.get(index)?)
    }
}

impl<T: Real, A: LinearOperator<[T]>, const N: usize> Blocks<T> for [A; N] {
    fn block(&self, index: usize) -> Option<&dyn LinearOperator<[T]>> {
        Some(self.get(index)?)
    }
}

macro_rules! tuple_blocks {
    ($($block:ident $index:tt),*) => {
        impl<T: Real, $($block: LinearOperator<[T]>),*> Blocks<T> for ($($block),*) {
            fn block(&self, index: usize) -> Option<&dyn LinearOperator<[T]>> {
                match index {
                    $($index => Some(&self.$index),)*
                    _ => None,
                }
            }
        }
    };
}

tuple_blocks!(A 0, B 1);
tuple_blocks!(A 0, B 1, C 2);
tuple_blocks!(A 0, B 1, C 2, D 3);
tuple_blocks!(A 0, B 1, C 2, D 3, E 4);
tuple_blocks!(A 0, B 1, C 2, D 3, E 4, F 5);

/// Several operators as one.
///
/// ```
/// use weightspace::operator::{Dense, Identity, Stack};
/// use weightspace::{LinearOperator, Shape};
///
/// let offset = Dense::from_rows(&[[1.0], [1.0], [1.0]])?;
/// let both = Stack::horizontal((Identity::new(3), offset))?;
/// assert_eq!(both.shape(), Shape::new(3, 4));
/// # Ok::<(), weightspace::Error>(())
/// ```
pub struct Stack<B, T: Real = f64> {
    blocks: B,
    /// Each block's rows and columns.
    places: Vec<(Range<usize>, Range<usize>)>,
    shape: Shape,
    shared_rows: bool,
    shared_cols: bool,
    addends: Pool<[T]>,
}

impl<T: Real, B: Blocks<T>> Stack<B, T> {
    /// [A; B; …]: several sets of observations of one unknown. It keeps the blocks' fused steps.
    pub fn vertical(blocks: B) -> Result<Self> {
        Self::new(blocks, false, true)
    }

    /// [A, B, …]: each block acts on its own part of the unknown. It keeps the first's fused step.
    pub fn horizontal(blocks: B) -> Result<Self> {
        Self::new(blocks, true, false)
    }

    /// The block-diagonal matrix. It keeps the blocks' fused steps.
    pub fn diagonal(blocks: B) -> Result<Self> {
        Self::new(blocks, false, false)
    }

    /// A + B + …. It keeps the first's fused step.
    pub fn sum(blocks: B) -> Result<Self> {
        Self::new(blocks, true, true)
    }

    pub(crate) fn new(blocks: B, shared_rows: bool, shared_cols: bool) -> Result<Self> {
        let shapes: Vec<Shape> = (0..)
            .map_while(|index| blocks.block(index))
            .map(|block| block.shape())
            .collect();
        ensure!(
            !shapes.is_empty(),
            Shape,
            "a stack needs at least one block"
        );
        let first = shapes[0];
        let mut shape = Shape::new(0, 0);
        let mut places = Vec::new();
        for (index, block) in shapes.into_iter().enumerate() {
            let place = |shared: bool,
                         len: usize,
                         first_len: usize,
                         total: &mut usize,
                         axis: &str| {
                ensure!(
                    !shared || len == first_len,
                    Shape,
                    "block {index} is {block} and block 0 is {first}, but they must have the same number of {axis}"
                );
                let start = if shared { 0 } else { *total };
                *total = start.saturating_add(len);
                Ok(start..*total)
            };
            places.push((
                place(shared_rows, block.rows, first.rows, &mut shape.rows, "rows")?,
                place(
                    shared_cols,
                    block.cols,
                    first.cols,
                    &mut shape.cols,
                    "columns",
                )?,
            ));
        }
        Ok(Self {
            blocks,
            places,
            shape,
            shared_rows,
            shared_cols,
            addends: Pool::default(),
        })
    }

    /// Each block with its rows and columns.
    fn placed(
        &self,
    ) -> impl Iterator<Item = (&dyn LinearOperator<[T]>, Range<usize>, Range<usize>)> {
        let place = |(index, (rows, cols)): (usize, &(Range<usize>, Range<usize>))| {
            Some((self.blocks.block(index)?, rows.clone(), cols.clone()))
        };
        self.places.iter().enumerate().filter_map(place)
    }

    fn added_per_row(
        &self,
        of_block: fn(&dyn LinearOperator<[T]>) -> Option<Vec<f64>>,
    ) -> Option<Vec<f64>> {
        let mut sums = vec![0.0; self.shape.rows];
        for (block, rows, _) in self.placed() {
            sums[rows].axpby(1.0, &of_block(block)?, 1.0);
        }
        Some(sums)
    }

    /// Lets `product` overwrite `output`, or add to it.
    fn deliver(
        &self,
        add: bool,
        output: &mut [T],
        product: impl FnOnce(&mut [T]) -> Result,
    ) -> Result {
        if !add {
            return product(output);
        }
        self.addends.with(&[], output.len(), |addend| {
            product(addend).map(|()| output.axpby(1.0, addend, 1.0))
        })
    }

    fn block_product(&self, inputs: &[&[T]], outputs: &mut [&mut [T]], transposed: bool) -> Result {
        let shape = if transposed {
            self.shape.transposed()
        } else {
            self.shape
        };
        ensure_len(
            "the block of outputs",
            outputs.len(),
            inputs.len(),
            "inputs",
        )?;
        inputs
            .iter()
            .zip(outputs.iter())
            .try_for_each(|(input, output)| shape.ensure_fits(*input, output))?;
        outputs.iter_mut().for_each(|output| output.scale(0.0));
        self.placed().try_for_each(|(block, rows, cols)| {
            let (from, to) = if transposed {
                (rows, cols)
            } else {
                (cols, rows)
            };
            let parts: Vec<&[T]> = inputs.iter().map(|input| &input[from.clone()]).collect();
            with_block(&parts, to.len(), |addends| {
                if transposed {
                    block.apply_transpose_block(&parts, addends)
                } else {
                    block.apply_block(&parts, addends)
                }?;
                outputs
                    .iter_mut()
                    .zip(addends)
                    .for_each(|(output, addend)| output[to.clone()].axpby(1.0, addend, 1.0));
                Ok(())
            })
        })
    }

    /// The fused step of blocks that share their rows: the others are folded into the first's u.
    fn fuse_first(&self, mut step: Fused<'_, [T]>) -> Result {
        let mut keep = -step.alpha;
        for (block, _, cols) in self.placed().skip(1) {
            block.apply(&step.v[cols], step.scratch)?;
            step.u.axpby(1.0, step.scratch, keep);
            keep = 1.0;
        }
        let Fused {
            v,
            u,
            weights,
            z,
            scratch,
            ..
        } = &mut step;
        for (index, (block, _, cols)) in self.placed().enumerate() {
            let z = &mut z[cols.clone()];
            if index == 0 {
                block.apply_fused(Fused {
                    v: &v[cols],
                    alpha: -keep,
                    u,
                    weights: *weights,
                    z,
                    scratch,
                })?;
                weights.inspect(|weights| scratch.set_product(weights, u));
            } else {
                let y = if weights.is_some() { &**scratch } else { &**u };
                self.deliver(self.shared_cols, z, |z| block.apply_transpose(y, z))?;
            }
        }
        Ok(())
    }
}

impl<T: Real, B: Blocks<T>> LinearOperator<[T]> for Stack<B, T> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape.ensure_fits(x, y)?;
        self.placed()
            .enumerate()
            .try_for_each(|(index, (block, rows, cols))| {
                self.deliver(self.shared_rows && index > 0, &mut y[rows], |y| {
                    block.apply(&x[cols], y)
                })
            })
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape.ensure_fits(x, y)?;
        self.placed()
            .enumerate()
            .try_for_each(|(index, (block, rows, cols))| {
                self.deliver(self.shared_cols && index > 0, &mut x[cols], |x| {
                    block.apply_transpose(&y[rows], x)
                })
            })
    }

    fn apply_fused(&self, step: Fused<'_, [T]>) -> Result {
        step.ensure_fits(self.shape)?;
        if self.shared_rows {
            return self.fuse_first(step);
        }
        let Fused {
            v,
            alpha,
            u,
            weights,
            z,
            scratch,
        } = step;
        self.placed()
            .enumerate()
            .try_for_each(|(index, (block, rows, cols))| {
                let u = &mut u[rows.clone()];
                let scratch = &mut scratch[rows.clone()];
                let v = &v[cols.clone()];
                let weights = weights.map(|weights| &weights[rows]);
                self.deliver(self.shared_cols && index > 0, &mut z[cols], |z| {
                    block.apply_fused(Fused {
                        v,
                        alpha,
                        u,
                        weights,
                        z,
                        scratch,
                    })
                })
            })
    }

    fn apply_block(&self, xs: &[&[T]], ys: &mut [&mut [T]]) -> Result {
        self.block_product(xs, ys, false)
    }

    fn apply_transpose_block(&self, ys: &[&[T]], xs: &mut [&mut [T]]) -> Result {
        self.block_product(ys, xs, true)
    }

    fn column_squares(&self, weights: Option<&[T]>) -> Result<Option<Vec<f64>>> {
        ensure_len(
            "the weights",
            weights.map_or(self.shape.rows, <[T]>::len),
            self.shape.rows,
            "rows of the operator",
        )?;
        if self.shared_rows && self.shared_cols {
            return Ok(None);
        }
        let mut sums = vec![0.0; self.shape.cols];
        for (block, rows, cols) in self.placed() {
            let weights = weights.map(|weights| &weights[rows]);
            match (block.column_squares(weights)?, block.entries()) {
                (Some(squares), _) => sums[cols].axpby(1.0, &squares, 1.0),
                (None, Some(entries)) => {
                    entries.for_each(0..block.shape().rows, &mut |i, j, value| {
                        sums[cols.start + j] +=
                            weights.map_or(1.0, |weights| weights[i].as_f64()) * value * value;
                    })
                }
                (None, None) => return Ok(None),
            }
        }
        Ok(Some(sums))
    }

    fn diagonal(&self) -> Option<Vec<f64>> {
        self.placed()
            .all(|(_, rows, cols)| rows == cols)
            .then(|| self.added_per_row(diagonal_of))?
    }

    fn row_squares(&self) -> Option<Vec<f64>> {
        (!self.shared_rows || !self.shared_cols).then(|| self.added_per_row(row_squares_of))?
    }

    fn entries(&self) -> Option<&dyn Entries> {
        self.placed()
            .all(|(block, ..)| block.entries().is_some())
            .then_some(self)
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Parts(self)
    }
}

impl<T: Real, B: Blocks<T>> Composite<[T]> for Stack<B, T> {
    fn part(&self, index: usize) -> Option<Part<'_, [T]>> {
        Some((PartName::Block(index), self.blocks.block(index)?))
    }
}

impl<T: Real, B: Blocks<T>> Entries for Stack<B, T> {
    fn for_each(&self, wanted: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        for (block, rows, cols) in self.placed() {
            let inside = |row: usize| row.clamp(rows.start, rows.end) - rows.start;
            let within = inside(wanted.start)..inside(wanted.end);
            if let Some(entries) = block.entries() {
                entries.for_each(within, &mut |i, j, value| {
                    visit(rows.start + i, cols.start + j, value)
                });
            }
        }
    }

    fn stored(&self) -> usize {
        self.placed()
            .filter_map(|(block, ..)| block.entries())
            .map(Entries::stored)
            .sum()
    }

    fn epsilon(&self) -> f64 {
        self.placed()
            .filter_map(|(block, ..)| block.entries())
            .map(Entries::epsilon)
            .fold(0.0, f64::max)
    }
}

debug_as!([B, T: Real] Stack<B, T>, |this| shape: this.shape, blocks: this.places.len());
