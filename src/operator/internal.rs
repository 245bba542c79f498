//! Small operators that the later layers build for any kind of vector.

use std::cell::Cell;

use super::{Call, Direction, LinearOperator, Product, Shape, Structure, products_by_call};
use crate::Result;
use crate::vector::{Communicator, Vector, convert, host_mut};

/// A symmetric operator from the library's own closure.
pub(crate) struct ByProducts<F> {
    pub len: usize,
    pub product: F,
}

impl<V: Vector + ?Sized, F: Fn(&V, &mut V) -> Result> LinearOperator<V> for ByProducts<F> {
    fn shape(&self) -> Shape {
        Shape::new(self.len, self.len)
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        (self.product)(x, y)
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        (self.product)(y, x)
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Library
    }
}

/// A diagonal matrix whose entries are stored like the vectors.
pub(crate) struct Weights<V: Vector + ?Sized>(pub V::Owned);

impl<V: Vector + ?Sized> LinearOperator<V> for Weights<V> {
    fn shape(&self) -> Shape {
        Shape::new(self.0.len(), self.0.len())
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        y.set_product(&self.0, x);
        Ok(())
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.apply(y, x)
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Library
    }
}

/// P·A·P, for the diagonal P = `mask`.
pub(crate) fn masked<V: Vector + ?Sized, A: LinearOperator<V>>(
    operator: A,
    mask: &[V::Scalar],
    like: &V,
) -> Result<impl LinearOperator<V> + use<V, A>> {
    let side = || like.upload(mask.to_vec()).map(Weights::<V>);
    Product::new(side()?, Product::new(operator, side()?)?)
}

/// An operator whose products run on the host in `f64`: `product(x, transposed)`.
pub(crate) struct OnHost<F> {
    pub shape: Shape,
    pub product: F,
}

impl<F: Fn(Vec<f64>, bool) -> Vec<f64>> OnHost<F> {
    fn run<V: Vector + ?Sized>(&self, input: &V, output: &mut V, transposed: bool) -> Result {
        let result = (self.product)(convert(&input.to_host()?), transposed);
        output.axpby(1.0, &*input.upload(convert(&result))?, 0.0);
        Ok(())
    }
}

impl<V: Vector + ?Sized, F: Fn(Vec<f64>, bool) -> Vec<f64>> LinearOperator<V> for OnHost<F> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.run(x, y, false)
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.run(y, x, true)
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Library
    }
}

/// This process's rows of an operator whose input every process holds. Its transpose adds up the
/// processes' parts.
pub(crate) struct Summed<'a, A> {
    pub local: A,
    pub group: &'a dyn Communicator,
}

impl<A> Summed<'_, A> {
    fn around<V: Vector + ?Sized>(&self, mut call: Call<'_, '_, V>) -> Result
    where
        A: LinearOperator<V>,
    {
        call.run(&self.local)?;
        call.for_outputs(|direction, output| {
            if direction == Direction::Transposed {
                self.complete(output)
            } else {
                Ok(())
            }
        })
    }

    fn complete<V: Vector + ?Sized>(&self, part: &mut V) -> Result {
        let part = host_mut(part)?;
        if size_of::<V::Scalar>() == size_of::<f64>() {
            return self.group.sum(bytemuck::cast_slice_mut(part));
        }
        let mut sums = convert(part);
        self.group
            .sum(&mut sums)
            .map(|()| part.copy_from_slice(&convert(&sums)))
    }
}

impl<V: Vector + ?Sized, A: LinearOperator<V>> LinearOperator<V> for Summed<'_, A> {
    fn shape(&self) -> Shape {
        self.local.shape()
    }

    products_by_call!(V);

    /// The local rows are no stand-in for the whole.
    fn structure(&self) -> Structure<'_, V> {
        Structure::Library
    }
}

/// An operator whose products, and those of its transpose, are counted.
pub(crate) struct Counted<'a, V: Vector + ?Sized> {
    pub operator: &'a dyn LinearOperator<V>,
    pub products: Cell<usize>,
}

impl<V: Vector + ?Sized> Counted<'_, V> {
    /// Counts products that went past it.
    pub fn add(&self, products: usize) {
        self.products.set(self.products.get() + products);
    }

    fn around(&self, mut call: Call<'_, '_, V>) -> Result {
        self.add(call.products());
        call.run(self.operator)
    }
}

impl<V: Vector + ?Sized> LinearOperator<V> for Counted<'_, V> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    products_by_call!(V);

    fn structure(&self) -> Structure<'_, V> {
        Structure::Wraps(self.operator)
    }
}
