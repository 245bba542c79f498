//! The observation-space form: (GCGᵀ + Σ)z = y′, and u = m + CGᵀz.
//!
//! This is kriging, and the dual form of variational assimilation (Courtier, 1997). It needs no Σ⁻¹.
//! Where Σ⁻¹ is known it is the metric: CG then iterates on Σz, which is the residual, needs no
//! product with Σ, and has an error bound.

use std::rc::Rc;

use super::interface::Decoding;
use super::operators::{Design, PenaltyOperator, Transform};
use super::start::{needs_a_solution, usable};
use super::{
    Answer, Formulation, Operators, Part, Posed, Rules, Splitting, Start, Wanted, least_squares,
};
use crate::Result;
use crate::error::fail;
use crate::gaussian::Role;
use crate::krylov::batch::Operand;
use crate::krylov::{Accuracy, Kind, Metric, Shift, Solved, System};
use crate::model::{Covariance, Data, LinearModel, covariance_of, factor_of};
use crate::operator::{
    ByProducts, LinearOperator, Product, Scaled, SharedOperator, Transpose, masked, product,
};
use crate::vector::{Pool, Vector, dot, epsilon};

pub(super) const RULES: Rules = Rules {
    name: "observation-space",
    needs: "a covariance and no flat block",
    serves: |inputs| {
        !matches!(inputs.role, None | Some(Role::Regulariser)) && !inputs.has_flat_part
    },
    is_default: |inputs| {
        matches!(inputs.role, Some(Role::Factor | Role::Covariance)) && inputs.avoids_noise_inverse
    },
    splitting: Splitting::Nothing,
    is_above_identity: true,
    is_symmetric: true,
    may_factor: false,
    may_precondition: false,
};

pub(super) struct ObservationSpace;

