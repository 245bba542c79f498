//! Foretells the length of a run from its first iterations.

use super::Outlook;

/// Looks back after 1, 2, 4, … iterations.
pub(super) struct Forecast {
    /// The bound and the unfound top of the spectrum at the last look.
    before: (f64, f64),
    /// The lowest top since then. Lost orthogonality brings found eigenvalues back for a step.
    unfound: f64,
}

impl Forecast {
    pub fn new(bound: f64) -> Self {
        Self { before: (bound, 0.0), unfound: f64::INFINITY }
    }

    /// `row` is the newest row sum of the Lanczos matrix. With a basis, at most `dimension` steps remain.
    pub fn after(
        &mut self,
        iterations: usize,
        row: f64,
        (bound, goal): (f64, f64),
        dimension: Option<usize>,
    ) -> Option<Outlook> {
        self.unfound = self.unfound.min(row.max(1.0));
        if !iterations.is_power_of_two() {
            return None;
        }
        let (k, unfound, distance) = (iterations as f64, self.unfound, (bound / goal).ln().max(0.0));
        let decay = (self.before.1 / unfound).log2().max(0.0);
        let rate = (self.before.0 / bound).ln().max(0.0) / (k / 2.0).max(1.0);
        (self.before, self.unfound) = ((bound, unfound), f64::INFINITY);

        // Step j gains 2/√λⱼ e-foldings, and with a basis λⱼ falls as the eigenvalues do.
        let power = 1.0 + if dimension.is_some() { decay / 2.0 } else { 0.0 };
        let by_spectrum = k * ((1.0 + distance * power * unfound.sqrt() / (2.0 * k)).powf(1.0 / power) - 1.0);
        let most = dimension.map_or(f64::INFINITY, |dimension| dimension as f64 - k);
        // The bound falls fastest at first, so its own rate promises too much. The spectrum promises
        // too little if it is clustered. Its decay rules that out, and so does a long run.
        let spread_out = if k >= 64.0 { 1.0 } else { decay.min(1.0).powi(2) };
        let trust = (k / 16.0).min(0.5) * spread_out;
        let remaining = (by_spectrum.powf(trust) * by_spectrum.min(distance / rate).powf(1.0 - trust)).min(most);
        Some(Outlook { iterations: k, remaining, allowed: f64::INFINITY, distance, unfound, decay })
    }
}
