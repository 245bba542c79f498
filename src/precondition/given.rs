//! A user's own preconditioner.

use std::rc::Rc;

use crate::Result;
use crate::error::ensure;
use crate::gaussian::BoxedOperator;
use crate::operator::{ByProducts, LinearOperator, Shape, product};
use crate::vector::{Real, Vector, convert};

/// P⁻¹, with its products in `f64`, since the options' type does not show its precision.
#[derive(Clone)]
pub(crate) struct Given<'a> {
    shape: Shape,
    product: Rc<WideProduct<'a>>,
}

type WideProduct<'a> = dyn Fn(&[f64]) -> Result<Vec<f64>> + 'a;

impl<'a> Given<'a> {
    pub fn new<S: Real>(inverse: &'a dyn LinearOperator<[S]>) -> Self {
        let product = |x: &[f64]| Ok(convert(&product(inverse, &convert::<_, S>(x)[..])?));
        Self {
            shape: inverse.shape(),
            product: Rc::new(product),
        }
    }

    pub(super) fn operator<V: Vector + ?Sized>(&self) -> Result<BoxedOperator<'_, V>> {
        ensure!(
            self.shape.rows == self.shape.cols,
            Shape,
            "the preconditioner is {}, but must be square",
            self.shape
        );
        let product = |x: &V, y: &mut V| {
            let image = (self.product)(&convert(&x.to_host()?))
                .map_err(|error| error.at("the preconditioner"))?;
            x.upload(convert(&image))
                .map(|image| y.axpby(1.0, &image, 0.0))
        };
        Ok(Box::new(ByProducts {
            len: self.shape.rows,
            product,
        }))
    }
}
