//! Units in which a semidefinite operator has rows of about equal length, from its products alone.
//!
//! A residual's norm cannot see variables in small units. This is Ruiz's iteration, with the rows'
//! lengths estimated on random vectors (Bradley and Murray, 2011).

use crate::Result;
use crate::operator::{LinearOperator, diagonal_of};
use crate::vector::{Probes, Real, Vector, convert, norm, power_of_two_near};

const PROBES: usize = 4;
/// Each round halves the logarithm of the spread.
const MOST_ROUNDS: usize = 8;
/// Rows whose lengths differ by less than this are left as they are. Chance alone explains much of it.
const HARMLESS_SPREAD: f64 = 1e4;

/// The diagonal of an S for which S·`operator`·S is balanced. `None` if the operator is so already.
pub(crate) fn equilibrate<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    like: &V,
) -> Result<Option<Vec<f64>>> {
    let inverse_root = |length: f64| power_of_two_near(1.0 / length.sqrt());
    if let Some(diagonal) = diagonal_of(operator) {
        return Ok((spread(&diagonal) > HARMLESS_SPREAD)
            .then(|| diagonal.into_iter().map(inverse_root).collect()));
    }
    let order = operator.shape().rows;
    let mut scales = vec![1.0; order];
    let mut probes = Probes::new();
    let mut image = like.zeros_like(order)?;
    for round in 0..MOST_ROUNDS {
        let mut lengths = vec![0.0f64; order];
        for _ in 0..PROBES {
            let probe: Vec<f64> = probes
                .host::<f64>(order)
                .iter()
                .zip(&scales)
                .map(|(probe, scale)| probe * scale)
                .collect();
            operator.apply(&*like.upload(convert(&probe))?, &mut image)?;
            for ((length, entry), scale) in lengths.iter_mut().zip(image.to_host()?).zip(&scales) {
                *length = length.hypot(scale * entry.as_f64());
            }
        }
        if round == 0 && spread(&lengths) <= HARMLESS_SPREAD {
            return Ok(None);
        }
        scales
            .iter_mut()
            .zip(lengths)
            .for_each(|(scale, length)| *scale *= inverse_root(length));
    }
    Ok(Some(scales))
}

/// About the roots of the diagonal of a semidefinite `operator`, and zero for its empty rows.
pub(crate) fn diagonal_roots<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    like: &V,
) -> Result<Vec<f64>> {
    let order = operator.shape().rows;
    let mut image = like.zeros_like(order)?;
    operator.apply(&*Probes::new().next(like, order)?, &mut image)?;
    let typical = power_of_two_near((norm(&*image)? / (order as f64).sqrt()).sqrt());
    let scales = equilibrate(operator, like)?;
    let root = |i: usize| scales.as_ref().map_or(typical, |scales| 1.0 / scales[i]);
    Ok(image
        .to_host()?
        .iter()
        .enumerate()
        .map(|(i, entry)| if entry.as_f64() == 0.0 { 0.0 } else { root(i) })
        .collect())
}

/// The largest of `lengths` over the smallest that is not zero.
fn spread(lengths: &[f64]) -> f64 {
    let positive = || lengths.iter().copied().filter(|&length| length > 0.0);
    positive().fold(0.0, f64::max) / positive().fold(f64::INFINITY, f64::min)
}
