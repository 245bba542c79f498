//! Vectors in double-double that carry samples of their own rounding error.
//!
//! Each operation makes a random error of the size that its rounding could have, and passes on
//! those of its input. What reaches the end shows the rounding of the whole computation, with every
//! cancellation and whatever the units, for a few more products.

use faer::{Mat, MatRef, Scale};

use crate::Result;
use crate::direct::wide::{self, WIDE_EPSILON, Wide};
use crate::operator::matrices::times_matrix;
use crate::operator::{LinearOperator, Transpose, work_of};
use crate::vector::{Probes, Vector, epsilon, power_of_two_near};

#[derive(Clone)]
pub(super) struct Tracked {
    pub values: Vec<Wide>,
    /// One sample in each column. There are none unless they were asked for.
    pub errors: Mat<f64>,
}

impl Tracked {
    pub fn exact(values: Vec<Wide>, samples: usize) -> Self {
        Self {
            errors: Mat::zeros(values.len(), samples),
            values,
        }
    }

    pub fn rounded(&self) -> Vec<f64> {
        wide::rounded(&self.values)
    }

    /// Each entry times its factor.
    pub fn times(mut self, factor: impl Fn(usize) -> f64) -> Self {
        self.values = wide::each_times(&self.values, &factor);
        for column in 0..self.errors.ncols() {
            self.errors
                .col_as_slice_mut(column)
                .iter_mut()
                .enumerate()
                .for_each(|(i, error)| *error *= factor(i));
        }
        self
    }

    pub fn minus(mut self, other: &Self) -> Self {
        wide::add(&mut self.values, -1.0, &other.values);
        self.errors -= &other.errors;
        self
    }

    /// Adds to each entry's samples an error of about `size(entry, sample)`.
    pub fn blur(&mut self, probes: &mut Probes, size: impl Fn(usize, usize) -> f64) {
        for sample in 0..self.errors.ncols() {
            let noise: Vec<f64> = probes.host(self.values.len());
            for (i, error) in self.errors.col_as_slice_mut(sample).iter_mut().enumerate() {
                *error += noise[i] * size(i, sample);
            }
        }
    }

    /// The same, for a relative error of `rounding` in each entry.
    pub fn blurred(mut self, probes: &mut Probes, rounding: f64) -> Self {
        if self.errors.ncols() > 0 {
            let values = self.rounded();
            self.blur(probes, |i, _| rounding * values[i]);
        }
        self
    }

    pub fn dot(&self, other: &Self) -> f64 {
        self.values
            .iter()
            .zip(&other.values)
            .fold(Wide::from(0.0), |sum, (&a, &b)| sum + a * b)
            .0
    }
}

/// How products are computed.
pub(super) struct Arithmetic<'a, V: ?Sized> {
    pub like: &'a V,
    /// Whether stored matrices are applied in double-double, which takes ten or more times as long.
    pub is_wide: bool,
    /// The relative error of other products, beyond rounding.
    pub inexact: f64,
    pub probes: Probes,
}

impl<V: Vector + ?Sized> Arithmetic<'_, V> {
    /// `operator`·x, or its transpose times x.
    pub fn product(
        &mut self,
        operator: &dyn LinearOperator<V>,
        x: &Tracked,
        transposed: bool,
    ) -> Result<Tracked> {
        self.rounded_product(operator, 0.0, x, transposed)
    }

    /// The same, where the operator's entries have this relative error.
    pub fn rounded_product(
        &mut self,
        operator: &dyn LinearOperator<V>,
        in_entries: f64,
        x: &Tracked,
        transposed: bool,
    ) -> Result<Tracked> {
        let input = x.rounded();
        let (values, rounding) = match operator.entries().filter(|_| self.is_wide) {
            Some(entries) => (
                wide::product(entries, operator.shape(), &x.values, transposed),
                WIDE_EPSILON,
            ),
            None => {
                let input = MatRef::from_column_major_slice(&input, input.len(), 1);
                let output = self.plain(operator, input, transposed)?;
                (
                    wide::widened(output.col_as_slice(0)),
                    epsilon::<V>() + self.inexact,
                )
            }
        };
        let samples = x.errors.ncols();
        if samples == 0 {
            return Ok(Tracked::exact(values, 0));
        }
        // With random signs the terms of a sum cannot cancel, so its size is that of the terms.
        let signed = Tracked::exact(x.values.clone(), samples)
            .blurred(&mut self.probes, 1.0)
            .errors;
        let terms = self.plain(operator, signed.as_ref(), transposed)?;
        // Terms of one sign make partial sums that are larger still, and each of those is rounded.
        let growth = (work_of(operator) / values.len().max(1) as f64).sqrt() / 8.0 + 0.5;
        let sums = wide::rounded(&values);
        let mut output = Tracked {
            values,
            errors: self.plain(operator, x.errors.as_ref(), transposed)?,
        };
        output.blur(&mut self.probes, |i, sample| {
            (rounding + in_entries) * (terms[(i, sample)].abs() + growth * sums[i].abs())
        });
        Ok(output)
    }

    /// The operator's own product, in units that keep its input within the range of `f32`.
    pub fn plain(
        &self,
        operator: &dyn LinearOperator<V>,
        x: MatRef<'_, f64>,
        transposed: bool,
    ) -> Result<Mat<f64>> {
        let largest = x.norm_max();
        if largest == 0.0 {
            return Ok(Mat::zeros(
                if transposed {
                    operator.shape().cols
                } else {
                    operator.shape().rows
                },
                x.ncols(),
            ));
        }
        let unit = power_of_two_near(largest);
        let x = x * Scale(1.0 / unit);
        let output = if transposed {
            times_matrix(&Transpose::new(operator), x.as_ref(), self.like)?
        } else {
            times_matrix(operator, x.as_ref(), self.like)?
        };
        Ok(output * Scale(unit))
    }
}
