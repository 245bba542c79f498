//! Arrays in device memory.

#![allow(unsafe_code, reason = "calls into the CUDA driver")]

use std::marker::PhantomData;
use std::ptr::null_mut;

use bytemuck::Pod;
use cudarc::driver::sys;

use super::{Argument, Device};
use crate::Result;
use crate::error::fail;

/// `len` entries, which begin at a multiple of 16 bytes.
pub(super) struct Buffer<E> {
    pub device: Device,
    pub len: usize,
    address: u64,
    entries: PhantomData<E>,
}

impl<E: Pod> Buffer<E> {
    /// With arbitrary contents.
    pub fn new(device: Device, len: usize) -> Result<Self> {
        let Some(bytes) = len
            .checked_mul(size_of::<E>())
            .filter(|&bytes| isize::try_from(bytes).is_ok())
        else {
            fail!(
                Device,
                "an array of {len} entries does not fit in memory; check the sizes of the inputs"
            );
        };
        let mut address = 0;
        if bytes > 0 {
            let pool = device.0.pool as sys::CUmemoryPool;
            // SAFETY: the pool is never destroyed.
            let allocate =
                || unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes, pool, null_mut()) };
            let allocated = device.call("allocating", allocate);
            allocated
                .map_err(|error| error.at(format!("an array of {:.3} GB", bytes as f64 / 1e9)))?;
        }
        Ok(Self {
            device,
            len,
            address,
            entries: PhantomData,
        })
    }

    pub fn zeros(device: Device, len: usize) -> Result<Self> {
        let zeros = Self::new(device, len)?;
        if len > 0 {
            // SAFETY: these are the buffer's own bytes.
            let clear =
                || unsafe { sys::cuMemsetD8Async(zeros.address, 0, zeros.bytes(), null_mut()) };
            device.call("clearing an array", clear)?;
        }
        Ok(zeros)
    }

    pub fn bytes(&self) -> usize {
        self.len * size_of::<E>()
    }

    /// The same memory, for a kernel that knows the type.
    pub fn into_bytes(mut self) -> Buffer<u8> {
        let address = std::mem::take(&mut self.address);
        Buffer {
            device: self.device,
            len: self.bytes(),
            address,
            entries: PhantomData,
        }
    }
}

impl<E> Argument for Buffer<E> {
    fn bits(&self) -> u64 {
        self.address
    }

    fn owner(&self) -> Option<Device> {
        Some(self.device)
    }
}

impl<E> Drop for Buffer<E> {
    fn drop(&mut self) {
        if self.address != 0 {
            // SAFETY: nothing else owns the address, and the stream frees it after the work that uses it.
            let free = || unsafe { sys::cuMemFreeAsync(self.address, null_mut()) };
            self.device
                .defer(self.device.call("freeing an array", free));
        }
    }
}
