//! The pseudoinverse by SVD, with a rank that does not depend on the columns' units.
//!
//! The rank is decided on columns scaled to unit length. Scaling changes which solution is
//! shortest, so the null space is removed in the original units. Solutions are refined on the
//! augmented system [I G; Gᵀ 0] with compensated residuals, which keeps digits that a large
//! residual would cost.

use std::marker::PhantomData;

use faer::{Mat, MatRef};

use super::{failed, times};
use crate::Result;
use crate::debug::debug_as;
use crate::error::ensure_len;
use crate::operator::check::Tester;
use crate::operator::{LinearOperator, Origin, Shape, to_matrix};
use crate::vector::{Real, convert, ensure_finite, norm, power_of_two_near};

const REFINEMENTS: usize = 2;

/// G†, which maps y to the shortest x that minimises ‖y − Gx‖.
///
/// It holds a dense `f64` copy of G and its singular vectors.
///
/// ```
/// use weightspace::{Pseudoinverse, operator::Dense};
///
/// let inverse = Pseudoinverse::new(&Dense::from_rows(&[[1.0, 2.0], [2.0, 4.0]])?)?;
/// assert_eq!(inverse.rank(), 1);
/// let x = inverse.solve(&[5.0, 10.0])?;
/// assert!(f64::hypot(x[0] - 1.0, x[1] - 2.0) < 1e-14);
/// # Ok::<(), weightspace::Error>(())
/// ```
pub struct Pseudoinverse<T = f64> {
    /// G·S⁻¹ = U·Σ·Vᵀ to the rank, for the column lengths S.
    scaled: Mat<f64>,
    lengths: Vec<f64>,
    left: Mat<f64>,
    values: Vec<f64>,
    /// Maps Vᵀ·S·x to the shortest such x.
    right: Mat<f64>,
    /// V.
    scaled_right: Mat<f64>,
    scalar: PhantomData<T>,
}

impl<T: Real> Pseudoinverse<T> {
    /// Factors any operator: a stored matrix by its entries, another by one product per column.
    ///
    /// A singular value of the scaled matrix counts as zero below max(rows, cols)·ε·σ₁, or below
    /// the rounding of `f32` entries.
    pub fn new(operator: &impl LinearOperator<[T]>) -> Result<Self> {
        Tester::<[T]>::new(&[]).user_parts(operator)?;
        let epsilon = operator.entries().map_or(T::EPSILON, |entries| entries.epsilon());
        Self::of_matrix(to_matrix(operator, &[])?, epsilon)
    }

    pub(crate) fn of_matrix(mut scaled: Mat<f64>, epsilon: f64) -> Result<Self> {
        let (rows, cols) = scaled.shape();
        let mut lengths = Vec::with_capacity(cols);
        for j in 0..cols {
            let column = scaled.col_as_slice_mut(j);
            ensure_finite("the matrix", column).map_err(|error| error.at(format!("column {j}")))?;
            let length = norm(&*column)?;
            lengths.push(if length > 0.0 { length } else { 1.0 });
        }
        // The SVD sees exactly unit columns. The residuals use exact multiples of the user's entries.
        let unit = Mat::from_fn(rows, cols, |i, j| scaled[(i, j)] / lengths[j]);
        let svd = unit.thin_svd().map_err(|e| failed("SVD", e))?;
        drop(unit);
        let exact: Vec<f64> = lengths.iter().map(|&length| power_of_two_near(length)).collect();
        (0..cols).for_each(|j| scaled.col_as_slice_mut(j).iter_mut().for_each(|entry| *entry /= exact[j]));

        let mut values: Vec<f64> = svd.S().column_vector().iter().copied().collect();
        let rounding = values.first().unwrap_or(&0.0) * rows.max(cols) as f64 * f64::EPSILON;
        let cutoff = rounding.max(epsilon * (cols as f64).sqrt());
        values.retain(|&value| value > cutoff);
        let rank = values.len();
        let blur = values.last().map_or(0.0, |least| cutoff / least).min(1e-6);
        let right = shortest_right(svd.V(), rank, &lengths, blur);
        let (left, scaled_right) = (svd.U().subcols(0, rank).to_owned(), svd.V().subcols(0, rank).to_owned());
        Ok(Self { scaled, lengths, left, values, right, scaled_right, scalar: PhantomData })
    }

    /// The number of singular values that are inverted.
    pub fn rank(&self) -> usize {
        self.values.len()
    }

    /// All singular values of G in its own units, largest first. Computed on each call.
    pub fn singular_values(&self) -> Result<Vec<f64>> {
        let (rows, cols) = self.scaled.shape();
        let exact = self.exact_lengths();
        Mat::from_fn(rows, cols, |i, j| self.scaled[(i, j)] * exact[j]).singular_values().map_err(|e| failed("SVD", e))
    }

    /// G†·y, refined.
    pub fn solve(&self, y: &[T]) -> Result<Vec<T>> {
        ensure_len("the data", y.len(), self.scaled.nrows(), "rows of the matrix")?;
        ensure_finite("the data", y)?;
        Ok(convert(&self.refined(&convert(y))?.0))
    }

