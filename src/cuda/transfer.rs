//! Copies between host and device.
//!
//! The bus reads only pinned memory at full speed, and the driver fills that on one thread. Here all
//! threads fill one pinned stage while the other travels.

#![allow(unsafe_code, reason = "calls into the CUDA driver, and pinned memory")]

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Mutex;

use bytemuck::Pod;
use cudarc::driver::sys;
use rayon::prelude::*;

use super::buffer::Buffer;
use super::device::{PerDevice, lock};
use super::{Argument, Device};
use crate::Result;
use crate::error::ensure;
use crate::vector::{Real, convert, zeroed};

const STAGE_BYTES: usize = 16 << 20;
/// What one thread copies at a time.
const PIECE_BYTES: usize = 512 << 10;

/// Pinned memory, and an event that follows the last copy to or from it. Neither is ever freed.
struct Stage {
    memory: usize,
    event: usize,
}

/// The pairs of stages that no transfer is using. No lock is held while threads work.
static FREE_STAGES: PerDevice<Mutex<Vec<[Stage; 2]>>> = PerDevice::new();

/// Host memory that the device can reach at the same address. It is never freed.
pub(super) fn pinned(device: Device, bytes: usize) -> Result<usize> {
    let mut memory = null_mut();
    // SAFETY: it writes one pointer.
    let allocate =
        || unsafe { sys::cuMemHostAlloc(&mut memory, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) };
    device.call("pinning host memory", allocate)?;
    // SAFETY: these bytes have just been allocated.
    unsafe { memory.cast::<u8>().write_bytes(0, bytes) };
    Ok(memory as usize)
}

impl Stage {
    fn new(device: Device) -> Result<Self> {
        let mut event = null_mut();
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it writes one handle.
        device.call("making an event", || unsafe {
            sys::cuEventCreate(&mut event, flags)
        })?;
        Ok(Self {
            memory: pinned(device, STAGE_BYTES)?,
            event: event as usize,
        })
    }

    /// The first `len` entries, once the last copy is done.
    fn entries<E: Pod>(&mut self, device: Device, len: usize) -> Result<&mut [E]> {
        // SAFETY: the event is never destroyed.
        device.call("waiting for a copy", || unsafe {
            sys::cuEventSynchronize(self.event as sys::CUevent)
        })?;
        // SAFETY: the memory is initialised and aligned to a page, and the device has finished with it.
        let all = unsafe {
            std::slice::from_raw_parts_mut(self.memory as *mut E, STAGE_BYTES / size_of::<E>())
        };
        Ok(&mut all[..len])
    }

    fn copy(
        &mut self,
        device: Device,
        copy: impl FnOnce(*mut std::ffi::c_void) -> sys::CUresult,
    ) -> Result {
        device.call("copying", || copy(self.memory as *mut _))?;
        // SAFETY: the event is never destroyed.
        device.call("copying", || unsafe {
            sys::cuEventRecord(self.event as sys::CUevent, null_mut())
        })
    }
}

fn with_stages(device: Device, transfer: impl FnOnce(&mut [Stage; 2]) -> Result) -> Result {
    let spare = lock(FREE_STAGES.get(device)).pop();
    let mut stages = match spare {
        Some(stages) => stages,
        None => [Stage::new(device)?, Stage::new(device)?],
    };
    let result = transfer(&mut stages);
    lock(FREE_STAGES.get(device)).push(stages);
    result
}

/// Calls `work(index of the first entry, entries)` on pieces, with threads if there are several.
fn for_pieces<E: Send>(entries: &mut [E], work: impl Fn(usize, &mut [E]) + Sync) {
    let len = PIECE_BYTES / size_of::<E>();
    if entries.len() <= len {
        return work(0, entries);
    }
    entries
        .par_chunks_mut(len)
        .enumerate()
        .for_each(|(index, piece)| work(index * len, piece));
}

