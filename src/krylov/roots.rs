//! Square roots and the logarithm of a semidefinite operator on one vector, from its products.
//!
//! Each function is an integral of resolvents of the Lanczos matrix T, for which the trapezoidal
//! rule on a logarithmic scale converges geometrically. No basis is stored: a second pass remakes it.

use super::Tridiagonal;
use crate::Result;
use crate::error::{ensure, fail};
use crate::operator::LinearOperator;
use crate::vector::{Real, Vector, dot, norm, scaled};

/// The relative change between checks at which a root is taken as found. It is far below the
/// sampling error of any statistic of the draws.
const TOLERANCE: f64 = 2e-3;
const MOST_STEPS: usize = 20_000;
/// The spacing of the nodes, which leaves an error near e^(−π²/STEP).
const STEP: f64 = 0.5;

struct Recurrence<'a, T: Real> {
    operator: &'a dyn LinearOperator<[T]>,
    current: Vec<T>,
    previous: Vec<T>,
    product: Vec<T>,
    matrix: Tridiagonal,
}

impl<'a, T: Real> Recurrence<'a, T> {
    fn new(operator: &'a dyn LinearOperator<[T]>, start: &[T]) -> Result<Self> {
        let (mut matrix, zeros) = (Tridiagonal::default(), vec![T::zero(); start.len()]);
        matrix.length = norm(start)?;
        Ok(Self {
            operator,
            current: scaled(1.0 / matrix.length, start)?,
            previous: zeros.clone(),
            product: zeros,
            matrix,
        })
    }

    /// Adds a row to T. Returns false if the start lies in an invariant subspace that is now spanned.
    fn step(&mut self) -> Result<bool> {
        self.operator.apply(&self.current, &mut self.product)?;
        self.previous.axpby(1.0, &self.product, -self.matrix.beside.last().unwrap_or(&0.0));
        let alpha = dot(&self.previous[..], &self.current)?;
        self.previous.axpby(-alpha, &self.current, 1.0);
        let beta = norm(&self.previous[..])?;
        ensure!(beta.is_finite(), NotFinite, "the products of a covariance are not finite; check it, and its units");
        self.matrix.diagonal.push(alpha);
        self.matrix.beside.push(beta);
        self.previous.scale(1.0 / beta);
        std::mem::swap(&mut self.previous, &mut self.current);
        Ok(beta > 100.0 * T::EPSILON * self.matrix.size())
    }

    /// Steps until the `figures` of T settle.
    fn settle(&mut self, figures: impl Fn(&Tridiagonal) -> Vec<f64>, tolerance: f64) -> Result<Vec<f64>> {
        let (mut before, mut next_check) = (Vec::new(), 4);
        for steps in 1..=MOST_STEPS {
            let goes_on = self.step()?;
            if steps == next_check || !goes_on {
                let now = figures(&self.matrix);
                before.resize(now.len(), 0.0);
                before.axpby(1.0, &now, -1.0);
                if !goes_on || norm(&before[..])? <= tolerance * norm(&now[..])? {
                    return Ok(now);
                }
                (before, next_check) = (now, steps * 3 / 2);
            }
        }
        fail!(NotConverged, "a function of a covariance did not settle in {MOST_STEPS} products; give its factor")
    }
}

/// C^½·z, which lies in the range of C, or C^(−½)·z for a definite C. z must not be zero.
pub(crate) fn root_times<T: Real>(operator: &dyn LinearOperator<[T]>, z: &[T], inverse: bool) -> Result<Vec<T>> {
    let of_matrix = |matrix: &Tridiagonal| {
        let half = inverse_root(matrix, if inverse { f64::EPSILON } else { T::EPSILON });
        if inverse { half } else { vanishing_at_zero(matrix, times(matrix, &half)) }
    };
    let coefficients = Recurrence::new(operator, z)?.settle(of_matrix, TOLERANCE)?;
    let (mut again, mut result) = (Recurrence::new(operator, z)?, vec![T::zero(); z.len()]);
    for (k, coefficient) in coefficients.into_iter().enumerate() {
        if k > 0 {
            again.step()?;
        }
        result.axpby(again.matrix.length * coefficient, &again.current, 1.0);
    }
    Ok(result)
}

