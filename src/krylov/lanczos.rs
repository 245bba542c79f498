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

#[cfg(test)]
mod tests {
    use super::Lanczos;

    /// CG on diag(`spectrum`)·x = 1. Shows each step's recurrence, ‖g‖ and true error ‖x − x*‖_H.
    fn follow(spectrum: &[f64], steps: usize, mut show: impl FnMut(&Lanczos, f64, f64)) {
        let square = |x: &[f64]| x.iter().map(|x| x * x).sum::<f64>();
        let mut lanczos = Lanczos::new();
        let mut gradient = vec![1.0; spectrum.len()];
        let mut direction = gradient.clone();
        for _ in 0..steps {
            let before = square(&gradient);
            let curvature: f64 = direction.iter().zip(spectrum).map(|(p, h)| p * h * p).sum();
            let gamma = before / curvature;
            for ((g, p), h) in gradient.iter_mut().zip(&direction).zip(spectrum) {
                *g -= gamma * h * p;
            }
            let delta = square(&gradient) / before;
            for (p, g) in direction.iter_mut().zip(&gradient) {
                *p = g + delta * *p;
            }
            lanczos.advance(gamma, delta, f64::EPSILON);
            let energy: f64 = gradient.iter().zip(spectrum).map(|(g, h)| g * g / h).sum();
            show(&lanczos, square(&gradient).sqrt(), energy.sqrt());
        }
    }

    #[test]
    fn the_bound_lies_between_the_error_and_the_gradient() {
        for growth in [1.01f64, 1.2, 1.6] {
            let spectrum: Vec<f64> = (0..40).map(|k| growth.powi(k)).collect();
            follow(&spectrum, 30, |lanczos, gradient, error| {
                let bound = lanczos.error_per_gradient() * gradient;
                assert!(error <= bound && bound < gradient, "growth {growth}");
                assert!(!lanczos.contradicts_unit_floor());
            });
        }
    }

    #[test]
    fn the_bound_is_exact_once_the_node_is_the_only_eigenvalue_left() {
        // Gauss–Radau with k free nodes is exact for k + 1 points, if one of them is the fixed node.
        let mut ratio = 0.0;
        follow(&[1.0, 3.0, 10.0, 50.0], 3, |lanczos, gradient, error| {
            ratio = lanczos.error_per_gradient() * gradient / error;
        });
        assert!((ratio - 1.0).abs() < 1e-10, "{ratio}");
    }

    #[test]
    fn a_whole_run_shows_the_trace_of_the_inverse_and_a_spectrum_below_the_node() {
        let mut last = Lanczos::new();
        follow(&[0.125, 2.0, 8.0], 3, |lanczos, _, _| last = *lanczos);
        assert!((last.inverse - 8.625).abs() < 1e-10);
        assert!((8.0..=16.0).contains(&last.largest));
        assert!(last.contradicts_unit_floor());
    }
}
