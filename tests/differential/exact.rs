//! Dense algebra with 2,048 bits: exact, for all that an `f64` can tell.

use std::ops::{Add, Mul, Sub};

use dashu_float::FBig;
use dashu_float::round::mode::HalfEven;

type Number = FBig<HalfEven>;

const BITS: usize = 2048;

fn number(value: f64) -> Number {
    Number::try_from(value)
        .unwrap()
        .with_precision(BITS)
        .value()
}

#[derive(Clone, Debug)]
pub struct Exact {
    pub rows: usize,
    pub cols: usize,
    entries: Vec<Number>,
}

impl Exact {
    fn build(rows: usize, cols: usize, mut entry: impl FnMut(usize, usize) -> Number) -> Self {
        Self {
            rows,
            cols,
            entries: (0..rows * cols)
                .map(|k| entry(k / cols, k % cols))
                .collect(),
        }
    }

    pub fn from_fn(rows: usize, cols: usize, mut entry: impl FnMut(usize, usize) -> f64) -> Self {
        Self::build(rows, cols, |i, j| number(entry(i, j)))
    }

    pub fn of(matrix: &faer::Mat<f64>) -> Self {
        Self::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)])
    }

    pub fn column(values: &[f64]) -> Self {
        Self::from_fn(values.len(), 1, |i, _| values[i])
    }

    pub fn diagonal(values: &[f64]) -> Self {
        Self::from_fn(values.len(), values.len(), |i, j| {
            if i == j { values[i] } else { 0.0 }
        })
    }

    fn entry(&self, i: usize, j: usize) -> &Number {
        &self.entries[i * self.cols + j]
    }

    pub fn at(&self, i: usize, j: usize) -> f64 {
        self.entry(i, j).to_f64().value()
    }

    pub fn rounded(&self) -> faer::Mat<f64> {
        faer::Mat::from_fn(self.rows, self.cols, |i, j| self.at(i, j))
    }

    pub fn vec(&self) -> Vec<f64> {
        (0..self.rows).map(|i| self.at(i, 0)).collect()
    }

    pub fn t(&self) -> Self {
        Self::build(self.cols, self.rows, |i, j| self.entry(j, i).clone())
    }

    pub fn pick(&self, rows: &[usize], cols: &[usize]) -> Self {
        Self::build(rows.len(), cols.len(), |i, j| {
            self.entry(rows[i], cols[j]).clone()
        })
    }

    /// self⁻¹·`right` for a definite self, by Gauss–Jordan elimination.
    pub fn solve(&self, right: &Self) -> Self {
        let (order, width) = (self.rows, self.rows + right.cols);
        let entry = |i, j| {
            if j < order {
                self.entry(i, j).clone()
            } else {
                right.entry(i, j - order).clone()
            }
        };
        let mut all = Self::build(order, width, entry);
        for k in 0..order {
            let inverse = number(1.0) / all.entry(k, k);
            (k..width).for_each(|j| all.entries[k * width + j] *= &inverse);
            for i in (0..order).filter(|&i| i != k) {
                let factor = all.entry(i, k).clone();
                (k..width).for_each(|j| {
                    all.entries[i * width + j] = all.entry(i, j) - &factor * all.entry(k, j)
                });
            }
        }
        Self::build(order, right.cols, |i, j| all.entry(i, order + j).clone())
    }

    pub fn inverse(&self) -> Self {
        self.solve(&Self::diagonal(&vec![1.0; self.rows]))
    }

    /// √(xᵀ·self·x).
    pub fn length_of(&self, x: &Self) -> f64 {
        (&x.t() * &(self * x)).at(0, 0).max(0.0).sqrt()
    }
}

impl Add for &Exact {
    type Output = Exact;
    fn add(self, other: Self) -> Exact {
        Exact::build(self.rows, self.cols, |i, j| {
            self.entry(i, j) + other.entry(i, j)
        })
    }
}

impl Sub for &Exact {
    type Output = Exact;
    fn sub(self, other: Self) -> Exact {
        Exact::build(self.rows, self.cols, |i, j| {
            self.entry(i, j) - other.entry(i, j)
        })
    }
}

impl Mul for &Exact {
    type Output = Exact;
    fn mul(self, other: Self) -> Exact {
        assert_eq!(self.cols, other.rows);
        let entry = |i, j| {
            (0..self.cols).fold(number(0.0), |sum, k| {
                sum + self.entry(i, k) * other.entry(k, j)
            })
        };
        Exact::build(self.rows, other.cols, entry)
    }
}
