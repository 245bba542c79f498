//! Losses that let outliers count for less.

use crate::Result;
use crate::error::{ensure, fail};
use crate::gaussian::Noise;
use crate::vector::{PerEntry, Real};

/// What a residual of r noise standard deviations costs, in place of r².
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss(Shape);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Huber(f64),
    StudentT(f64),
}

impl Loss {
    /// r² up to `threshold` = k, and 2k|r| − k² beyond. It is convex, so the answer is unique. The
    /// usual threshold is 1.345.
    pub fn huber(threshold: f64) -> Result<Self> {
        positive("the Huber threshold", threshold).map(|threshold| Self(Shape::Huber(threshold)))
    }

    /// (ν + 1)·ln(1 + r²/ν), for ν `degrees_of_freedom`, often 4. It all but ignores gross outliers,
    /// but is not convex: the answer is a local minimum.
    pub fn student_t(degrees_of_freedom: f64) -> Result<Self> {
        positive("the degrees of freedom", degrees_of_freedom).map(|nu| Self(Shape::StudentT(nu)))
    }

    /// The cost of r, and the factor on r² that has the same slope there.
    fn at(self, r: f64) -> (f64, f64) {
        match self.0 {
            Shape::Huber(k) if r.abs() <= k => (r * r, 1.0),
            Shape::Huber(k) => (k * (2.0 * r.abs() - k), k / r.abs()),
            Shape::StudentT(nu) => ((nu + 1.0) * (r * r / nu).ln_1p(), (nu + 1.0) / (nu + r * r)),
        }
    }

    /// The total cost of `residual`, and each factor. A NaN is a missing observation.
    pub(super) fn assess<T: Real>(self, residual: &[T], std: &PerEntry<T>) -> (f64, Vec<T>) {
        let mut total = 0.0;
        let factor = |(row, r): (usize, &T)| {
            if r.is_nan() {
                return T::zero();
            }
            let (cost, factor) = self.at(r.as_f64() / std.at(row).as_f64());
            total += cost;
            T::of(factor)
        };
        let factors = residual.iter().enumerate().map(factor).collect();
        (total, factors)
    }
}

fn positive(what: &str, value: f64) -> Result<f64> {
    ensure!(
        value > 0.0 && value.is_finite(),
        InvalidInput,
        "{what} is {value}; it must be positive and finite"
    );
    Ok(value)
}

/// The standard deviations that a loss measures residuals in.
pub(super) fn deviations<W, T: Real>(noise: &Noise<W, T>) -> Result<&PerEntry<T>> {
    let Some(std) = noise.independent_std() else {
        fail!(
            Unsupported,
            "a robust loss needs independent noise; model the correlated part as a block of the unknown"
        );
    };
    Ok(std)
}
