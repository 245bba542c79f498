//! A sparse matrix on the device, stored by rows and again by columns.
//!
//! A product that scatters would need atomic sums, whose order changes from run to run. With both
//! copies, each product only gathers, and reads 12 bytes for an `f64` entry.

#![allow(unsafe_code, reason = "launches of the kernels in sparse.cu")]

use std::marker::PhantomData;
use std::ops::Range;

use super::buffer::Buffer;
use super::dense::{DeviceDense, lanes_for};
use super::sort::{Compressed, Triplets};
use super::vector::ensure_weights_fit;
use super::{Argument, Device, DeviceVector, Kernel, Launch};
use crate::Result;
use crate::error::{ensure, ensure_len};
use crate::operator::{Entries, Shape};
use crate::vector::{Real, Vector, convert, zeroed};

/// Positions are 32-bit numbers, and a kernel counts a little past the last.
const MOST_ENTRIES: usize = 4_000_000_000;
/// A longer line is cut into pieces, so that no thread works on alone.
const MOST_PER_THREAD: usize = 256;

pub(super) struct DeviceSparse<T> {
    pub shape: Shape,
    /// Whether the entries are `f32`. Otherwise they are `T`.
    pub narrow: bool,
    by_rows: Lines,
    by_columns: Lines,
    kernels: Kernels,
    scalar: PhantomData<T>,
}

struct Kernels {
    apply: Kernel,
    add_pieces: Kernel,
    row_squares: Kernel,
    times: Kernel,
}

/// The rows, or the columns.
struct Lines {
    entries: Compressed,
    /// The threads that share a line.
    lanes: usize,
    pieces: Option<Pieces>,
}

struct Pieces {
    starts: Buffer<u32>,
    /// The first piece of each line, and then their number.
    firsts: Buffer<u32>,
}

impl Lines {
    fn new(entries: Compressed) -> Result<Self> {
        let device = entries.starts.device;
        let starts = entries.starts.to_host()?;
        let lanes = lanes_for(entries.indices.len / (starts.len() - 1).max(1) / 4);
        let longest = MOST_PER_THREAD * lanes;
        if starts
            .windows(2)
            .all(|line| (line[1] - line[0]) as usize <= longest)
        {
            return Ok(Self {
                entries,
                lanes,
                pieces: None,
            });
        }
        let mut piece_starts = Vec::new();
        let mut firsts = vec![0];
        for line in starts.windows(2) {
            piece_starts.extend((line[0]..line[1]).step_by(longest));
            firsts.push(piece_starts.len() as u32);
        }
        piece_starts.push(entries.indices.len as u32);
        let pieces = Pieces {
            starts: Buffer::from_host(device, &piece_starts)?,
            firsts: Buffer::from_host(device, &firsts)?,
        };
        Ok(Self {
            entries,
            lanes,
            pieces: Some(pieces),
        })
    }

    /// Launches a kernel with `lanes` threads for each of the lines, or pieces, that begin at `starts`.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`], with the `others` after the parameters that describe the lines.
    unsafe fn launch(
        &self,
        kernel: Kernel,
        starts: &Buffer<u32>,
        lanes: usize,
        others: &[&dyn Argument],
    ) -> Result {
        let count = starts.len - 1;
        let own: [&dyn Argument; 5] = [
            &count,
            starts,
            &self.entries.indices,
            &self.entries.values,
            &(lanes as u32),
        ];
        // SAFETY: the caller answers for the others.
        unsafe { kernel.launch(Launch::over(count * lanes), &[&own[..], others].concat()) }
    }
}

/// The entries on the device, as `f32` if none changes by that.
fn triplets<T: Real>(device: Device, shape: Shape, entries: &dyn Entries) -> Result<Triplets> {
    let most = entries.stored();
    ensure!(
        most.max(shape.rows).max(shape.cols) <= MOST_ENTRIES,
        Unsupported,
        "the sparse {shape} matrix with {most} entries is too large for a GPU, where each of those numbers may be \
         {MOST_ENTRIES}; solve on the host"
    );
    let (mut rows, mut columns, mut values) = (
        zeroed::<u32>(most)?,
        zeroed::<u32>(most)?,
        zeroed::<T>(most)?,
    );
    let mut len = 0;
    let mut narrow = true;
    let mut is_valid = true;
    entries.for_each(0..shape.rows, &mut |i, j, value| {
        is_valid &= len < most && i < shape.rows && j < shape.cols;
        if is_valid {
            (rows[len], columns[len], values[len]) = (i as u32, j as u32, T::of(value));
            narrow &= size_of::<T>() == 4 || f64::from(value as f32) == value;
            len += 1;
        }
    });
    ensure!(
        is_valid,
        Inconsistent,
        "`entries` lists more than it stores, or a place outside the {shape} matrix"
    );
    let values = if narrow {
        Buffer::<f32>::from_host(device, &convert(&values[..len]))?.into_bytes()
    } else {
        Buffer::from_host(device, &values[..len])?.into_bytes()
    };
    let rows = Buffer::from_host(device, &rows[..len])?;
    let columns = Buffer::from_host(device, &columns[..len])?;
    Ok(Triplets {
        shape,
        rows,
        columns,
        values,
        narrow,
    })
}

