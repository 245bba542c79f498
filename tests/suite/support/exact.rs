//! Dense algebra in double-double arithmetic (about 32 digits): the independent route to answers.

use std::ops::{Add, Div, Mul, Sub};

use weightspace::operator::{Dense, Sparse};
use weightspace::vector::Real;

#[derive(Clone, Copy, Debug, Default)]
pub struct Wide(f64, f64);

impl Wide {
    fn sum(a: f64, b: f64) -> Self {
        let sum = a + b;
        let from_b = sum - a;
        Self(sum, (a - (sum - from_b)) + (b - from_b))
    }
}

impl Add for Wide {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        let (high, low) = (Self::sum(self.0, other.0), Self::sum(self.1, other.1));
        let partial = Self::sum(high.0, high.1 + low.0);
        Self::sum(partial.0, partial.1 + low.1)
    }
}

impl Sub for Wide {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.add(Self(-other.0, -other.1))
    }
}

impl Mul for Wide {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        let product = self.0 * other.0;
        Self::sum(
            product,
            self.0.mul_add(other.0, -product) + (self.0 * other.1 + self.1 * other.0),
        )
    }
}

impl Div for Wide {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        let refine =
            |quotient: Self, _| quotient + Self((self - quotient * other).0 / other.0, 0.0);
        (0..3).fold(Self::default(), refine)
    }
}

#[derive(Clone, Debug)]
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    entries: Vec<Wide>,
}

impl Matrix {
    fn build(rows: usize, cols: usize, mut entry: impl FnMut(usize, usize) -> Wide) -> Self {
        Self {
            rows,
            cols,
            entries: (0..rows * cols)
                .map(|k| entry(k / cols, k % cols))
                .collect(),
        }
    }

    pub fn from_fn(rows: usize, cols: usize, mut entry: impl FnMut(usize, usize) -> f64) -> Self {
        Self::build(rows, cols, |i, j| Wide(entry(i, j), 0.0))
    }

    pub fn of<const N: usize>(rows: &[[f64; N]]) -> Self {
        Self::from_fn(rows.len(), N, |i, j| rows[i][j])
    }

    pub fn of_operator(operator: &impl weightspace::LinearOperator) -> Self {
        let weightspace::Shape { rows, cols } = operator.shape();
        let (units, mut columns) = (Self::identity(cols).vec(), vec![vec![f64::NAN; rows]; cols]);
        let units: Vec<&[f64]> = units.chunks(cols).collect();
        operator
            .apply_block(
                &units,
                &mut columns
                    .iter_mut()
                    .map(Vec::as_mut_slice)
                    .collect::<Vec<_>>(),
            )
            .unwrap();
        Self::from_fn(rows, cols, |i, j| columns[j][i])
    }

    pub fn diagonal_entries(&self) -> Vec<f64> {
        (0..self.rows).map(|i| self.at(i, i)).collect()
    }

    pub fn log_determinant(&self) -> f64 {
        self.cholesky()
            .diagonal_entries()
            .iter()
            .map(|pivot| 2.0 * pivot.ln())
            .sum()
    }

    /// The same by an elimination in full precision, for a definite matrix that is singular to `f64` rounding.
    pub fn wide_log_determinant(&self) -> f64 {
        let mut rest = self.clone();
        for k in 0..self.rows {
            for i in k + 1..self.rows {
                let factor = rest.wide(i, k) / rest.wide(k, k);
                (k..self.cols).for_each(|j| {
                    rest.entries[i * self.cols + j] = rest.wide(i, j) - factor * rest.wide(k, j)
                });
            }
        }
        rest.diagonal_entries().iter().map(|pivot| pivot.ln()).sum()
    }

    pub fn column<T: Real>(values: &[T]) -> Self {
        Self::from_fn(values.len(), 1, |i, _| values[i].as_f64())
    }

    pub fn diagonal(values: &[f64]) -> Self {
        Self::from_fn(values.len(), values.len(), |i, j| {
            if i == j { values[i] } else { 0.0 }
        })
    }

    pub fn identity(n: usize) -> Self {
        Self::diagonal(&vec![1.0; n])
    }

    fn wide(&self, i: usize, j: usize) -> Wide {
        self.entries[i * self.cols + j]
    }

    pub fn at(&self, i: usize, j: usize) -> f64 {
        self.wide(i, j).0
    }

    pub fn t(&self) -> Self {
        Self::build(self.cols, self.rows, |i, j| self.wide(j, i))
    }

    pub fn times(&self, factor: f64) -> Self {
        Self::build(self.rows, self.cols, |i, j| {
            self.wide(i, j) * Wide(factor, 0.0)
        })
    }

    pub fn pick(&self, rows: &[usize], cols: &[usize]) -> Self {
        Self::build(rows.len(), cols.len(), |i, j| self.wide(rows[i], cols[j]))
    }

    pub fn pick_rows(&self, rows: &[usize]) -> Self {
        self.pick(rows, &(0..self.cols).collect::<Vec<_>>())
    }

    pub fn beside(&self, right: &Self) -> Self {
        let entry = |i, j| {
            if j < self.cols {
                self.wide(i, j)
            } else {
                right.wide(i, j - self.cols)
            }
        };
        Self::build(self.rows, self.cols + right.cols, entry)
    }

