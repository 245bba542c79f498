//! A pair of test vectors with their images, and how far two routes to such an image may differ.
//!
//! The input x has the units of the columns, and y the inverse units of the rows. So y∘Gx and
//! x∘Gᵀy have no units, and every error is measured in their norms.

use num_traits::Float;

use super::{Direction, Tester, rounding_mismatch};
use crate::Result;
use crate::error::ensure;
use crate::operator::LinearOperator;
use crate::vector::{PerEntry, Real, Vector, dot, host_view, scaled};

/// A gap is put down to rounding up to this multiple of the rounding that was measured.
const MARGIN: f64 = 16.0;
/// One measurement of a short vector's rounding can be zero by luck.
const MEASUREMENTS: usize = 3;

pub(super) struct Trial<V: Vector + ?Sized> {
    pub x: V::Owned,
    pub y: V::Owned,
    /// G·x.
    pub forth: V::Owned,
    /// Gᵀ·y, or C·y for a symmetric operator.
    pub back: V::Owned,
    /// The product that made `back`.
    pub way_back: Direction,
    /// What the random entries of x were multiplied by.
    pub input_sizes: PerEntry,
    /// ⟨Gx, y⟩ and ⟨x, Gᵀy⟩.
    pub sides: [f64; 2],
    /// The typical size of either side.
    pub size: f64,
    /// The share of `size` that rounding explains in any operator.
    pub tolerance: f64,
}

impl<V: Vector + ?Sized> Trial<V> {
    pub fn gap(&self) -> f64 {
        (self.sides[0] - self.sides[1]).abs()
    }

    pub fn mismatch(&self) -> f64 {
        if self.gap() == 0.0 {
            0.0
        } else {
            self.gap() / self.size
        }
    }

    pub fn is_within_rounding(&self) -> bool {
        self.mismatch() <= self.tolerance
    }

    pub fn product(&self, direction: Direction) -> Product<'_, V> {
        match direction {
            Direction::Forward => Product {
                direction,
                input: &self.x,
                image: &self.forth,
                weights: &self.y,
            },
            Direction::Transposed => Product {
                direction: self.way_back,
                input: &self.y,
                image: &self.back,
                weights: &self.x,
            },
        }
    }
}

/// A plain product, which other routes are held against.
pub(super) struct Product<'a, V: ?Sized> {
    pub direction: Direction,
    pub input: &'a V,
    pub image: &'a V,
    /// They take the units out of the image.
    pub weights: &'a V,
}

/// How another route to a product came out.
pub(super) struct Comparison {
    pub mismatch: f64,
    pub agrees: bool,
}

