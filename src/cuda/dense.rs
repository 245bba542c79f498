//! A dense matrix on the device. It is stored by rows whatever its order on the host, and so is an
//! ensemble's factor, which is centred on its way.

#![allow(
    unsafe_code,
    reason = "launches of the kernels in dense.cu and fused.cu"
)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::Pod;
use faer::{Mat, MatRef};

use super::buffer::Buffer;
use super::kernel::THREADS;
use super::vector::ensure_weights_fit;
use super::{Argument, Device, DeviceVector, Kernel, Launch};
use crate::Result;
use crate::error::{ensure, fail};
use crate::gaussian::once;
use crate::operator::{Fused, Multiple, Shape};
use crate::vector::{Real, Vector};

/// Rows begin at multiples of the widest load.
const PACK_BYTES: usize = 16;
/// A block of the fused step has so many threads, which leaves each 128 registers,
const FUSED_THREADS: usize = 512;
/// enough for this much of each of v, z and two rows.
const BYTES_PER_THREAD: usize = 96;
/// A product is cut into about this many blocks for each multiprocessor.
const BLOCKS_PER_MULTIPROCESSOR: usize = 16;
/// The side of a block's tile of the Gram matrix.
const GRAM_TILE: usize = 64;

pub(super) struct DeviceDense<T> {
    pub shape: Shape,
    /// The entries from one row to the next. Those beyond the last column are zero.
    pub stride: usize,
    /// Whether the entries are `f32`. Otherwise they are `T`.
    pub narrow: bool,
    pub values: Buffer<u8>,
    kernels: Kernels,
    scalar: PhantomData<T>,
}

struct Kernels {
    apply: Kernel,
    apply_transpose: Kernel,
    column_squares: Kernel,
    gram: Kernel,
    add_parts: Kernel,
    add_wide_parts: Kernel,
    /// Compiled for this width when it is first needed.
    fused: OnceLock<Kernel>,
}

impl Kernels {
    fn new<T: Real>(device: Device, narrow: bool) -> Result<Self> {
        let module = device.compile_own::<T>(include_str!("kernels/dense.cu"), narrow, &[])?;
        Ok(Self {
            apply: module.kernel("apply")?,
            apply_transpose: module.kernel("apply_transpose")?,
            column_squares: module.kernel("column_squares")?,
            gram: module.kernel("gram")?,
            add_parts: module.kernel("add_parts")?,
            add_wide_parts: module.kernel("add_wide_parts")?,
            fused: OnceLock::new(),
        })
    }
}

fn entry_bytes<T>(narrow: bool) -> usize {
    if narrow {
        size_of::<f32>()
    } else {
        size_of::<T>()
    }
}

/// The threads that share `len` terms, within one warp.
pub(super) fn lanes_for(len: usize) -> usize {
    len.clamp(1, 32).next_power_of_two()
}

/// The stride of the rows, and the entries in all.
fn layout<T>(shape: Shape, narrow: bool) -> Result<(usize, usize)> {
    let stride = shape
        .cols
        .next_multiple_of(PACK_BYTES / entry_bytes::<T>(narrow));
    let Some(len) = shape.rows.checked_mul(stride) else {
        fail!(
            Device,
            "a dense {shape} matrix does not fit in memory; check the sizes of the inputs"
        );
    };
    Ok((stride, len))
}

/// Writes the entries from `first` on, of rows that are `stride` apart.
fn fill_rows<T: Real, S: Real>(
    host: Multiple<'_, T>,
    stride: usize,
    mut first: usize,
    mut out: &mut [S],
) {
    let cols = host.matrix.width();
    while !out.is_empty() {
        let (row, start) = (first / stride, first % stride);
        let width = (stride - start).min(out.len());
        let height = if width == stride {
            out.len() / stride
        } else {
            1
        };
        let (block, rest) = out.split_at_mut(height * width);
        host.matrix.with_block(
            row..row + height,
            start.min(cols)..(start + width).min(cols),
            &mut |source| {
                for (out, source) in block.chunks_mut(width).zip(source.row_iter()) {
                    let (entries, padding) = out.split_at_mut(source.ncols());
                    entries
                        .iter_mut()
                        .zip(source.iter())
                        .for_each(|(out, &entry)| *out = S::of(host.scale * entry));
                    padding.fill(S::zero());
                }
            },
        );
        first += height * width;
        out = rest;
    }
}

