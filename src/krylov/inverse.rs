//! The inverse of a definite operator, by an inner solve, for where nothing else serves.

use super::{Kind, Options, Shift, System, cg};
use crate::operator::{LinearOperator, Origin, Shape};
use crate::vector::Vector;
use crate::{Error, ErrorKind, Result};

/// H⁻¹. Each product is a CG solve to a backward error of rounding.
pub(crate) struct Inverse<H> {
    pub operator: H,
    pub name: &'static str,
}

/// The relative error to allow for in a product with an [`Inverse`], as a multiple of ε.
pub(crate) const INNER_SOLVE_ERROR: f64 = 1e3;

impl<V: Vector + ?Sized, H: LinearOperator<V>> LinearOperator<V> for Inverse<H> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.shape().ensure_fits(x, y)?;
        let system = System::new(&self.operator, x, Kind::Symmetric(Shift::Unknown(self.name)));
        match cg(system, Options::new().tolerance(1e-10)) {
            Ok(outcome) => {
                y.axpby(1.0, &outcome.x, 0.0);
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::NotConverged => Err(Error::new(
                ErrorKind::NotPositive,
                format!(
                    "{} is singular to rounding: an inner solve with it failed. Give its inverse or a factor",
                    self.name
                ),
            )),
            Err(error) => Err(error.at("an inner solve")),
        }
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.apply(y, x)
    }

    fn origin(&self) -> Origin<'_, V> {
        Origin::Library
    }
}
