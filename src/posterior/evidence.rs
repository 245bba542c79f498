//! The marginal likelihood of the data.

use std::f64::consts::TAU;

use super::group::{Group, groups};
use super::model::Model;
use super::observed::Observed;
use super::profile::Profile;
use super::search::Point;
use super::{Figure, Tuning};
use crate::Result;
use crate::error::ensure;
use crate::gaussian::{Variates, unit_scales};
use crate::krylov::roots::log_form;
use crate::operator::{LinearOperator, masked};
use crate::problem::{Erased, Problem};
use crate::vector::{Real, Vector, compiled, convert};

/// How well a problem describes its data, summed over the data vectors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Evidence {
    /// ln p(y). A higher one means that the noise and the prior describe the data better.
    pub log_evidence: Figure,
    /// The degrees of freedom for signal: how many unknowns the data determine, in effect.
    pub degrees_of_freedom: Figure,
}

impl<T: Real, G: LinearOperator<[T]>, W: LinearOperator<[T]>, A: LinearOperator<[T]>>
    Problem<G, W, A, [T]>
{
    /// The evidence of independent data vectors, under a proper prior.
    ///
    /// It is exact up to 1,024 weights or observations. Beyond, the probes depend on the seed alone,
    /// so the result is a smooth function of lengths and scales that your own optimiser can search.
    pub fn evidence(&self, ys: &[impl AsRef<[T]>]) -> Result<Evidence> {
        self.evidence_with(ys, Tuning::new())
    }

    /// [`evidence`](Self::evidence) with a seed, a number of probes or missing observations.
    pub fn evidence_with(&self, ys: &[impl AsRef<[T]>], tuning: Tuning) -> Result<Evidence> {
        let ys: Vec<&[T]> = ys.iter().map(AsRef::as_ref).collect();
        compiled!([T]: fn(&Erased<'_, [T]>, &[&[T]], Tuning) -> Result<Evidence> = evidence)(
            &self.erased()?,
            &ys,
            tuning,
        )
    }
}

fn evidence<T: Real>(problem: &Erased<'_, [T]>, ys: &[&[T]], tuning: Tuning) -> Result<Evidence> {
    let groups = groups(problem, ys, &tuning)?;
    ensure_proper(&groups[0].model)?;
    let point = Profile::new(&groups, &tuning)?.at(1.0)?;
    Ok(Evidence {
        log_evidence: log_evidence(&groups, &point, 1.0, &tuning)?,
        degrees_of_freedom: point.freedom,
    })
}

pub(super) fn ensure_proper<T: Real>(model: &Model<'_, T>) -> Result {
    ensure!(
        !model.is_improper(),
        Unsupported,
        "the evidence is not defined under a flat prior, a flat block or a regulariser; \
         give every unknown a covariance, or tune by cross-validation or the discrepancy"
    );
    Ok(())
}

/// ln p(y) from the figures of all `groups`, with both covariances multiplied by `variance`.
pub(super) fn log_evidence<T: Real>(
    groups: &[Group<'_, T>],
    point: &Point,
    variance: f64,
    tuning: &Tuning,
) -> Result<Figure> {
    let exact = point.chi_square / variance + point.observations * (TAU * variance).ln();
    let mut sum = Figure::exact(exact).plus(1.0, point.log_determinant);
    for Group { model, data } in groups {
        sum = sum.plus(data.len() as f64, noise_log_determinant(model, tuning)?);
    }
    ensure!(
        !sum.value.is_nan(),
        NotFinite,
        "the prior's signal overflows beside the noise; use other units, or f64"
    );
    Ok(Figure::default().plus(-0.5, sum))
}

/// ln det Σ, over the kept observations.
fn noise_log_determinant<T: Real>(model: &Model<'_, T>, tuning: &Tuning) -> Result<Figure> {
    let kept = model.kept();
    let weights = model.weights()?;
    if let Some(known) = model.problem.noise.log_determinant(&weights, &kept) {
        return Ok(Figure::exact(known));
    }
    let Some(precision) = weights
        .operator()
        .filter(|_| !model.limits.allow_determinant(kept.len()))
    else {
        return Ok(Figure::exact(
            -Observed::new(model)?.precision_factor()?.log_determinant(),
        ));
    };
    // The probes see Σ⁻¹ in units that give it about a unit diagonal. The units' own share is exact.
    let mut scales = unit_scales(precision)?;
    scales
        .iter_mut()
        .zip(&model.missing)
        .filter(|(_, missing)| **missing)
        .for_each(|(scale, _)| *scale = 0.0);
    let scales: Vec<T> = convert(&scales);
    let of_units: f64 = kept
        .iter()
        .map(|&row| 2.0 * (scales[row].as_f64() / weights.gain).ln())
        .sum();
    let precision = masked::<[T], _>(precision, &scales, &[])?;
    let observation_weights: Vec<T> = model
        .missing
        .iter()
        .map(|&missing| T::of(f64::from(!missing)))
        .collect();
    let form = |signs: Vec<T>| {
        let mut probe = signs.clone();
        probe.set_product(&signs, &observation_weights);
        log_form(&precision, &probe)
    };
    let forms = Variates::signs(!tuning.seed)
        .vectors(tuning.probes, observation_weights.len())?
        .into_iter()
        .map(form);
    Ok(Figure::exact(of_units).plus(-1.0, Figure::mean_of(forms.collect::<Result<Vec<_>>>()?)))
}
