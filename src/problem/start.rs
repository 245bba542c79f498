//! Turns an earlier solution, or a guess at u, into a start for the form at hand.

use std::rc::Rc;

use super::job::Job;
use super::solution::Provenance;
use super::{Form, Mapping, Solution, product};
use crate::Result;
use crate::error::ensure_len;
use crate::gaussian::Spread;
use crate::operator::{LinearOperator, Transpose};
use crate::vector::{Real, Vector, convert, ensure_finite, first_not_finite};

#[derive(Clone)]
pub(crate) enum Start<'a> {
    Solution(&'a dyn Earlier),
    Point(Rc<Vec<f64>>),
}

#[derive(Clone, Copy)]
pub(crate) enum Part {
    U,
    W,
    /// The b with u = m + Cb, as exactly as it is known.
    B,
    /// The z of observation space.
    Z,
    Residual,
}

/// A [`Solution`] of either precision.
pub(crate) trait Earlier {
    fn part(&self, part: Part) -> Option<Vec<f64>>;
    fn unknowns(&self) -> usize;
    fn provenance(&self) -> &Provenance;
}

impl<T: Real> Earlier for Solution<T> {
    fn part(&self, part: Part) -> Option<Vec<f64>> {
        Some(convert(match part {
            Part::U => &self.vectors.u,
            Part::W => self.vectors.w.as_ref()?,
            Part::B => self.iterated_b(),
            Part::Z => self.vectors.iterate.as_ref().filter(|_| self.report.form == Form::ObservationSpace)?,
            Part::Residual => &self.vectors.residual,
        }))
    }

    fn unknowns(&self) -> usize {
        self.vectors.u.len()
    }

    fn provenance(&self) -> &Provenance {
        &self.provenance
    }
}

impl<V: Vector + ?Sized> Job<'_, '_, V> {
    fn checked_start(&self) -> Result<Option<&Start<'_>>> {
        let Some(start) = &self.choices.start else { return Ok(None) };
        let len = match start {
            Start::Solution(earlier) => earlier.unknowns(),
            Start::Point(u) => u.len(),
        };
        ensure_len("the start", len, self.forward.shape().cols, "columns of `forward`")?;
        Ok(Some(start))
    }

    /// Whether the start has no part in the null space of this solve's equations. An iterate of
    /// the same operators on fewer observations has none.
    pub fn start_is_safe(&self) -> bool {
        let Some(Start::Solution(earlier)) = &self.choices.start else { return self.choices.start_may_persist };
        let Provenance { pairing, missing } = earlier.provenance();
        let no_new_gap = || self.missing.iter().all(|row| missing.binary_search(row).is_ok());
        self.choices.start_may_persist || *pairing == Some(self.problem.pairing.id) && no_new_gap()
    }

    /// The start for a least-squares form.
    pub fn start_for(&self, form: Form, mapping: &Mapping<'_, V>) -> Result<Option<V::Owned>> {
        let len = mapping.space.held().len();
        let Some(start) = self.checked_start()? else { return Ok(None) };
        let (prior, part) = (&self.problem.prior, |part| match start {
            Start::Solution(earlier) => earlier.part(part),
            Start::Point(u) => matches!(part, Part::U).then(|| u.to_vec()),
        });
        let departure = || {
            let departure = prior.layout.departure(&convert(&part(Part::U).unwrap_or_default()));
            ensure_finite("the start", &departure).map(|()| convert::<_, f64>(&departure))
        };
        let values = match (form, &prior.spread) {
            (Form::Precision | Form::MinimumNorm, _) => departure()?,
            (_, Spread::Std(std)) => {
                let power = if form == Form::Constrained { 2 } else { 1 };
                let over_std =
                    |(cell, x): (usize, f64)| Some(x / std.at(cell).as_f64().powi(power)).filter(|x| x.is_finite());
                departure()?.into_iter().enumerate().map(|entry| over_std(entry).unwrap_or(0.0)).collect()
            }
            _ => match (part(Part::W).filter(|w| form == Form::WeightSpace && w.len() == len), part(Part::B)) {
                (Some(w), _) => w,
                (None, Some(mut b)) => {
                    // In a flat block, the solver's unknown is u − m itself.
                    if prior.has_flat_part() {
                        let departure = departure()?;
                        prior
                            .layout
                            .flat_blocks()
                            .for_each(|flat| b[flat.cells.clone()].copy_from_slice(&departure[flat.cells.clone()]));
                    }
                    let b = self.usable(&b)?;
                    let all_usable = self.problem.spaces.everywhere(b.is_some())?;
                    let Some(b) = b.filter(|_| all_usable) else { return Ok(None) };
                    let Some(factor) = &mapping.factor else { return Ok(Some(b)) };
                    return product(&Transpose::new(factor), &*b).map(Some);
                }
                (None, None) => return Err(needs_a_solution()),
            },
        };
        self.usable(&values)
    }

    /// The start for z if Σ is known by products `alone`, and for `gain`·Σz, the residual, otherwise.
    pub fn start_in_observation_space(&self, alone: bool, gain: f64) -> Result<Option<V::Owned>> {
        let earlier = match self.checked_start()? {
            Some(Start::Solution(earlier)) => earlier,
            Some(Start::Point(_)) if !self.problem.prior.is_known_from_u() => return Err(needs_a_solution()),
            _ => return Ok(None),
        };
        let values = earlier.part(if alone { Part::Z } else { Part::Residual });
        let Some(mut values) = values.filter(|values| values.len() == self.data.len()) else { return Ok(None) };
        self.missing.iter().chain(&earlier.provenance().missing).for_each(|&row| values[row] = 0.0);
        values.iter_mut().for_each(|value| *value *= gain);
        self.usable(&values)
    }

    /// A start that overflows in this precision is no use.
    fn usable(&self, values: &[f64]) -> Result<Option<V::Owned>> {
        let values: Vec<V::Scalar> = convert(values);
        first_not_finite(&values).is_none().then(|| self.problem.like.upload(values)).transpose()
    }
}

fn needs_a_solution() -> crate::Error {
    let message = "this prior cannot start from u alone, which does not give w or b; start from an earlier `Solution`";
    crate::Error::new(crate::ErrorKind::Unsupported, message)
}
