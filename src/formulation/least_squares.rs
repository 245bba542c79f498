//! What the least-squares forms share: minimise ‖y′ − G·T·x‖²_Σ + penalty(x), where u − m = T·x.

use super::{Answer, Posed, Wanted};
use crate::Result;
use crate::krylov::batch::Operand;
use crate::krylov::{Kind, Matrix, Rounding, Solved, System};
use crate::model::Data;
use crate::operator::LinearOperator;
use crate::vector::Vector;

/// The system on the `matrix` G·T. Collective.
pub(super) fn system<'a, V: Vector + ?Sized>(
    posed: Posed<'a, V>,
    matrix: &'a dyn LinearOperator<V>,
) -> Result<System<'a, V>> {
    let Posed {
        operators, data, ..
    } = posed;
    let Data { model, noise, .. } = data;
    let rows = &model.spaces.observations;
    let mut system = System::new(
        matrix,
        &*data.innovation,
        Kind::LeastSquares(operators.penalty()),
    )
    .split(rows.clone(), operators.space.clone());
    system.matrix = Matrix {
        operand: Operand {
            operator: matrix,
            queue: posed.queue(&operators.queues.matrix),
            tally: Some(&data.forward.products),
        },
        factor: noise.gain * operators.scalar,
        name: "`forward`",
    };
    system.right.gain = noise.gain;
    system.weighting = noise.weighting();
    system.rounding = rounding(data)?;
    Ok(system)
}

/// The errors of the operators, of Σ⁻¹ and of y′, at their worst over all processes.
pub(super) fn rounding<V: Vector + ?Sized>(data: &Data<'_, V>) -> Result<Rounding> {
    let rows = &data.model.spaces.observations;
    let mut weighting = data.noise.rounding;
    weighting.in_data = data.whitened_rounding()?;
    weighting.per_misfit = rows.max(weighting.per_misfit)?;
    weighting.per_data = rows.max(weighting.per_data)?;
    Ok(Rounding {
        inexact: rows.max(data.model.inexact.max(data.noise.inexact))?,
        weighting,
        may_cancel: data.model.prior.operator().is_some(),
    })
}

/// All of the answer that does not depend on what x stands for, and x itself (x̂, under a metric).
pub(super) async fn decode<V: Vector + ?Sized>(
    posed: Posed<'_, V>,
    solved: Solved<V>,
    wanted: Wanted,
) -> Result<(Answer<V>, V::Owned)> {
    let Solved {
        x,
        summary,
        misfit,
        penalty,
        residual,
        adjoint_residual,
        warm,
        ..
    } = solved;
    let scalar = posed.operators.scalar;
    let increment = posed.increment_at(x.primal()).await?;
    // Where B is a plain multiple of G, the solver's last measurement has made b already.
    let is_multiple =
        posed.operators.factor.is_none() && (posed.data.noise.gain * scalar).log2().abs() < 24.0;
    let b = match (wanted, adjoint_residual.filter(|_| is_multiple)) {
        (Wanted::Increment, _) => residual.zeros_like(0)?,
        (Wanted::Everything, Some((unit, mut b))) => {
            b.scale(unit / scalar);
            b
        }
        (Wanted::Everything, None) => posed.adjoint_residual(&residual).await?,
    };
    let answer = Answer {
        increment,
        w: None,
        b,
        iterated_b: None,
        z: None,
        residual,
        misfit,
        penalty,
        summary,
        warm,
    };
    Ok((answer, x.dual))
}
