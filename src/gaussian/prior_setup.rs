//! Tests a prior's operator, and again when it has changed.

use std::sync::Arc;

use super::examine::{probe_semidefinite, sampled_row_squares};
use super::setup::{Rounding, Setup};
use super::spread::ensure_not_negative;
use super::{Borrowed, Freshness, Prior, Role, Spread, once};
use crate::Result;
use crate::direct::inverse_roots;
use crate::error::ensure_len;
use crate::operator::check::{Findings, Tester, Units};
use crate::operator::{LinearOperator, Snapshot, Structure, Threshold, diagonal_of, masked};
use crate::vector::{PerEntry, Real, Space, Vector, convert, epsilon};

impl<A, T: Real> Prior<A, T> {
    /// Checks the size, and tests the operator once.
    pub(crate) fn prepare<V: Vector<Scalar = T> + ?Sized>(&self, len: usize, like: &V) -> Result
    where
        A: LinearOperator<V>,
    {
        self.erased().examine(len, like, Freshness::Latest)
    }

    /// What the tests have shown, for a prior that is examined.
    pub(crate) fn findings(&self) -> Findings {
        self.setup
            .tested
            .get()
            .cloned()
            .unwrap_or_else(Findings::trusted)
    }

    /// Names the state of a user's operator, for a prior that is examined.
    pub(crate) fn snapshot_id(&self) -> Option<u64> {
        self.setup.snapshot.as_ref().map(|snapshot| snapshot.id)
    }

    /// The operator with its name, if a user's code runs in it.
    pub(crate) fn users_operator<V: Vector<Scalar = T> + ?Sized>(
        &self,
    ) -> Option<(Arc<A>, &'static str)>
    where
        A: LinearOperator<V>,
    {
        let Spread::Operator(role, operator) = &self.spread else {
            return None;
        };
        // An inner solve hides that code from `structure`.
        (self.setup.snapshot.is_some() || operator.structure().involves_user())
            .then(|| (operator.clone(), role.name()))
    }

    /// How products with C are rounded, for a prior that is examined.
    pub(crate) fn rounding<V: Vector<Scalar = T> + ?Sized>(&self, like: &V) -> Result<&Rounding<T>>
    where
        A: LinearOperator<V>,
    {
        once(&self.setup.rounding, || {
            let magnitudes = match &self.spread {
                Spread::Std(std) => std.map(|std| std * std),
                Spread::Operator(Role::Factor, factor) => sampled_row_squares(factor, like)?.into(),
                // Flat blocks and inverses are definite: no square of theirs cancels.
                _ => PerEntry::All(T::zero()),
            };
            Ok(Rounding {
                magnitudes,
                stored_epsilon: 8.0 * epsilon::<V>(),
            })
        })
    }
}

impl<'a, V: Vector + ?Sized> Prior<Borrowed<'a, V>, V::Scalar> {
    /// Checks the size, and takes on a set-up that has tested the operator.
    pub(crate) fn examine(&mut self, len: usize, like: &V, freshness: Freshness) -> Result {
        ensure_len(
            "the prior",
            self.layout.len.unwrap_or(len),
            len,
            "columns of `forward`",
        )?;
        let Spread::Operator(role, operator) = &self.spread else {
            return Ok(());
        };
        let role = *role;
        let operator = **operator;
        if self.users_operator().is_none() {
            return once(&self.setup.tested, || {
                self.test(&self.setup, role, operator, like)
            })
            .map(drop);
        }
        let first = self.setup.clone();
        self.setup = first.successor.get().unwrap_or_else(|| first.clone());
        if self.setup.snapshot.is_some()
            && (freshness == Freshness::Latest || !self.is_outdated(like, Threshold::Rounding)?)
        {
            return Ok(());
        }
        let is_symmetric = matches!(role, Role::Covariance | Role::Precision);
        let mut setup = if is_symmetric {
            Setup::of_symmetric(role, operator)?
        } else {
            Setup::default()
        };
        setup.inner_solve = first.inner_solve;
        let mut findings = self.test(&setup, role, operator, like)?;
        findings.inexact = findings.inexact.max(first.inner_solve);
        let snapshot = Snapshot::new(operator, &findings.input_sizes, like)
            .map_err(|error| error.at(role.name()))?;
        setup.snapshot = Some(Arc::new(snapshot));
        setup.tested = findings.into();
        self.setup = Arc::new(setup);
        first.successor.set(self.setup.clone());
        Ok(())
    }

