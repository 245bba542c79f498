//! A Cholesky factor P of H, with what it takes to turn a gradient into an error bound.
//!
//! If ‖I − P⁻¹H‖_H ≤ η < 1, then the error e = H⁻¹g of an iterate with gradient g obeys
//!
//! ```text
//! ‖e‖_H ≤ ‖g‖_{P⁻¹}/(1 − η),      ‖e − P⁻¹g‖_H ≤ η·‖e‖_H.
//! ```
//!
//! So in any other norm, e is Newton's step P⁻¹g and a remainder that the norm of P⁻¹ limits.

use faer::{Mat, MatMut};

use super::objective::{Objective, RightHandSide};
use crate::Result;
use crate::direct::inverse_norms;
use crate::direct::wide;
use crate::vector::{Probes, Vector, length};

/// The largest η of a factor that is used.
const WORST: f64 = 0.25;
/// An η that is below this by a worst-case analysis need not be measured.
const SURELY_SMALL: f64 = 1e-3;
/// A measured η is multiplied by this, as a few steps of the power method can fall short.
const MEASURED_SAFETY: f64 = 4.0;
/// Rounding is taken to be this many times the root mean square of its samples.
const ROUNDING_SAFETY: f64 = 12.0;

/// X ← P⁻¹·X.
pub(super) type Solve = Box<dyn Fn(MatMut<'_, f64>) + Send + Sync>;

/// A factor as it comes from the factorisation.
pub(super) struct Uncertified {
    pub solve: Solve,
    /// The roots D of the diagonal of P.
    pub lengths: Vec<f64>,
    /// A limit on the norm of D⁻¹·P·D⁻¹.
    pub norm: f64,
    /// The rounding unit of that matrix. `None` for a factor that is more accurate than the matrix.
    pub rounding: Option<f64>,
}

pub(super) struct Certified {
    solve: Solve,
    lengths: Vec<f64>,
    norm: f64,
    /// η.
    pub error: f64,
    /// The largest size, in each norm, of a vector with ‖x‖_P = 1.
    reach: Norms,
}

/// A vector's size in each of the norms that matter.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Norms {
    /// In posterior standard deviations.
    pub energy: f64,
    /// In the user's units.
    pub plain: f64,
    /// In units that give each column of the problem the length 1.
    pub scaled: f64,
}

impl Norms {
    /// self + `factor`·`other`.
    pub fn plus(self, factor: f64, other: Self) -> Self {
        let sum = |own: f64, other: f64| {
            if factor == 0.0 {
                own
            } else {
                own + factor * other
            }
        };
        Self {
            energy: sum(self.energy, other.energy),
            plain: sum(self.plain, other.plain),
            scaled: sum(self.scaled, other.scaled),
        }
    }
}

impl Certified {
    /// The factor with the η that its rounding suggests, unless that is too large.
    pub fn assumed(factor: Uncertified) -> Option<Self> {
        let Uncertified {
            solve,
            lengths,
            norm,
            rounding,
        } = factor;
        // The squares of shorter columns have lost digits to underflow.
        if !lengths
            .iter()
            .all(|length| (1e-140..1e150).contains(length))
        {
            return None;
        }
        let [scaled, plain] = inverse_norms(&solve, [&lengths, &vec![1.0; lengths.len()]]);
        // Steps are rounded to `f64`, however exact the factor is.
        let error =
            f64::EPSILON * norm.sqrt() * scaled + rounding.unwrap_or(0.0) * norm * scaled * scaled;
        (error <= WORST).then_some(Self {
            solve,
            lengths,
            norm,
            error,
            reach: Norms {
                energy: 1.0,
                plain,
                scaled,
            },
        })
    }

    /// The same for a factor of the objective's H, whose η is measured where it could be large.
    pub fn new<V: Vector + ?Sized>(
        factor: Uncertified,
        objective: &Objective<'_, V>,
    ) -> Result<Option<Self>> {
        let is_analysed = factor.rounding.is_some();
        let Some(mut factor) = Self::assumed(factor) else {
            return Ok(None);
        };
        // Each entry of H is a sum over the observations, whose roundings may all go one way.
        let worst_case = factor.error * objective.forward.shape().rows.max(1) as f64 / 16.0;
        factor.error = factor
            .error
            .max(if is_analysed && worst_case <= SURELY_SMALL {
                worst_case
            } else {
                MEASURED_SAFETY * factor.contraction(objective)?
            });
        Ok((factor.error <= WORST).then_some(factor))
    }

