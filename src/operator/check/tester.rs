//! Products on seeded vectors, as every test takes them.

use crate::Result;
use crate::error::ensure;
use crate::operator::{Direction, LinearOperator, Shape};
use crate::vector::{Probes, Real, Space, Vector, ensure_finite_output, epsilon, filled, norm};

/// The mismatch that rounding explains. An error far below the default tolerance of a solve cannot
/// harm it, and the sums in a large operator's products lose some digits.
pub(crate) fn rounding_mismatch<V: Vector + ?Sized>(shape: Shape) -> f64 {
    let sums = 4.0 * (shape.rows.max(shape.cols) as f64).sqrt();
    (epsilon::<V>() * sums.max(100.0)).max(1e-11)
}

/// Runs the tests on vectors that are stored like `like`.
pub(crate) struct Tester<'a, V: ?Sized> {
    pub(super) like: &'a V,
    pub(super) probes: Probes,
    /// Where the operator maps one split vector to another, what completes the sums.
    pub(super) space: Space<'a>,
}

impl<'a, V: Vector + ?Sized> Tester<'a, V> {
    pub(crate) fn new(like: &'a V) -> Self {
        Self {
            like,
            probes: Probes::new(),
            space: Space::whole(0),
        }
    }

    /// For an operator between vectors that are split like `space`. The tests become collective.
    pub(crate) fn over(self, space: Space<'a>) -> Self {
        Self {
            probes: Probes::from_offset(space.held().start),
            space,
            ..self
        }
    }

    pub(super) fn length(&self, x: &V) -> Result<f64> {
        self.space.length(norm(x)?)
    }

    pub(super) fn probe(&mut self, len: usize) -> Result<V::Owned> {
        self.probes.next(self.like, len)
    }

    /// An output that shows which entries a method leaves alone.
    pub(super) fn unset(&self, len: usize) -> Result<V::Owned> {
        self.like.upload(filled(len, || V::Scalar::of(f64::NAN))?)
    }

    pub(super) fn product(
        &self,
        operator: &dyn LinearOperator<V>,
        direction: Direction,
        input: &V,
    ) -> Result<V::Owned> {
        let method = direction.method();
        let len = direction.shape(operator).rows;
        let onto = |mut output: V::Owned| {
            let result = match direction {
                Direction::Forward => operator.apply(input, &mut output),
                Direction::Transposed => operator.apply_transpose(input, &mut output),
            };
            result.map_err(on_a_test_vector(method)).map(|()| output)
        };
        let output = onto(self.unset(len)?)?;
        let Err(error) = ensure_finite_output(method, &*output) else {
            return Ok(output);
        };
        if self.space.is_shared() {
            // The other processes would not join in a second call.
            return Err(error.at("on a test vector, whose output must be overwritten"));
        }
        let depends_on_old_output = onto(self.like.zeros_like(len)?)?.max_abs()?.is_finite()
            && !onto(self.unset(len)?)?.max_abs()?.is_finite();
        ensure!(
            !depends_on_old_output,
            WrongTranspose,
            "`{method}` adds to its output or leaves entries unset. It must overwrite them all: fill it with zeros first"
        );
        Err(error.at("on a test vector"))
    }
}

pub(super) fn on_a_test_vector(method: &str) -> impl Fn(crate::Error) -> crate::Error {
    move |error| error.at(format!("`{method}` on a test vector"))
}
