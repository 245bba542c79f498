//! Where numbers are stored ([`Vector`]) and how they are split over processes ([`Space`]).
//!
//! Slices of `f32` and `f64` are vectors already. Only a new kind of storage, such as device
//! memory, needs this module.

mod compiled;
mod headroom;
mod host;
mod memory;
pub(crate) mod parallel;
mod per_entry;
mod pool;
mod probes;
mod real;
mod space;
mod storage;

pub(crate) use compiled::compiled;
pub(crate) use host::{
    ensure_finite, ensure_finite_output, first_not_finite, sum_lanes, update_together,
};
#[cfg_attr(not(feature = "io"), allow(unused_imports))]
pub(crate) use memory::available_bytes;
pub(crate) use memory::{
    HUGE_PAGE, affordable, default_budget, filled, fits_in_memory, prefetch, zeroed,
};
pub use per_entry::PerEntry;
pub(crate) use pool::Pool;
pub(crate) use probes::Probes;
pub use real::{Real, Widen};
pub(crate) use real::{convert, is_marker, power_of_two_near, spread_of};
pub use space::{Communicator, Space};
pub use storage::{Dot, Vector};
pub(crate) use storage::{
    Instances, dot, epsilon, host, host_mut, host_view, length, norm, scaled, weighted_dot,
};
