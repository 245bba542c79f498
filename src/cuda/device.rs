//! Opening a GPU, waiting for it, and its failures.
//!
//! All work goes to the default stream of the primary context, where it runs in the order of the
//! calls. That order is what lets threads share a device, and memory be freed while it is in use.

#![allow(unsafe_code, reason = "calls into the CUDA driver")]

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError};

use crate::debug::debug_as;
use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

/// As the driver counts: 1000 × major + 10 × minor.
const OLDEST_DRIVER: i32 = 12_000;
/// The sort needs `__match_any_sync`.
const OLDEST_CAPABILITY: (i32, i32) = (7, 0);
/// The share of the card's memory that the pool keeps when it is unused. Asking the system takes milliseconds.
const KEPT_SHARE: f64 = 0.25;

/// An NVIDIA GPU. It is opened once in a process, and this handle may be copied and shared by threads.
#[derive(Clone, Copy)]
pub struct Device(pub(super) &'static State);

pub(super) struct State {
    context: Arc<CudaContext>,
    name: String,
    pub capability: (i32, i32),
    pub multiprocessors: usize,
    /// The library's own, so that the settings of the process's default pool stay as they are.
    pub pool: usize,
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
        self.call("waiting for its work", || unsafe {
            sys::cuStreamSynchronize(null_mut())
        })?;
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
        if self.0.done.load(Ordering::SeqCst) >= ticket {
            Ok(())
        } else {
            self.synchronise()
        }
    }

    /// Makes a call to the driver with this device current on the calling thread.
    pub(super) fn call(self, doing: &str, call: impl FnOnce() -> CUresult) -> Result {
        if let Some(fault) = self.0.fault.get() {
            return Err(fault.clone());
        }
        let result = self
            .0
            .context
            .bind_to_thread()
            .and_then(|()| call().result());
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
        let multiprocessors =
            context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        Ok(Self {
            name,
            capability,
            multiprocessors: multiprocessors.map_err(failed)? as usize,
            pool: memory_pool(&context).map_err(failed)?,
            context,
            fault: OnceLock::new(),
            issued: AtomicU64::new(0),
            done: AtomicU64::new(0),
            synchronisations: AtomicU64::new(0),
        })
    }
}

/// The `context` is current.
fn memory_pool(context: &CudaContext) -> Result<usize, DriverError> {
    let mut kept = (KEPT_SHARE * context.total_mem()? as f64) as u64;
    let mut pool = null_mut();
    // SAFETY: zero is a valid value of each field, and the threshold is a 64-bit integer.
    unsafe {
        let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
        properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = context.ordinal() as i32;
        sys::cuMemPoolCreate(&mut pool, &properties).result()?;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()).result()?;
    }
    Ok(pool as usize)
}

/// cudarc panics on a library or a function that is missing, so both are looked for first.
fn ensure_available(index: usize) -> Result {
    // SAFETY: this loads NVIDIA's library, which has no precondition.
    let has_driver = unsafe { sys::is_culib_present() };
    ensure!(
        has_driver,
        Device,
        "no GPU: NVIDIA's driver (libcuda) was not found. Install it, or solve on the host"
    );
    let count = CudaContext::device_count().map_err(|error| {
        let message = format!(
            "no GPU: {}. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
            describe(error)
        );
        Error::new(ErrorKind::Device, message)
    })?;
    ensure!(
        index < count as usize,
        Device,
        "there is no GPU {index}: the driver shows {count}, counted from 0"
    );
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
    error.error_string().map_or_else(
        |_| format!("{:?}", error.0),
        |text| text.to_string_lossy().into_owned(),
    )
}

fn failure(index: usize, doing: &str, error: DriverError) -> Error {
    let remedy = match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            "; free some, lower the memory budget, or solve on the host"
        }
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS => "; look for the kernel with compute-sanitizer",
        _ => "",
    };
    Error::new(
        ErrorKind::Device,
        format!("GPU {index}, {doing}: {}{remedy}", describe(error)),
    )
}

/// A value for each device, which is made on first use and lasts as long as the process.
pub(super) struct PerDevice<T: 'static>(Mutex<Vec<(Device, &'static T)>>);

impl<T: Default> PerDevice<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn get(&self, device: Device) -> &'static T {
        let mut all = lock(&self.0);
        if let Some(&(_, value)) = all.iter().find(|(owner, _)| *owner == device) {
            return value;
        }
        let value = Box::leak(Box::default());
        all.push((device, value));
        value
    }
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
