#![doc = include_str!("../../docs/mpi.md")]

mod environment;
mod group;
mod guarded;
mod problem;
mod sparse;

/// The `mpi` crate, in the version that this one uses.
pub use ::mpi as rsmpi;
pub use group::Traffic;
pub use problem::SplitProblem;
pub use sparse::SplitSparse;