impl<V: Vector + ?Sized> Tester<'_, V> {
    /// Completes a trial from the inputs [x, y] and their images.
    pub(super) fn trial(
        &self,
        operator: &dyn LinearOperator<V>,
        [x, y]: [V::Owned; 2],
        [forth, back]: [V::Owned; 2],
    ) -> Result<Trial<V>> {
        Ok(Trial {
            sides: self.space.sum([dot(&*forth, &y)?, dot(&*x, &back)?])?,
            size: self
                .weighted_length(&forth, &y)?
                .max(self.weighted_length(&back, &x)?),
            tolerance: rounding_mismatch::<V>(operator.shape()),
            way_back: Direction::Transposed,
            input_sizes: PerEntry::All(1.0),
            x,
            y,
            forth,
            back,
        })
    }

    /// A trial whose inputs have entries near 1.
    pub(super) fn plain_trial(&mut self, operator: &dyn LinearOperator<V>) -> Result<Trial<V>> {
        let x = self.probe(operator.shape().cols)?;
        let y = self.probe(operator.shape().rows)?;
        let forth = self.product(operator, Direction::Forward, &x)?;
        let back = self.product(operator, Direction::Transposed, &y)?;
        let size = self.length(&forth)?.max(self.length(&back)?);
        Ok(Trial {
            size,
            ..self.trial(operator, [x, y], [forth, back])?
        })
    }

    /// The same with zeros for Gᵀy, for a test that must not call the transpose.
    pub(super) fn forward_trial(&mut self, operator: &dyn LinearOperator<V>) -> Result<Trial<V>> {
        let x = self.probe(operator.shape().cols)?;
        let y = self.probe(operator.shape().rows)?;
        let forth = self.product(operator, Direction::Forward, &x)?;
        let back = self.like.zeros_like(x.len())?;
        self.trial(operator, [x, y], [forth, back])
    }

    /// ‖`values`∘`weights`‖, in `f64` and without squares that overflow or vanish.
    pub(super) fn weighted_length(&self, values: &V, weights: &V) -> Result<f64> {
        let values = host_view(values)?;
        let weights = host_view(weights)?;
        let terms = || {
            values
                .iter()
                .zip(weights.iter())
                .map(|(value, weight)| value.as_f64() * weight.as_f64())
        };
        let square: f64 = terms().map(|term| term * term).sum();
        let is_safe = square.is_nan() || (1e-280..1e280).contains(&square);
        self.space.length(if is_safe {
            square.sqrt()
        } else {
            terms().fold(0.0, f64::hypot)
        })
    }

    /// Holds `found` against the image of a plain `product`, to a relative `tolerance` or to the operator's rounding.
    pub(super) fn compare(
        &mut self,
        operator: &dyn LinearOperator<V>,
        product: &Product<'_, V>,
        mut found: V::Owned,
        tolerance: f64,
    ) -> Result<Comparison> {
        let size = self.weighted_length(product.image, product.weights)?;
        found.axpby(-1.0, product.image, 1.0);
        let gap = self.weighted_length(&found, product.weights)?;
        let agrees = gap <= tolerance * size
            || gap.is_finite() && gap <= self.rounding(operator, product, size)?;
        Ok(Comparison {
            mismatch: if gap == 0.0 { 0.0 } else { gap / size },
            agrees,
        })
    }

    /// The largest weighted error of a `product` that the operator's own rounding explains.
    ///
    /// An FFT, or a difference of two large terms, spreads the rounding of its largest entries over
    /// the smallest. In harsh units that looks like a fault. But a wrong linear method is still
    /// linear, and rounding is not: so measure how far the product is from additive. The vector
    /// that is added has an image of this weighted `size`, and shows where small entries are absorbed.
    pub(super) fn rounding(
        &mut self,
        operator: &dyn LinearOperator<V>,
        product: &Product<'_, V>,
        size: f64,
    ) -> Result<f64> {
        let Product {
            direction,
            input,
            image,
            weights,
        } = *product;
        let of_zero = self.product(operator, direction, &*self.like.zeros_like(input.len())?)?;
        ensure!(
            self.weighted_length(&of_zero, weights)?
                <= rounding_mismatch::<V>(operator.shape()) * size,
            NotLinear,
            "not linear: `{}` does not map zero to zero. Subtract a constant term from the data",
            direction.method()
        );
        let largest = self.space.max_abs(input)?;
        let underflow = V::Scalar::min_positive_value().as_f64() * self.length(weights)?;
        let mut worst = underflow;
        for count in 0..MEASUREMENTS {
            let other = self.probe(input.len())?;
            let mut defect = self.product(operator, direction, &other)?;
            let other_share = (size / self.weighted_length(&defect, weights)?).min(largest);
            let own_share = 0.7 + 0.1 * count as f64;
            let mut sum = scaled(own_share, input)?;
            sum.axpby(other_share, &other, 1.0);
            defect.axpby(own_share, image, other_share);
            defect.axpby(-1.0, &*self.product(operator, direction, &sum)?, 1.0);
            worst = worst.max(self.weighted_length(&defect, weights)?);
        }
        Ok(MARGIN * worst)
    }
}