impl<T: Real> DeviceDense<T> {
    pub fn upload(
        device: Device,
        shape: Shape,
        host: Multiple<'_, T>,
        narrow: bool,
    ) -> Result<Self> {
        let (stride, len) = layout::<T>(shape, narrow)?;
        let values = if narrow {
            Buffer::<f32>::from_fn(device, len, |first, out| {
                fill_rows(host, stride, first, out)
            })?
            .into_bytes()
        } else {
            Buffer::<T>::from_fn(device, len, |first, out| {
                fill_rows(host, stride, first, out)
            })?
            .into_bytes()
        };
        Self::new(shape, stride, narrow, values)
    }

    pub fn zeros(device: Device, shape: Shape) -> Result<Self> {
        let (stride, len) = layout::<T>(shape, false)?;
        Self::new(
            shape,
            stride,
            false,
            Buffer::<T>::zeros(device, len)?.into_bytes(),
        )
    }

    fn new(shape: Shape, stride: usize, narrow: bool, values: Buffer<u8>) -> Result<Self> {
        let kernels = Kernels::new::<T>(values.device, narrow)?;
        Ok(Self {
            shape,
            stride,
            narrow,
            values,
            kernels,
            scalar: PhantomData,
        })
    }

    /// Lends `work` the matrix of the first `count` rows.
    pub fn with_first_rows(&mut self, count: usize, work: impl FnOnce(&Self) -> Result) -> Result {
        let all = self.shape.rows;
        self.shape.rows = count.min(all);
        let result = work(self);
        self.shape.rows = all;
        result
    }

    /// Sets a row of a matrix that began as [`zeros`](Self::zeros) to a·x.
    pub fn set_row(&mut self, row: usize, a: f64, x: &DeviceVector<T>) -> Result {
        ensure!(
            !self.narrow && x.len() == self.shape.cols,
            Shape,
            "the vector is no row of a {} matrix",
            self.shape
        );
        x.write_multiple(a, &mut self.values, row * self.stride)
    }

    /// Cuts sums of `len` terms into ranges of `least` or more, if `blocks` alone would leave the card
    /// idle. Returns the number of ranges and their length.
    fn ranges(&self, len: usize, least: usize, blocks: usize) -> (usize, usize) {
        let wanted =
            BLOCKS_PER_MULTIPROCESSOR * self.values.device.0.multiprocessors / blocks.max(1);
        let length = len.div_ceil(wanted.max(1)).max(1).next_multiple_of(least);
        (len.div_ceil(length).max(1), length)
    }

    /// `out` ← the sum of the `count` vectors that `write` leaves end to end.
    fn by_parts<E: Pod>(
        &self,
        count: usize,
        out: &mut Buffer<E>,
        write: impl FnOnce(&Buffer<E>) -> Result,
    ) -> Result {
        if count == 1 {
            return write(out);
        }
        let parts = Buffer::<E>::zeros(out.device, count * out.len)?;
        write(&parts)?;
        let add = if size_of::<E>() == size_of::<T>() {
            self.kernels.add_parts
        } else {
            self.kernels.add_wide_parts
        };
        let lanes = lanes_for(count / 8);
        // SAFETY: `E` is `T` or `f64`, which the kernel was chosen by, and the lengths are the buffers' own.
        unsafe {
            add.launch(
                Launch::over(out.len * lanes),
                &[&out.len, &count, &parts, &(lanes as u32), out],
            )
        }
    }

    /// Launches a kernel whose first parameters describe this matrix.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`], with the `others` after those.
    unsafe fn launch(&self, kernel: Kernel, launch: Launch, others: &[&dyn Argument]) -> Result {
        let own: [&dyn Argument; 4] = [
            &self.shape.rows,
            &self.shape.cols,
            &self.stride,
            &self.values,
        ];
        // SAFETY: the caller answers for the others.
        unsafe { kernel.launch(launch, &[&own[..], others].concat()) }
    }

    pub fn apply(&self, x: &DeviceVector<T>, y: &mut DeviceVector<T>) -> Result {
        self.shape.ensure_fits(x, y)?;
        let lanes = lanes_for(self.shape.cols / 4);
        let blocks = (self.shape.rows * lanes).div_ceil(THREADS);
        let (count, width) = self.ranges(self.shape.cols, 512, blocks);
        let launch = Launch {
            blocks: [blocks, count, 1],
            threads: THREADS,
        };
        // SAFETY: the vectors fit the shape, and there is one y for each range.
        self.by_parts(count, &mut y.buffer, |y| unsafe {
            self.launch(self.kernels.apply, launch, &[x, &(lanes as u32), &width, y])
        })
    }

