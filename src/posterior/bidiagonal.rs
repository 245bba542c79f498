//! Quadratic forms of functions of BBᵀ, from the Golub–Kahan bidiagonal of B that starts at a vector y.
//!
//! The Krylov space does not depend on the scale s of the prior, so one bidiagonal serves every scale. Each
//! form is a continued fraction whose terms are all positive, so nothing cancels however large s is.

use crate::krylov::roots::integral;

/// B·vₖ = αₖuₖ + βₖ₊₁uₖ₊₁, where y = β₁u₁.
#[derive(Default)]
pub(super) struct Bidiagonal {
    /// β₁² = ‖y‖².
    pub square: f64,
    /// (αₖ, βₖ₊₁) for each step.
    pub steps: Vec<(f64, f64)>,
    /// Whether the Krylov space is exhausted.
    pub is_complete: bool,
}

/// For the best fit to y within the Krylov space.
pub(super) struct Forms {
    /// yᵀ(I + s²BBᵀ)⁻¹y, or more.
    pub chi_square: f64,
    /// ‖y‖² − χ².
    pub explained: f64,
    /// ‖(I + s²BBᵀ)⁻¹y‖².
    pub misfit: f64,
}

impl Bidiagonal {
    /// About ‖B‖.
    pub fn size(&self) -> f64 {
        self.steps
            .iter()
            .fold(0.0, |most, &(alpha, beta)| alpha.max(beta).max(most))
    }

    /// The ratio of signal to noise in y's direction, and the misfit over the square of the residual's first entry.
    /// `tail` stands for the steps that were not taken: 0 gives the Gauss–Radau rule, and ∞ the Gauss rule.
    fn eliminate(&self, scale: f64, tail: f64) -> (f64, f64) {
        self.steps
            .iter()
            .rev()
            .fold((tail, 1.0), |(ratio, misfit), &(alpha, beta)| {
                let alpha = scale * alpha;
                let beta = scale * beta;
                let pivot = 1.0 + beta * beta / (1.0 + ratio);
                let carried = alpha * beta / (pivot * (1.0 + ratio));
                (alpha * alpha / pivot, 1.0 + carried * carried * misfit)
            })
    }

    pub fn at(&self, scale: f64) -> Forms {
        let (ratio, misfit) = self.eliminate(scale, 0.0);
        let chi_square = self.square / (1.0 + ratio);
        Forms {
            chi_square,
            explained: chi_square * ratio,
            misfit: chi_square * (misfit / (1.0 + ratio)),
        }
    }

    /// How far χ² can still fall with more steps.
    pub fn gap(&self, scale: f64) -> f64 {
        if self.is_complete {
            return 0.0;
        }
        let [least, most] = [0.0, f64::INFINITY].map(|tail| self.eliminate(scale, tail).0);
        if most.is_finite() {
            self.square / (1.0 + least) * ((most - least) / (1.0 + most))
        } else {
            f64::INFINITY
        }
    }

    /// yᵀ·ln(I + s²BBᵀ)·y, whose derivative by ln s² is what is explained.
    pub fn log_form(&self, scale: f64) -> f64 {
        integral((scale * self.size()).powi(2), |share, _| {
            self.at(scale * share.sqrt()).explained / share
        })
    }
}