impl<T: Real> DeviceSparse<T> {
    pub fn upload(device: Device, shape: Shape, entries: &dyn Entries) -> Result<Self> {
        let triplets = triplets::<T>(device, shape, entries)?;
        let [by_rows, by_columns] = triplets.compress::<T>()?;
        let module =
            device.compile_own::<T>(include_str!("kernels/sparse.cu"), triplets.narrow, &[])?;
        Ok(Self {
            shape,
            narrow: triplets.narrow,
            by_rows: Lines::new(by_rows)?,
            by_columns: Lines::new(by_columns)?,
            kernels: Kernels {
                apply: module.kernel("apply")?,
                add_pieces: module.kernel("add_pieces")?,
                row_squares: module.kernel("row_squares")?,
                times: module.kernel("times")?,
            },
            scalar: PhantomData,
        })
    }

    pub fn device(&self) -> Device {
        self.by_rows.entries.starts.device
    }

    pub fn stored(&self) -> usize {
        self.by_rows.entries.indices.len
    }

    pub fn bytes(&self) -> usize {
        let Compressed {
            indices, values, ..
        } = &self.by_rows.entries;
        2 * (indices.bytes() + values.bytes())
    }

    /// y ← A·x + keep·y. With keep = 0 the old y is ignored.
    pub fn apply(&self, x: &DeviceVector<T>, keep: f64, y: &mut DeviceVector<T>) -> Result {
        self.shape.ensure_fits(x, y)?;
        // SAFETY: the vectors fit the shape.
        unsafe { self.gather(&self.by_rows, x, keep, y) }
    }

    pub fn apply_transpose(&self, y: &DeviceVector<T>, x: &mut DeviceVector<T>) -> Result {
        self.shape.ensure_fits(x, y)?;
        // SAFETY: the vectors fit the shape.
        unsafe { self.gather(&self.by_columns, y, 0.0, x) }
    }

    /// # Safety
    ///
    /// `out` must have an entry for each of the `lines`, and `input` one for each index.
    unsafe fn gather(
        &self,
        lines: &Lines,
        input: &DeviceVector<T>,
        keep: f64,
        out: &mut DeviceVector<T>,
    ) -> Result {
        let Some(pieces) = &lines.pieces else {
            // SAFETY: the caller answers for the vectors.
            return unsafe {
                lines.launch(
                    self.kernels.apply,
                    &lines.entries.starts,
                    lines.lanes,
                    &[input, &keep, out],
                )
            };
        };
        let sums = Buffer::<T>::new(self.device(), pieces.starts.len - 1)?;
        // SAFETY: the same, and there is a sum for each piece.
        unsafe {
            lines.launch(
                self.kernels.apply,
                &pieces.starts,
                lines.lanes,
                &[input, &0.0f64, &sums],
            )?;
            self.kernels.add_pieces.launch(
                Launch::over(out.len()),
                &[&out.len(), &pieces.firsts, &sums, &keep, out],
            )
        }
    }

    pub fn column_squares(&self, weights: Option<&DeviceVector<T>>) -> Result<Vec<f64>> {
        ensure_weights_fit(weights, self.shape)?;
        let lines = &self.by_columns;
        let squares = Buffer::<f64>::new(self.device(), self.shape.cols)?;
        // SAFETY: there is a weight for each row, and a square for each column.
        unsafe {
            lines.launch(
                self.kernels.row_squares,
                &lines.entries.starts,
                lines.lanes,
                &[&weights, &squares],
            )?
        };
        squares.to_host()
    }

    /// This matrix times a dense one, of which only the rows that it needs are read.
    pub fn times(&self, factor: &DeviceDense<T>) -> Result<DeviceDense<T>> {
        ensure_len(
            "a column of the factor",
            factor.shape.rows,
            self.shape.cols,
            "columns of the operator",
        )?;
        let cols = factor.shape.cols;
        let product = DeviceDense::<T>::zeros(self.device(), Shape::new(self.shape.rows, cols))?;
        let narrow = u32::from(factor.narrow);
        let others: [&dyn Argument; 6] = [
            &cols,
            &factor.stride,
            &factor.values,
            &narrow,
            &product.stride,
            &product.values,
        ];
        // SAFETY: the three shapes fit, and nothing else holds the product yet.
        unsafe {
            self.by_rows.launch(
                self.kernels.times,
                &self.by_rows.entries.starts,
                lanes_for(cols),
                &others,
            )?
        };
        Ok(product)
    }

    /// Brings `rows` to the host, and calls `visit(row, column, value)`.
    pub fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) -> Result {
        let entries = &self.by_rows.entries;
        let starts = entries.starts.read::<u32>(rows.start..rows.end + 1)?;
        let range = starts[0] as usize..starts[rows.len()] as usize;
        let indices = entries.indices.read::<u32>(range.clone())?;
        let mut listed = indices
            .into_iter()
            .zip(entries.values.read_values::<T>(self.narrow, range)?);
        for (i, line) in rows.zip(starts.windows(2)) {
            let row = listed.by_ref().take((line[1] - line[0]) as usize);
            row.for_each(|(j, value)| visit(i, j as usize, value.as_f64()));
        }
        Ok(())
    }
}
