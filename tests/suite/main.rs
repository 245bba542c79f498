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
mod posterior;
mod real_data;
mod related;
mod solvers;
mod spread;
mod spread_cases;
mod support;