    /// Whether a user's operator has changed since it was examined.
    pub(crate) fn is_outdated(&self, like: &V, threshold: Threshold) -> Result<bool> {
        let (Spread::Operator(role, operator), Some(snapshot)) =
            (&self.spread, &self.setup.snapshot)
        else {
            return Ok(false);
        };
        let unscaled = (0..self.setup.scalings).fold(**operator, |scaled, _| {
            match scaled.structure().unwrapped() {
                Structure::Scaled(_, inner) => inner,
                _ => scaled,
            }
        });
        snapshot
            .is_outdated(unscaled, like, &Space::whole(0), threshold)
            .map_err(|error| error.at(role.name()))
    }

    /// The same prior, with its products taken from `operator`.
    pub(crate) fn through(mut self, operator: Option<Borrowed<'a, V>>) -> Self {
        if let (Spread::Operator(_, own), Some(operator)) = (&mut self.spread, operator) {
            *own = Arc::new(operator);
        }
        self
    }

    /// About the prior std of each unknown, and infinity where there is none or it is not known.
    pub(crate) fn sizes(&self, like: &V) -> Result<PerEntry> {
        let unknown = PerEntry::All(f64::INFINITY);
        Ok(match &self.spread {
            Spread::Std(std) => std.widened(),
            Spread::Flat | Spread::Operator(Role::Regulariser, _) => unknown,
            Spread::Operator(Role::Precision, precision) => match diagonal_of(**precision) {
                Some(diagonal) => inverse_roots(&diagonal).into(),
                None if self.setup.scalings > 0 => unknown,
                None => self.findings().input_sizes,
            },
            Spread::Operator(Role::Factor | Role::Covariance, _) => {
                match &self.rounding(like)?.magnitudes {
                    PerEntry::All(_) => unknown,
                    PerEntry::Each(variances) => {
                        let mut sizes: Vec<f64> = variances
                            .iter()
                            .map(|variance| variance.as_f64().sqrt())
                            .collect();
                        self.layout
                            .flat_blocks()
                            .for_each(|block| sizes[block.cells.clone()].fill(f64::INFINITY));
                        sizes.into()
                    }
                }
            }
        })
    }

    /// Tests the `operator`, and notes in `setup` how a covariance is rounded.
    fn test(
        &self,
        setup: &Setup<V::Scalar>,
        role: Role,
        operator: Borrowed<'_, V>,
        like: &V,
    ) -> Result<Findings> {
        let name = role.name();
        let mut tester = Tester::new(like);
        let is_stored = operator.entries().is_some();
        let findings = match role {
            Role::Factor => {
                return tester
                    .general(operator, &Units::of_own_rows())
                    .map_err(|error| error.at(name));
            }
            Role::Regulariser => {
                return tester
                    .general(operator, &Units::of_own_columns())
                    .map_err(|error| error.at(name));
            }
            _ if is_stored && !operator.structure().involves_user() => Ok(Findings::trusted()),
            _ => tester.symmetric(operator, setup.inner_solve > 0.0),
        };
        let findings = findings.map_err(|error| error.at(name))?;

        // Scaled to a unit diagonal, variables in small units are examined too.
        let mut diagonal = diagonal_of(operator).filter(|_| !is_stored);
        let is_uneven = self.layout.joined || findings.input_sizes.len().is_some();
        if diagonal.is_none() && is_uneven {
            // The test has found the units of its variables.
            diagonal = Some(
                findings
                    .input_sizes
                    .map(|size| size.powi(-2))
                    .to_vec(operator.shape().rows),
            );
        }
        let size = match &diagonal {
            Some(diagonal) => {
                ensure_not_negative(&format!("the diagonal of {name}"), &diagonal.into())?;
                probe_semidefinite(
                    name,
                    &masked(operator, &convert(&inverse_roots(diagonal)), like)?,
                    like,
                )?
            }
            None => probe_semidefinite(name, operator, like)?,
        };
        if role == Role::Covariance {
            let magnitude = |variance: &f64| V::Scalar::of(2.0 * size * variance);
            let magnitudes = match diagonal {
                None => PerEntry::All(magnitude(&1.0)),
                Some(diagonal) => diagonal.iter().map(magnitude).collect::<Vec<_>>().into(),
            };
            // A joined prior may have a part that is stored in fewer digits.
            let earlier = self
                .setup
                .rounding
                .get()
                .map_or(0.0, |rounding| rounding.stored_epsilon);
            setup.rounding.get_or_init(|| Rounding {
                magnitudes,
                stored_epsilon: earlier.max(8.0 * epsilon::<V>()),
            });
        }
        Ok(findings)
    }
}
