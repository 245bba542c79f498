//! A prior's tests and the figures of its rounding, which every problem that holds it shares.

use std::sync::OnceLock;

use super::examine::probe_semidefinite;
use super::prior::ensure_not_negative;
use super::{Prior, Role, Spread, once};
use crate::Result;
use crate::direct::{Root, SAVED_EPSILON, StoredSymmetric, inverse_roots};
use crate::error::ensure_len;
use crate::operator::check::Tester;
use crate::operator::{LinearOperator, diagonal_of, masked};
use crate::vector::{PerEntry, Probes, Real, Vector, convert, epsilon};

#[derive(Default)]
pub(super) struct Setup<T> {
    /// The mismatch that the operator's tests found beyond rounding.
    pub tested: OnceLock<f64>,
    pub rounding: OnceLock<Rounding<T>>,
    pub root: OnceLock<Root>,
}

/// How products with C are rounded. See `krylov::Metric`.
pub(crate) struct Rounding<T> {
    pub magnitudes: PerEntry<T>,
    pub stored_epsilon: f64,
}

impl<T: Real> Setup<T> {
    /// Examines a covariance or a precision, if it is a stored matrix.
    pub fn of_symmetric<V: Vector + ?Sized>(role: Role, operator: &dyn LinearOperator<V>) -> Result<Self> {
        let mut setup = Self::default();
        if let Some(entries) = operator.entries() {
            let matrix = StoredSymmetric::new(role.name(), operator.shape(), entries)?;
            if matrix.ensure_semidefinite(role.name(), entries)? {
                setup.tested = 0.0.into();
            }
            let magnitudes = matrix.scale.iter().zip(&matrix.row_sums).map(|(scale, sum)| T::of(scale * scale * sum));
            // The checks above allow some more negativity than one rounding of each entry.
            let stored_epsilon = 8.0 * SAVED_EPSILON;
            if role == Role::Covariance {
                setup.rounding = Rounding { magnitudes: magnitudes.collect::<Vec<_>>().into(), stored_epsilon }.into();
            }
        }
        Ok(setup)
    }

    /// What still holds when the std is multiplied by `factor`.
    pub fn scaled(&self, factor: f64) -> Self {
        let mut setup = Self { tested: self.tested.clone(), ..Self::default() };
        if let Some(Rounding { magnitudes, stored_epsilon }) = self.rounding.get() {
            let magnitudes = magnitudes.map(|magnitude| T::of(factor * (factor * magnitude.as_f64())));
            setup.rounding = Rounding { magnitudes, stored_epsilon: *stored_epsilon }.into();
        }
        setup
    }
}

impl<A, T: Real> Prior<A, T> {
    /// Checks the size, and tests the operator once. Returns its mismatch beyond rounding.
    pub(crate) fn prepare<V: Vector<Scalar = T> + ?Sized>(&self, len: usize, like: &V) -> Result<f64>
    where
        A: LinearOperator<V>,
    {
        ensure_len("the prior", self.layout.len.unwrap_or(len), len, "columns of `forward`")?;
        let Spread::Operator(role, operator) = &self.spread else { return Ok(0.0) };
        let test = || match role {
            Role::Factor | Role::Regulariser => Tester::new(like).user_parts(operator).map_err(|e| e.at(role.name())),
            Role::Covariance | Role::Precision => {
                // Scaled to a unit diagonal, variables in small units are examined too.
                let diagonal = diagonal_of(operator).filter(|_| operator.entries().is_none());
                let size = match &diagonal {
                    Some(diagonal) => {
                        ensure_not_negative(&format!("the diagonal of {}", role.name()), &diagonal.into())?;
                        probe_semidefinite(
                            role.name(),
                            &masked(operator, &convert(&inverse_roots(diagonal)), like)?,
                            like,
                        )?
                    }
                    None => probe_semidefinite(role.name(), operator, like)?,
                };
                if *role == Role::Covariance {
                    let magnitudes = match diagonal {
                        None => PerEntry::All(T::of(2.0 * size)),
                        Some(diagonal) => {
                            diagonal.iter().map(|entry| T::of(2.0 * size * entry)).collect::<Vec<_>>().into()
                        }
                    };
                    self.setup.rounding.get_or_init(|| Rounding { magnitudes, stored_epsilon: 8.0 * T::EPSILON });
                }
                Ok(0.0)
            }
        };
        once(&self.setup.tested, test).copied()
    }

    /// How products with C are rounded, for a prior that is prepared.
    pub(crate) fn rounding<V: Vector<Scalar = T> + ?Sized>(&self, like: &V) -> Result<&Rounding<T>>
    where
        A: LinearOperator<V>,
    {
        once(&self.setup.rounding, || {
            let magnitudes = match &self.spread {
                Spread::Std(std) => std.map(|std| std * std),
                Spread::Operator(Role::Factor, factor) => sampled_variances(factor, like)?.into(),
                // Flat blocks and inverses are definite: no square of theirs cancels.
                _ => PerEntry::All(T::zero()),
            };
            Ok(Rounding { magnitudes, stored_epsilon: 8.0 * epsilon::<V>() })
        })
    }
}

/// The sum of four squared samples of A·w: a few times the diagonal of AAᵀ.
fn sampled_variances<V: Vector + ?Sized>(factor: &dyn LinearOperator<V>, like: &V) -> Result<Vec<V::Scalar>> {
    let (shape, mut probes) = (factor.shape(), Probes::new());
    let [mut sum, mut sample, mut square] =
        [like.zeros_like(shape.rows)?, like.zeros_like(shape.rows)?, like.zeros_like(shape.rows)?];
    for _ in 0..4 {
        factor.apply(&*probes.next(like, shape.cols)?, &mut sample)?;
        square.set_product(&sample, &sample);
        sum.axpby(1.0, &square, 1.0);
    }
    V::into_host(sum)
}
