//! Which tests an operator needs, from what it is made of and what a solver will use of it.

use super::overrides::Overrides;
use super::trial::Trial;
use super::{FIRST_WIDTH, Tester, Units};
use crate::Result;
use crate::operator::provided::Optional;
use crate::operator::{Direction, LinearOperator, Structure};
use crate::vector::{PerEntry, Vector};

/// What the tests of an operator that passed them have shown.
#[derive(Clone)]
pub(crate) struct Findings {
    /// The largest mismatch of the transpose that rounding does not explain. It is zero unless that was allowed.
    pub inexact: f64,
    /// The size of each entry of an input to which every column contributes its share, up to a common factor.
    pub input_sizes: PerEntry,
    /// Whether `column_squares` agrees with `apply`. It only serves scaling, so a solve can do without it.
    pub has_column_squares: bool,
}

impl Findings {
    /// For the library's own operators, which need no test.
    pub fn trusted() -> Self {
        Self {
            inexact: 0.0,
            input_sizes: PerEntry::All(1.0),
            has_column_squares: true,
        }
    }
}

/// What the tests of a combination's parts have shown.
#[derive(Clone, Copy, Default)]
struct OfParts {
    inexact: f64,
    /// Whether some transpose is knowingly inexact.
    is_excused: bool,
    overrides: Overrides,
}

