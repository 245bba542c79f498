//! A sparse matrix, from sprs or from triplets.

use std::ops::{Deref, Range};

use sprs::{CsMatBase, CsMatViewI, SpIndex};

use super::kernel::panels::Panels;
use super::kernel::{OnThreads, Threaded, threaded_products};
use super::source::{Piece, Source, Triplets};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, fail};
use crate::operator::{Call, Entries, LinearOperator, Shape};
use crate::vector::{Pool, Real, Widen, first_not_finite};

/// A sparse matrix with entries of type `S`, which applies to vectors of type `T`.
///
/// It holds one copy of the entries, re-ordered for speed, at no more than 4 bytes of index each. The original
/// can be dropped. It has at most 2³² rows and columns.
///
/// ```
/// use weightspace::{LinearOperator, operator::Sparse};
///
/// let matrix = Sparse::from_triplets(2, 3, [(1, 2, 4.0), (0, 0, 1.0), (1, 2, 0.5)])?;
/// let mut y = [0.0; 2];
/// matrix.apply(&[1.0, 1.0, 2.0], &mut y)?;
/// assert_eq!(y, [1.0, 9.0]);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone)]
pub struct Sparse<S: Real = f64, T: Real = S> {
    panels: Panels<S>,
    accumulators: Pool<[T]>,
}

impl<S: Real> Sparse<S> {
    /// Copies a sprs matrix or view: CSR or CSC, with any index type.
    pub fn new<I: SpIndex, P: SpIndex>(
        matrix: &CsMatBase<
            S,
            I,
            impl Deref<Target = [P]>,
            impl Deref<Target = [I]>,
            impl Deref<Target = [S]>,
            P,
        >,
    ) -> Result<Self> {
        ensure_finite_entries(&matrix.view())?;
        Self::of_source(&matrix.view())
    }

    /// The entries must be finite.
    pub(crate) fn of_source(source: &impl Source<S>) -> Result<Self> {
        ensure_supported(source.shape())?;
        Ok(Self {
            panels: Panels::new(source)?,
            accumulators: Pool::default(),
        })
    }

    /// A matrix from (row, column, value), counted from 0 and in any order. Repeats are summed.
    pub fn from_triplets(
        rows: usize,
        cols: usize,
        triplets: impl IntoIterator<Item = (usize, usize, S)>,
    ) -> Result<Self> {
        let shape = Shape::new(rows, cols);
        ensure_supported(shape)?;
        let mut entries = Vec::new();
        for (k, (i, j, value)) in triplets.into_iter().enumerate() {
            ensure!(
                i < rows && j < cols,
                Shape,
                "triplet {k}, at row {i} and column {j}, is outside the {shape} matrix; indices count from 0"
            );
            ensure!(
                value.is_finite(),
                NotFinite,
                "the matrix is {value} at row {i}, column {j}; every entry must be finite"
            );
            entries.push((i as u32, j as u32, value));
        }
        Self::of_source(&Triplets {
            shape,
            pieces: vec![Piece::new(entries)],
        })
    }
}

pub(crate) fn ensure_finite_entries<S: Real, I: SpIndex, P: SpIndex>(
    matrix: &CsMatViewI<'_, S, I, P>,
) -> Result {
    if first_not_finite(matrix.data()).is_some()
        && let Some((value, (i, j))) = matrix.iter().find(|(value, _)| !value.is_finite())
    {
        fail!(
            NotFinite,
            "the matrix is {value} at row {i:?}, column {j:?}; every entry must be finite"
        );
    }
    Ok(())
}

fn ensure_supported(shape: Shape) -> Result {
    ensure!(
        u32::try_from(shape.rows.max(shape.cols).saturating_sub(1)).is_ok(),
        Unsupported,
        "the sparse {shape} matrix has more than 2³² rows or columns; split it and join the parts with `Stack`"
    );
    Ok(())
}

impl Sparse<f32> {
    /// The same `f32` entries, applied to `f64` vectors in `f64` arithmetic.
    pub fn widened(self) -> Sparse<f32, f64> {
        Sparse {
            panels: self.panels,
            accumulators: Pool::default(),
        }
    }
}

impl<S: Widen<T>, T: Real> OnThreads for Sparse<S, T> {
    type Scalar = T;

    fn on_threads<R>(&self, product: impl FnOnce(Threaded<'_, T>) -> R) -> R {
        product(Threaded {
            kernel: &self.panels,
            accumulators: &self.accumulators,
        })
    }
}

impl<S: Widen<T>, T: Real> LinearOperator<[T]> for Sparse<S, T> {
    fn shape(&self) -> Shape {
        self.panels.shape()
    }

    fn entries(&self) -> Option<&dyn Entries> {
        Some(self)
    }

    threaded_products!();
}

impl<S: Real, T: Real> Entries for Sparse<S, T> {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        self.panels
            .for_each(rows, |i, j, value| visit(i, j, value.as_f64()));
    }

    fn stored(&self) -> usize {
        self.panels.count()
    }

    fn epsilon(&self) -> f64 {
        S::EPSILON
    }
}

debug_as!([S: Real, T: Real] Sparse<S, T>, |this| shape: this.panels.shape(), entries: this.panels.count());
