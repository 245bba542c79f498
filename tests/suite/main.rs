//! The integration tests, as one program so that they compile once.

mod acceleration;
mod bounds;
mod cases;
mod checks;
#[cfg(feature = "cli")]
mod command_line;
mod covariances;
mod edges;
mod fields;
#[cfg(feature = "io")]
mod files;
mod fits;
mod forms;
mod no_prior;
mod operators;
#[cfg(all(feature = "cli", unix))]
mod outputs;
mod posterior;
mod real_data;
mod related;
#[cfg(feature = "cli")]
mod session;
mod solvers;
mod support;
#[cfg(feature = "cli")]
mod tables;