impl<V: Vector + ?Sized> Tester<'_, V> {
    /// [`general`](Self::general) for an operator that belongs to no problem. Returns how inexact it is.
    pub(crate) fn user_parts(&mut self, operator: &dyn LinearOperator<V>) -> Result<f64> {
        Ok(self.general(operator, &Units::of_own_columns())?.inexact)
    }

    /// Tests all that a solver will use of an operator in which a user's code runs.
    ///
    /// The parts of a combination are tested alone first, so that an error can name one. Only the
    /// whole has `units`.
    pub(crate) fn general(
        &mut self,
        operator: &dyn LinearOperator<V>,
        units: &Units,
    ) -> Result<Findings> {
        let structure = operator.structure().unwrapped();
        if !structure.involves_user() {
            return Ok(Findings::trusted());
        }
        let is_single = matches!(structure, Structure::Opaque(_));
        let parts = if is_single {
            OfParts {
                overrides: self.overrides(operator)?,
                ..OfParts::default()
            }
        } else {
            self.parts(operator, None)?
        };
        let trials = self.scaled_trials(operator, units)?;
        let mut inexact = parts.inexact;
        if parts.is_excused {
            inexact = inexact.max(self.scaled_mismatch(operator, &trials, inexact == 0.0)?);
        } else {
            self.scaled_adjoint(operator, &trials, !is_single)?;
        }
        trials
            .iter()
            .try_for_each(|trial| self.optional_methods(operator, trial, parts.overrides))?;
        if is_single {
            self.stated_diagonals(operator, 0.0)?;
        }
        let has_column_squares = self.column_squares_hold(operator, &trials[0])?;
        Ok(Findings {
            inexact,
            input_sizes: trials[0].input_sizes.clone(),
            has_column_squares,
        })
    }

    /// Tests a covariance or a precision, of which a solver uses no transpose and no fused step.
    ///
    /// The input sizes that it finds scale the operator to rows of about unit length. A combination
    /// that holds an inner solve is only as symmetric as that is exact, so it may be `excused`.
    pub(crate) fn symmetric(
        &mut self,
        operator: &dyn LinearOperator<V>,
        excused: bool,
    ) -> Result<Findings> {
        let balanced = if excused {
            self.balanced(operator)?
        } else {
            self.symmetry(operator)?
        };
        if operator.structure().involves_user() {
            let overrides = self.overrides(operator)?;
            let has_blocks = overrides.has_blocks();
            self.parts_of_symmetric(operator, true)?;
            for trial in &balanced.trials {
                self.entries(operator, trial)?;
                if has_blocks {
                    self.block(operator, trial, Direction::Forward, FIRST_WIDTH)?;
                }
            }
        }
        Ok(Findings {
            input_sizes: balanced.sizes,
            has_column_squares: false,
            ..Findings::trusted()
        })
    }

    /// Tests each user's part alone, with vectors of unit entries.
    fn parts(
        &mut self,
        operator: &dyn LinearOperator<V>,
        tolerance: Option<f64>,
    ) -> Result<OfParts> {
        match operator.structure().unwrapped() {
            Structure::Opaque(_) => {
                let trial = self.plain_adjoint(operator, tolerance)?;
                let overrides = self.overrides(operator)?;
                self.optional_methods(operator, &trial, overrides)?;
                self.stated_diagonals(operator, tolerance.unwrap_or(0.0))?;
                let inexact = if trial.is_within_rounding() {
                    0.0
                } else {
                    trial.mismatch()
                };
                Ok(OfParts {
                    inexact,
                    is_excused: tolerance.is_some(),
                    overrides,
                })
            }
            Structure::Inexact(inner, tolerance) => Self::new(self.like)
                .over(self.space.clone())
                .parts(inner, Some(tolerance)),
            other => other
                .parts()
                .try_fold(OfParts::default(), |all, (name, part)| {
                    let one = self
                        .parts(part, tolerance)
                        .map_err(|error| error.at(name))?;
                    Ok(OfParts {
                        inexact: all.inexact.max(one.inexact),
                        is_excused: all.is_excused || one.is_excused,
                        overrides: all.overrides.or(one.overrides),
                    })
                }),
        }
    }

    /// The symmetry of the `whole` vouches for the products of its parts, but not for their optional methods.
    fn parts_of_symmetric(&mut self, operator: &dyn LinearOperator<V>, whole: bool) -> Result {
        match operator.structure().unwrapped() {
            Structure::Inexact(inner, _) => self.parts_of_symmetric(inner, whole),
            Structure::Opaque(_) => {
                let overrides = if whole {
                    Overrides::default()
                } else {
                    self.overrides(operator)?.only_blocks()
                };
                if overrides.has_blocks() || !whole && operator.entries().is_some() {
                    let trial = self.plain_trial(operator)?;
                    self.optional_methods(operator, &trial, overrides)?;
                }
                self.stated_diagonals(operator, 0.0)
            }
            other => other.parts().try_for_each(|(name, part)| {
                self.parts_of_symmetric(part, false)
                    .map_err(|error| error.at(name))
            }),
        }
    }

    /// Tests a block `method` at a `width` that it has not been tested at, if a user wrote it.
    pub(crate) fn wider_block(
        &mut self,
        operator: &dyn LinearOperator<V>,
        method: Optional,
        width: usize,
    ) -> Result {
        let overrides = self.overrides(operator)?;
        if !overrides.has_blocks() && !overrides.has(Optional::FusedBlock) {
            return Ok(());
        }
        let trial = if method == Optional::Block {
            self.forward_trial(operator)?
        } else {
            self.plain_trial(operator)?
        };
        match method {
            Optional::Block => self.block(operator, &trial, Direction::Forward, width),
            Optional::TransposeBlock => self.block(operator, &trial, Direction::Transposed, width),
            Optional::Fused | Optional::FusedBlock => self.fused_block(operator, &trial, width),
        }
    }

    fn optional_methods(
        &mut self,
        operator: &dyn LinearOperator<V>,
        trial: &Trial<V>,
        overrides: Overrides,
    ) -> Result {
        self.entries(operator, trial)?;
        if overrides.has(Optional::Fused) {
            self.fused(operator, trial)?;
        }
        if overrides.has_blocks() {
            self.block(operator, trial, Direction::Forward, FIRST_WIDTH)?;
            self.block(operator, trial, Direction::Transposed, FIRST_WIDTH)?;
        }
        if overrides.has(Optional::FusedBlock) {
            self.fused_block(operator, trial, FIRST_WIDTH)?;
        }
        Ok(())
    }

    fn overrides(&self, operator: &dyn LinearOperator<V>) -> Result<Overrides> {
        Overrides::of(operator, self.like)
    }
}
