//! What a file holds, before it is given the shape that the caller asks for.

use sprs::CsMatI;

use super::coordinates::Coordinates;
use super::{Array, Values, limits};
use crate::Result;
use crate::matrix::{Source, Sparse, Triplets};
use crate::operator::Shape;
use crate::vector::{Real, zeroed};

pub(super) enum Contents {
    Dense(Array),
    Sparse(SparseEntries<f64>),
    SparseF32(SparseEntries<f32>),
}

/// Finite entries, all inside the matrix.
pub(super) enum SparseEntries<S> {
    Listed(Triplets<S>),
    Coordinates(Coordinates<S>),
    Compressed(CsMatI<S, u32, usize>),
}

impl Contents {
    pub fn shape(&self) -> Vec<usize> {
        let Shape { rows, cols } = match self {
            Self::Dense(array) => return array.shape.clone(),
            Self::Sparse(entries) => entries.shape(),
            Self::SparseF32(entries) => entries.shape(),
        };
        vec![rows, cols]
    }

    pub fn into_array(self) -> Result<Array> {
        match self {
            Self::Dense(array) => Ok(array),
            Self::Sparse(entries) => entries.dense(Values::F64),
            Self::SparseF32(entries) => entries.dense(Values::F32),
        }
    }
}

impl<S: Real> SparseEntries<S> {
    fn shape(&self) -> Shape {
        match self {
            Self::Listed(triplets) => triplets.shape,
            Self::Coordinates(matrix) => matrix.shape(),
            Self::Compressed(matrix) => Shape::new(matrix.rows(), matrix.cols()),
        }
    }

    pub fn operator(&self) -> Result<Sparse<S>> {
        match self {
            Self::Listed(triplets) => Sparse::of_source(triplets),
            Self::Coordinates(matrix) => Sparse::of_source(matrix),
            Self::Compressed(matrix) => Sparse::of_source(&matrix.view()),
        }
    }

    fn dense(&self, wrap: fn(Vec<S>) -> Values) -> Result<Array> {
        let shape @ Shape { rows, cols } = self.shape();
        limits::ensure_fits(
            format_args!("a dense {shape} array"),
            8.0 * rows as f64 * cols as f64,
        )?;
        let mut values = zeroed::<S>(rows * cols)?;
        let add = |i, j, value| values[i * cols + j] += value;
        match self {
            Self::Listed(triplets) => triplets.for_rows(0..rows, add),
            Self::Coordinates(matrix) => matrix.for_rows(0..rows, add),
            Self::Compressed(matrix) => matrix.view().for_rows(0..rows, add),
        }
        Ok(Array {
            shape: vec![rows, cols],
            fortran_order: false,
            values: wrap(values),
        })
    }
}
