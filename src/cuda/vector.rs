//! A vector in device memory.

#![allow(unsafe_code, reason = "a launch of a kernel in vector.cu")]

use std::sync::OnceLock;

use super::buffer::Buffer;
use super::device::PerDevice;
use super::kernel::THREADS;
use super::{Argument, Device, Kernel, Launch};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, ensure_len};
use crate::gaussian::once;
use crate::operator::Shape;
use crate::vector::{Real, Vector};

/// Enough to fill the largest cards. The grid follows from the length alone, and so do the bits of a sum.
const MOST_BLOCKS: usize = 1024;

/// A vector of `f64` or `f32` on a GPU. Its arithmetic is that of [`Vector`].
pub struct DeviceVector<T: Real = f64> {
    pub(super) buffer: Buffer<T>,
    pub(super) kernels: &'static VectorKernels,
}

pub(super) struct VectorKernels {
    pub axpby: Kernel,
    pub scale: Kernel,
    pub product: Kernel,
    pub dot: Kernel,
    pub axpby_square: Kernel,
    pub max_abs: Kernel,
}

impl VectorKernels {
    fn of<T: Real>(device: Device) -> Result<&'static Self> {
        /// For `f32` and for `f64`.
        static KERNELS: PerDevice<[OnceLock<VectorKernels>; 2]> = PerDevice::new();
        once(
            &KERNELS.get(device)[usize::from(size_of::<T>() == 8)],
            || {
                let constants = [("MOST_BLOCKS", MOST_BLOCKS)];
                let module = device.compile_own::<T>(
                    include_str!("kernels/vector.cu"),
                    false,
                    &constants,
                )?;
                Ok(Self {
                    axpby: module.kernel("axpby")?,
                    scale: module.kernel("scale")?,
                    product: module.kernel("product")?,
                    dot: module.kernel("dot")?,
                    axpby_square: module.kernel("axpby_square")?,
                    max_abs: module.kernel("max_abs")?,
                })
            },
        )
    }
}

impl Device {
    /// A copy of `host` on this device.
    pub fn vector<T: Real>(self, host: &[T]) -> Result<DeviceVector<T>> {
        Ok(DeviceVector {
            kernels: VectorKernels::of::<T>(self)?,
            buffer: Buffer::from_host(self, host)?,
        })
    }

    /// `len` zeros on this device.
    pub fn zeros<T: Real>(self, len: usize) -> Result<DeviceVector<T>> {
        Ok(DeviceVector {
            kernels: VectorKernels::of::<T>(self)?,
            buffer: Buffer::zeros(self, len)?,
        })
    }
}

/// Even an empty vector gets a block, which writes its sum.
pub(super) fn grid(len: usize) -> Launch {
    Launch {
        blocks: [len.div_ceil(THREADS).clamp(1, MOST_BLOCKS), 1, 1],
        threads: THREADS,
    }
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

    /// Writes a·self to the entries of `target` from `first` on.
    pub(super) fn write_multiple(&self, a: f64, target: &mut Buffer<u8>, first: usize) -> Result {
        let len = self.len();
        ensure!(
            (first + len) * size_of::<T>() <= target.len,
            Shape,
            "entry {first} is outside a device array"
        );
        self.device().ensure_same(target.device)?;
        let address = target.bits() as usize + first * size_of::<T>();
        // SAFETY: the target has `len` entries from that address on.
        unsafe {
            self.kernels
                .axpby
                .launch(grid(len), &[&len, &address, &a, self, &0.0f64])
        }
    }
}

pub(super) fn ensure_weights_fit<T: Real>(
    weights: Option<&DeviceVector<T>>,
    shape: Shape,
) -> Result {
    ensure_len(
        "the weights",
        weights.map_or(shape.rows, Vector::len),
        shape.rows,
        "rows of the operator",
    )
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
