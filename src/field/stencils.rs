//! Differences and interpolation on a grid, as sparse matrices.

use super::Grid;
use super::grid::indices_of;
use crate::Result;
use crate::error::{ensure, ensure_len};
use crate::operator::Sparse;
use crate::vector::Real;

/// A point may lie this share of a cell beyond the last one, for the rounding of its coordinates.
const EDGE: f64 = 1e-9;

impl Grid {
    /// The finite differences of this `order` (1 to 8) along an `axis`, over the spacing to that power.
    ///
    /// There is one row for each run of `order` + 1 kept cells, in the order of their first cells.
    pub fn differences<T: Real>(&self, axis: usize, order: usize) -> Result<Sparse<T>> {
        self.differences_along([self.index_of(axis)?].into_iter(), order)
    }

    /// The first differences along each axis in turn: the usual regulariser for a smooth field.
    pub fn gradient<T: Real>(&self) -> Result<Sparse<T>> {
        self.differences_along(3 - self.dimensions..3, 1)
    }

    fn differences_along<T: Real>(
        &self,
        axes: impl Iterator<Item = usize>,
        order: usize,
    ) -> Result<Sparse<T>> {
        ensure!(
            (1..=8).contains(&order),
            InvalidInput,
            "the order of the differences is {order}; it must be from 1 to 8"
        );
        drop(crate::vector::zeroed::<[f64; 8]>(self.len())?);
        let mut triplets = Vec::new();
        let mut rows = 0;
        for index in axes {
            let axis = self.axes[index];
            for entry in 0..self.len() {
                let start = triplets.len();
                let first = indices_of(self.cell_of(entry), self.lens());
                let mut weight = (-1.0 / axis.spacing).powi(order as i32);
                for step in 0..=order {
                    let neighbour = axis.moved(first[index], step as isize).and_then(|moved| {
                        self.entry_at(std::array::from_fn(|k| {
                            if k == index { moved } else { first[k] }
                        }))
                    });
                    triplets.extend(neighbour.map(|column| (rows, column, T::of(weight))));
                    weight *= -((order - step) as f64) / (step + 1) as f64;
                }
                if triplets.len() - start > order {
                    rows += 1
                } else {
                    triplets.truncate(start)
                }
            }
        }
        Sparse::from_triplets(rows, self.len(), triplets)
    }

    /// Multilinear interpolation to `points`, each with one coordinate for each axis.
    ///
    /// Beside masked cells, the weights of the kept ones are scaled to add up to 1. A point that has
    /// none around it, or lies outside the grid, is an error.
    pub fn interpolation<T: Real>(&self, points: &[impl AsRef<[f64]>]) -> Result<Sparse<T>> {
        let mut triplets = Vec::new();
        for (row, point) in points.iter().map(AsRef::as_ref).enumerate() {
            let corners = self
                .corners(point)
                .map_err(|error| error.at(format!("point {row}, {point:?}")))?;
            triplets.extend(corners.map(|(column, weight)| (row, column, T::of(weight))));
        }
        Sparse::from_triplets(points.len(), self.len(), triplets)
    }

    fn corners(&self, point: &[f64]) -> Result<impl Iterator<Item = (usize, f64)> + use<>> {
        ensure_len("it", point.len(), self.dimensions, "axes of the grid")?;
        let mut sides = [[(0, 1.0), (0, 0.0)]; 3];
        for (k, (side, axis)) in sides
            .iter_mut()
            .zip(&self.axes)
            .skip(3 - self.dimensions)
            .enumerate()
        {
            let place = (point[k] - axis.origin) / axis.spacing;
            let last = (axis.len - 1) as f64;
            let first = axis.origin;
            let end = axis.origin + last * axis.spacing;
            let inside =
                place.is_finite() && (axis.periodic || (-EDGE..=last + EDGE).contains(&place));
            ensure!(
                inside,
                InvalidInput,
                "it is outside the grid, whose axis {k} runs from {first} to {end}"
            );
            let place = if axis.periodic {
                place.rem_euclid(axis.len as f64)
            } else {
                place.clamp(0.0, last)
            };
            *side = [
                (place as usize % axis.len, 1.0 - place.fract()),
                ((place as usize + 1) % axis.len, place.fract()),
            ];
        }
        let corners: [_; 8] = std::array::from_fn(|corner| {
            let [a, b, c] = std::array::from_fn(|axis| sides[axis][corner >> (2 - axis) & 1]);
            self.entry_at([a.0, b.0, c.0])
                .zip(Some(a.1 * b.1 * c.1).filter(|&weight| weight > 0.0))
        });
        let total: f64 = corners.iter().flatten().map(|corner| corner.1).sum();
        ensure!(
            total > 0.0,
            InvalidInput,
            "all the cells around it are masked; leave it out"
        );
        Ok(corners
            .into_iter()
            .flatten()
            .map(move |(column, weight)| (column, weight / total)))
    }
}
