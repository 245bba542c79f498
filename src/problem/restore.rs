//! Solutions that come back from outside the process.

use super::{Erased, Report, Signature, Solution, Vectors};
use crate::Result;
use crate::error::{ensure, ensure_len};
use crate::formulation::Provenance;
use crate::gaussian::{Role, Spread};
use crate::operator::{LinearOperator, product};
use crate::vector::{Probes, dot, norm};

/// Agreement to this share of a product's size is agreement to rounding.
const SAME: f64 = 1e-10;

impl Erased<'_, [f64]> {
    /// A figure and its scale for each part that decides what the equations leave undetermined.
    pub(crate) fn fingerprint(&self) -> Result<Vec<f64>> {
        let mut probes = Probes::new();
        let probe: Vec<f64> = probes.host(self.forward.shape().cols);
        let mut figure =
            |values: &[f64]| Ok([dot(values, &probes.host(values.len()))?, norm(values)?]);
        let of = |operator: &dyn LinearOperator| product(operator, &probe[..]);
        let regularised = match &self.prior.spread {
            Spread::Operator(Role::Regulariser, regulariser) => of(regulariser)?,
            _ => self
                .prior
                .layout
                .flat_blocks()
                .flat_map(|block| [block.cells.start, block.cells.end])
                .map(|end| end as f64)
                .collect(),
        };
        let role = [
            self.prior
                .spread
                .role()
                .map_or(0.0, |role| 1.0 + f64::from(role == Role::Regulariser)),
            1.0,
        ];
        let parts: [Result<[f64; 2]>; 4] = [
            figure(&of(self.forward)?),
            figure(&regularised),
            figure(&self.prior.layout.plain_mean(probe.len())),
            Ok(role),
        ];
        Ok(parts.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    pub(crate) fn has_fingerprint(&self, stored: &[f64]) -> Result<bool> {
        let own = self.fingerprint()?;
        let agree = |(own, stored): (&[f64], &[f64])| (own[0] - stored[0]).abs() <= SAME * own[1];
        Ok(own.len() == stored.len() && own.chunks(2).zip(stored.chunks(2)).all(agree))
    }

    pub(crate) fn restored(
        &self,
        vectors: Vectors<f64>,
        report: Report,
        same_pairing: bool,
    ) -> Result<Solution> {
        let unknowns = self.forward.shape().cols;
        for vector in [&vectors.u, &vectors.b]
            .into_iter()
            .chain(&vectors.iterated_b)
        {
            ensure_len(
                "the saved solution",
                vector.len(),
                unknowns,
                "columns of the forward operator",
            )?;
        }
        let missing = (0..vectors.residual.len())
            .filter(|&row| vectors.residual[row].is_nan())
            .collect();
        let provenance = Provenance {
            pairing: same_pairing.then_some(self.pairing.id),
            missing,
        };
        let signature = Signature::of_saved((!same_pairing).then_some(self.pairing.id));
        Ok(Solution {
            vectors,
            blocks: self.prior.layout.block_cells(),
            report,
            provenance,
            signature,
            weights: None,
        })
    }
}

impl Solution {
    /// What a robust or nonlinear fit adds to a solution, as one list: its slack, and then its weights.
    pub(crate) fn saved_fit(&self) -> Option<Vec<f64>> {
        let weights = self.weights.iter().flatten().copied();
        (self.weights.is_some() || self.signature.slack > 0.0)
            .then(|| [self.signature.slack].into_iter().chain(weights).collect())
    }

    pub(crate) fn with_saved_fit(mut self, saved: Option<Vec<f64>>) -> Result<Self> {
        let Some((&slack, weights)) = saved.as_deref().and_then(<[f64]>::split_first) else {
            return Ok(self);
        };
        ensure!(
            (weights.is_empty() || weights.len() == self.residual().len())
                && weights
                    .iter()
                    .all(|weight| (0.0..f64::INFINITY).contains(weight)),
            InvalidFile,
            "the saved weights of a robust fit are damaged; fit again"
        );
        self.signature.slack = slack;
        self.weights = (!weights.is_empty()).then(|| weights.to_vec());
        Ok(self)
    }
}
