//! The trait for storage, and what follows from its primitives.

use std::borrow::Cow;
use std::ops::DerefMut;

use super::{Real, power_of_two_near};
use crate::Result;
use crate::debug::debug_as;

/// Storage for a vector, with the few primitives that the solvers need.
///
/// The library passes only vectors of equal length to one call. Scalars are `f64` whatever the
/// entries are. The element-wise methods cannot fail: storage that works asynchronously reports
/// its faults from the next method that returns a `Result`.
#[expect(
    clippy::len_without_is_empty,
    reason = "implementors should write as little as possible"
)]
pub trait Vector: 'static {
    /// The type of an entry.
    type Scalar: Real;
    /// An allocation: `Vec<T>` for `[T]`, and usually `Box<Self>` for a sized type.
    type Owned: DerefMut<Target = Self> + Send + Sync + 'static;

    /// The number of entries that this process holds.
    fn len(&self) -> usize;
    /// Allocates `len` zeros in the same place as `self`.
    fn zeros_like(&self, len: usize) -> Result<Self::Owned>;
    /// Several dot products of this process's entries at once.
    fn dots<const N: usize>(terms: [Dot<'_, Self>; N]) -> Result<[f64; N]>;
    /// self ← a·x + b·self. With b = 0 the old entries are ignored, even NaN.
    fn axpby(&mut self, a: f64, x: &Self, b: f64);
    /// self ← a·self. With a = 0 the old entries are ignored, even NaN.
    fn scale(&mut self, a: f64);
    /// self ← x ∘ y, element by element.
    fn set_product(&mut self, x: &Self, y: &Self);
    /// The largest magnitude, or NaN if any entry is NaN.
    fn max_abs(&self) -> Result<f64>;
    /// Moves `host` to the same place as `self`.
    fn upload(&self, host: Vec<Self::Scalar>) -> Result<Self::Owned>;
    /// Copies `self` to host memory.
    fn to_host(&self) -> Result<Vec<Self::Scalar>>;
    /// Moves an allocation to host memory.
    fn into_host(owned: Self::Owned) -> Result<Vec<Self::Scalar>> {
        owned.to_host()
    }
    /// [`axpby`](Self::axpby), and then ⟨self, self⟩. Override it where one pass can do both.
    fn axpby_square(&mut self, a: f64, x: &Self, b: f64) -> Result<f64> {
        self.axpby(a, x, b);
        dot(self, self)
    }
    /// The entries, if they are in host memory. Only then are iterations saved automatically.
    fn as_host(&self) -> Option<&[Self::Scalar]> {
        None
    }
    /// The same, to write to.
    fn as_host_mut(&mut self) -> Option<&mut [Self::Scalar]> {
        None
    }
    /// The copy of a generic function that serves this storage.
    #[doc(hidden)]
    fn instance<I: Instances>() -> I::Of<Self> {
        I::any::<Self>()
    }
}

/// The instances of one generic function. See `compiled!`.
pub trait Instances {
    /// The function's type, for one kind of vector.
    type Of<V: Vector + ?Sized>;

    /// Compiled by the caller, for storage of its own.
    fn any<V: Vector + ?Sized>() -> Self::Of<V>;
    fn of_f64() -> Self::Of<[f64]>;
    fn of_f32() -> Self::Of<[f32]>;
}

fn not_on_host() -> crate::Error {
    crate::Error::new(
        crate::ErrorKind::Unsupported,
        "this needs vectors in host memory",
    )
}

pub(crate) fn host<V: Vector + ?Sized>(x: &V) -> Result<&[V::Scalar]> {
    x.as_host().ok_or_else(not_on_host)
}

/// The entries in host memory: in place if they are there, and otherwise a copy.
pub(crate) fn host_view<V: Vector + ?Sized>(x: &V) -> Result<Cow<'_, [V::Scalar]>> {
    x.as_host().map_or_else(
        || x.to_host().map(Cow::Owned),
        |entries| Ok(Cow::Borrowed(entries)),
    )
}

pub(crate) fn host_mut<V: Vector + ?Sized>(x: &mut V) -> Result<&mut [V::Scalar]> {
    x.as_host_mut().ok_or_else(not_on_host)
}

/// One term for [`Vector::dots`]: Σ xᵢ·weightsᵢ·yᵢ.
pub struct Dot<'a, V: ?Sized> {
    /// The left vector.
    pub x: &'a V,
    /// The right vector.
    pub y: &'a V,
    /// All ones if absent.
    pub weights: Option<&'a V>,
}

impl<'a, V: ?Sized> Dot<'a, V> {
    /// The plain dot product ⟨x, y⟩.
    pub fn of(x: &'a V, y: &'a V) -> Self {
        Self {
            x,
            y,
            weights: None,
        }
    }
}

/// The rounding unit ε of a vector's entries.
pub(crate) fn epsilon<V: Vector + ?Sized>() -> f64 {
    V::Scalar::EPSILON
}

/// This process's part of Σ xᵢ·weightsᵢ·yᵢ.
pub(crate) fn weighted_dot<V: Vector + ?Sized>(x: &V, y: &V, weights: Option<&V>) -> Result<f64> {
    Ok(V::dots([Dot { x, y, weights }])?[0])
}

/// This process's part of ⟨x, y⟩.
pub(crate) fn dot<V: Vector + ?Sized>(x: &V, y: &V) -> Result<f64> {
    weighted_dot(x, y, None)
}

/// A new vector a·x.
pub(crate) fn scaled<V: Vector + ?Sized>(a: f64, x: &V) -> Result<V::Owned> {
    let mut copy = x.zeros_like(x.len())?;
    copy.axpby(a, x, 0.0);
    Ok(copy)
}

/// This process's part of ‖x‖, also where the squares would overflow or vanish.
pub(crate) fn norm<V: Vector + ?Sized>(x: &V) -> Result<f64> {
    let square = dot(x, x)?;
    if (1e-280..1e280).contains(&square) {
        return Ok(square.sqrt());
    }
    let unit = power_of_two_near(x.max_abs()?);
    let x = scaled(1.0 / unit, x)?;
    Ok(unit * dot(&*x, &*x)?.sqrt())
}

/// The [`norm`] of host numbers, which cannot fail.
pub(crate) fn length(x: &[f64]) -> f64 {
    norm(x).unwrap_or(f64::NAN)
}

debug_as!([V: ?Sized] Dot<'_, V>, |_|);