    /// G†·y, and its last relative change as an estimate of its error.
    pub(crate) fn refined(&self, y: &[f64]) -> Result<(Vec<f64>, f64)> {
        let exact = self.exact_lengths();
        let (mut x, mut r, mut change) = (vec![0.0; self.lengths.len()], vec![0.0; y.len()], 0.0);
        for _ in 0..=REFINEMENTS {
            let mut unmet: Vec<Compensated> =
                y.iter().zip(&r).map(|(&y, &r)| Compensated(y, 0.0).plus(r, -1.0)).collect();
            let mut pull = Vec::with_capacity(x.len());
            for (j, (x, unit)) in x.iter().zip(&exact).enumerate() {
                let column = self.scaled.col_as_slice(j);
                unmet.iter_mut().zip(column).for_each(|(sum, &entry)| *sum = sum.plus(entry, -x * unit));
                let along = column.iter().zip(&r).fold(Compensated(0.0, 0.0), |sum, (&entry, &r)| sum.plus(entry, r));
                pull.push(along.value() * (unit / self.lengths[j]));
            }
            let unmet: Vec<f64> = unmet.into_iter().map(Compensated::value).collect();
            let mut fitted = times(self.left.transpose(), &unmet);
            let pull = times(self.scaled_right.transpose(), &pull);
            fitted.iter_mut().zip(pull).zip(&self.values).for_each(|((fit, pull), value)| *fit += pull / value);

            let explained = times(self.left.as_ref(), &fitted);
            r.iter_mut().zip(unmet).zip(explained).for_each(|((r, unmet), explained)| *r += unmet - explained);
            let step = times(self.right.as_ref(), &self.over_values(fitted));
            x.iter_mut().zip(&step).for_each(|(x, step)| *x += step);
            change = norm(&step[..])?;
        }
        let relative = if change == 0.0 { 0.0 } else { change / norm(&x[..])? };
        Ok((x, relative))
    }

    fn exact_lengths(&self) -> Vec<f64> {
        self.lengths.iter().map(|&length| power_of_two_near(length)).collect()
    }

    fn over_values(&self, mut x: Vec<f64>) -> Vec<f64> {
        x.iter_mut().zip(&self.values).for_each(|(x, value)| *x /= value);
        x
    }

    fn product(&self, (first, second): (&Mat<f64>, &Mat<f64>), input: &[T], output: &mut [T]) {
        let result = times(second.as_ref(), &self.over_values(times(first.transpose(), &convert(input))));
        output.iter_mut().zip(result).for_each(|(output, value)| *output = T::of(value));
    }
}

/// The products are those of the factors, without the refinement of [`solve`](Self::solve).
impl<T: Real> LinearOperator<[T]> for Pseudoinverse<T> {
    fn shape(&self) -> Shape {
        Shape::new(self.scaled.ncols(), self.scaled.nrows())
    }

    fn apply(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape().ensure_fits(y, x).map(|()| self.product((&self.left, &self.right), y, x))
    }

    fn apply_transpose(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape().ensure_fits(y, x).map(|()| self.product((&self.right, &self.left), x, y))
    }

    fn origin(&self) -> Origin<'_, [T]> {
        Origin::Library
    }
}

/// The matrix that maps c to the shortest x with Vᵀ·S·x = c, for the first `rank` columns of V.
fn shortest_right(v: MatRef<'_, f64>, rank: usize, lengths: &[f64], blur: f64) -> Mat<f64> {
    let cols = lengths.len();
    let any = Mat::from_fn(cols, rank, |j, k| v[(j, k)] / lengths[j]);
    if rank == cols || rank == 0 {
        return any;
    }
    if v.ncols() == cols {
        // A row of the null basis that is only rounding belongs to an unknown that the data fixes.
        // Left in, a large value of that unknown would leak into the others.
        let null = v.subcols(rank, cols - rank);
        let kept: Vec<f64> =
            (0..cols).map(|j| if null.row(j).norm_l2() > blur { 1.0 / lengths[j] } else { 0.0 }).collect();
        let (basis, _) = graded_qr(Mat::from_fn(cols, cols - rank, |j, k| null[(j, k)] * kept[j]));
        return &any - &basis * (basis.transpose() * &any);
    }
    // A wide matrix has too large a null space. With S·V = Q·R, x = Q·R⁻ᵀ·c lies in the row space.
    let (basis, triangle) = graded_qr(Mat::from_fn(cols, rank, |j, k| v[(j, k)] * lengths[j]));
    let mut transposed = basis.transpose().to_owned();
    triangle.solve_upper_triangular_in_place(transposed.as_mut());
    transposed.transpose().to_owned()
}

/// The thin QR of a tall matrix whose rows differ widely in size. Taking the large rows first keeps
/// the small ones accurate.
fn graded_qr(matrix: Mat<f64>) -> (Mat<f64>, Mat<f64>) {
    let (rows, cols) = matrix.shape();
    let sizes: Vec<f64> = matrix.row_iter().map(|row| row.norm_max()).collect();
    let mut order: Vec<usize> = (0..rows).collect();
    order.sort_by(|&a, &b| sizes[b].total_cmp(&sizes[a]));
    let qr = Mat::from_fn(rows, cols, |i, k| matrix[(order[i], k)]).qr();
    let (sorted, mut basis) = (qr.compute_thin_Q(), matrix);
    order.iter().enumerate().for_each(|(i, &row)| basis.row_mut(row).copy_from(sorted.row(i)));
    (basis, qr.thin_R().to_owned())
}

/// A sum, and the rounding error that it has gathered.
#[derive(Clone, Copy)]
struct Compensated(f64, f64);

impl Compensated {
    /// Adds a·b.
    #[inline(always)]
    fn plus(self, a: f64, b: f64) -> Self {
        let product = a * b;
        let sum = self.0 + product;
        let taken = sum - self.0;
        Self(sum, self.1 + ((self.0 - (sum - taken)) + (product - taken)) + a.mul_add(b, -product))
    }

    fn value(self) -> f64 {
        self.0 + self.1
    }
}

debug_as!([T: Real] Pseudoinverse<T>, |this| shape: this.shape(), rank: this.rank());
