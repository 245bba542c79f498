//! Whether the data determine all that an improper prior leaves free. The answer does not depend on units.

use super::conjugate::{Conjugate, Trust};
use super::gain::small_weights;
use super::model::{Model, undetermined};
use super::observed::Observed;
use super::square::Square;
use super::weight_side::{MOST_NOISE, Purpose};
use crate::Result;
use crate::gaussian::{Role, Spread, Variates};
use crate::krylov::{Options, System, Tolerance, lsqr};
use crate::operator::matrices::{block_product, times_matrix};
use crate::operator::product;
use crate::operator::{Diagonal, Product, Selection, Shape, Transpose};
use crate::vector::{Probes, Real, Vector, norm};

/// The random vectors that measure the lengths of columns.
const PROBES: usize = 4;

/// The posterior covariance times each of `vs`.
pub(super) fn covariance_times<T: Real>(model: &Model<'_, T>, vs: &[&[T]]) -> Result<Vec<Vec<T>>> {
    ensure_determined(model)?;
    model
        .problem
        .increments(vs, true, &model.options(), &|_| false)
}

/// Fails unless the data determine all that the prior leaves free. Only a success is remembered.
pub(super) fn ensure_determined<T: Real>(model: &Model<'_, T>) -> Result {
    if !model.is_improper() || model.is_determined.get() {
        return Ok(());
    }
    model.ensure_whole("the spread under a flat prior or a regulariser")?;
    let flat = model.flat_cells();
    let is_determined = if !flat.is_empty() && model.limits.allow_exact(flat.len()) {
        sees_each(model, &flat)?
    } else {
        // A factor is the surer test, and one solve the cheaper.
        let by_solve =
            (!model.limits.prefer_factor(model.shape().cols)).then(|| recovers_probe(model));
        match by_solve {
            Some(Ok(true)) => true,
            _ => match small_weights(model)? {
                Some(weights) => weights.factored(Purpose::Spread)?.is_some(),
                None => by_solve.unwrap_or_else(|| recovers_probe(model))?,
            },
        }
    };
    model.is_determined.set(is_determined);
    if is_determined {
        Ok(())
    } else {
        undetermined()
    }
}

/// Whether the columns of these `cells` are independent.
fn sees_each<T: Real>(model: &Model<'_, T>, cells: &[usize]) -> Result<bool> {
    let observed = Observed::new(model)?;
    let picking = Selection::<T>::new(cells.to_vec(), model.shape().cols)?;
    let square = Square {
        shape: Shape::new(observed.count(), cells.len()),
        half: Box::new(|x| {
            observed.forward(times_matrix::<[T]>(&Transpose::new(&picking), x, &[])?.as_ref())
        }),
        middle: Box::new(|y| observed.weighted(y)),
        back: Box::new(|y| times_matrix::<[T]>(&picking, observed.back(y)?.as_ref(), &[])),
        width: observed.width(),
        stores_image: false,
    };
    let trust = Trust {
        rounding: T::EPSILON,
        most_noise: MOST_NOISE[1],
    };
    Ok(Conjugate::new::<T>(trust, |basis| square.on(basis).map(Some))?.is_some())
}

/// Whether a solve recovers a random u that the prior says nothing about.
fn recovers_probe<T: Real>(model: &Model<'_, T>) -> Result<bool> {
    let cells = model.shape().cols;
    let mut free: Vec<T> = Probes::new().host(cells);
    let size = norm(&free[..])?;
    let mut variates = Variates::normal(0);
    let mut squares =
        square_sums(&model.adjoint_residuals(&model.noise_drawer()?.draw(PROBES, &mut variates)?)?);
    let regulariser = match &model.problem.prior.spread {
        Spread::Operator(Role::Regulariser, l) => Some(**l),
        _ => None,
    };
    if let Some(l) = regulariser {
        let of_l = square_sums(&block_product::<[T]>(
            &Transpose::new(l),
            &variates.vectors(PROBES, l.shape().rows)?,
        )?);
        squares
            .iter_mut()
            .zip(of_l)
            .filter(|(_, of_l)| *of_l > 0.0)
            .for_each(|(square, of_l)| *square = of_l);
    }
    let units = Diagonal::new(units_of::<T>(&squares))?;
    match regulariser {
        Some(l) => {
            let l = Product::new(l, &units)?;
            let penalised = lsqr(
                System::minimum_norm(&l, &product(&l, &free[..])?[..]),
                Options::new(),
            )?
            .x;
            free.axpby(-1.0, &penalised, 1.0);
        }
        None => free = model.without(false, free),
    }
    let truth = product(&units, &free[..])?;
    let recovered = model
        .gain(&[product(model.problem.forward, &truth[..])?])?
        .concat();
    let mut missed: Vec<T> = recovered
        .iter()
        .zip(units_of::<T>(&squares))
        .map(|(&entry, unit)| entry / unit)
        .collect();
    missed.axpby(-1.0, &free, 1.0);
    if regulariser.is_none() {
        missed = model.without(false, missed);
    }
    // The probe's entries are at least ½, so one undetermined cell shows among any number.
    Ok(
        norm(&missed[..])? <= 10.0 * Tolerance::relative(None, T::EPSILON) * size
            && missed.max_abs()? <= 0.25,
    )
}

fn square_sums<T: Real>(vectors: &[Vec<T>]) -> Vec<f64> {
    (0..vectors[0].len())
        .map(|i| {
            vectors
                .iter()
                .map(|vector| vector[i].as_f64().powi(2))
                .sum()
        })
        .collect()
}

/// Units in which columns with about these squared lengths are alike. Those that are near the typical length
/// share one, as scatter in the units would slow the solves.
fn units_of<T: Real>(squares: &[f64]) -> Vec<T> {
    let logs = || {
        squares
            .iter()
            .filter(|square| square.is_normal())
            .map(|square| square.log2() / 2.0)
    };
    let typical = logs().sum::<f64>() / logs().count() as f64;
    let unit = |square: &f64| {
        let excess = square.log2() / 2.0 - typical;
        if excess.is_finite() && excess.abs() > 4.0 {
            (-excess.round()).exp2()
        } else {
            1.0
        }
    };
    squares.iter().map(|square| T::of(unit(square))).collect()
}
