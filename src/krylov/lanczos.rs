//! The recurrence bound.
//!
//! Problem: bound the error of an iterate from the scalars of CG. LSQR yields the same scalars.
//! Paper: Meurant and Tichý (2013), "On computing quadrature-based bounds for the A-norm of the
//! error in conjugate gradients".
//! Method: with step lengths γₖ and gradient ratios δₖ = ‖gₖ₊₁‖²/‖gₖ‖², Gauss–Radau quadrature with a node
//! μ at or below H's spectrum gives ‖xₖ − x*‖²_H ≤ ηₖ‖gₖ‖², where
//!
//! ```text
//! η₀ = 1/μ,    ηₖ₊₁ = (ηₖ − γₖ) / (μ(ηₖ − γₖ) + δₖ).
//! ```

/// One run of the recurrence, from a fresh gradient.
#[derive(Clone, Copy)]
pub(super) struct Lanczos {
    /// ηₖ for the node 1.
    eta: f64,
    /// ηₖ for the node ½, until a Ritz value falls below that.
    eta_half: Option<f64>,
    /// The last step's terms in the next row of the tridiagonal matrix T.
    carried: f64,
    /// ‖pₖ‖²/‖gₖ‖².
    direction: f64,
    /// The sum of the newest row of T.
    pub row: f64,
    /// Gershgorin's limit on T's eigenvalues: about ‖H‖.
    pub largest: f64,
    /// The trace of T⁻¹: about ‖H⁻¹‖.
    pub inverse: f64,
}

impl Lanczos {
    pub fn new() -> Self {
        Self {
            eta: 1.0,
            eta_half: Some(2.0),
            carried: 0.0,
            direction: 1.0,
            row: 0.0,
            largest: 0.0,
            inverse: 0.0,
        }
    }

    pub fn advance(&mut self, gamma: f64, delta: f64, epsilon: f64) {
        let radau = |eta: f64, node: f64| {
            // The margin covers the cancellation in the difference. A larger η is still a bound.
            let gap = eta - gamma + 4.0 * epsilon * eta;
            (gap > 0.0).then(|| gap / (node * gap + delta))
        };
        // Rounding can push a Ritz value past the node. η = 1 is valid at any step.
        self.eta = radau(self.eta, 1.0).unwrap_or(1.0);
        self.eta_half = self.eta_half.and_then(|eta| radau(eta, 0.5));

        let beside = delta.sqrt() / gamma;
        self.row = 1.0 / gamma + self.carried + beside;
        self.largest = self.largest.max(self.row);
        self.carried = delta / gamma + beside;
        self.inverse += gamma * self.direction;
        self.direction = 1.0 + delta * self.direction;
    }

    /// The bound on the error as a multiple of ‖g‖, if H ⪰ I.
    pub fn error_per_gradient(&self) -> f64 {
        self.eta.sqrt()
    }

    /// Whether T shows that H ⪰ I is far from true.
    pub fn contradicts_unit_floor(&self) -> bool {
        self.eta_half.is_none()
    }
}
