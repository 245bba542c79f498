//! What follows from the forward operator and the prior together.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Result;
use crate::gaussian::Layout;
use crate::matrix::Dense;
use crate::operator::{LinearOperator, Terms, Threshold, has_another_image, product, work_of};
use crate::vector::{Probes, Real, Space, Vector};

pub(crate) struct Pairing<T: Real> {
    /// Tells this pairing's solutions from those of others.
    pub id: u64,
    /// G·m, unless m is zero.
    pub predicted: Option<Vec<T>>,
    /// About the rounding error of each of its entries, with random signs.
    pub predicted_rounding: Option<Vec<T>>,
    /// The observations that depend on masked cells.
    pub masked_rows: Vec<usize>,
    /// A sparse G by rows, and G·A, once a solve with a dense A has made them.
    pub terms: OnceLock<Terms<T>>,
    pub product: OnceLock<Option<Dense<'static, T>>>,
}

impl<T: Real> Pairing<T> {
    pub fn new<V: Vector<Scalar = T> + ?Sized>(
        forward: &dyn LinearOperator<V>,
        layout: &Layout<T>,
        like: &V,
        state: &Space<'_>,
    ) -> Result<Self> {
        static PAIRINGS: AtomicU64 = AtomicU64::new(0);
        let cols = forward.shape().cols;
        let predict = |u: Vec<T>| V::into_host(product(forward, &*like.upload(u)?)?);
        let has_mean = layout.mean.values().iter().any(|mean| !mean.is_zero());
        let predicted = (state.max(has_mean.into())? > 0.0)
            .then(|| predict(layout.plain_mean(cols)))
            .transpose()?;
        let rounding = |predicted: &Vec<T>| {
            product_rounding(forward, &layout.plain_mean(cols), predicted, like, state)
        };
        let predicted_rounding = predicted.as_ref().map(rounding).transpose()?;
        let mut masked_rows = Vec::new();
        if state.max(layout.masked.len() as f64)? > 0.0 {
            let mut probe = vec![T::zero(); cols];
            layout
                .masked
                .iter()
                .zip(Probes::new().host(layout.masked.len()))
                .for_each(|(&(cell, _), value)| probe[cell] = value);
            masked_rows.extend(
                predict(probe)?
                    .iter()
                    .enumerate()
                    .filter(|(_, y)| !y.is_zero())
                    .map(|(row, _)| row),
            );
        }
        Ok(Self {
            id: PAIRINGS.fetch_add(1, Ordering::Relaxed),
            predicted,
            predicted_rounding,
            masked_rows,
            terms: OnceLock::new(),
            product: OnceLock::new(),
        })
    }

    /// Whether G·m has changed. Collective over `space`.
    pub fn is_outdated<V: Vector<Scalar = T> + ?Sized>(
        &self,
        forward: &dyn LinearOperator<V>,
        layout: &Layout<T>,
        like: &V,
        space: &Space<'_>,
        threshold: Threshold,
    ) -> Result<bool> {
        let Some(predicted) = &self.predicted else {
            return Ok(false);
        };
        has_another_image(
            forward,
            &*like.upload(layout.plain_mean(forward.shape().cols))?,
            predicted,
            space,
            threshold,
        )
    }
}

/// About the rounding error of each entry of `image` = G·`x`, with random signs. Collective.
///
/// It goes with the size of the terms in each sum, which a product with random signs shows even
/// where they cancel. In a large product, one such probe averages over enough rows.
fn product_rounding<T: Real, V: Vector<Scalar = T> + ?Sized>(
    forward: &dyn LinearOperator<V>,
    x: &[T],
    image: &[T],
    like: &V,
    state: &Space<'_>,
) -> Result<Vec<T>> {
    let terms = work_of(forward) / image.len().max(1) as f64;
    let mut sizes: Vec<f64> = image
        .iter()
        .map(|sum| (terms.sqrt() / 8.0 + 0.5) * sum.as_f64().abs())
        .collect();
    let mut probes = Probes::from_offset(state.held().start);
    for _ in 0..if state.min(image.len() as f64)? < 100.0 {
        3
    } else {
        1
    } {
        let mut probe: Vec<T> = probes.host(x.len());
        probe
            .iter_mut()
            .zip(x)
            .for_each(|(probe, &x)| *probe = *probe * x);
        let signed = V::into_host(product(forward, &*like.upload(probe)?)?)?;
        sizes
            .iter_mut()
            .zip(signed)
            .for_each(|(size, signed)| *size = size.max(2.0 * signed.as_f64().abs()));
    }
    let signs: Vec<f64> = probes.host(sizes.len());
    Ok(sizes
        .iter()
        .zip(signs)
        .map(|(size, sign)| T::of(T::EPSILON * size.copysign(sign)))
        .collect())
}
