//! A prior's tests and the figures of its rounding, which every problem that holds it shares.

use std::sync::{Arc, OnceLock};

use super::Role;
use super::renewal::Successor;
use crate::Result;
use crate::direct::{Root, SAVED_EPSILON, StoredSymmetric};
use crate::operator::check::Findings;
use crate::operator::{LinearOperator, Snapshot, valid_entries};
use crate::vector::{PerEntry, Real, Vector};

#[derive(Default)]
pub(super) struct Setup<T> {
    pub tested: OnceLock<Findings>,
    pub rounding: OnceLock<Rounding<T>>,
    pub root: OnceLock<Root>,
    /// The state of a user's operator that the above hold for.
    pub snapshot: Option<Arc<Snapshot<T>>>,
    /// How often the operator has been scaled since the snapshot.
    pub scalings: usize,
    /// The error of an inner solve in a joined prior's operator, or zero.
    pub inner_solve: f64,
    pub successor: Successor<Arc<Setup<T>>>,
}

/// How products with C are rounded. See `krylov::Metric`.
pub(crate) struct Rounding<T> {
    pub magnitudes: PerEntry<T>,
    pub stored_epsilon: f64,
}

impl<T: Real> Setup<T> {
    /// Examines a covariance or a precision, if it is a stored matrix.
    pub fn of_symmetric<V: Vector + ?Sized>(
        role: Role,
        operator: &dyn LinearOperator<V>,
    ) -> Result<Self> {
        let mut setup = Self::default();
        if let Some(entries) = valid_entries(operator).map_err(|error| error.at(role.name()))? {
            let matrix = StoredSymmetric::new(role.name(), operator.shape(), entries)?;
            if matrix.ensure_semidefinite(role.name(), entries)?
                && !operator.structure().involves_user()
            {
                setup.tested = Findings::trusted().into();
            }
            let magnitudes = matrix
                .scale
                .iter()
                .zip(&matrix.row_sums)
                .map(|(scale, sum)| T::of(scale * scale * sum));
            // The checks above allow some more negativity than one rounding of each entry.
            let stored_epsilon = 8.0 * SAVED_EPSILON;
            if role == Role::Covariance {
                setup.rounding = Rounding {
                    magnitudes: magnitudes.collect::<Vec<_>>().into(),
                    stored_epsilon,
                }
                .into();
            }
        }
        Ok(setup)
    }

    /// What still holds when the std is multiplied by `factor`.
    pub fn scaled(&self, factor: f64) -> Self {
        if let Some(successor) = self.successor.get() {
            return successor.scaled(factor);
        }
        let mut setup = Self {
            tested: self.tested.clone(),
            snapshot: self.snapshot.clone(),
            scalings: self.scalings + 1,
            inner_solve: self.inner_solve,
            ..Self::default()
        };
        if let Some(Rounding {
            magnitudes,
            stored_epsilon,
        }) = self.rounding.get()
        {
            let magnitudes =
                magnitudes.map(|magnitude| T::of(factor * (factor * magnitude.as_f64())));
            setup.rounding = Rounding {
                magnitudes,
                stored_epsilon: *stored_epsilon,
            }
            .into();
        }
        setup
    }
}
