//! Sums that kernels write straight to host memory, so that one wait serves all that are queued.

#![allow(unsafe_code, reason = "pinned memory")]

use std::sync::Mutex;

use super::Device;
use super::device::{PerDevice, lock};
use super::transfer::pinned;
use crate::Result;
use crate::vector::Sum;

const PAGE_BYTES: usize = 4096;

/// The addresses of pinned numbers that no sum is using.
static FREE_SLOTS: PerDevice<Mutex<Vec<usize>>> = PerDevice::new();

/// A sum that the device may not have finished.
pub(super) struct Queued {
    device: Device,
    slot: usize,
    ticket: u64,
}

impl Queued {
    /// `launch` queues a kernel that writes one `f64` to the address that it is given.
    pub fn new(device: Device, launch: impl FnOnce(usize) -> Result) -> Result<Self> {
        let mut free = lock(FREE_SLOTS.get(device));
        let slot = match free.pop() {
            Some(slot) => slot,
            None => {
                let page = pinned(device, PAGE_BYTES)?;
                free.extend((page..page + PAGE_BYTES).step_by(size_of::<f64>()).skip(1));
                page
            }
        };
        drop(free);
        let launched = launch(slot);
        let queued = Self {
            device,
            slot,
            ticket: device.ticket(),
        };
        launched.map(|()| queued)
    }

    pub fn into_sum(self) -> Sum {
        Sum::Queued(Box::new(|| self.get()))
    }

    pub fn get(self) -> Result<f64> {
        self.device.wait_for(self.ticket)?;
        // SAFETY: the slot is this sum's alone, and its kernel has finished.
        Ok(unsafe { (self.slot as *const f64).read_volatile() })
    }
}

impl Drop for Queued {
    /// If the kernel has yet to run, it still runs before that of the slot's next owner.
    fn drop(&mut self) {
        lock(FREE_SLOTS.get(self.device)).push(self.slot);
    }
}
