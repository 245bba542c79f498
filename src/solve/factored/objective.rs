//! The objective ‖y′ − GAx‖²_Σ + penalty(x) and its gradient, measured as exactly as the operators allow.

use super::tracked::{Arithmetic, Tracked};
use crate::Result;
use crate::direct::wide::{self, Wide};
use crate::krylov::{Penalty, Weighting};
use crate::operator::LinearOperator;
use crate::precondition::Hessian;
use crate::vector::{Probes, Real, Vector, epsilon, host};

/// The right-hand side of one solve.
pub(super) struct RightHandSide {
    /// y′.
    pub innovation: Vec<Wide>,
    /// About the rounding error of each entry of y′. Empty if it is exact.
    pub rounding: Vec<f64>,
    /// Added to the right-hand side of the normal equations.
    pub rhs: Option<Vec<f64>>,
}

impl RightHandSide {
    pub fn exact(innovation: Vec<Wide>) -> Self {
        Self {
            innovation,
            rounding: Vec::new(),
            rhs: None,
        }
    }
}

pub(super) struct Objective<'a, V: Vector + ?Sized> {
    pub hessian: Hessian<'a, V>,
    /// G, with its products counted.
    pub forward: &'a dyn LinearOperator<V>,
    /// Σ⁻¹ is gain² times the Hessian's weighting.
    pub gain: f64,
    pub is_wide: bool,
    pub inexact: f64,
    /// The relative error of the entries of a factor A that the library has computed.
    pub factor_rounding: Option<f64>,
}

pub(super) struct Measured {
    /// The downhill gradient AᵀGᵀΣ⁻¹r − Qx + the right-hand side, where Q is the penalty's matrix.
    pub gradient: Tracked,
    /// u − m.
    pub increment: Vec<f64>,
    /// r = y′ − G(u − m).
    pub residual: Vec<f64>,
    /// b = GᵀΣ⁻¹r.
    pub adjoint: Vec<Wide>,
    pub misfit: f64,
    pub penalty: f64,
}

impl<'a, V: Vector + ?Sized> Objective<'a, V> {
    pub fn arithmetic(&self) -> Arithmetic<'a, V> {
        Arithmetic {
            like: self.hessian.like,
            is_wide: self.is_wide,
            inexact: self.inexact,
            probes: Probes::new(),
        }
    }

    /// The objective at `x`, with this many `samples` of the gradient's rounding error.
    pub fn measure(&self, data: &RightHandSide, x: &[Wide], samples: usize) -> Result<Measured> {
        let mut arithmetic = self.arithmetic();
        let x = Tracked::exact(x.to_vec(), samples);
        let increment = self.through_factor(&mut arithmetic, &x, false)?;
        let mut innovation = Tracked::exact(data.innovation.clone(), samples);
        innovation.blur(&mut arithmetic.probes, |i, _| {
            data.rounding.get(i).copied().unwrap_or(0.0)
        });
        let residual = innovation.minus(&arithmetic.product(self.forward, &increment, false)?);

        let (weighted, misfit) = self.weigh(&mut arithmetic, &residual)?;
        let adjoint = arithmetic.product(self.forward, &weighted, true)?;
        let (of_penalty, penalty) = self.penalise(&mut arithmetic, &x)?;
        let mut gradient = self
            .through_factor(&mut arithmetic, &adjoint, true)?
            .minus(&of_penalty);
        if let Some(rhs) = &data.rhs {
            wide::add(&mut gradient.values, 1.0, &wide::widened(rhs));
        }
        Ok(Measured {
            gradient,
            increment: increment.rounded(),
            residual: residual.rounded(),
            adjoint: adjoint.values,
            misfit,
            penalty,
        })
    }

    /// ‖G·`increment`‖_Σ.
    pub fn observed_length(&self, increment: &[f64]) -> Result<f64> {
        let mut arithmetic = self.arithmetic();
        let image = arithmetic.product(
            self.forward,
            &Tracked::exact(wide::widened(increment), 0),
            false,
        )?;
        Ok(self.weigh(&mut arithmetic, &image)?.1.sqrt())
    }

    /// A·x, or Aᵀ·x.
    pub fn through_factor(
        &self,
        arithmetic: &mut Arithmetic<'_, V>,
        x: &Tracked,
        transposed: bool,
    ) -> Result<Tracked> {
        let operators = self.hessian.operators;
        match (operators.stds, &operators.factor) {
            (Some(stds), _) => Ok(x.clone().times(|j| stds.at(j).as_f64())),
            (None, Some(factor)) => arithmetic.rounded_product(
                factor,
                self.factor_rounding.unwrap_or(0.0),
                x,
                transposed,
            ),
            (None, None) => Ok(x.clone().times(|_| operators.scalar)),
        }
    }

    /// Σ⁻¹r and ‖r‖²_Σ.
    fn weigh(
        &self,
        arithmetic: &mut Arithmetic<'_, V>,
        residual: &Tracked,
    ) -> Result<(Tracked, f64)> {
        let residual = residual.clone().times(|_| self.gain);
        let weighted = match self.hessian.weighting {
            Weighting::Diagonal(None) => residual.clone(),
            Weighting::Diagonal(Some(weights)) => {
                let weights = host(weights)?;
                residual.clone().times(|i| weights[i].as_f64())
            }
            Weighting::Full(precision, _) => arithmetic.product(precision, &residual, false)?,
        };
        let square = residual.dot(&weighted).max(0.0);
        // The weights are rounded reciprocals of the variances.
        Ok((
            weighted
                .blurred(&mut arithmetic.probes, epsilon::<V>())
                .times(|_| self.gain),
            square,
        ))
    }

    /// Qx and ⟨x, Qx⟩.
    fn penalise(&self, arithmetic: &mut Arithmetic<'_, V>, x: &Tracked) -> Result<(Tracked, f64)> {
        let of_penalty = match self.hessian.operators.penalty() {
            Penalty::None => x.clone().times(|_| 0.0),
            Penalty::Unit => x.clone(),
            Penalty::Masked(mask) => {
                let mask = host(mask)?;
                x.clone().times(|j| mask[j].as_f64())
            }
            Penalty::Precision(q) => arithmetic.product(q, x, false)?,
            Penalty::Regulariser(l) => {
                let roughness = arithmetic.product(l, x, false)?;
                return Ok((
                    arithmetic.product(l, &roughness, true)?,
                    roughness.dot(&roughness),
                ));
            }
        };
        let square = x.dot(&of_penalty).max(0.0);
        Ok((of_penalty, square))
    }
}
