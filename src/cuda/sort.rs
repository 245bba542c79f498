//! Compressed rows and columns from a list of entries, by a stable radix sort on the device.

#![allow(unsafe_code, reason = "launches of the kernels in sort.cu")]

use super::buffer::Buffer;
use super::{Argument, Launch, Module};
use crate::Result;
use crate::operator::Shape;
use crate::vector::Real;

const DIGIT_BITS: u32 = 8;
/// The warps that share a pass. The host adds up their counts.
const MOST_WARPS: usize = 4096;

/// Entries in any order. The three lists are equally long, and each index is inside the shape.
pub(super) struct Triplets {
    pub shape: Shape,
    pub rows: Buffer<u32>,
    pub columns: Buffer<u32>,
    pub values: Buffer<u8>,
    /// Whether the values are `f32`.
    pub narrow: bool,
}

/// The entries by rows, or by columns. Indices rise along each line.
pub(super) struct Compressed {
    pub starts: Buffer<u32>,
    pub indices: Buffer<u32>,
    pub values: Buffer<u8>,
}

impl Triplets {
    /// By rows, and by columns. Each sort keeps the order that the one before it made.
    pub fn compress<T: Real>(&self) -> Result<[Compressed; 2]> {
        let module =
            self.rows
                .device
                .compile_own::<T>(include_str!("kernels/sort.cu"), self.narrow, &[])?;
        let order = sorted(module, &self.columns, self.shape.cols, None)?;
        let order = sorted(module, &self.rows, self.shape.rows, Some(order))?;
        let by_rows = self.gather(module, &order, [&self.rows, &self.columns], self.shape.rows)?;
        let order = sorted(module, &self.columns, self.shape.cols, Some(order))?;
        let by_columns =
            self.gather(module, &order, [&self.columns, &self.rows], self.shape.cols)?;
        Ok([by_rows, by_columns])
    }

    /// The entries in an `order` that sorts their `keys`, which number the `lines`.
    fn gather(
        &self,
        module: Module,
        order: &Buffer<u32>,
        [keys, others]: [&Buffer<u32>; 2],
        lines: usize,
    ) -> Result<Compressed> {
        let (device, len) = (order.device, order.len);
        let starts = Buffer::new(device, lines + 1)?;
        let indices = Buffer::new(device, len)?;
        let values = Buffer::new(device, self.values.len)?;
        // SAFETY: `order` permutes the `len` entries, and each output has the length that its kernel is given.
        unsafe {
            let arguments: [&dyn Argument; 5] = [&starts.len, &len, keys, order, &starts];
            module
                .kernel("find_starts")?
                .launch(Launch::over(starts.len), &arguments)?;
            let arguments: [&dyn Argument; 6] =
                [&len, order, others, &self.values, &indices, &values];
            module
                .kernel("permute")?
                .launch(Launch::over(len), &arguments)?;
        }
        Ok(Compressed {
            starts,
            indices,
            values,
        })
    }
}

/// The positions in `order`, or all of them, sorted by their `keys`, which are below `limit`.
fn sorted(
    module: Module,
    keys: &Buffer<u32>,
    limit: usize,
    order: Option<Buffer<u32>>,
) -> Result<Buffer<u32>> {
    let mut order = sorted_by_digit(module, keys, order.as_ref(), 0)?;
    let bits = usize::BITS - limit.saturating_sub(1).leading_zeros();
    for shift in (DIGIT_BITS..bits).step_by(DIGIT_BITS as usize) {
        order = sorted_by_digit(module, keys, Some(&order), shift)?;
    }
    Ok(order)
}

fn sorted_by_digit(
    module: Module,
    keys: &Buffer<u32>,
    order: Option<&Buffer<u32>>,
    shift: u32,
) -> Result<Buffer<u32>> {
    let (device, len) = (keys.device, keys.len);
    let share = len.div_ceil(MOST_WARPS).max(1).next_multiple_of(1024);
    let launch = Launch {
        blocks: [len.div_ceil(share), 1, 1],
        threads: 32,
    };
    let counts = Buffer::<u32>::new(device, launch.blocks[0] << DIGIT_BITS)?;
    // SAFETY: `order` permutes the `len` keys, and each warp has a count for each digit.
    unsafe {
        module
            .kernel("count_digits")?
            .launch(launch, &[&len, &share, keys, &order, &shift, &counts])?
    };

    let mut places = counts.to_host()?;
    let mut total = 0;
    for place in &mut places {
        total += std::mem::replace(place, total);
    }
    let places = Buffer::from_host(device, &places)?;
    let sorted = Buffer::new(device, len)?;
    // SAFETY: the counts add up to `len`, so each position gets a place of its own below that.
    unsafe {
        module.kernel("place_by_digit")?.launch(
            launch,
            &[&len, &share, keys, &order, &shift, &places, &sorted],
        )?
    };
    Ok(sorted)
}
