//! Tests a noise's operator, and again when it has changed.

use std::sync::Arc;

use super::examine::{probe_semidefinite, sampled_row_squares};
use super::noise_kind::{Kind, Setup};
use super::renewal::Freshness;
use super::{Borrowed, Noise, once};
use crate::Result;
use crate::direct::inverse_roots;
use crate::error::{ensure, ensure_len};
use crate::operator::check::{Findings, Tester, Units};
use crate::operator::{LinearOperator, Snapshot, Threshold, Transpose, diagonal_of};
use crate::vector::{PerEntry, Real, Space, Vector};

impl<W, T: Real> Noise<W, T> {
    /// Checks the size, and tests the operator once.
    pub(crate) fn prepare<V: Vector<Scalar = T> + ?Sized>(&self, rows: usize, like: &V) -> Result
    where
        W: LinearOperator<V>,
    {
        self.erased().examine(rows, like, Freshness::Latest)
    }

    /// What the tests have shown, for a noise that is examined.
    pub(crate) fn findings(&self) -> Findings {
        self.setup
            .tested
            .get()
            .cloned()
            .unwrap_or_else(Findings::trusted)
    }

    /// Names the state of a user's operator, for a noise that is examined.
    pub(crate) fn snapshot_id(&self) -> Option<u64> {
        self.setup.snapshot.as_ref().map(|snapshot| snapshot.id)
    }
}

impl<'a, V: Vector + ?Sized> Noise<Borrowed<'a, V>, V::Scalar> {
    /// Checks the size, and takes on a set-up that has tested the operator.
    pub(crate) fn examine(&mut self, rows: usize, like: &V, freshness: Freshness) -> Result {
        const ROWS: &str = "rows of `forward`";
        let Some(&operator) = self.operator.as_deref() else {
            return self
                .independent_std()
                .map_or(Ok(()), |std| std.ensure_len("the noise", rows, ROWS));
        };
        let shape = operator.shape();
        ensure_len(
            "the noise",
            if matches!(self.kind, Kind::Whitener) {
                shape.cols
            } else {
                shape.rows
            },
            rows,
            ROWS,
        )?;
        if !operator.structure().involves_user() {
            return once(&self.setup.tested, || test(&self.kind, operator, like)).map(drop);
        }
        let first = self.setup.clone();
        if let Some((kind, setup)) = first.successor.get() {
            self.take_on(kind, setup)?;
        }
        if self.setup.snapshot.is_some()
            && (freshness == Freshness::Latest || !self.is_outdated(like, Threshold::Rounding)?)
        {
            return Ok(());
        }
        let kind = self.kind.renewed(operator)?;
        let findings = test(&kind, operator, like)?;
        let snapshot = Snapshot::new(operator, &findings.input_sizes, like)
            .map_err(|error| error.at(kind.name()))?;
        let setup = Arc::new(Setup {
            tested: findings.into(),
            snapshot: Some(snapshot),
            ..Setup::default()
        });
        first.successor.set((kind.clone(), setup.clone()));
        self.take_on(kind, setup)
    }

    /// Whether a user's operator has changed since it was examined.
    pub(crate) fn is_outdated(&self, like: &V, threshold: Threshold) -> Result<bool> {
        let (Some(operator), Some(snapshot)) = (self.operator.as_deref(), &self.setup.snapshot)
        else {
            return Ok(false);
        };
        snapshot
            .is_outdated(*operator, like, &Space::whole(0), threshold)
            .map_err(|error| error.at(self.kind.name()))
    }

    /// The same noise, with its products taken from `operator`.
    pub(crate) fn through(self, operator: Option<Borrowed<'a, V>>) -> Self {
        Self {
            operator: operator.map(Arc::new).or(self.operator),
            ..self
        }
    }

    /// About one over the std of each observation, for a noise that is examined.
    pub(crate) fn inverse_sizes(&self, like: &V) -> Result<PerEntry> {
        let unscaled = match (&self.kind, self.operator.as_deref()) {
            (Kind::Independent(deviations) | Kind::LowRank(deviations, _), _) => {
                deviations.std.widened().map(f64::recip)
            }
            (Kind::Factored(deviations, _), _) => deviations.std.map(f64::recip),
            (Kind::Whitener, Some(&whitener)) => {
                let squares = sampled_row_squares(&Transpose::new(whitener), like)
                    .map_err(|error| error.at(self.kind.name()))?;
                squares
                    .iter()
                    .map(|square| square.as_f64().sqrt())
                    .collect::<Vec<_>>()
                    .into()
            }
            (Kind::Precision, _) => self.findings().input_sizes.map(f64::recip),
            _ => self.findings().input_sizes,
        };
        Ok(unscaled.map(|size| size / self.scale))
    }

    fn take_on(&mut self, kind: Kind<V::Scalar>, setup: Arc<Setup<V::Scalar>>) -> Result {
        let unscaled = Self {
            kind,
            operator: self.operator.clone(),
            scale: 1.0,
            folded_scale: 1.0,
            setup,
        };
        let scale = self.scale * self.folded_scale;
        *self = if scale == 1.0 {
            unscaled
        } else {
            unscaled.scaled(scale)?
        };
        Ok(())
    }
}

fn test<V: Vector + ?Sized>(
    kind: &Kind<V::Scalar>,
    operator: Borrowed<'_, V>,
    like: &V,
) -> Result<Findings> {
    let name = kind.name();
    let mut tester = Tester::new(like);
    let is_own_matrix = operator.entries().is_some() && !operator.structure().involves_user();
    let findings = match kind {
        Kind::Whitener => tester.general(operator, &Units::of_own_columns()),
        Kind::LowRank(..) => tester.general(operator, &Units::of_own_rows()),
        _ if is_own_matrix => Ok(Findings::trusted()),
        _ => tester.symmetric(operator, false),
    };
    let mut findings = findings.map_err(|error| error.at(name))?;
    if matches!(kind, Kind::Covariance | Kind::Precision) {
        let size = probe_semidefinite(name, operator, like)?;
        ensure!(
            size > 0.0 || operator.shape().rows == 0,
            NotPositive,
            "{name} is zero, but must be positive definite"
        );
        if let Some(diagonal) =
            diagonal_of(operator).filter(|diagonal| diagonal.iter().all(|&entry| entry > 0.0))
        {
            findings.input_sizes = inverse_roots(&diagonal).into();
        }
    }
    Ok(findings)
}
