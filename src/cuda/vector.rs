//! A vector in device memory.

#![allow(unsafe_code, reason = "launches of the kernels in vector.cu")]

use super::buffer::Buffer;
use super::kernel::THREADS;
use super::sums::Queued;
use super::{Argument, Device, Kernel, Launch};
use crate::Result;
use crate::debug::debug_as;
use crate::error::ensure_len;
use crate::gaussian::once;
use crate::vector::{Dot, Real, Vector};

/// Enough to fill the largest cards. The grid follows from the length alone, and so do the bits of a sum.
const MOST_BLOCKS: usize = 1024;

/// A vector of `f64` or `f32` on a GPU. Its arithmetic is that of [`Vector`].
pub struct DeviceVector<T: Real = f64> {
    pub(super) buffer: Buffer<T>,
    kernels: &'static VectorKernels,
}

pub(super) struct VectorKernels {
    axpby: Kernel,
    scale: Kernel,
    product: Kernel,
    dot: Kernel,
    axpby_square: Kernel,
    max_abs: Kernel,
}

impl VectorKernels {
    fn of<T: Real>(device: Device) -> Result<&'static Self> {
        once(&device.0.vector_kernels[usize::from(size_of::<T>() == 8)], || {
            let constants = [("MOST_BLOCKS", MOST_BLOCKS)];
            let module = device.compile_own::<T>(include_str!("kernels/vector.cu"), false, &constants)?;
            Ok(Self {
                axpby: module.kernel("axpby")?,
                scale: module.kernel("scale")?,
                product: module.kernel("product")?,
                dot: module.kernel("dot")?,
                axpby_square: module.kernel("axpby_square")?,
                max_abs: module.kernel("max_abs")?,
            })
        })
    }
}

impl Device {
    /// A copy of `host` on this device.
    pub fn vector<T: Real>(self, host: &[T]) -> Result<DeviceVector<T>> {
        Ok(DeviceVector { kernels: VectorKernels::of::<T>(self)?, buffer: Buffer::from_host(self, host)? })
    }

    /// `len` zeros on this device.
    pub fn zeros<T: Real>(self, len: usize) -> Result<DeviceVector<T>> {
        Ok(DeviceVector { kernels: VectorKernels::of::<T>(self)?, buffer: Buffer::zeros(self, len)? })
    }
}

/// Even an empty vector gets a block, which writes its sum.
fn grid(len: usize) -> Launch {
    Launch { blocks: [len.div_ceil(THREADS).clamp(1, MOST_BLOCKS), 1, 1], threads: THREADS }
}

impl<T: Real> DeviceVector<T> {
    /// Where it is.
    pub fn device(&self) -> Device {
        self.buffer.device
    }

    /// The device pointer to its entries, for other CUDA libraries. Use it on the default stream.
    pub fn address(&self) -> u64 {
        self.buffer.bits()
    }

    fn queue_dot(Dot { x, y, weights }: Dot<'_, Self>) -> Result<Queued> {
        let len = x.len();
        for other in [Some(y), weights].into_iter().flatten() {
            ensure_len("a vector in a dot product", other.len(), len, "entries of the first")?;
        }
        // SAFETY: the kernel reads `len` entries of each vector.
        Queued::new(x.device(), |sum| unsafe { x.kernels.dot.launch(grid(len), &[&len, x, y, &weights, &sum]) })
    }

    fn queue_axpby_square(&mut self, a: f64, x: &Self, b: f64) -> Result<Queued> {
        let len = self.len();
        ensure_len("a vector in a sum", x.len(), len, "entries of the other")?;
        let kernel = self.kernels.axpby_square;
        // SAFETY: both vectors have `len` entries, and only this one is written.
        Queued::new(self.device(), |sum| unsafe { kernel.launch(grid(len), &[&len, self, &a, x, &b, &sum]) })
    }
}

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
        let mut sums = [0.0; N];
        for (sum, queued) in sums.iter_mut().zip(terms.map(Self::queue_dot)) {
            *sum = queued?.get()?;
        }
        Ok(sums)
    }

    fn axpby(&mut self, a: f64, x: &Self, b: f64) {
        let len = self.len().min(x.len());
        // SAFETY: both vectors have `len` entries, and only this one is written.
        let launched = unsafe { self.kernels.axpby.launch(grid(len), &[&len, self, &a, x, &b]) };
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
        Queued::new(self.device(), |most| unsafe { self.kernels.max_abs.launch(grid(len), &[&len, self, &most]) })?.get()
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
}

impl<T: Real> Argument for DeviceVector<T> {
    fn bits(&self) -> u64 {
        self.address()
    }

    fn owner(&self) -> Option<Device> {
        Some(self.device())
    }
}

debug_as!([T: Real] DeviceVector<T>, |this| len: this.len(), device: this.device());
