//! Compiling CUDA C++ for the device at hand, and launching it.

#![allow(unsafe_code, reason = "calls into the CUDA driver and its compiler")]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::sys;
use cudarc::nvrtc::{result as nvrtc, sys as nvrtc_sys};

use super::Device;
use super::device::{PerDevice, lock};
use crate::error::{ensure, fail};
use crate::vector::Real;
use crate::{Error, ErrorKind, Result};

/// The threads of a block, unless a kernel says otherwise.
pub(super) const THREADS: usize = 256;
const MOST_ARGUMENTS: usize = 32;

/// By their source.
static MODULES: PerDevice<Mutex<HashMap<String, Module>>> = PerDevice::new();

/// Compiled CUDA code, from [`Device::compile`].
#[derive(Clone, Copy, Debug)]
pub struct Module {
    device: Device,
    handle: usize,
}

/// One `extern "C" __global__` function of a [`Module`].
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    device: Device,
    handle: usize,
}

/// The threads that run a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The size of the grid.
    pub blocks: [usize; 3],
    /// The size of a block.
    pub threads: usize,
}

impl Launch {
    /// A thread for each of `len` entries, rounded up to whole blocks.
    pub fn over(len: usize) -> Self {
        Self {
            blocks: [len.div_ceil(THREADS), 1, 1],
            threads: THREADS,
        }
    }
}

/// What a kernel can be given: a number, a vector as a pointer to its entries, or `None` as a null pointer.
///
/// A `usize` arrives as an `unsigned long long`.
pub trait Argument {
    /// The value, in the low bits.
    fn bits(&self) -> u64;
    /// The device whose memory it points to.
    fn owner(&self) -> Option<Device> {
        None
    }
}

macro_rules! numbers {
    ($($number:ty: $bits:expr;)*) => {$(
        impl Argument for $number {
            fn bits(&self) -> u64 {
                $bits(*self) as u64
            }
        }
    )*};
}

numbers! {
    i32: i32::cast_unsigned;
    u32: std::convert::identity;
    usize: std::convert::identity;
    f32: f32::to_bits;
    f64: f64::to_bits;
}

impl<A: Argument> Argument for Option<&A> {
    fn bits(&self) -> u64 {
        self.map_or(0, A::bits)
    }

    fn owner(&self) -> Option<Device> {
        self.and_then(A::owner)
    }
}

impl Device {
    /// Compiles CUDA C++ for this device. The same source is compiled once, and stays loaded.
    pub fn compile(self, source: &str) -> Result<Module> {
        if let Some(&module) = lock(MODULES.get(self)).get(source) {
            return Ok(module);
        }
        let image = machine_code(source, self.0.capability)?;
        let mut handle = null_mut();
        // SAFETY: the image is the compiler's whole output.
        self.call("loading kernels", || unsafe {
            sys::cuModuleLoadData(&mut handle, image.as_ptr().cast())
        })?;
        let module = Module {
            device: self,
            handle: handle as usize,
        };
        Ok(*lock(MODULES.get(self))
            .entry(source.to_owned())
            .or_insert(module))
    }

    /// One of the library's files, for vectors of type `T`, and entries that are `narrow` (`f32`) or `T`.
    pub(super) fn compile_own<T: Real>(
        self,
        file: &str,
        narrow: bool,
        constants: &[(&str, usize)],
    ) -> Result<Module> {
        let scalar = if size_of::<T>() == 4 {
            "float"
        } else {
            "double"
        };
        let stored = if narrow { "float" } else { scalar };
        let mut source = format!("typedef {scalar} T;\ntypedef {stored} S;\n");
        source.extend(
            constants
                .iter()
                .map(|(name, value)| format!("#define {name} {value}\n")),
        );
        self.compile(&(source + include_str!("kernels/common.cu") + file))
    }
}

