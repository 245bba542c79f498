//! The updated members, as increments from the answer.

use faer::{Mat, Scale};

use super::gain::singular;
use super::model::Model;
use super::sampler::Sampler;
use super::weight_side::{Purpose, Weights};
use crate::Result;
use crate::direct::failed;
use crate::error::{ensure, ensure_len, fail};
use crate::gaussian::{Borrowed, Prior, Variates};
use crate::operator::LinearOperator;
use crate::operator::matrices::{block_product, upload_columns};
use crate::vector::{Real, Vector, fits_in_memory};

/// √(r − 1)·`matrix`, for its r columns.
fn as_anomalies<T: Real>(matrix: Mat<f64>) -> Result<Vec<Vec<T>>> {
    let spread = (matrix.ncols() as f64 - 1.0).sqrt();
    upload_columns::<[T]>((matrix * Scale(spread)).as_ref(), &[])
}

fn subtract_mean<T: Real>(vectors: &mut [Vec<T>]) {
    let mut mean = vec![T::zero(); vectors.first().map_or(0, Vec::len)];
    vectors
        .iter()
        .for_each(|vector| mean.axpby(1.0 / vectors.len() as f64, vector, 1.0));
    vectors
        .iter_mut()
        .for_each(|vector| vector.axpby(-1.0, &mean, 1.0));
}

/// Fails unless a few squares of the members' number fit in memory, beside the new members.
fn ensure_room<T: Real>(model: &Model<'_, T>, factor: &dyn LinearOperator<[T]>) -> Result {
    let cells = factor.shape().rows as f64;
    let count = factor.shape().cols as f64;
    ensure!(
        model.problem.spaces.everywhere(fits_in_memory(
            count * (64.0 * count + cells * size_of::<T>() as f64)
        ))?,
        Unsupported,
        "updating {count} members of {cells} cells does not fit in memory; use fewer members"
    );
    Ok(())
}

/// With H⁻¹ = ZZᵀ and Z = USVᵀ, the transform is H^(−½) = Z·VUᵀ. As Z is only rotated, its small
/// singular values stay as accurate as they were.
pub(super) fn transformed_anomalies<T: Real>(model: &Model<'_, T>) -> Result<Vec<Vec<T>>> {
    let prior = &model.problem.prior;
    let Some(factor) = prior.operator().filter(|_| prior.layout.members) else {
        fail!(
            Unsupported,
            "the square-root transform needs a plain ensemble as the prior; use `perturbed_ensemble`"
        );
    };
    ensure_room(model, *factor)?;
    let Some(factors) = Weights::new(model)?.factored(Purpose::Spread)? else {
        return singular(model);
    };
    let svd = factors
        .root
        .svd()
        .map_err(|error| failed("singular value decomposition", error))?;
    let rotation = svd.V() * svd.U().transpose();
    if factors.is_stiff() {
        // A·Z cancels in the cells that the data fix. Rotating first would spread that rounding over all columns.
        return as_anomalies(factors.weights.increments(factors.root.as_ref())? * rotation);
    }
    block_product(*factor, &as_anomalies(&factors.root * rotation)?)
}

pub(super) fn perturbed_anomalies<T: Real>(
    model: &Model<'_, T>,
    ensemble: &Prior<Borrowed<'_, [T]>, T>,
    seed: u64,
) -> Result<Vec<Vec<T>>> {
    ensure!(
        !model.is_improper(),
        Unsupported,
        "members cannot be updated under a flat prior, a flat block or a regulariser"
    );
    let Some(factor) = ensemble.operator() else {
        fail!(Unsupported, "this prior has no members")
    };
    if let ([own], [given]) = (
        &model.problem.prior.layout.inflations[..],
        &ensemble.layout.inflations[..],
    ) {
        ensure!(
            (own - given).abs() <= 1e-12 * own,
            InvalidInput,
            "the members are inflated by {given}, but by {own} in the problem's prior; give the same prior that was localised"
        );
    }
    ensure_len(
        "a member",
        factor.shape().rows,
        model.shape().cols,
        "columns of `forward`",
    )?;
    ensure_room(model, *factor)?;
    let count = factor.shape().cols;
    let sampler = Sampler::new(model)?;
    let mut variates = Variates::normal(seed);
    let before = block_product(*factor, &as_anomalies(Mat::identity(count, count))?)?;
    let noise = sampler.noise.draw(count, &mut variates)?;
    let mut after: Vec<_> = sampler
        .analyse(before, noise, &mut variates)?
        .into_iter()
        .map(|draw| draw.error)
        .collect();
    subtract_mean(&mut after);
    Ok(after)
}