impl<E: Pod + Send + Sync> Buffer<E> {
    pub fn from_host(device: Device, host: &[E]) -> Result<Self> {
        if size_of_val(host) > PIECE_BYTES {
            let fill = |first: usize, piece: &mut [E]| {
                piece.copy_from_slice(&host[first..][..piece.len()])
            };
            return Self::from_fn(device, host.len(), fill);
        }
        let buffer = Self::new(device, host.len())?;
        if !host.is_empty() {
            // SAFETY: both sides have this size. The driver has read memory that is not pinned when it returns.
            let copy = || unsafe {
                sys::cuMemcpyHtoDAsync_v2(
                    buffer.bits(),
                    host.as_ptr().cast(),
                    buffer.bytes(),
                    null_mut(),
                )
            };
            device.call("copying", copy)?;
        }
        Ok(buffer)
    }

    /// `fill(index of the first entry, entries)` writes each piece.
    pub fn from_fn(
        device: Device,
        len: usize,
        fill: impl Fn(usize, &mut [E]) + Sync,
    ) -> Result<Self> {
        let buffer = Self::new(device, len)?;
        let step = STAGE_BYTES / size_of::<E>();
        with_stages(device, |stages| {
            for (turn, first) in (0..len).step_by(step).enumerate() {
                let stage = &mut stages[turn % 2];
                let entries = stage.entries::<E>(device, step.min(len - first))?;
                for_pieces(entries, |offset, piece| fill(first + offset, piece));
                let bytes = size_of_val(entries);
                let target = buffer.bits() + (first * size_of::<E>()) as u64;
                // SAFETY: both sides have these bytes, and the stage is not touched until its event has passed.
                stage.copy(device, |memory| unsafe {
                    sys::cuMemcpyHtoDAsync_v2(target, memory, bytes, null_mut())
                })?;
            }
            Ok(())
        })?;
        Ok(buffer)
    }

    pub fn to_host(&self) -> Result<Vec<E>> {
        self.read(0..self.len)
    }
}

impl<E: Pod> Buffer<E> {
    /// The entries in `range`, if the memory is taken to hold entries of type `F`.
    pub fn read<F: Pod + Send + Sync>(&self, range: Range<usize>) -> Result<Vec<F>> {
        ensure!(
            range.end <= self.bytes() / size_of::<F>(),
            Shape,
            "the entries {range:?} are outside a device array"
        );
        let device = self.device;
        let mut host = zeroed::<F>(range.len())?;
        let step = STAGE_BYTES / size_of::<F>();
        let send = |stages: &mut [Stage; 2], turn: usize| {
            let first = range.start + turn * step;
            let bytes = step.min(range.end.saturating_sub(first)) * size_of::<F>();
            if bytes == 0 {
                return Ok(());
            }
            let source = self.bits() + (first * size_of::<F>()) as u64;
            // SAFETY: both sides have these bytes, and the stage is not touched until its event has passed.
            let copy =
                |memory| unsafe { sys::cuMemcpyDtoHAsync_v2(memory, source, bytes, null_mut()) };
            stages[turn % 2].copy(device, copy)
        };
        device.count_synchronisation();
        with_stages(device, |stages| {
            send(stages, 0)?;
            for (turn, part) in host.chunks_mut(step).enumerate() {
                send(stages, turn + 1)?;
                let arrived = &*stages[turn % 2].entries::<F>(device, part.len())?;
                for_pieces(part, |first, piece| {
                    piece.copy_from_slice(&arrived[first..][..piece.len()])
                });
            }
            Ok(())
        })?;
        Ok(host)
    }
}

impl Buffer<u8> {
    /// Some entries of a matrix, which are `f32` if they are `narrow`, and otherwise `T`.
    pub fn read_values<T: Real>(&self, narrow: bool, range: Range<usize>) -> Result<Vec<T>> {
        if narrow {
            self.read::<f32>(range).map(|values| convert(&values))
        } else {
            self.read(range)
        }
    }
}
