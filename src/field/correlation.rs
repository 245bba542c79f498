//! Correlation as a function of distance.

use std::sync::Arc;

use crate::Result;
use crate::debug::debug_as;
use crate::error::ensure;
use crate::vector::PerEntry;

/// Below this, a correlation is lost in the rounding of any sum with 1.
const NEGLIGIBLE: f64 = 1e-19;

/// A correlation ρ(r), where r is the distance in units of a length.
///
/// The length is one number, or one for each axis: r² = Σ (Δxₖ/lengthₖ)².
///
/// ```
/// use weightspace::field::Correlation;
///
/// let along_rows = Correlation::exponential([1.0, 10.0])?;
/// assert_eq!(along_rows.at(1.0), f64::exp(-1.0));
/// assert_eq!(Correlation::gaspari_cohn(300.0)?.at(2.0), 0.0);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone)]
pub struct Correlation {
    function: Arc<dyn Fn(f64) -> f64 + Send + Sync>,
    pub(super) length: PerEntry,
    /// The r from which ρ is zero, if there is one.
    pub(super) support: Option<f64>,
    /// The r from which ρ is zero to rounding.
    pub(super) reach: f64,
}

impl Correlation {
    /// e⁻ʳ: continuous and rough.
    pub fn exponential(length: impl Into<PerEntry>) -> Result<Self> {
        Self::falling(length.into(), |r| (-r).exp())
    }

    /// e^(−r²/2): very smooth, and singular to rounding on a fine grid.
    pub fn gaussian(length: impl Into<PerEntry>) -> Result<Self> {
        Self::falling(length.into(), |r| (-r * r / 2.0).exp())
    }

    /// Matérn's 2¹⁻ᵛ/Γ(ν)·sᵛ·Kᵥ(s) with s = √(2ν)·r, for a `smoothness` ν from 0.05 to 100.
    /// It is the exponential at ν = ½, and tends to the Gaussian.
    pub fn matern(smoothness: f64, length: impl Into<PerEntry>) -> Result<Self> {
        ensure!(
            (0.05..=100.0).contains(&smoothness),
            InvalidInput,
            "the smoothness is {smoothness}; it must be from 0.05 to 100"
        );
        let per_r = (2.0 * smoothness).sqrt();
        let mixture = gaussian_mixture(smoothness);
        Self::falling(length.into(), move |r| match (smoothness, per_r * r) {
            (_, 0.0) => 1.0,
            (0.5, s) => (-s).exp(),
            (1.5, s) => (1.0 + s) * (-s).exp(),
            (2.5, s) => (1.0 + s + s * s / 3.0) * (-s).exp(),
            (_, s) => mixture
                .iter()
                .take_while(|term| term.1 * s * s < 50.0)
                .map(|(weight, rate)| weight * (-rate * s * s).exp())
                .sum(),
        })
    }

    /// Gaspari and Cohn's piecewise quintic (1999), which is zero from twice its `half_width`.
    pub fn gaspari_cohn(half_width: impl Into<PerEntry>) -> Result<Self> {
        let quintic = |r: f64| match r {
            ..=1.0 => 1.0 + r * r * (-5.0 / 3.0 + r * (5.0 / 8.0 + r * (0.5 - r / 4.0))),
            _ => (2.0 - r).powi(4) * (r * r + 2.0 * r - 0.5) / (12.0 * r),
        };
        Self::custom(half_width, quintic)?.zero_from(2.0)
    }

    /// Your own function of r. It must be positive semidefinite in the dimensions that it is used in.
    pub fn custom(
        length: impl Into<PerEntry>,
        function: impl Fn(f64) -> f64 + Send + Sync + 'static,
    ) -> Result<Self> {
        let length = length.into();
        length.ensure_each(
            "the correlation length",
            |length| length > 0.0,
            "it must be positive",
        )?;
        Ok(Self {
            function: Arc::new(function),
            length,
            support: None,
            reach: f64::INFINITY,
        })
    }

    /// Declares that the function is zero from this r on, which scattered points need. Cutting off
    /// one that is not zero there usually makes it invalid.
    pub fn zero_from(self, r: f64) -> Result<Self> {
        ensure!(
            r.is_finite() && r > 0.0,
            InvalidInput,
            "the support is {r}; it must be positive and finite"
        );
        Ok(Self {
            support: Some(r),
            reach: self.reach.min(r),
            ..self
        })
    }

    /// For a function that falls steadily to zero.
    fn falling(
        length: PerEntry,
        function: impl Fn(f64) -> f64 + Send + Sync + 'static,
    ) -> Result<Self> {
        let reach = (1..)
            .map(f64::from)
            .find(|&r| function(r) < NEGLIGIBLE)
            .unwrap_or(f64::INFINITY);
        Ok(Self {
            reach,
            ..Self::custom(length, function)?
        })
    }

    /// ρ at the distance `r`, in lengths.
    #[inline]
    pub fn at(&self, r: f64) -> f64 {
        if r.abs() >= self.reach {
            0.0
        } else {
            (self.function)(r.abs())
        }
    }

    /// The length along each of three axes, of which the last `dimensions` are in use.
    pub(super) fn lengths(&self, dimensions: usize) -> Result<[f64; 3]> {
        self.length
            .ensure_len("the list of correlation lengths", dimensions, "axes")?;
        Ok(std::array::from_fn(|axis| {
            (axis + dimensions)
                .checked_sub(3)
                .map_or(1.0, |axis| self.length.at(axis))
        }))
    }
}

/// Matérn's function is the mean of e^(−s²/4t) over t from a gamma distribution of shape ν. This is
/// the trapezoidal rule in ln t, as (weight, 1/4t) with t falling. Each term is a valid correlation.
fn gaussian_mixture(smoothness: f64) -> Vec<(f64, f64)> {
    let step = 0.2 / (1.0 + smoothness / 4.0).sqrt();
    let weight = |x: f64| (smoothness * (x - smoothness.ln()) - (x.exp() - smoothness)).exp();
    let nodes = (0..).map(|k| (60.0 + 3.0 * smoothness).ln() - step * f64::from(k));
    let terms: Vec<_> = nodes
        .take_while(|&x| x > smoothness.ln() || x > -700.0 && weight(x) > 1e-18)
        .map(|x| (weight(x), (-x).exp() / 4.0))
        .collect();
    let total: f64 = terms.iter().map(|term| term.0).sum();
    terms
        .into_iter()
        .map(|(weight, rate)| (weight / total, rate))
        .collect()
}

debug_as!([] Correlation, |this| length: this.length);
