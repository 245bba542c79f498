//! The arithmetic of a device vector, which is all that the solvers ask of it.

#![allow(unsafe_code, reason = "launches of the kernels in vector.cu")]

use super::DeviceVector;
use super::rows::DeviceRows;
use super::sums::Queued;
use super::vector::grid;
use crate::Result;
use crate::error::ensure_len;
use crate::vector::{Dot, Real, Rows, Sum, Vector};

impl<T: Real> Vector for DeviceVector<T> {
    type Scalar = T;
    type Owned = Box<Self>;

    fn len(&self) -> usize {
        self.buffer.len
    }

    fn zeros_like(&self, len: usize) -> Result<Box<Self>> {
        self.device().zeros(len).map(Box::new)
    }

    fn dots<const N: usize>(terms: [Dot<'_, Self>; N]) -> Result<[f64; N]> {
        let mut sums = [Sum::ZERO; N];
        for (sum, term) in sums.iter_mut().zip(terms) {
            *sum = Self::queue_dot(term)?;
        }
        Sum::get_all(sums)
    }

    fn axpby(&mut self, a: f64, x: &Self, b: f64) {
        let len = self.len().min(x.len());
        // SAFETY: both vectors have `len` entries, and only this one is written.
        let launched = unsafe {
            self.kernels
                .axpby
                .launch(grid(len), &[&len, self, &a, x, &b])
        };
        self.device().defer(launched);
    }

    fn scale(&mut self, a: f64) {
        let len = self.len();
        // SAFETY: the kernel writes this vector's entries.
        let launched = unsafe { self.kernels.scale.launch(grid(len), &[&len, self, &a]) };
        self.device().defer(launched);
    }

    fn set_product(&mut self, x: &Self, y: &Self) {
        let len = self.len().min(x.len()).min(y.len());
        // SAFETY: all three vectors have `len` entries, and only this one is written.
        let launched = unsafe { self.kernels.product.launch(grid(len), &[&len, self, x, y]) };
        self.device().defer(launched);
    }

    fn max_abs(&self) -> Result<f64> {
        let len = self.len();
        // SAFETY: the kernel reads this vector's entries.
        Queued::new(self.device(), |most| unsafe {
            self.kernels.max_abs.launch(grid(len), &[&len, self, &most])
        })?
        .get()
    }

    fn upload(&self, host: Vec<T>) -> Result<Box<Self>> {
        self.device().vector(&host).map(Box::new)
    }

    fn to_host(&self) -> Result<Vec<T>> {
        self.buffer.to_host()
    }

    fn axpby_square(&mut self, a: f64, x: &Self, b: f64) -> Result<f64> {
        self.queue_axpby_square(a, x, b)?.get()
    }

    fn queue_dot(Dot { x, y, weights }: Dot<'_, Self>) -> Result<Sum> {
        let len = x.len();
        for other in [Some(y), weights].into_iter().flatten() {
            ensure_len(
                "a vector in a dot product",
                other.len(),
                len,
                "entries of the first",
            )?;
        }
        // SAFETY: the kernel reads `len` entries of each vector.
        let launch = |sum: usize| unsafe {
            x.kernels
                .dot
                .launch(grid(len), &[&len, x, y, &weights, &sum])
        };
        Queued::new(x.device(), launch).map(Queued::into_sum)
    }

    fn queue_axpby_square(&mut self, a: f64, x: &Self, b: f64) -> Result<Sum> {
        let len = self.len();
        ensure_len("a vector in a sum", x.len(), len, "entries of the other")?;
        // SAFETY: both vectors have `len` entries, and only this one is written.
        let launch = |sum: usize| unsafe {
            self.kernels
                .axpby_square
                .launch(grid(len), &[&len, self, &a, x, &b, &sum])
        };
        Queued::new(self.device(), launch).map(Queued::into_sum)
    }

    fn rows_like(&self, count: usize, paired: bool) -> Result<Option<Box<dyn Rows<Self>>>> {
        Ok(Some(Box::new(DeviceRows::new(
            self.device(),
            count,
            self.len(),
            paired,
        )?)))
    }
}
