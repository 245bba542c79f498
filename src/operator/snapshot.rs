//! Tells whether a user's operator is still the one that something was computed from.
//!
//! Such an operator may borrow a `Cell`, and so change between two calls. Any change to a matrix
//! changes its product with a random vector, so one product is kept and repeated.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{LinearOperator, Shape, product};
use crate::Result;
use crate::error::ensure;
use crate::vector::{PerEntry, Probes, Real, Space, Vector, epsilon, host_view};

/// A change counts once it is this many times what the operator varies by from run to run.
const BEYOND_JITTER: f64 = 16.0;

/// The least relative change that counts.
#[derive(Clone, Copy)]
pub(crate) enum Threshold {
    /// Any beyond the rounding that every product is allowed. A false alarm only repeats the set-up.
    Rounding,
    /// Half the digits, for where a false alarm would be a refusal.
    Evident,
}

/// An operator's product with a seeded vector.
pub(crate) struct Snapshot<T> {
    /// No other snapshot has it.
    pub id: u64,
    shape: Shape,
    input_sizes: PerEntry,
    image: Vec<T>,
}

impl<T: Real> Snapshot<T> {
    /// The `input_sizes` keep a small column from hiding behind the rounding of the others.
    pub fn new<V: Vector<Scalar = T> + ?Sized>(
        operator: &dyn LinearOperator<V>,
        input_sizes: &PerEntry,
        like: &V,
    ) -> Result<Self> {
        static SNAPSHOTS: AtomicU64 = AtomicU64::new(0);
        let largest = input_sizes
            .values()
            .iter()
            .copied()
            .fold(f64::MIN_POSITIVE, f64::max);
        let mut snapshot = Self {
            id: SNAPSHOTS.fetch_add(1, Ordering::Relaxed),
            shape: operator.shape(),
            input_sizes: input_sizes.map(|size| size / largest),
            image: Vec::new(),
        };
        snapshot.image = V::into_host(image_of(operator, &*snapshot.input(like)?)?)?;
        Ok(snapshot)
    }

    /// Collective over `space`.
    pub fn is_outdated<V: Vector<Scalar = T> + ?Sized>(
        &self,
        operator: &dyn LinearOperator<V>,
        like: &V,
        space: &Space<'_>,
        threshold: Threshold,
    ) -> Result<bool> {
        let now = operator.shape();
        let then = self.shape;
        ensure!(
            now == then,
            Shape,
            "it was {then} and is now {now}; an operator must keep its shape"
        );
        has_another_image(operator, &*self.input(like)?, &self.image, space, threshold)
    }

    fn input<V: Vector<Scalar = T> + ?Sized>(&self, like: &V) -> Result<V::Owned> {
        Probes::new().sized(like, self.shape.cols, |column| self.input_sizes.at(column))
    }
}

/// Whether `operator` no longer maps `input` to `image`. Collective over `space`.
///
/// An operator that adds up in the order in which its threads finish varies in its last bits. A
/// second product tells that from a change.
pub(crate) fn has_another_image<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    input: &V,
    image: &[V::Scalar],
    space: &Space<'_>,
    threshold: Threshold,
) -> Result<bool> {
    let now = image_of(operator, input)?;
    let now = host_view(&*now)?;
    let least = match threshold {
        Threshold::Rounding => 4.0 * epsilon::<V>(),
        Threshold::Evident => epsilon::<V>().sqrt(),
    };
    let change = gaps(&now, image, space)?;
    if change.iter().all(|&change| change <= least) {
        return Ok(false);
    }
    let jitter = gaps(&now, &host_view(&*image_of(operator, input)?)?, space)?;
    Ok(change
        .iter()
        .zip(jitter)
        .any(|(&change, jitter)| change > least.max(BEYOND_JITTER * jitter)))
}

fn image_of<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>, input: &V) -> Result<V::Owned> {
    product(operator, input).map_err(|error| error.at("on a test vector"))
}

/// The largest gap relative to its own entry, which sees rows in small units, and relative to the
/// largest entry, which the jitter of an entry that cancels cannot hide.
fn gaps<T: Real>(a: &[T], b: &[T], space: &Space<'_>) -> Result<[f64; 2]> {
    let mut relative = 0.0f64;
    let mut absolute = 0.0f64;
    for (a, b) in a.iter().zip(b).filter(|(a, b)| a != b) {
        let gap = (a.as_f64() - b.as_f64()).abs();
        relative = relative.max(gap / a.abs().max(b.abs()).as_f64());
        absolute = absolute.max(gap);
    }
    let largest = space.max_abs(a)?.max(f64::MIN_POSITIVE);
    Ok([space.max(relative)?, space.max(absolute)? / largest])
}
