//! Opening a GPU, waiting for it, and its failures.
//!
//! All work goes to the default stream of the primary context, where it runs in the order of the
//! calls. That order is what lets threads share a device, and memory be freed while it is in use.

#![allow(unsafe_code, reason = "calls into the CUDA driver")]

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError};

use super::Module;
use super::buffer::MemoryPool;
use super::sums::Slots;
use super::transfer::Stages;
use super::vector::VectorKernels;
use crate::debug::debug_as;
use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

/// As the driver counts: 1000 × major + 10 × minor.
const OLDEST_DRIVER: i32 = 12_000;
/// The sort needs `__match_any_sync`.
const OLDEST_CAPABILITY: (i32, i32) = (7, 0);

/// An NVIDIA GPU. It is opened once in a process, and this handle may be copied and shared by threads.
#[derive(Clone, Copy)]
pub struct Device(pub(super) &'static State);

pub(super) struct State {
    context: Arc<CudaContext>,
    name: String,
    pub capability: (i32, i32),
    pub multiprocessors: usize,
    pub pool: MemoryPool,
    pub slots: Slots,
    pub stages: Stages,
    /// By their source.
    pub modules: Mutex<HashMap<String, Module>>,
    /// For `f32` and for `f64`.
    pub vector_kernels: [OnceLock<VectorKernels>; 2],
    /// The first failure of a call that could not return it. No later result can be trusted.
    fault: OnceLock<Error>,
    /// The last ticket that was given out, and the last whose work is known to be done.
    issued: AtomicU64,
    done: AtomicU64,
    synchronisations: AtomicU64,
}

impl Device {
    /// Opens the GPU with this index, counted from 0. Without one, the error says what is missing.
    pub fn new(index: usize) -> Result<Self> {
        static OPEN: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(&device) = open.iter().find(|device| device.index() == index) {
            return Ok(device);
        }
        ensure_available(index)?;
        let state = State::new(index)?;
        let device = Self(Box::leak(Box::new(state)));
        open.push(device);
        Ok(device)
    }

    /// The card's name, such as "NVIDIA H200".
    pub fn name(self) -> &'static str {
        &self.0.name
    }

    /// The index that it was opened with.
    pub fn index(self) -> usize {
        self.0.context.ordinal()
    }

    /// Waits until all work that was sent to the device is done.
    pub fn synchronise(self) -> Result {
        let issued = self.0.issued.load(Ordering::SeqCst);
        self.count_synchronisation();
        // SAFETY: the null stream is the default one of the context, which `call` makes current.
        self.call("waiting for its work", || unsafe { sys::cuStreamSynchronize(null_mut()) })?;
        self.0.done.fetch_max(issued, Ordering::SeqCst);
        Ok(())
    }

    /// How often this process has waited for the device.
    pub fn synchronisations(self) -> u64 {
        self.0.synchronisations.load(Ordering::Relaxed)
    }

    pub(super) fn count_synchronisation(self) {
        self.0.synchronisations.fetch_add(1, Ordering::Relaxed);
    }

    /// Names the work that has been sent so far.
    pub(super) fn ticket(self) -> u64 {
        self.0.issued.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// Waits for that work, unless an earlier wait has covered it.
    pub(super) fn wait_for(self, ticket: u64) -> Result {
        if self.0.done.load(Ordering::SeqCst) >= ticket { Ok(()) } else { self.synchronise() }
    }

    /// Makes a call to the driver with this device current on the calling thread.
    pub(super) fn call(self, doing: &str, call: impl FnOnce() -> CUresult) -> Result {
        if let Some(fault) = self.0.fault.get() {
            return Err(fault.clone());
        }
        let result = self.0.context.bind_to_thread().and_then(|()| call().result());
        result.map_err(|error| failure(self.index(), doing, error))
    }

    /// Keeps a failure for every later call to return.
    pub(super) fn defer(self, result: Result) {
        if let Err(error) = result {
            self.0.fault.get_or_init(|| error);
        }
    }

    pub(super) fn ensure_same(self, other: Self) -> Result {
        ensure!(
            self == other,
            Device,
            "one call was given memory of GPU {} and of GPU {}; keep a problem on one device",
            self.index(),
            other.index()
        );
        Ok(())
    }
}

impl State {
    fn new(index: usize) -> Result<Self> {
        let failed = |error| failure(index, "opening it", error);
        let context = CudaContext::new(index).map_err(failed)?;
        let name = context.name().map_err(failed)?;
        let capability = context.compute_capability().map_err(failed)?;
        ensure!(
            capability >= OLDEST_CAPABILITY && context.has_async_alloc(),
            Device,
            "GPU {index} ({name}) cannot serve: it needs compute capability 7.0 and memory pools. Solve on the host"
        );
        let multiprocessors = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        Ok(Self {
            name,
            capability,
            multiprocessors: multiprocessors.map_err(failed)? as usize,
            pool: MemoryPool::new(&context).map_err(failed)?,
            context,
            slots: Slots::default(),
            stages: Stages::default(),
            modules: Mutex::default(),
            vector_kernels: Default::default(),
            fault: OnceLock::new(),
            issued: AtomicU64::new(0),
            done: AtomicU64::new(0),
            synchronisations: AtomicU64::new(0),
        })
    }
}

/// cudarc panics on a library or a function that is missing, so both are looked for first.
fn ensure_available(index: usize) -> Result {
    // SAFETY: this loads NVIDIA's library, which has no precondition.
    let has_driver = unsafe { sys::is_culib_present() };
    ensure!(has_driver, Device, "no GPU: NVIDIA's driver (libcuda) was not found. Install it, or solve on the host");
    let count = CudaContext::device_count().map_err(|error| {
        let message = format!("no GPU: {}. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES", describe(error));
        Error::new(ErrorKind::Device, message)
    })?;
    ensure!(index < count as usize, Device, "there is no GPU {index}: the driver shows {count}, counted from 0");
    let mut version = 0;
    // SAFETY: it writes one integer, and leaves the zero if it fails.
    unsafe { sys::cuDriverGetVersion(&mut version) };
    ensure!(
        version >= OLDEST_DRIVER,
        Device,
        "NVIDIA's driver serves CUDA {}, but 12 or later is needed; update it",
        version / 1000
    );
    // SAFETY: as for the driver.
    let has_compiler = unsafe { cudarc::nvrtc::sys::is_culib_present() };
    ensure!(
        has_compiler,
        Device,
        "NVIDIA's run-time compiler (libnvrtc) was not found; install it, and add its folder to LD_LIBRARY_PATH"
    );
    Ok(())
}

fn describe(error: DriverError) -> String {
    error.error_string().map_or_else(|_| format!("{:?}", error.0), |text| text.to_string_lossy().into_owned())
}

fn failure(index: usize, doing: &str, error: DriverError) -> Error {
    let remedy = match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => "; free some, store the matrix in f32, or solve on the host",
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS => "; look for the kernel with compute-sanitizer",
        _ => "",
    };
    Error::new(ErrorKind::Device, format!("GPU {index}, {doing}: {}{remedy}", describe(error)))
}

/// No lock here guards anything that a panic could leave half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

debug_as!([] Device, |this| index: this.index(), name: this.name());
