//! The updated members, as departures from the answer.

use faer::{Mat, Scale};

use super::model::Model;
use crate::Result;
use crate::direct::failed;
use crate::error::{ensure, ensure_len, fail};
use crate::gaussian::{Borrowed, Prior, Variates};
use crate::operator::LinearOperator;
use crate::operator::matrices::{block_product, upload_columns};
use crate::problem::Form;
use crate::vector::{Real, Vector};

/// √(r − 1)·A·`transform`, column by column.
fn anomalies<T: Real>(factor: &dyn LinearOperator<[T]>, transform: Mat<f64>) -> Result<Vec<Vec<T>>> {
    let spread = (factor.shape().cols as f64 - 1.0).sqrt();
    block_product(factor, &upload_columns::<[T]>((transform * Scale(spread)).as_ref(), &[])?)
}

fn subtract_mean<T: Real>(vectors: &mut [Vec<T>]) {
    let mut mean = vec![T::zero(); vectors.first().map_or(0, Vec::len)];
    vectors.iter().for_each(|vector| mean.axpby(1.0 / vectors.len() as f64, vector, 1.0));
    vectors.iter_mut().for_each(|vector| vector.axpby(-1.0, &mean, 1.0));
}

impl<T: Real> Model<'_, T> {
    /// With H = LLᵀ and L = USVᵀ, the transform is H^(−½) = U·S⁻¹·Uᵀ.
    pub fn transformed_anomalies(&self) -> Result<Vec<Vec<T>>> {
        let prior = &self.problem.prior;
        let Some(factor) = prior.operator().filter(|_| prior.layout.members) else {
            fail!(
                Unsupported,
                "the square-root transform needs a plain ensemble as the prior; use `perturbed_ensemble`"
            );
        };
        let weights = self.weights()?;
        let (_, gram) = self.factored(Form::WeightSpace, &weights)?;
        let svd = gram.lower.0.svd().map_err(|error| failed("singular value decomposition", error))?;
        let order = factor.shape().cols;
        anomalies(*factor, Mat::from_fn(order, order, |i, j| svd.U()[(i, j)] / svd.S()[j]) * svd.U().transpose())
    }

    pub fn perturbed_anomalies(&self, ensemble: &Prior<Borrowed<'_, [T]>, T>, seed: u64) -> Result<Vec<Vec<T>>> {
        ensure!(
            !self.is_improper(),
            Unsupported,
            "members cannot be updated under a flat prior, a flat block or a regulariser"
        );
        let Some(factor) = ensemble.operator() else { fail!(Unsupported, "this prior has no members") };
        if let ([own], [given]) = (&self.problem.prior.layout.inflations[..], &ensemble.layout.inflations[..]) {
            ensure!(
                (own - given).abs() <= 1e-12 * own,
                InvalidInput,
                "the members are inflated by {given}, but by {own} in the problem's prior; give the same prior that was localised"
            );
        }
        let (count, sampler, mut variates) = (factor.shape().cols, self.sampler()?, Variates::normal(seed));
        ensure_len("a member", factor.shape().rows, self.shape().cols, "columns of `forward`")?;
        let (before, noise) =
            (anomalies(*factor, Mat::identity(count, count))?, sampler.noise.draw(count, &mut variates)?);
        let mut after: Vec<_> =
            sampler.analyse(before, noise, &mut variates)?.into_iter().map(|draw| draw.error).collect();
        subtract_mean(&mut after);
        Ok(after)
    }
}
