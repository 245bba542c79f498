#![doc = include_str!("../../docs/gpu.md")]

mod buffer;
mod dense;
mod device;
mod kernel;
mod matrix;
mod primitives;
mod problem;
mod rows;
mod sort;
mod sparse;
mod sums;
mod transfer;
mod vector;

pub use device::Device;
pub use kernel::{Argument, Kernel, Launch, Module};
pub use matrix::DeviceMatrix;
pub use problem::DeviceProblem;
pub use vector::DeviceVector;
