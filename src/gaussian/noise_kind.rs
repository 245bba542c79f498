//! What is kept of the noise for each way to give it.

use std::sync::{Arc, OnceLock};

use super::low_rank::LowRankCore;
use super::renewal::Successor;
use crate::Result;
use crate::direct::{Cholesky, StoredSymmetric};
use crate::error::{ensure, fail};
use crate::operator::check::Findings;
use crate::operator::{LinearOperator, Snapshot, valid_entries};
use crate::vector::{PerEntry, Real, Vector, convert, power_of_two_near};

pub(super) const COVARIANCE: &str = "the noise covariance";
pub(super) const PRECISION: &str = "the noise precision";

#[derive(Clone)]
pub(super) enum Kind<T> {
    Independent(Deviations<T>),
    /// The operator is a stored Σ.
    Factored(Deviations<f64>, Arc<(StoredSymmetric, Cholesky)>),
    /// The operator is the A of diag + AAᵀ.
    LowRank(Deviations<T>, Arc<OnceLock<LowRankCore>>),
    Whitener,
    Precision,
    /// The operator is Σ, by products alone.
    Covariance,
}

impl<T: Real> Kind<T> {
    pub fn of_covariance<V: Vector + ?Sized>(covariance: &dyn LinearOperator<V>) -> Result<Self> {
        let Some(entries) = valid_entries(covariance).map_err(|error| error.at(COVARIANCE))? else {
            return Ok(Self::Covariance);
        };
        let matrix = StoredSymmetric::new(COVARIANCE, covariance.shape(), entries)?;
        if let Some(i) = matrix.scale.iter().position(|&std| std == 0.0) {
            fail!(
                NotPositive,
                "{COVARIANCE} is not positive definite: its diagonal is 0 at index {i}"
            );
        }
        if matrix.is_diagonal {
            return Ok(Self::Independent(Deviations::new(
                convert(&matrix.scale).into(),
            )?));
        }
        Ok(
            match Cholesky::new(COVARIANCE, &matrix, entries, &|_| true)? {
                Some(factor) => Self::Factored(
                    Deviations::new((&matrix.scale).into())?,
                    Arc::new((matrix, factor)),
                ),
                None => Self::Covariance,
            },
        )
    }

    pub fn of_precision<V: Vector + ?Sized>(precision: &dyn LinearOperator<V>) -> Result<Self> {
        if let Some(entries) = valid_entries(precision).map_err(|error| error.at(PRECISION))? {
            StoredSymmetric::new(PRECISION, precision.shape(), entries)?
                .ensure_semidefinite(PRECISION, entries)?;
        }
        Ok(Self::Precision)
    }

    /// The same way to give the noise, with nothing left of an earlier state of its `operator`.
    pub fn renewed<V: Vector + ?Sized>(&self, operator: &dyn LinearOperator<V>) -> Result<Self> {
        match self {
            Self::Independent(_) | Self::Factored(..) | Self::Covariance => {
                Self::of_covariance(operator)
            }
            Self::Precision => Self::of_precision(operator),
            Self::LowRank(deviations, _) => Ok(Self::LowRank(deviations.clone(), Arc::default())),
            Self::Whitener => Ok(Self::Whitener),
        }
    }

    /// That of the operator.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Independent(_) | Self::Factored(..) | Self::Covariance => COVARIANCE,
            Self::Precision => PRECISION,
            Self::LowRank(..) => "the noise factor",
            Self::Whitener => "the noise whitener",
        }
    }
}

/// Standard deviations, with a unit that keeps the weights 1/σ² within range.
#[derive(Clone)]
pub(super) struct Deviations<T> {
    pub std: PerEntry<T>,
    pub unit: f64,
}

impl<T: Real> Deviations<T> {
    pub fn new(std: PerEntry<T>) -> Result<Self> {
        let (least, most) = std
            .values()
            .iter()
            .fold((f64::INFINITY, 0.0f64), |(least, most), value| {
                (least.min(value.as_f64()), most.max(value.as_f64()))
            });
        let widest = T::max_value().as_f64().sqrt();
        ensure!(
            most / least <= widest,
            InvalidInput,
            "the noise std runs from {least:e} to {most:e}, a ratio above {widest:.0e}; declare useless observations missing"
        );
        let unit = if least == most {
            least
        } else {
            power_of_two_near(least.sqrt() * most.sqrt())
        };
        Ok(Self { std, unit })
    }

    /// (unit/σᵢ)².
    pub fn weight(&self, index: usize) -> f64 {
        (self.unit / self.std.at(index).as_f64()).powi(2)
    }
}

/// The tests of the operator, which every problem that holds the noise shares.
#[derive(Default)]
pub(super) struct Setup<T> {
    pub tested: OnceLock<Findings>,
    /// The state of a user's operator that the tests and the noise's kind hold for.
    pub snapshot: Option<Snapshot<T>>,
    /// With the kind before any scaling.
    pub successor: Successor<(Kind<T>, Arc<Setup<T>>)>,
}
