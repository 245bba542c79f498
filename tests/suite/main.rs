//! The integration tests, as one program so that they compile once.

mod bounds;
mod cases;
mod checks;
mod covariances;
mod fits;
mod forms;
mod no_prior;
mod operators;
mod real_data;
mod related;
mod solvers;
mod support;
