//! G and the noise on the observations that are not missing, applied to blocks of columns in `f64`.
//!
//! A matrix on the side of the observations has the kept rows alone.

use faer::{Mat, MatRef, Scale};

use super::model::Model;
use crate::direct::Lower;
use crate::gaussian::NoiseWeights;
use crate::operator::matrices::{
    block_product, block_width, by_blocks, scaled_rows, times_matrix, unit_columns, upload_columns,
};
use crate::operator::{LinearOperator, Product, Selection, Shape, Transpose};
use crate::vector::Real;
use crate::{Error, ErrorKind, Result};

pub(super) struct Observed<'m, T: Real> {
    forward: &'m dyn LinearOperator<[T]>,
    kept: Vec<usize>,
    selection: Selection<T>,
    weights: NoiseWeights<'m, [T]>,
    /// Of the kept observations, if they are independent.
    std: Option<Vec<f64>>,
}

/// Combinations Zᵀy of the observations whose noise is white.
#[derive(Clone)]
pub(super) enum Whitener {
    Diagonal(Vec<f64>),
    Dense(Mat<f64>),
}

impl<'m, T: Real> Observed<'m, T> {
    pub fn new(model: &'m Model<'_, T>) -> Result<Self> {
        let kept = model.kept();
        let independent = model.problem.noise.independent_std();
        Ok(Self {
            forward: model.problem.forward,
            selection: Selection::new(kept.clone(), model.missing.len())?,
            weights: model.weights()?,
            std: independent.map(|std| kept.iter().map(|&row| std.at(row).as_f64()).collect()),
            kept,
        })
    }

    pub fn count(&self) -> usize {
        self.kept.len()
    }

    pub fn std(&self) -> Option<&[f64]> {
        self.std.as_deref()
    }

    /// The columns in one product.
    pub fn width(&self) -> usize {
        block_width(self.forward.shape())
    }

    /// G·X.
    pub fn forward(&self, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        times_matrix(&Product::new(&self.selection, self.forward)?, x, &[])
    }

    /// Gᵀ·Y.
    pub fn back(&self, y: MatRef<'_, f64>) -> Result<Mat<f64>> {
        times_matrix(
            &Transpose::new(Product::new(&self.selection, self.forward)?),
            y,
            &[],
        )
    }

    /// Σ⁻¹·Y.
    pub fn weighted(&self, y: MatRef<'_, f64>) -> Result<Mat<f64>> {
        if let Some(std) = &self.std {
            let inverse: Vec<f64> = std.iter().map(|std| std.recip()).collect();
            return Ok(scaled_rows(scaled_rows(y.to_owned(), &inverse), &inverse));
        }
        let gain = Scale(self.weights.gain);
        let scaled = y * gain;
        let Some(precision) = self.weights.operator() else {
            return Ok(scaled * gain);
        };
        let precision = Product::new(
            &self.selection,
            Product::new(precision, Transpose::new(&self.selection))?,
        )?;
        Ok(times_matrix::<[T]>(&precision, scaled.as_ref(), &[])? * gain)
    }

    /// The kept rows of these vectors.
    pub fn kept_rows(&self, vectors: &[Vec<T>]) -> Mat<f64> {
        Mat::from_fn(self.count(), vectors.len(), |i, j| {
            vectors[j][self.kept[i]].as_f64()
        })
    }

    /// The columns as vectors with zeros for the missing observations.
    pub fn all_rows(&self, matrix: MatRef<'_, f64>) -> Result<Vec<Vec<T>>> {
        block_product::<[T]>(
            &Transpose::new(&self.selection),
            &upload_columns::<[T]>(matrix, &[])?,
        )
    }

    /// The lower triangle Z with ZZᵀ = Σ⁻¹.
    pub fn precision_factor(&self) -> Result<Lower> {
        let count = self.count();
        let columns = |columns| self.weighted(unit_columns(count, columns).as_ref());
        Lower::of(by_blocks(Shape::new(count, count), self.width(), columns)?).ok_or_else(|| {
            Error::new(
                ErrorKind::NotPositive,
                "the noise covariance is singular to rounding. Every combination of observations needs some noise of its own",
            )
        })
    }

    /// As many combinations as there are observations.
    pub fn whitener(&self) -> Result<Whitener> {
        Ok(match &self.std {
            Some(std) => Whitener::Diagonal(std.iter().map(|std| std.recip()).collect()),
            None => Whitener::Dense(self.precision_factor()?.0),
        })
    }

    /// Σ·Y.
    pub fn coloured(&self, mut y: Mat<f64>) -> Result<Mat<f64>> {
        match &self.std {
            Some(std) => y = scaled_rows(scaled_rows(y, std), std),
            None => self.precision_factor()?.solve(y.as_mut()),
        }
        Ok(y)
    }
}

impl Whitener {
    pub fn count(&self) -> usize {
        match self {
            Self::Diagonal(entries) => entries.len(),
            Self::Dense(matrix) => matrix.ncols(),
        }
    }

    /// Z·X.
    pub fn times(&self, x: MatRef<'_, f64>) -> Mat<f64> {
        match self {
            Self::Diagonal(entries) => scaled_rows(x.to_owned(), entries),
            Self::Dense(matrix) => matrix * x,
        }
    }

    /// Zᵀ·Y.
    pub fn whiten(&self, y: MatRef<'_, f64>) -> Mat<f64> {
        match self {
            Self::Diagonal(_) => self.times(y),
            Self::Dense(matrix) => matrix.transpose() * y,
        }
    }

    /// Splits the combinations by a QR factorisation of the whitened `columns`, which must be independent.
    pub fn split(&self, columns: MatRef<'_, f64>) -> Split {
        let count = columns.ncols();
        let factors = columns.qr();
        let rotated = self.times(factors.compute_Q().as_ref());
        Split {
            within: rotated.subcols(0, count).to_owned(),
            triangle: Lower(factors.thin_R().transpose().to_owned()),
            beyond: Self::Dense(rotated.subcols(count, self.count() - count).to_owned()),
        }
    }
}

pub(super) struct Split {
    /// The combinations that span the columns.
    pub within: Mat<f64>,
    /// Rᵀ, for the columns as these combinations see them, R.
    pub triangle: Lower,
    /// The combinations that see nothing of the columns.
    pub beyond: Whitener,
}
