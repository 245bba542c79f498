//! The inverse of a definite operator, by an inner solve, for where nothing else serves.

use std::sync::OnceLock;

use super::{Kind, Options, Shift, System, cg, equilibrate};
use crate::operator::{LinearOperator, Shape, Structure, masked};
use crate::vector::{Vector, convert};
use crate::{Error, ErrorKind, Result};

/// H⁻¹. Each product is a CG solve to a backward error of rounding.
pub(crate) struct Inverse<H> {
    operator: H,
    name: &'static str,
    /// The units to solve in, once they are known. Poor ones would only cost iterations and digits.
    scales: OnceLock<Option<Vec<f64>>>,
}

impl<H> Inverse<H> {
    pub fn new(operator: H, name: &'static str) -> Self {
        Self {
            operator,
            name,
            scales: OnceLock::new(),
        }
    }

    fn solve<V: Vector + ?Sized>(&self, x: &V, y: &mut V) -> Result
    where
        H: LinearOperator<V>,
    {
        let scales = match self.scales.get() {
            Some(scales) => scales,
            None => {
                equilibrate(&self.operator, x).map(|scales| self.scales.get_or_init(|| scales))?
            }
        };
        let solve = |operator: &dyn LinearOperator<V>, x: &V| {
            cg(
                System::new(operator, x, Kind::Symmetric(Shift::Unknown(self.name))),
                Options::new(),
            )
        };
        let Some(scales) = scales else {
            return solve(&self.operator, x).map(|outcome| y.axpby(1.0, &outcome.x, 0.0));
        };
        let scales = convert(scales);
        let balanced = masked(&self.operator, &scales, x)?;
        let scales = x.upload(scales)?;
        y.set_product(&scales, x);
        solve(&balanced, y).map(|outcome| y.set_product(&scales, &outcome.x))
    }
}

/// The relative error to allow for in a product with an [`Inverse`], as a multiple of ε.
pub(crate) const INNER_SOLVE_ERROR: f64 = 1e3;

impl<V: Vector + ?Sized, H: LinearOperator<V>> LinearOperator<V> for Inverse<H> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.shape().ensure_fits(x, y)?;
        match self.solve(x, y) {
            Ok(()) => Ok(()),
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

    fn structure(&self) -> Structure<'_, V> {
        Structure::Library
    }
}
