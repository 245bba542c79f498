//! An earlier solution or a guess at u, and the views of it that forms encode as their start.

use std::rc::Rc;

use super::Posed;
use crate::model::Data;
use crate::vector::{PerEntry, Real, Vector, convert, ensure_finite, first_not_finite};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) enum Start<'a> {
    Solution(&'a dyn Earlier),
    Point(Rc<Vec<f64>>),
}

/// A solution of either precision.
pub(crate) trait Earlier {
    fn part(&self, part: Part) -> Option<Vec<f64>>;
    fn unknowns(&self) -> usize;
    fn provenance(&self) -> &Provenance;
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

/// The equations that a solution came from.
#[derive(Clone)]
pub(crate) struct Provenance {
    pub pairing: Option<u64>,
    pub missing: Vec<usize>,
}

impl Start<'_> {
    pub fn unknowns(&self) -> usize {
        match self {
            Self::Solution(earlier) => earlier.unknowns(),
            Self::Point(u) => u.len(),
        }
    }

    /// Whether it has no part in the null space of the equations for `data`. An iterate of the same
    /// operators on fewer observations has none.
    pub fn is_safe_for<V: Vector + ?Sized>(&self, data: &Data<'_, V>) -> bool {
        let Self::Solution(earlier) = self else {
            return false;
        };
        let Provenance { pairing, missing } = earlier.provenance();
        *pairing == Some(data.model.pairing.id)
            && data
                .missing
                .iter()
                .all(|row| missing.binary_search(row).is_ok())
    }

    pub(super) fn part(&self, part: Part) -> Option<Vec<f64>> {
        match self {
            Self::Solution(earlier) => earlier.part(part),
            Self::Point(u) => matches!(part, Part::U).then(|| u.to_vec()),
        }
    }

    /// u − m.
    pub(super) fn increment<V: Vector + ?Sized>(&self, posed: Posed<'_, V>) -> Result<Vec<f64>> {
        let u = convert(&self.part(Part::U).unwrap_or_default());
        let increment = posed.data.model.prior.layout.increment(&u);
        ensure_finite("the start", &increment)?;
        Ok(convert(&increment))
    }

    /// (u − m)/std^`power`, and zero where the std is.
    pub(super) fn over_std<V: Vector + ?Sized>(
        &self,
        posed: Posed<'_, V>,
        std: &PerEntry<V::Scalar>,
        power: i32,
    ) -> Result<Option<V::Owned>> {
        let mut values = self.increment(posed)?;
        for (cell, x) in values.iter_mut().enumerate() {
            let quotient = *x / std.at(cell).as_f64().powi(power);
            *x = if quotient.is_finite() { quotient } else { 0.0 };
        }
        usable(posed, &values)
    }

    /// Tᵀ·b, which is the x of any form with a unit penalty. Collective.
    pub(super) fn through_b<V: Vector + ?Sized>(
        &self,
        posed: Posed<'_, V>,
    ) -> Result<Option<V::Owned>> {
        let model = posed.data.model;
        let mut b = self.part(Part::B).ok_or_else(needs_a_solution)?;
        // In a flat block, the solver's unknown is u − m itself.
        if model.prior.has_flat_part() {
            let increment = self.increment(posed)?;
            for flat in model.prior.layout.flat_blocks() {
                b[flat.cells.clone()].copy_from_slice(&increment[flat.cells.clone()]);
            }
        }
        let b = usable(posed, &b)?;
        let is_usable = model.spaces.everywhere(b.is_some())?;
        b.filter(|_| is_usable)
            .map(|b| posed.operators.adjoint_transform(&b))
            .transpose()
    }
}

/// A start that overflows in this precision is no use.
pub(super) fn usable<V: Vector + ?Sized>(
    posed: Posed<'_, V>,
    values: &[f64],
) -> Result<Option<V::Owned>> {
    let values: Vec<V::Scalar> = convert(values);
    first_not_finite(&values)
        .is_none()
        .then(|| posed.data.model.like.upload(values))
        .transpose()
}

pub(super) fn needs_a_solution() -> Error {
    let message = "this prior cannot start from u alone, which does not give w or b; start from an earlier `Solution`";
    Error::new(ErrorKind::Unsupported, message)
}
