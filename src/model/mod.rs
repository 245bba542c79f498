//! The linear model y = G·u + noise with its prior, free of the operators' types, and one data vector for it.

mod data;
mod linear_model;
mod observations;
mod pairing;
mod prior_operators;
mod spaces;

pub(crate) use data::Data;
pub(crate) use linear_model::LinearModel;
pub(crate) use observations::{Missing, Observations, Reading};
pub(crate) use pairing::Pairing;
pub(crate) use prior_operators::{Covariance, covariance_of, diagonal, factor_of};
pub(crate) use spaces::Spaces;