impl<V: Vector + ?Sized> Formulation<V> for ObservationSpace {
    fn operators<'a>(
        &self,
        model: &'a LinearModel<'a, V>,
        budget: f64,
    ) -> Result<Operators<'a, V>> {
        let design = Design {
            metric: Some(covariance_of(model)?),
            ..Design::new(Transform::Scalar(1.0), PenaltyOperator::Unit)
        };
        let mut operators = Operators::new(model, design, budget)?;
        // G and Gᵀ take a pass each, as C stands between them.
        operators.work = 2.0 * operators.work - model.prior_work();
        Ok(operators)
    }

    /// GCGᵀ, to which the metric adds Σ; or the whole sum, if Σ is known by products alone.
    fn matrix<'a>(&self, posed: Posed<'a, V>) -> Result<SharedOperator<'a, V>> {
        let data = posed.data;
        let spreading = Product::new(
            &covariance(posed)?.operator,
            Transpose::new(whitened_forward(data)?),
        )?;
        let signal = Product::new(whitened_forward(data)?, spreading)?;
        let Some(noise) = noise_alone(data)? else {
            return Ok(Rc::new(signal));
        };
        let len = data.innovation.len();
        let spares = Pool::<V>::default();
        let product = move |z: &V, sum: &mut V| {
            signal.apply(z, sum)?;
            spares.with(z, len, |addend| {
                noise.apply(z, addend).map(|()| sum.axpby(1.0, addend, 1.0))
            })
        };
        let sum = ByProducts { len, product };
        Ok(match &data.observation_weights {
            Some(kept) => Rc::new(masked(sum, kept, data.model.like)?),
            None => Rc::new(sum),
        })
    }

    fn system<'a>(
        &self,
        posed: Posed<'a, V>,
        matrix: &'a dyn LinearOperator<V>,
    ) -> Result<System<'a, V>> {
        let data = posed.data;
        let covariance = covariance(posed)?;
        if noise_alone(data)?.is_some() {
            let shift = Shift::Unknown("the sum of the noise covariance and GCGᵀ");
            let mut system = System::new(matrix, &*data.innovation, Kind::Symmetric(shift));
            system.rounding.inexact = data.model.inexact.max(covariance.inexact);
            return Ok(system);
        }
        let shift = Shift::InverseMetric(Role::Covariance.name(), covariance.stored_epsilon);
        let mut system = System::new(matrix, &*data.innovation, Kind::Symmetric(shift));
        system.right.gain = data.noise.gain;
        system.weighting = data.noise.weighting();
        system.metric = data.noise.operator().map(|precision| Metric {
            operand: Operand::alone(precision),
            name: "the noise precision",
            magnitudes: None,
            stored_epsilon: epsilon::<V>(),
        });
        system.rounding = least_squares::rounding(data)?;
        system.rounding.inexact = system.rounding.inexact.max(covariance.inexact);
        system.rounding.may_cancel = true;
        Ok(system)
    }

    fn encode(&self, posed: Posed<'_, V>, start: &Start<'_>) -> Result<Option<V::Owned>> {
        let data = posed.data;
        let earlier = match start {
            Start::Solution(earlier) => earlier,
            Start::Point(_) if data.model.prior.is_known_from_u() => return Ok(None),
            Start::Point(_) => return Err(needs_a_solution()),
        };
        let values = earlier.part(if noise_alone(data)?.is_some() {
            Part::Z
        } else {
            Part::Residual
        });
        let Some(mut values) = values.filter(|values| values.len() == data.innovation.len()) else {
            return Ok(None);
        };
        data.missing
            .iter()
            .chain(&earlier.provenance().missing)
            .for_each(|&row| values[row] = 0.0);
        values.scale(gain(data));
        usable(posed, &values)
    }

    fn decode<'a>(&self, posed: Posed<'a, V>, solved: Solved<V>, _: Wanted) -> Decoding<'a, V> {
        Box::pin(async move {
            let data = posed.data;
            let Solved {
                x: z,
                summary,
                warm,
                ..
            } = solved;
            let b = product(&Transpose::new(whitened_forward(data)?), z.primal())?;
            let w = posed.weights_of(&b)?;
            let increment = match (factor_of(data.model)?, &w) {
                (Some(factor), Some(w)) => product(&factor, &**w)?,
                _ => product(&covariance(posed)?.operator, &*b)?,
            };
            let mut residual = product(&data.forward, &*increment)?;
            residual.axpby(1.0, &data.innovation, -1.0);
            let misfit = (gain(data) * dot(&*residual, z.primal())?).max(0.0);
            let penalty = dot(&*b, &increment)?.max(0.0);
            let z = noise_alone(data)?.map(|_| z.dual);
            Ok(Answer {
                increment,
                w,
                b,
                iterated_b: None,
                z,
                residual,
                misfit,
                penalty,
                summary,
                warm,
            })
        })
    }

    /// Without Σ⁻¹, the solver's own test cannot see observations in small units. In those of the
    /// noise, what is left of the equations limits the error of w.
    fn error(&self, posed: Posed<'_, V>, answer: &Answer<V>) -> Result<Option<Accuracy>> {
        let data = posed.data;
        let (Some(noise), Some(z)) = (noise_alone(data)?, &answer.z) else {
            return Ok(None);
        };
        let mut unmet = product(&noise, &**z)?;
        unmet.axpby(1.0, &answer.residual, -1.0);
        let error = data.noise.square_of(&unmet)?.sqrt() + data.whitened_rounding()?;
        let in_products = data.model.inexact.max(covariance(posed)?.inexact) + 4.0 * epsilon::<V>();
        let relative = if error == 0.0 {
            0.0
        } else {
            error / answer.penalty.sqrt() + in_products
        };
        Ok(Some(Accuracy::Estimate { relative }))
    }
}

fn covariance<'a, V: Vector + ?Sized>(posed: Posed<'a, V>) -> Result<&'a Covariance<'a, V>> {
    let Some(covariance) = &posed.operators.covariance else {
        fail!(Unsupported, "this prior has no covariance")
    };
    Ok(covariance)
}

/// Σ, if products with it are all that is known.
fn noise_alone<'a, V: Vector + ?Sized>(
    data: &Data<'a, V>,
) -> Result<Option<Scaled<&'a dyn LinearOperator<V>, V>>> {
    let noise = &data.model.noise;
    noise
        .covariance_alone()
        .map(|&covariance| Scaled::new(noise.scale.powi(2), covariance))
        .transpose()
}

/// The factor on the data that takes the noise's unit out of Σ⁻¹, if that is used.
fn gain<V: Vector + ?Sized>(data: &Data<'_, V>) -> f64 {
    if data.model.noise.covariance_alone().is_some() {
        1.0
    } else {
        data.noise.gain
    }
}

fn whitened_forward<'a, V: Vector + ?Sized>(
    data: &'a Data<'a, V>,
) -> Result<Scaled<&'a dyn LinearOperator<V>, V>> {
    Scaled::new(gain(data), &data.forward as &dyn LinearOperator<V>)
}