    /// What is left of an error after a Newton step, starting along the weakest directions.
    fn contraction<V: Vector + ?Sized>(&self, objective: &Objective<'_, V>) -> Result<f64> {
        let no_data =
            RightHandSide::exact(wide::widened(&vec![0.0; objective.forward.shape().rows]));
        let probe: Vec<f64> = Probes::new().host(self.lengths.len());
        let first = self.step(&self.scaled(&probe)).0;
        let mut error = wide::widened(&first);
        let mut before = f64::INFINITY;
        let mut worst = 0.0f64;
        for round in 0..3 {
            let measured = objective.measure(&no_data, &error, 0)?;
            let energy = (measured.misfit + measured.penalty).sqrt();
            wide::add(
                &mut error,
                1.0,
                &wide::widened(&self.step(&measured.gradient.rounded()).0),
            );
            // A null vector has no energy, but a step leaves all of its length.
            let left = match round {
                0 => {
                    self.norms(&wide::rounded(&error), 0.0).scaled / self.norms(&first, 0.0).scaled
                }
                _ if energy == 0.0 => break,
                _ => energy / before,
            };
            worst = if left.is_nan() {
                f64::INFINITY
            } else {
                worst.max(left)
            };
            before = energy;
        }
        Ok(if first.is_empty() { 0.0 } else { worst })
    }

    /// Newton's step P⁻¹g, and its size.
    pub fn step(&self, gradient: &[f64]) -> (Vec<f64>, Norms) {
        let mut step = gradient.to_vec();
        (self.solve)(MatMut::from_column_major_slice_mut(
            &mut step,
            gradient.len(),
            1,
        ));
        let norms = self.norms_of_step(&step, gradient);
        (step, norms)
    }

    fn norms_of_step(&self, step: &[f64], gradient: &[f64]) -> Norms {
        let terms = step.iter().zip(gradient);
        let square: f64 = terms.map(|(step, gradient)| step * gradient).sum();
        self.norms(step, square.abs().sqrt())
    }

    /// The step that a gradient's rounding could hide, from samples of that rounding.
    pub fn hidden_step(&self, samples: &Mat<f64>) -> Norms {
        let mut steps = samples.clone();
        (self.solve)(steps.as_mut());
        let steps: Vec<Norms> = (0..samples.ncols())
            .map(|k| self.norms_of_step(steps.col_as_slice(k), samples.col_as_slice(k)))
            .collect();
        let typical = |norm: fn(&Norms) -> f64| {
            ROUNDING_SAFETY * length(&steps.iter().map(norm).collect::<Vec<_>>())
                / (steps.len() as f64).sqrt()
        };
        Norms {
            energy: typical(|step| step.energy),
            plain: typical(|step| step.plain),
            scaled: typical(|step| step.scaled),
        }
    }

    /// A limit on the error, from the size of Newton's `step` and an error of unknown direction.
    pub fn bound(&self, step: Norms, undirected: f64) -> Norms {
        let remainder = (self.error * step.energy + undirected) / (1.0 - self.error);
        step.plus(remainder, self.reach)
    }

    pub fn norms(&self, x: &[f64], energy: f64) -> Norms {
        Norms {
            energy,
            plain: length(x),
            scaled: length(&self.scaled(x)),
        }
    }

    /// A limit on ‖δ‖_P for any δ whose entries are at most those of `x`.
    pub fn gross_energy(&self, x: &[f64]) -> f64 {
        self.norm.sqrt() * length(&self.scaled(x))
    }

    fn scaled(&self, x: &[f64]) -> Vec<f64> {
        x.iter()
            .zip(&self.lengths)
            .map(|(x, length)| x * length)
            .collect()
    }
}
