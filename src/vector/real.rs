//! The two floating-point types, and conversions between them.

use std::fmt::{Debug, Display, LowerExp};
use std::ops::AddAssign;

mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
}

/// `f32` or `f64`.
pub trait Real:
    sealed::Sealed
    + num_traits::Float
    + bytemuck::Pod
    + AddAssign
    + Default
    + Debug
    + Display
    + LowerExp
    + Send
    + Sync
{
    /// The gap between 1 and the next larger number.
    const EPSILON: f64;
    /// The nearest number of this type.
    fn of(value: f64) -> Self;
    /// The same number as an `f64`.
    fn as_f64(self) -> f64;
    /// The one of two values that belongs to this type.
    #[doc(hidden)]
    fn pick<P: ByPrecision>() -> P::Of<Self>;
}

/// One value for each of the two types, whose own type may depend on that.
pub trait ByPrecision {
    type Of<T: Real>;

    fn of_f64() -> Self::Of<f64>;
    fn of_f32() -> Self::Of<f32>;
}

impl Real for f32 {
    const EPSILON: f64 = f32::EPSILON as f64;
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }
    #[inline(always)]
    fn as_f64(self) -> f64 {
        self.into()
    }
    fn pick<P: ByPrecision>() -> P::Of<Self> {
        P::of_f32()
    }
}

impl Real for f64 {
    const EPSILON: f64 = f64::EPSILON;
    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }
    #[inline(always)]
    fn as_f64(self) -> f64 {
        self
    }
    fn pick<P: ByPrecision>() -> P::Of<Self> {
        P::of_f64()
    }
}

/// A stored type whose every value is exact in `T`: `f32` in either type, `f64` in `f64`.
pub trait Widen<T: Real>: Real {
    /// The same number as a `T`.
    #[inline(always)]
    fn widen(self) -> T {
        T::of(self.as_f64())
    }
}

impl<T: Real> Widen<T> for T {}
impl Widen<f64> for f32 {}

/// A copy in another precision.
pub(crate) fn convert<S: Real, T: Real>(values: &[S]) -> Vec<T> {
    values.iter().map(|value| T::of(value.as_f64())).collect()
}

/// A unit that brings `magnitude` near 1 without rounding anything; 1 where there is none.
pub(crate) fn power_of_two_near(magnitude: f64) -> f64 {
    if magnitude > 0.0 && magnitude.is_finite() {
        magnitude.log2().round().clamp(-1000.0, 1000.0).exp2()
    } else {
        1.0
    }
}

/// Whether `value` is the `marker` of a gap, which may be NaN.
#[inline(always)]
pub(crate) fn is_marker<T: Real>(value: T, marker: T) -> bool {
    value == marker || value.is_nan() && marker.is_nan()
}