/// Machine code and not PTX, which a driver refuses if it is older than the compiler.
fn machine_code(source: &str, (major, minor): (i32, i32)) -> Result<Vec<u8>> {
    let failed = |error: nvrtc::NvrtcError| {
        Error::new(
            ErrorKind::Device,
            format!(
                "NVIDIA's run-time compiler failed with {:?}; reinstall it",
                error.0
            ),
        )
    };
    let source = c_string("the kernel's source", source)?;
    let program = nvrtc::create_program(&source, None).map_err(failed)?;
    let options = [
        format!("--gpu-architecture=sm_{major}{minor}"),
        "--std=c++17".to_owned(),
    ];
    // SAFETY: the program lives until the end of the block, the log ends in a zero byte, and the
    // image has the size that the compiler asked for.
    unsafe {
        let compile = || {
            if nvrtc::compile_program(program, &options).is_err() {
                let log = nvrtc::get_program_log(program).map_err(failed)?;
                let log = CStr::from_ptr(log.as_ptr()).to_string_lossy();
                fail!(
                    Device,
                    "a kernel does not compile for compute capability {major}.{minor}:\n{}",
                    log.trim_end()
                );
            }
            let mut size = 0;
            nvrtc_sys::nvrtcGetCUBINSize(program, &mut size)
                .result()
                .map_err(failed)?;
            let mut image = vec![0u8; size];
            nvrtc_sys::nvrtcGetCUBIN(program, image.as_mut_ptr().cast())
                .result()
                .map_err(failed)?;
            Ok(image)
        };
        let image = compile();
        nvrtc::destroy_program(program).map_err(failed)?;
        image
    }
}

fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| {
        let message = format!(
            "{what} has a zero byte at index {}; remove it",
            error.nul_position()
        );
        Error::new(ErrorKind::InvalidInput, message)
    })
}

impl Module {
    /// The kernel of this name, which must be declared `extern "C" __global__`.
    pub fn kernel(self, name: &str) -> Result<Kernel> {
        let symbol = c_string("the kernel's name", name)?;
        let mut handle = null_mut();
        // SAFETY: modules are never unloaded.
        let find = || unsafe {
            sys::cuModuleGetFunction(&mut handle, self.handle as sys::CUmodule, symbol.as_ptr())
        };
        self.device.call(
            &format!("looking for an `extern \"C\"` kernel named `{name}`"),
            find,
        )?;
        Ok(Kernel {
            device: self.device,
            handle: handle as usize,
        })
    }
}

impl Kernel {
    /// Queues the kernel behind all earlier work on its device. An empty grid does nothing.
    ///
    /// # Safety
    ///
    /// The arguments must match the kernel's parameters in number and type. The kernel must stay
    /// inside its vectors, and write only to those that the caller holds by `&mut`.
    pub unsafe fn launch(self, launch: Launch, arguments: &[&dyn Argument]) -> Result {
        ensure!(
            arguments.len() <= MOST_ARGUMENTS,
            InvalidInput,
            "the kernel is given {} arguments, but may have {MOST_ARGUMENTS}; put some in a vector",
            arguments.len()
        );
        if launch.blocks.contains(&0) {
            return Ok(());
        }
        // The driver reads as many bytes as each parameter has, and CUDA's hosts are little-endian.
        let mut values = [0u64; MOST_ARGUMENTS];
        for (value, argument) in values.iter_mut().zip(arguments) {
            argument
                .owner()
                .map_or(Ok(()), |owner| self.device.ensure_same(owner))?;
            *value = argument.bits();
        }
        let mut pointers = values
            .each_mut()
            .map(|value| std::ptr::from_mut(value).cast::<c_void>());
        // The driver refuses a size this large.
        let size = |size: usize| u32::try_from(size).unwrap_or(u32::MAX);
        let [x, y, z] = launch.blocks.map(size);
        let (function, threads) = (self.handle as sys::CUfunction, size(launch.threads));
        // SAFETY: the caller answers for the kernel, and the driver copies the arguments before it returns.
        self.device.call("launching a kernel", || unsafe {
            sys::cuLaunchKernel(
                function,
                x,
                y,
                z,
                threads,
                1,
                1,
                0,
                null_mut(),
                pointers.as_mut_ptr(),
                null_mut(),
            )
        })
    }
}
