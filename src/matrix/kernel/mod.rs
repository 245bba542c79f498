//! The loops behind stored matrices.
//!
//! A storage format supplies products for a block of rows ([`RowKernel`]). The other files share
//! the rows out over threads, and build everything else from blocks that stay in cache.

mod format;
mod lanes;
pub(super) mod lines;
pub(super) mod panels;
mod products;
mod projection;
pub(super) mod squares;
mod threads;

pub(super) use format::{DenseRows, Form, RowKernel, SparseRows};
use format::{LANES, blend, fuse_in_cache};
pub(super) use products::{OnThreads, threaded_products};
pub(crate) use projection::project_out;
pub(super) use threads::Threaded;
pub(crate) use threads::parallelism;
