//! [`Noise`] and [`Prior`]: the two covariances, and what each can do.

mod combined;
mod draws;
mod ensemble;
mod examine;
mod layout;
mod low_rank;
mod noise;
mod noise_kind;
mod noise_setup;
mod penalty;
mod prior;
mod prior_setup;
mod renewal;
mod setup;
mod spread;
mod unfactored;
mod variates;
mod weighting;

pub use combined::{Combined, Parts};
pub(crate) use draws::{DrawLimits, Drawer};
pub(crate) use layout::{Block, Layout};
pub use noise::Noise;
pub use prior::{Prior, Rescaled};
pub(crate) use renewal::Freshness;
pub(crate) use spread::{Role, Spread};
pub(crate) use unfactored::unit_scales;
pub(crate) use variates::Variates;
pub(crate) use weighting::NoiseWeights;

use std::sync::OnceLock;

use crate::Result;
use crate::operator::LinearOperator;

/// An operator whose type is known only at run time.
pub type BoxedOperator<'a, V = [f64]> = Box<dyn LinearOperator<V> + 'a>;

pub(crate) type Borrowed<'a, V> = &'a dyn LinearOperator<V>;

/// The value in `cell`, which `make` supplies on the first call that succeeds.
pub(crate) fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}
