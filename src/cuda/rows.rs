//! The rows of a basis in device memory.

use faer::MatRef;

use super::dense::DeviceDense;
use super::{Device, DeviceVector};
use crate::Result;
use crate::operator::Shape;
use crate::vector::{Dot, Real, Rows, Sum, Vector};

pub(super) struct DeviceRows<T> {
    duals: DeviceDense<T>,
    /// Absent where there is no metric.
    primals: Option<DeviceDense<T>>,
}

impl<T: Real> DeviceRows<T> {
    pub fn new(device: Device, count: usize, len: usize, paired: bool) -> Result<Self> {
        let zeros = || DeviceDense::zeros(device, Shape::new(count, len));
        Ok(Self {
            duals: zeros()?,
            primals: paired.then(zeros).transpose()?,
        })
    }
}

impl<T: Real> Rows<DeviceVector<T>> for DeviceRows<T> {
    fn set(
        &mut self,
        row: usize,
        a: f64,
        dual: &DeviceVector<T>,
        primal: &DeviceVector<T>,
    ) -> Result {
        self.duals.set_row(row, a, dual)?;
        self.primals
            .as_mut()
            .map_or(Ok(()), |primals| primals.set_row(row, a, primal))
    }

    fn project_out(&mut self, count: usize, dual: &mut DeviceVector<T>) -> Result<Sum> {
        let mut coefficients = dual.device().zeros(count)?;
        let mut projection = dual.device().zeros(dual.len())?;
        let primals = self.primals.as_mut().unwrap_or(&mut self.duals);
        primals.with_first_rows(count, |rows| rows.apply(dual, &mut coefficients))?;
        self.duals.with_first_rows(count, |rows| {
            rows.apply_transpose(&coefficients, &mut projection)
        })?;
        dual.axpby(-1.0, &projection, 1.0);
        Ok(DeviceVector::queue_dot(Dot::of(&coefficients, &coefficients))?.map(f64::sqrt))
    }

    fn mix(&mut self, mixing: MatRef<'_, f64>) -> Result {
        for rows in std::iter::once(&mut self.duals).chain(&mut self.primals) {
            let device = rows.values.device;
            let mut kept = DeviceDense::zeros(device, Shape::new(mixing.ncols(), rows.shape.cols))?;
            let mut mixed = device.zeros(rows.shape.cols)?;
            for (k, shares) in mixing.col_iter().enumerate() {
                let shares =
                    device.vector(&shares.iter().map(|&share| T::of(share)).collect::<Vec<_>>())?;
                rows.with_first_rows(shares.len(), |rows| {
                    rows.apply_transpose(&shares, &mut mixed)
                })?;
                kept.set_row(k, 1.0, &mixed)?;
            }
            *rows = kept;
        }
        Ok(())
    }
}
