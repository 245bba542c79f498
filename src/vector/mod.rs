//! Where numbers are stored ([`Vector`]) and how they are split over processes ([`Space`]).
//!
//! Slices of `f32` and `f64` are vectors already. Only a new kind of storage, such as device
//! memory, needs this module.

mod compiled;
mod headroom;
mod host;
mod memory;
pub(crate) mod parallel;
mod per_entry;
mod pool;
mod probes;
mod real;
mod space;

use std::borrow::Cow;
use std::ops::DerefMut;

use crate::Result;
use crate::debug::debug_as;
use crate::error::fail;

pub(crate) use compiled::{Instances, compiled};
pub(crate) use host::{ensure_finite, first_not_finite, sum_lanes, update_together};
#[cfg_attr(not(feature = "io"), allow(unused_imports))]
pub(crate) use memory::available_bytes;
pub(crate) use memory::{HUGE_PAGE, affordable, default_budget, filled, fits_in_memory, prefetch, zeroed};
pub use per_entry::PerEntry;
pub(crate) use pool::Pool;
pub(crate) use probes::Probes;
pub use real::{Real, Widen};
pub(crate) use real::{convert, is_marker, power_of_two_near};
pub use space::{Communicator, Space};

/// Storage for a vector, with the few primitives that the solvers need.
///
/// The library passes only vectors of equal length to one call. Scalars are `f64` whatever the
/// entries are. The element-wise methods cannot fail: storage that works asynchronously reports
/// its faults from the next method that returns a `Result`.
#[expect(clippy::len_without_is_empty, reason = "implementors should write as little as possible")]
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

fn not_on_host() -> crate::Error {
    crate::Error::new(crate::ErrorKind::Unsupported, "this needs vectors in host memory")
}

pub(crate) fn host<V: Vector + ?Sized>(x: &V) -> Result<&[V::Scalar]> {
    x.as_host().ok_or_else(not_on_host)
}

/// The entries in host memory: in place if they are there, and otherwise a copy.
pub(crate) fn host_view<V: Vector + ?Sized>(x: &V) -> Result<Cow<'_, [V::Scalar]>> {
    x.as_host().map_or_else(|| x.to_host().map(Cow::Owned), |entries| Ok(Cow::Borrowed(entries)))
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
        Self { x, y, weights: None }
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

/// Refuses a NaN or an infinity that `method` returned.
pub(crate) fn ensure_finite_output<V: Vector + ?Sized>(method: &str, output: &V) -> Result {
    if !output.max_abs()?.is_finite() {
        ensure_finite(&format!("the output of `{method}`"), &output.to_host()?)?;
        fail!(NotFinite, "the output of `{method}` is not finite");
    }
    Ok(())
}

debug_as!([V: ?Sized] Dot<'_, V>, |_|);
