//! A semidefinite matrix FᵀMF that is known by products with F, M and Fᵀ.
//!
//! Forming it rounds every eigenvalue by ε times the largest. Projecting it on a basis by products does
//! not: F·z cancels at the level of the root, so zᵀFᵀMFz is right down to ε² times the largest.

use faer::{Mat, MatRef};

use crate::Result;
use crate::operator::Shape;
use crate::operator::matrices::{by_blocks, unit_columns};
use crate::vector::fits_in_memory;

/// A product with a block of columns.
pub(super) type Map<'a> = Box<dyn Fn(MatRef<'_, f64>) -> Result<Mat<f64>> + 'a>;

pub(super) struct Square<'a> {
    /// That of F.
    pub shape: Shape,
    pub half: Map<'a>,
    pub middle: Map<'a>,
    pub back: Map<'a>,
    /// The columns in one product.
    pub width: usize,
    /// Whether F times a whole basis may be stored.
    pub stores_image: bool,
}

pub(super) fn identity<'a>() -> Map<'a> {
    Box::new(|x| Ok(x.to_owned()))
}

/// Whether a matrix of this `shape` fits in `room` bytes, or takes no more than the squares beside it.
pub(super) fn image_fits(shape: Shape, room: f64) -> bool {
    let bytes = 8.0 * shape.rows as f64 * shape.cols as f64;
    (shape.rows <= 2 * shape.cols || bytes <= room) && fits_in_memory(bytes)
}

impl Square<'_> {
    /// FᵀMF·Z.
    pub fn times(&self, z: MatRef<'_, f64>) -> Result<Mat<f64>> {
        by_blocks(Shape::new(z.nrows(), z.ncols()), self.width, |columns| {
            let image = (self.half)(z.subcols(columns.start, columns.len()))?;
            (self.back)((self.middle)(image.as_ref())?.as_ref())
        })
    }

    /// ZᵀFᵀMF·Z, where no `basis` Z is the identity.
    pub fn on(&self, basis: Option<MatRef<'_, f64>>) -> Result<Mat<f64>> {
        let Some(basis) = basis else {
            let order = self.shape.cols;
            return by_blocks(Shape::new(order, order), self.width, |columns| {
                self.times(unit_columns(order, columns).as_ref())
            });
        };
        if !self.stores_image {
            return Ok(basis.transpose() * self.times(basis)?);
        }
        // This is the exact Gram matrix of the rounded image, which makes its factor backward stable.
        let count = basis.ncols();
        let image = by_blocks(Shape::new(self.shape.rows, count), self.width, |columns| {
            (self.half)(basis.subcols(columns.start, columns.len()))
        })?;
        by_blocks(Shape::new(count, count), self.width, |columns| {
            Ok(image.transpose() * (self.middle)(image.subcols(columns.start, columns.len()))?)
        })
    }
}

/// sumsᵢ ← sumsᵢ + sign·Σⱼ aᵢⱼ·bᵢⱼ.
pub(super) fn add_row_dots(sums: &mut [f64], sign: f64, a: &Mat<f64>, b: &Mat<f64>) {
    for j in 0..a.ncols() {
        let pairs = a.col_as_slice(j).iter().zip(b.col_as_slice(j));
        sums.iter_mut()
            .zip(pairs)
            .for_each(|(sum, (a, b))| *sum += sign * a * b);
    }
}

/// Σᵢ aᵢⱼ·bᵢⱼ for each column j.
pub(super) fn column_dots(a: &Mat<f64>, b: &Mat<f64>) -> Vec<f64> {
    (0..a.ncols())
        .map(|j| a.col(j).transpose() * b.col(j))
        .collect()
}

pub(super) fn pick_columns(matrix: MatRef<'_, f64>, columns: &[usize]) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), columns.len(), |i, j| {
        matrix[(i, columns[j])]
    })
}

/// The length of each column, with entry i in units of 1/`lengths`ᵢ. If those are the lengths of F's
/// columns, this is how long F·z would be if nothing in it cancelled, and ε times it is its rounding.
pub(super) fn gross_lengths(basis: MatRef<'_, f64>, lengths: &[f64]) -> Vec<f64> {
    let square = |j: usize| {
        basis
            .col(j)
            .iter()
            .zip(lengths)
            .map(|(z, length)| (z * length).powi(2))
            .sum::<f64>()
    };
    (0..basis.ncols()).map(|j| square(j).sqrt()).collect()
}

/// The roots of the diagonal.
pub(super) fn lengths_of(matrix: &Mat<f64>) -> Vec<f64> {
    matrix
        .diagonal()
        .column_vector()
        .iter()
        .map(|square| square.max(0.0).sqrt())
        .collect()
}
