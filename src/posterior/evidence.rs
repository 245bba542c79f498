//! The marginal likelihood of the data.

use std::f64::consts::TAU;

use super::model::Model;
use super::spectrum::Spectrum;
use super::{Figure, Tuning};
use crate::Result;
use crate::error::ensure;
use crate::gaussian::Variates;
use crate::krylov::roots::log_form;
use crate::operator::{LinearOperator, masked};
use crate::problem::{Missing, Observations, Problem};
use crate::vector::{Real, convert};

/// The most correlated observations whose determinant is computed by a dense factor.
const FACTORED_UP_TO: usize = 2048;

/// How well a problem describes its data, summed over the data vectors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Evidence {
    /// ln p(y). A higher one means that the noise and the prior describe the data better.
    pub log_evidence: Figure,
    /// The degrees of freedom for signal: how many unknowns the data determine, in effect.
    pub degrees_of_freedom: Figure,
}

/// Data vectors that have the same gaps, as y′.
pub(super) struct Group<'a, T: Real> {
    pub model: Model<'a, T>,
    pub data: Vec<Vec<T>>,
}

impl<T: Real, G: LinearOperator<[T]>, W: LinearOperator<[T]>, A: LinearOperator<[T]>> Problem<G, W, A, [T]> {
    /// The evidence of independent data vectors, under a proper prior.
    ///
    /// It is exact up to 1,024 weights or observations. Beyond, the probes depend on the seed alone,
    /// so the result is a smooth function of lengths and scales that your own optimiser can search.
    pub fn evidence(&self, ys: &[impl AsRef<[T]>]) -> Result<Evidence> {
        self.evidence_with(ys, Tuning::new())
    }

    /// [`evidence`](Self::evidence) with a seed, a number of probes or missing observations.
    pub fn evidence_with(&self, ys: &[impl AsRef<[T]>], tuning: Tuning) -> Result<Evidence> {
        let mut evidence = Evidence::default();
        for Group { model, data } in self.groups(ys, &tuning)? {
            model.ensure_proper()?;
            let spectrum = match model.eigenvalues()? {
                None => model.traces(&[], Some(&model.probes(tuning.probes, tuning.seed)?), 1.0)?.1,
                exact => exact,
            };
            let solves = data.iter().map(|y| (&y[..], model.options())).collect();
            let chi_square = model
                .problem
                .solve_all(solves)
                .into_iter()
                .map(|solved| Ok(solved?.report().chi_square()))
                .sum::<Result<f64>>()?;
            let spectrum = spectrum.unwrap_or(Spectrum::Eigenvalues(Vec::new()));
            evidence.add(
                data.len(),
                chi_square,
                model.log_normaliser(&tuning)?.plus(1.0, spectrum.log_determinant(1.0)),
                spectrum.freedom(1.0),
            );
        }
        Ok(evidence)
    }

    pub(super) fn groups(&self, ys: &[impl AsRef<[T]>], tuning: &Tuning) -> Result<Vec<Group<'_, T>>> {
        ensure!(!ys.is_empty(), InvalidInput, "no data vector was given");
        ensure!(
            (2..=10_000).contains(&tuning.probes),
            InvalidInput,
            "{} probes were asked for; it must be from 2 to 10,000",
            tuning.probes
        );
        let (mut groups, mut choices) = (Vec::<Group<'_, T>>::new(), crate::Choices::default());
        choices.missing = Missing { flags: None, marker: tuning.missing };
        let problem = self.erased()?;
        for (k, y) in ys.iter().enumerate() {
            let observed = problem.observations(y.as_ref(), &choices);
            let Observations { values, missing: gaps } =
                observed.map_err(|error| error.at(format!("data vector {k}")))?;
            let mut missing = vec![false; values.len()];
            gaps.into_iter().for_each(|row| missing[row] = true);
            match groups.iter_mut().find(|group| group.model.missing == missing) {
                Some(group) => group.data.push(values),
                None => groups.push(Group { model: Model::new(problem.clone(), missing), data: vec![values] }),
            }
        }
        groups.iter_mut().for_each(|group| group.model.budget = tuning.budget);
        Ok(groups)
    }
}

impl Evidence {
    /// Adds `count` data vectors with this `chi_square` in all, and these figures each.
    pub(super) fn add(&mut self, count: usize, chi_square: f64, log_determinant: Figure, freedom: Figure) {
        self.log_evidence = self.log_evidence.plus(-0.5, Figure::exact(chi_square).plus(count as f64, log_determinant));
        self.degrees_of_freedom = self.degrees_of_freedom.plus(count as f64, freedom);
    }
}

impl<T: Real> Model<'_, T> {
    pub fn ensure_proper(&self) -> Result {
        ensure!(
            !self.is_improper(),
            Unsupported,
            "the evidence is not defined under a flat prior, a flat block or a regulariser; \
             give every unknown a covariance, or tune by cross-validation or the discrepancy"
        );
        Ok(())
    }

    /// ln det(2πΣ), over the kept observations.
    pub fn log_normaliser(&self, tuning: &Tuning) -> Result<Figure> {
        let (kept, weights) = (self.kept(), self.weights()?);
        let constant = Figure::exact(kept.len() as f64 * TAU.ln());
        if let Some(known) = self.problem.noise.log_determinant(&weights, &kept) {
            return Ok(constant.plus(1.0, Figure::exact(known)));
        }
        let Some(precision) = weights.operator().filter(|_| kept.len() > FACTORED_UP_TO.min(self.exact_limit())) else {
            return Ok(constant.plus(-1.0, Figure::exact(self.whitener()?.log_determinant())));
        };
        let shares: Vec<T> = convert(&self.missing.iter().map(|&missing| f64::from(!missing)).collect::<Vec<_>>());
        let precision = masked::<[T], _>(precision, &shares, &[])?;
        let form = |mut probe: Vec<T>| {
            probe.iter_mut().zip(&shares).for_each(|(entry, &share)| *entry = *entry * share);
            log_form(&precision, &probe)
        };
        let forms = Variates::signs(!tuning.seed).vectors(tuning.probes, shares.len())?.into_iter().map(form);
        let in_gain = Figure::exact(2.0 * kept.len() as f64 * weights.gain.ln());
        Ok(constant.plus(-1.0, Figure::mean_of(forms.collect::<Result<Vec<_>>>()?).plus(1.0, in_gain)))
    }
}