    pub fn above(&self, below: &Self) -> Self {
        self.t().beside(&below.t()).t()
    }

    /// The block-diagonal matrix.
    pub fn then(&self, next: &Self) -> Self {
        let zeros = |rows, cols| Self::from_fn(rows, cols, |_, _| 0.0);
        self.beside(&zeros(self.rows, next.cols))
            .above(&zeros(next.rows, self.cols).beside(next))
    }

    /// self⁻¹·right, by Gauss–Jordan elimination with pivoting.
    pub fn solve(&self, right: &Self) -> Self {
        let (n, mut all) = (self.rows, self.beside(right));
        for k in 0..n {
            let pivot = (k..n)
                .max_by(|&a, &b| all.at(a, k).abs().total_cmp(&all.at(b, k).abs()))
                .unwrap();
            (0..all.cols).for_each(|j| all.entries.swap(k * all.cols + j, pivot * all.cols + j));
            for i in (0..n).filter(|&i| i != k) {
                let factor = all.wide(i, k) / all.wide(k, k);
                (k..all.cols).for_each(|j| {
                    all.entries[i * all.cols + j] = all.wide(i, j) - factor * all.wide(k, j)
                });
            }
        }
        Self::build(n, right.cols, |i, j| all.wide(i, n + j) / all.wide(i, i))
    }

    pub fn inverse(&self) -> Self {
        self.solve(&Self::identity(self.rows))
    }

    /// The lower Cholesky factor, to `f64` accuracy.
    pub fn cholesky(&self) -> Self {
        let mut lower = vec![vec![0.0f64; self.rows]; self.rows];
        for i in 0..self.rows {
            for j in 0..=i {
                let rest = self.at(i, j) - (0..j).map(|k| lower[i][k] * lower[j][k]).sum::<f64>();
                lower[i][j] = if i == j {
                    rest.sqrt()
                } else {
                    rest / lower[j][j]
                };
            }
        }
        Self::from_fn(self.rows, self.rows, |i, j| lower[i][j])
    }

    /// The entries, row by row.
    pub fn values<T: Real>(&self) -> Vec<T> {
        self.entries.iter().map(|entry| T::of(entry.0)).collect()
    }

    pub fn vec(&self) -> Vec<f64> {
        self.values()
    }

    /// The matrix as a `T` stores it.
    pub fn rounded<T: Real>(&self) -> Self {
        Self::from_fn(self.rows, self.cols, |i, j| T::of(self.at(i, j)).as_f64())
    }

    pub fn norm(&self) -> f64 {
        self.entries
            .iter()
            .fold(0.0, |norm, entry| entry.0.hypot(norm))
    }

    pub fn dense_in<T: Real>(&self) -> Dense<'static, T> {
        Dense::row_major(self.rows, self.cols, self.values::<T>()).unwrap()
    }

    pub fn dense(&self) -> Dense<'static> {
        self.dense_in()
    }

    pub fn triplets(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        let all =
            (0..self.entries.len()).map(|k| (k / self.cols, k % self.cols, self.entries[k].0));
        all.filter(|entry| entry.2 != 0.0)
    }

    pub fn sparse(&self) -> Sparse {
        Sparse::from_triplets(self.rows, self.cols, self.triplets()).unwrap()
    }
}

macro_rules! operation {
    ($name:ident $method:ident |$a:ident, $b:ident| $body:expr) => {
        impl<B: std::borrow::Borrow<Matrix>> $name<B> for &Matrix {
            type Output = Matrix;
            fn $method(self, other: B) -> Matrix {
                let ($a, $b) = (self, other.borrow());
                $body
            }
        }

        impl<B: std::borrow::Borrow<Matrix>> $name<B> for Matrix {
            type Output = Matrix;
            fn $method(self, other: B) -> Matrix {
                (&self).$method(other)
            }
        }
    };
}

operation!(Add add |a, b| Matrix::build(a.rows, a.cols, |i, j| a.wide(i, j) + b.wide(i, j)));
operation!(Sub sub |a, b| Matrix::build(a.rows, a.cols, |i, j| a.wide(i, j) - b.wide(i, j)));
operation!(Mul mul |a, b| {
    assert_eq!(a.cols, b.rows);
    Matrix::build(a.rows, b.cols, |i, j| (0..a.cols).fold(Wide::default(), |sum, k| sum + a.wide(i, k) * b.wide(k, j)))
});

/// b = Gᵀ(GCGᵀ + Σ)⁻¹y: the dense observation-space formula, with u − m = Cb and w = Aᵀb.
pub fn exact_b(g: &Matrix, c: &Matrix, noise: &Matrix, y: &Matrix) -> Matrix {
    g.t() * (g * c * g.t() + noise).solve(y)
}

/// (GᵀΣ⁻¹G + Q)⁻¹GᵀΣ⁻¹y, for a precision Q that may be singular.
pub fn exact_by_precision(g: &Matrix, q: &Matrix, noise: &Matrix, y: &Matrix) -> Matrix {
    (g.t() * noise.solve(g) + q).solve(&(g.t() * noise.solve(y)))
}
