//! The Lanczos matrix T of a run, which gives functions of the operator on the run's first vector.

/// T = QᵀHQ, where the first column of Q is g/‖g‖.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tridiagonal {
    /// ‖g‖.
    pub length: f64,
    pub diagonal: Vec<f64>,
    /// Entry k joins rows k and k + 1. The last one lies outside T.
    pub beside: Vec<f64>,
    carried: f64,
}

impl Tridiagonal {
    /// Adds the row of a CG step with length γ and gradient ratio δ.
    pub(super) fn push_step(&mut self, gamma: f64, delta: f64) {
        self.diagonal.push(1.0 / gamma + self.carried);
        self.beside.push(delta.sqrt() / gamma);
        self.carried = delta / gamma;
    }

    /// The largest diagonal entry, which is near ‖T‖.
    pub fn size(&self) -> f64 {
        self.diagonal
            .iter()
            .fold(0.0, |most, &entry| entry.max(most))
    }

    /// (`shift`·I + `share`·T)⁻¹·e₁.
    pub fn resolvent(&self, shift: f64, share: f64) -> Vec<f64> {
        let mut x: Vec<f64> = self.pivots(shift, share).map(f64::recip).collect();
        x.reverse();
        (1..x.len()).for_each(|k| x[k] *= -share * self.beside[k - 1] * x[k - 1]);
        x
    }

    /// Whether `shift`·I + T is positive definite.
    pub fn is_definite(&self, shift: f64) -> bool {
        self.pivots(shift, 1.0).all(|pivot| pivot > 0.0)
    }

    /// The length of CG's residual for (`shift`·I + H)·x = g.
    pub fn residual(&self, shift: f64) -> f64 {
        let last = self
            .resolvent(shift, 1.0)
            .last()
            .zip(self.beside.last())
            .map(|(x, beside)| x * beside);
        self.length * last.unwrap_or(1.0).abs()
    }

    /// ⟨g, (`shift`·I + `share`·H)⁻¹·g⟩, by Gauss quadrature.
    pub fn quadrature(&self, shift: f64, share: f64) -> f64 {
        self.pivots(shift, share)
            .last()
            .map_or(0.0, |pivot| self.length * (self.length / pivot))
    }

    /// The pivots of an elimination from the last row up.
    fn pivots(&self, shift: f64, share: f64) -> impl Iterator<Item = f64> {
        self.diagonal.iter().zip(&self.beside).rev().scan(
            f64::INFINITY,
            move |below, (diagonal, beside)| {
                *below = shift + share * diagonal - (share * beside).powi(2) / *below;
                Some(*below)
            },
        )
    }
}