/// T^(−½)·e₁ = (2/π)·∫ (T + s²)⁻¹·e₁ ds, from an s that hides eigenvalues of rounding size.
fn inverse_root(matrix: &Tridiagonal, epsilon: f64) -> Vec<f64> {
    let (size, mut sum) = (matrix.size(), vec![0.0; matrix.diagonal.len()]);
    if size <= 0.0 {
        return sum;
    }
    let first = (64.0 * epsilon * size).sqrt();
    // The nodes below the first all see about its resolvent.
    sum.axpby(std::f64::consts::FRAC_2_PI * STEP * first / STEP.exp_m1(), &matrix.resolvent(first * first, 1.0), 0.0);
    let nodes = std::iter::successors(Some(first), |s| Some(s * STEP.exp()));
    for s in nodes.take_while(|&s| s < 1e9 * size.sqrt()) {
        sum.axpby(std::f64::consts::FRAC_2_PI * STEP * s, &matrix.resolvent(s * s, 1.0), 1.0);
    }
    sum
}

fn times(matrix: &Tridiagonal, x: &[f64]) -> Vec<f64> {
    let beside = |k: usize, other: usize| x.get(other).map_or(0.0, |x| matrix.beside[k] * x);
    (0..x.len())
        .map(|k| matrix.diagonal[k] * x[k] + beside(k, k + 1) + k.checked_sub(1).map_or(0.0, |k| beside(k, k)))
        .collect()
}

/// The nearest coefficients whose polynomial is zero at zero, and so keeps nothing of a null space.
fn vanishing_at_zero(matrix: &Tridiagonal, mut coefficients: Vec<f64>) -> Vec<f64> {
    let (len, last) = (coefficients.len(), matrix.beside.last().copied().unwrap_or(0.0));
    let mut at_zero = vec![1.0];
    for k in 0..len {
        let before = if k > 0 { matrix.beside[k - 1] * at_zero[k - 1] } else { 0.0 };
        at_zero.push(
            -(matrix.diagonal[k] * at_zero[k] + before) / matrix.beside[k].max(f64::EPSILON * last.max(matrix.size())),
        );
        // So far outside the spectrum, there is no null space to remove.
        if at_zero[k + 1].abs() > 1e6 {
            return coefficients;
        }
    }
    let square: f64 = at_zero[..len].iter().map(|value| value * value).sum();
    let along: f64 = at_zero.iter().zip(&coefficients).map(|(value, coefficient)| value * coefficient).sum();
    if along.is_finite() {
        coefficients.axpby(-along / square, &at_zero[..len], 1.0);
    }
    coefficients
}

/// ∫₀¹ f(τ, 1 − τ) dτ, for an f that varies on scales from 1/`spread` at either end.
pub(crate) fn integral(spread: f64, f: impl Fn(f64, f64) -> f64) -> f64 {
    let nodes = ((spread.max(1.0).ln() + 22.0) / STEP) as i32;
    let term = |node: i32| {
        let [tau, rest] = [-1.0, 1.0].map(|sign: f64| 1.0 / (1.0 + (sign * STEP * f64::from(node)).exp()));
        STEP * tau * rest * f(tau, rest)
    };
    (-nodes..=nodes).map(term).sum()
}

/// ⟨z, ln(C)·z⟩ for a C that is definite on the space of z, which must not be zero.
pub(crate) fn log_form<T: Real>(operator: &dyn LinearOperator<[T]>, z: &[T]) -> Result<f64> {
    let mut recurrence = Recurrence::new(operator, z)?;
    // In units of the first Rayleigh quotient, ln λ = ∫₀¹ (1 − 1/(1 − τ + τλ))/τ dτ.
    let mean_log = |matrix: &Tridiagonal| {
        let (unit, square) = (matrix.diagonal[0], matrix.length.powi(2));
        integral(1e4, |tau, rest| (1.0 - matrix.quadrature(rest, tau / unit) / square) / tau)
    };
    let figures = recurrence.settle(|matrix| vec![mean_log(matrix), 1.0], 1e-6)?;
    Ok(recurrence.matrix.length.powi(2) * (figures[0] + recurrence.matrix.diagonal[0].ln()))
}
