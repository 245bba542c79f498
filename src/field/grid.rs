//! Regular grids.

use std::sync::Arc;

use crate::Result;
use crate::error::{ensure, ensure_len};
use crate::vector::{PerEntry, Real, filled};

/// No memory could hold the transforms of a larger grid.
const MOST_CELLS: usize = u32::MAX as usize - 1;

/// A regular grid with one to three axes. The last axis runs fastest, as in C and NumPy.
///
/// Cell i along an axis is at `origin` + i·`spacing`. With a mask, vectors hold only the kept cells.
///
/// ```
/// use weightspace::field::Grid;
///
/// let sea = [true, false, true, true, true, true];
/// let grid = Grid::new(&[2, 3])?.spacing([90.0, 120.0])?.periodic(1)?.masked(&sea)?;
/// assert_eq!(grid.unmasked(&[1.0; 5], 0.0)?, [1.0, 0.0, 1.0, 1.0, 1.0, 1.0]);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Grid {
    /// Three axes, of which the first `3 - dimensions` have one cell.
    pub(super) axes: [Axis; 3],
    pub(super) dimensions: usize,
    /// The kept cells, in order.
    pub(super) kept: Option<Arc<Vec<usize>>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub len: usize,
    pub spacing: f64,
    pub origin: f64,
    pub periodic: bool,
}

impl Grid {
    /// A grid with this many cells along each axis, one unit apart.
    pub fn new(shape: &[usize]) -> Result<Self> {
        ensure!(
            (1..=3).contains(&shape.len()),
            Shape,
            "the grid has {} axes; it must have 1, 2 or 3",
            shape.len()
        );
        let cells = shape
            .iter()
            .fold(1usize, |cells, &len| cells.saturating_mul(len));
        ensure!(
            (1..=MOST_CELLS).contains(&cells),
            Shape,
            "the grid {shape:?} must have at least 1 cell, and fewer than 2³²"
        );
        let mut axes = [Axis {
            len: 1,
            spacing: 1.0,
            origin: 0.0,
            periodic: false,
        }; 3];
        axes[3 - shape.len()..]
            .iter_mut()
            .zip(shape)
            .for_each(|(axis, &len)| axis.len = len);
        Ok(Self {
            axes,
            dimensions: shape.len(),
            kept: None,
        })
    }

    /// The distance between cells: one, or one for each axis. A negative one makes the axis run backwards.
    pub fn spacing(self, spacing: impl Into<PerEntry>) -> Result<Self> {
        let spacing = spacing.into();
        spacing.ensure_each(
            "the spacing",
            |spacing| spacing != 0.0,
            "it must not be zero",
        )?;
        self.with_each("the spacing", &spacing, |axis, spacing| {
            axis.spacing = spacing
        })
    }

    /// The position of the first cell: one coordinate, or one for each axis.
    pub fn origin(self, origin: impl Into<PerEntry>) -> Result<Self> {
        let origin = origin.into();
        origin.ensure_each("the origin", |_| true, "")?;
        self.with_each("the origin", &origin, |axis, origin| axis.origin = origin)
    }

    fn with_each(mut self, what: &str, values: &PerEntry, set: fn(&mut Axis, f64)) -> Result<Self> {
        values.ensure_len(what, self.dimensions, "axes of the grid")?;
        self.axes[3 - self.dimensions..]
            .iter_mut()
            .enumerate()
            .for_each(|(k, axis)| set(axis, values.at(k)));
        Ok(self)
    }

    /// Makes the first cell of this `axis`, counted from 0, follow its last. Distances along it are
    /// taken the short way round.
    pub fn periodic(mut self, axis: usize) -> Result<Self> {
        let index = self.index_of(axis)?;
        self.axes[index].periodic = true;
        Ok(self)
    }

    /// Keeps the cells whose flag is true, such as the sea.
    pub fn masked(mut self, kept: &[bool]) -> Result<Self> {
        ensure_len("the mask", kept.len(), self.cells(), "cells of the grid")?;
        self.kept = Some(Arc::new(
            (0..kept.len()).filter(|&cell| kept[cell]).collect(),
        ));
        Ok(self)
    }

    /// The number of kept cells, which is the length of a field.
    #[expect(
        clippy::len_without_is_empty,
        reason = "only a mask of all false leaves none"
    )]
    pub fn len(&self) -> usize {
        self.kept.as_ref().map_or(self.cells(), |kept| kept.len())
    }

    /// A `field` on all cells, with `gap` in the masked ones.
    pub fn unmasked<T: Real>(&self, field: &[T], gap: T) -> Result<Vec<T>> {
        ensure_len(
            "the field",
            field.len(),
            self.len(),
            "kept cells of the grid",
        )?;
        let mut full = filled(self.cells(), || gap)?;
        field
            .iter()
            .enumerate()
            .for_each(|(entry, &value)| full[self.cell_of(entry)] = value);
        Ok(full)
    }

    pub(super) fn index_of(&self, axis: usize) -> Result<usize> {
        ensure!(
            axis < self.dimensions,
            Shape,
            "there is no axis {axis}: the grid has {}, counted from 0",
            self.dimensions
        );
        Ok(3 - self.dimensions + axis)
    }

    pub(super) fn lens(&self) -> [usize; 3] {
        self.axes.map(|axis| axis.len)
    }

    pub(super) fn cells(&self) -> usize {
        self.lens().iter().product()
    }

    #[inline]
    pub(super) fn cell_of(&self, entry: usize) -> usize {
        self.kept.as_ref().map_or(entry, |kept| kept[entry])
    }

    /// The entry of a field that holds the cell at these indices, unless it is masked.
    pub(super) fn entry_at(&self, indices: [usize; 3]) -> Option<usize> {
        let cell = (indices[0] * self.axes[1].len + indices[1]) * self.axes[2].len + indices[2];
        self.kept
            .as_ref()
            .map_or(Some(cell), |kept| kept.binary_search(&cell).ok())
    }
}

/// The indices along each axis of a cell.
pub(super) fn indices_of(cell: usize, lens: [usize; 3]) -> [usize; 3] {
    [
        cell / lens[2] / lens[1],
        cell / lens[2] % lens[1],
        cell % lens[2],
    ]
}

impl Axis {
    /// The cell `steps` from `index`, unless that is off the grid.
    #[inline]
    pub fn moved(&self, index: usize, steps: isize) -> Option<usize> {
        let moved = index as isize + steps;
        if self.periodic {
            Some(moved.rem_euclid(self.len as isize) as usize)
        } else {
            usize::try_from(moved)
                .ok()
                .filter(|&moved| moved < self.len)
        }
    }
}
