//! Kronecker products.

use super::{
    Composite, LinearOperator, Part, PartName, Shape, Structure, diagonal_of, row_squares_of,
    work_of,
};
use crate::Result;
use crate::debug::debug_as;
use crate::error::fail;
use crate::vector::{Pool, Real};

/// A ⊗ B, for an unknown that is a list of fields: B acts on each field, and A across them.
///
/// With a covariance in time as A and one in space as B, it is the separable covariance of
/// [field at time 0, field at time 1, …]. The product of two factors is a factor of it.
///
/// ```
/// use weightspace::field::{Correlation, Grid, Stationary};
/// use weightspace::{Prior, operator::{Dense, Kronecker}};
///
/// let variables = Dense::from_rows(&[[4.0, 1.0], [1.0, 1.0]])?;
/// let space = Stationary::new(&Grid::new(&[30, 40])?, &Correlation::exponential(5.0)?)?;
/// let prior = Prior::covariance(Kronecker::new(variables, space)?)?;
/// # Ok::<(), weightspace::Error>(())
/// ```
pub struct Kronecker<A, B, T: Real = f64> {
    across: A,
    within: B,
    shape: Shape,
    spares: Pool<[T]>,
}

impl<T: Real, A: LinearOperator<[T]>, B: LinearOperator<[T]>> Kronecker<A, B, T> {
    /// `across` ⊗ `within`.
    pub fn new(across: A, within: B) -> Result<Self> {
        let a = across.shape();
        let b = within.shape();
        let sides = [a.rows, a.cols].map(|len| len.checked_mul(b.rows.max(b.cols)));
        if sides.contains(&None) {
            fail!(
                Shape,
                "the Kronecker product of {a} and {b} is too large to index"
            );
        }
        Ok(Self {
            across,
            within,
            shape: Shape::new(a.rows * b.rows, a.cols * b.cols),
            spares: Pool::default(),
        })
    }

    fn product(&self, input: &[T], output: &mut [T], transposed: bool) -> Result {
        if input.is_empty() || output.is_empty() {
            output.fill(T::zero());
            return Ok(());
        }
        // Applies the operator to each row of `input`, and leaves the results as columns.
        let turn = |operator: &dyn LinearOperator<[T]>, input: &[T], output: &mut [T]| {
            let Shape { rows, cols } = if transposed {
                operator.shape().transposed()
            } else {
                operator.shape()
            };
            self.spares.with(&[], output.len(), |results| {
                let (xs, mut ys): (Vec<_>, Vec<_>) =
                    input.chunks(cols).zip(results.chunks_mut(rows)).unzip();
                if transposed {
                    operator.apply_transpose_block(&xs, &mut ys)
                } else {
                    operator.apply_block(&xs, &mut ys)
                }?;
                let mut columns = faer::MatMut::from_column_major_slice_mut(output, xs.len(), rows);
                faer::zip!(
                    &mut columns,
                    faer::MatRef::from_row_major_slice(results, xs.len(), rows)
                )
                .for_each(|faer::unzip!(out, result)| *out = *result);
                Ok(())
            })
        };
        let a = self.across.shape();
        let b = self.within.shape();
        self.spares.with(
            &[],
            if transposed {
                a.rows * b.cols
            } else {
                a.cols * b.rows
            },
            |between| {
                turn(&self.within, input, between)?;
                turn(&self.across, between, output)
            },
        )
    }
}

fn outer(across: Vec<f64>, within: Vec<f64>) -> Vec<f64> {
    across
        .iter()
        .flat_map(|a| within.iter().map(move |b| a * b))
        .collect()
}

impl<T: Real, A: LinearOperator<[T]>, B: LinearOperator<[T]>> LinearOperator<[T]>
    for Kronecker<A, B, T>
{
    fn shape(&self) -> Shape {
        self.shape
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape.ensure_fits(x, y)?;
        self.product(x, y, false)
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape.ensure_fits(x, y)?;
        self.product(y, x, true)
    }

    fn work(&self) -> Option<f64> {
        Some(
            work_of(&self.across) * self.within.shape().rows as f64
                + work_of(&self.within) * self.across.shape().cols as f64,
        )
    }

    fn diagonal(&self) -> Option<Vec<f64>> {
        let square = self.within.shape().rows == self.within.shape().cols;
        square.then(|| {
            Some(outer(
                diagonal_of(&self.across)?,
                diagonal_of(&self.within)?,
            ))
        })?
    }

    fn row_squares(&self) -> Option<Vec<f64>> {
        Some(outer(
            row_squares_of(&self.across)?,
            row_squares_of(&self.within)?,
        ))
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Parts(self)
    }
}

impl<T: Real, A: LinearOperator<[T]>, B: LinearOperator<[T]>> Composite<[T]>
    for Kronecker<A, B, T>
{
    fn part(&self, index: usize) -> Option<Part<'_, [T]>> {
        match index {
            0 => Some((PartName::Own("the factor across fields"), &self.across)),
            1 => Some((PartName::Own("the factor within fields"), &self.within)),
            _ => None,
        }
    }
}

debug_as!([A, B, T: Real] Kronecker<A, B, T>, |this| shape: this.shape);
