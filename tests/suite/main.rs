//! The integration tests, as one program so that they compile once.

mod acceleration;
mod bounds;
mod cases;
mod changes;
mod checks;
#[cfg(feature = "cli")]
mod command_line;
mod covariances;
mod edges;
mod failures;
mod fields;
#[cfg(feature = "io")]
mod files;
mod fits;
mod forms;
mod harsh;
mod kriging;
#[cfg(target_os = "linux")]
mod memory;
mod no_prior;
mod operators;
mod optional_methods;
#[cfg(all(feature = "cli", unix))]
mod outputs;
mod posterior;
mod real_data;
mod related;
mod scaled_checks;
#[cfg(feature = "cli")]
mod session;
mod solvers;
mod soundness;
mod spread;
mod spread_cases;
mod support;
#[cfg(feature = "cli")]
mod tables;