    pub fn apply_transpose(&self, y: &DeviceVector<T>, x: &mut DeviceVector<T>) -> Result {
        self.shape.ensure_fits(x, y)?;
        // SAFETY: the vectors fit the shape.
        unsafe { self.down_columns(self.kernels.apply_transpose, Some(y), &mut x.buffer) }
    }

    pub fn column_squares(&self, weights: Option<&DeviceVector<T>>) -> Result<Vec<f64>> {
        ensure_weights_fit(weights, self.shape)?;
        let mut squares = Buffer::new(self.values.device, self.shape.cols)?;
        // SAFETY: the vectors fit the shape, and this kernel writes `f64`.
        unsafe { self.down_columns(self.kernels.column_squares, weights, &mut squares)? };
        squares.to_host()
    }

    /// # Safety
    ///
    /// `per_row` and `out` must fit the shape, and the kernel must write entries of type `E`.
    unsafe fn down_columns<E: Pod>(
        &self,
        kernel: Kernel,
        per_row: Option<&DeviceVector<T>>,
        out: &mut Buffer<E>,
    ) -> Result {
        let lanes = self.shape.cols.clamp(1, THREADS).next_power_of_two();
        let blocks = self.shape.cols.div_ceil(lanes);
        let (count, height) = self.ranges(self.shape.rows, 16 * THREADS / lanes, blocks);
        let launch = Launch {
            blocks: [blocks, count, 1],
            threads: THREADS,
        };
        // SAFETY: the caller answers for the vectors, and there is one output for each range.
        self.by_parts(count, out, |out| unsafe {
            self.launch(kernel, launch, &[&per_row, &(lanes as u32), &height, out])
        })
    }

    /// The fused step in one pass, if the rows are short enough for that. Returns whether they are.
    pub fn fuse(&self, step: &mut Fused<'_, DeviceVector<T>>) -> Result<bool> {
        step.ensure_fits(self.shape)?;
        let device = self.values.device;
        let width = PACK_BYTES / entry_bytes::<T>(self.narrow);
        let packs = self.shape.cols.div_ceil(width).max(1);
        let lanes = packs
            .div_ceil(BYTES_PER_THREAD / size_of::<T>() / width)
            .next_power_of_two();
        if lanes > FUSED_THREADS {
            return Ok(false);
        }
        let &kernel = once(&self.kernels.fused, || {
            let constants = [
                ("THREADS", FUSED_THREADS),
                ("LANES", lanes),
                ("PACKS", packs.div_ceil(lanes)),
            ];
            device
                .compile_own::<T>(include_str!("kernels/fused.cu"), self.narrow, &constants)?
                .kernel("fused")
        })?;
        let count = self
            .shape
            .rows
            .div_ceil(FUSED_THREADS / lanes)
            .clamp(1, device.0.multiprocessors);
        let launch = Launch {
            blocks: [count, 1, 1],
            threads: FUSED_THREADS,
        };
        // SAFETY: the vectors fit the shape, the kernel was compiled for this width, and each block has a z.
        self.by_parts(count, &mut step.z.buffer, |z| unsafe {
            self.launch(
                kernel,
                launch,
                &[step.v, &step.alpha, step.u, &step.weights, z],
            )
        })?;
        Ok(true)
    }

    /// The lower triangle of AᵀDA, in `f64`.
    pub fn gram(&self, weights: Option<&DeviceVector<T>>) -> Result<Mat<f64>> {
        ensure_weights_fit(weights, self.shape)?;
        let order = self.shape.cols;
        let tiles = order.div_ceil(GRAM_TILE);
        let (count, height) = self.ranges(self.shape.rows, 256, tiles * tiles);
        let launch = Launch {
            blocks: [tiles, tiles, count],
            threads: THREADS,
        };
        let mut gram = Buffer::<f64>::zeros(self.values.device, order.saturating_mul(order))?;
        // SAFETY: the weights fit the shape, and there is one square for each range.
        self.by_parts(count, &mut gram, |gram| unsafe {
            self.launch(self.kernels.gram, launch, &[&weights, &height, gram])
        })?;
        Ok(MatRef::from_column_major_slice(&gram.to_host()?, order, order).to_owned())
    }

    /// Brings `rows` to the host, and calls `visit(row, column, value)`.
    pub fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) -> Result {
        let range = rows.start * self.stride..rows.end * self.stride;
        let values = self.values.read_values::<T>(self.narrow, range)?;
        for (i, row) in rows.zip(values.chunks(self.stride.max(1))) {
            row[..self.shape.cols]
                .iter()
                .enumerate()
                .for_each(|(j, value)| visit(i, j, value.as_f64()));
        }
        Ok(())
    }
}
