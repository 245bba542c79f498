//! A convergence forecast: how many iterations a run has left, from its first ones.
//!
//! CG gains about 2/√κ e-foldings a step, where κ is the condition number on the part of the
//! spectrum that it has not found yet (van der Sluis and van der Vorst, 1986). The rows of the
//! Lanczos matrix show the top of that part, and how fast it falls.

/// What a run without a preconditioner has shown so far. It is the same on every process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Forecast {
    pub iterations: f64,
    /// The iterations that it is likely still to take.
    pub remaining: f64,
    /// The iterations that the user's budgets leave.
    pub allowed: f64,
    /// The e-foldings by which the error has still to fall.
    pub distance: f64,
    /// About the top of the part of H's spectrum that has not been found yet.
    pub unfound: f64,
    /// The p of eigenvalues that fall like k⁻ᵖ.
    pub decay: f64,
}

/// Looks back after 1, 2, 4, … iterations.
pub(super) struct Forecaster {
    /// The bound and the unfound top of the spectrum at the last look.
    before: (f64, f64),
    /// The lowest top since then. Lost orthogonality brings found eigenvalues back for a step.
    unfound: f64,
}

impl Forecaster {
    pub fn new(bound: f64) -> Self {
        Self {
            before: (bound, 0.0),
            unfound: f64::INFINITY,
        }
    }

    /// `row` is the newest row sum of the Lanczos matrix. With a basis, at most `dimension` steps remain.
    pub fn after(
        &mut self,
        iterations: usize,
        row: f64,
        bound: f64,
        goal: f64,
        dimension: Option<usize>,
    ) -> Option<Forecast> {
        self.unfound = self.unfound.min(row.max(1.0));
        if !iterations.is_power_of_two() {
            return None;
        }
        let k = iterations as f64;
        let unfound = self.unfound;
        let distance = (bound / goal).ln().max(0.0);
        let decay = (self.before.1 / unfound).log2().max(0.0);
        let rate = (self.before.0 / bound).ln().max(0.0) / (k / 2.0).max(1.0);
        self.before = (bound, unfound);
        self.unfound = f64::INFINITY;

        // Step j gains 2/√λⱼ e-foldings, and with a basis λⱼ falls as the eigenvalues do.
        let power = 1.0
            + if dimension.is_some() {
                decay / 2.0
            } else {
                0.0
            };
        let by_spectrum =
            k * ((1.0 + distance * power * unfound.sqrt() / (2.0 * k)).powf(1.0 / power) - 1.0);
        let most = dimension.map_or(f64::INFINITY, |dimension| dimension as f64 - k);
        // The bound falls fastest at first, so its own rate promises too much. The spectrum promises
        // too little if it is clustered. Its decay rules that out, and so does a long run.
        let spread_out = if k >= 64.0 {
            1.0
        } else {
            decay.min(1.0).powi(2)
        };
        let trust = (k / 16.0).min(0.5) * spread_out;
        let remaining = (by_spectrum.powf(trust)
            * by_spectrum.min(distance / rate).powf(1.0 - trust))
        .min(most);
        Some(Forecast {
            iterations: k,
            remaining,
            allowed: f64::INFINITY,
            distance,
            unfound,
            decay,
        })
    }
}
