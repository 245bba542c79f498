//! Square roots and the logarithm of a semidefinite operator on vectors, from its products.
//!
//! Each function is an integral of resolvents of the Lanczos matrix T, for which the trapezoidal
//! rule on a logarithmic scale converges geometrically. No basis is stored: a second pass remakes it.

use super::Tridiagonal;
use crate::Result;
use crate::error::{ensure, fail};
use crate::operator::LinearOperator;
use crate::operator::matrices::block_product;
use crate::vector::{Real, Vector, dot, norm, scaled, zeroed};

/// The relative change between checks at which a root is taken as found in norm. It is far below the
/// sampling error of any statistic of the draws.
const TOLERANCE: f64 = 2e-3;
/// A root errs in each eigenvector by at most the share of it that CG's residual still holds. With entries
/// of z near 1, this length of the residual is the error in any direction, in standard deviations.
const RESIDUAL: f64 = 0.05;
const MOST_LOG_STEPS: usize = 20_000;
/// The spacing of the nodes, which leaves an error near e^(−π²/STEP).
const STEP: f64 = 0.5;

/// The products of a semidefinite operator with a block of vectors.
pub(crate) type Products<'a, T> = &'a dyn Fn(&[Vec<T>]) -> Result<Vec<Vec<T>>>;

/// A Lanczos matrix, and the figures that have settled on it.
type Settled = (Tridiagonal, Vec<f64>);

/// Which root to take, and how far down the spectrum it must be right.
#[derive(Clone, Copy)]
pub(crate) struct Power {
    pub inverse: bool,
    /// Eigenvalues below this need only be told from it.
    pub floor: f64,
    /// Eigenvalues below this are rounding, where the operator is what is left of a larger one.
    pub rounding: f64,
}

struct Recurrence<T> {
    current: Vec<T>,
    previous: Vec<T>,
    matrix: Tridiagonal,
    /// Whether the start lies in an invariant subspace that is now spanned.
    is_complete: bool,
}

impl<T: Real> Recurrence<T> {
    fn new(start: &[T]) -> Result<Self> {
        let mut matrix = Tridiagonal::default();
        matrix.length = norm(start)?;
        Ok(Self {
            current: scaled(1.0 / matrix.length, start)?,
            previous: zeroed(start.len())?,
            matrix,
            is_complete: false,
        })
    }

    /// Adds a row to T, from the `product` with the current vector.
    fn step(&mut self, product: &[T]) -> Result {
        self.previous
            .axpby(1.0, product, -self.matrix.beside.last().unwrap_or(&0.0));
        let alpha = dot(&self.previous[..], &self.current)?;
        self.previous.axpby(-alpha, &self.current, 1.0);
        let beta = norm(&self.previous[..])?;
        ensure!(
            beta.is_finite(),
            NotFinite,
            "the products of a covariance are not finite; check it, and its units"
        );
        self.matrix.diagonal.push(alpha);
        self.matrix.beside.push(beta);
        self.previous.scale(1.0 / beta);
        std::mem::swap(&mut self.previous, &mut self.current);
        self.is_complete = beta <= 100.0 * T::EPSILON * self.matrix.size();
        Ok(())
    }
}

/// One step of each recurrence, in one pass over the operator.
fn step_all<'r, T: Real>(
    products: Products<'_, T>,
    runs: impl Iterator<Item = &'r mut Recurrence<T>>,
) -> Result {
    let mut runs: Vec<_> = runs.collect();
    let currents: Vec<Vec<T>> = runs
        .iter_mut()
        .map(|run| std::mem::take(&mut run.current))
        .collect();
    let images = if runs.is_empty() {
        Vec::new()
    } else {
        products(&currents)?
    };
    for ((run, current), image) in runs.into_iter().zip(currents).zip(images) {
        run.current = current;
        run.step(&image)?;
    }
    Ok(())
}

/// Steps until the `figures` of each T change by less than `tolerance`, and it is `resolved`. Returns each T
/// with its figures, or `None` if that takes more than `most_steps`.
fn settle<T: Real>(
    products: Products<'_, T>,
    starts: &[Vec<T>],
    most_steps: usize,
    resolved: impl Fn(&Tridiagonal) -> bool,
    figures: impl Fn(&Tridiagonal) -> Vec<f64>,
    tolerance: f64,
) -> Result<Option<Vec<Settled>>> {
    let mut runs = starts
        .iter()
        .map(|start| Recurrence::new(start))
        .collect::<Result<Vec<_>>>()?;
    let mut found = vec![Vec::new(); runs.len()];
    let mut next_check = 4;
    let mut is_going = vec![true; runs.len()];
    for steps in 1..=most_steps {
        step_all(
            products,
            runs.iter_mut()
                .zip(&is_going)
                .filter(|(_, going)| **going)
                .map(|(run, _)| run),
        )?;
        for ((run, before), going) in runs.iter().zip(&mut found).zip(&mut is_going) {
            if *going && (steps == next_check || run.is_complete) {
                let now = figures(&run.matrix);
                before.resize(now.len(), 0.0);
                before.axpby(1.0, &now, -1.0);
                let is_steady = norm(&before[..])? <= tolerance * norm(&now[..])?;
                *going = !(run.is_complete || is_steady && resolved(&run.matrix));
                *before = now;
            }
        }
        if !is_going.contains(&true) {
            return Ok(Some(
                runs.into_iter().map(|run| run.matrix).zip(found).collect(),
            ));
        }
        if steps == next_check {
            next_check = steps * 3 / 2;
        }
    }
    Ok(None)
}

impl Power {
    /// The shift that hides what rounding has put near or below zero.
    fn hiding_shift<T: Real>(self, matrix: &Tridiagonal) -> f64 {
        let epsilon = if self.inverse {
            f64::EPSILON
        } else {
            T::EPSILON
        };
        let least = (64.0 * epsilon * matrix.size()).max(self.rounding);
        let shifts = std::iter::successors(Some(least), |shift| Some(2.0 * shift));
        shifts
            .take(64)
            .find(|shift| matrix.is_definite(shift / 2.0))
            .unwrap_or(least)
    }

    /// For each start, the coefficients of its root in the Lanczos basis.
    fn coefficients<T: Real>(
        self,
        products: Products<'_, T>,
        zs: &[Vec<T>],
        most_steps: usize,
    ) -> Result<Option<Vec<Settled>>> {
        let resolved = |matrix: &Tridiagonal| {
            let shift = self.floor.max(self.hiding_shift::<T>(matrix));
            shift > matrix.size() || matrix.residual(shift) <= RESIDUAL
        };
        let figures = |matrix: &Tridiagonal| {
            let half = inverse_root(matrix, self.hiding_shift::<T>(matrix));
            if self.inverse {
                half
            } else {
                vanishing_at_zero(matrix, times(matrix, &half))
            }
        };
        settle(products, zs, most_steps, resolved, figures, TOLERANCE)
    }
}

/// Whether [`roots_times`] would succeed, down to the floor. Rounding leaves in a root a little of any
/// null space, which matters if the floor is below rounding.
pub(crate) fn settles<T: Real>(
    products: Products<'_, T>,
    zs: &[Vec<T>],
    power: Power,
    most_steps: usize,
) -> Result<bool> {
    let reaches_floor = |(matrix, _): &Settled| {
        let rounding = power.hiding_shift::<T>(matrix);
        power.inverse || power.floor >= rounding || matrix.is_definite(-rounding)
    };
    let found = power.coefficients(products, zs, most_steps)?;
    Ok(found.is_some_and(|found| found.iter().all(reaches_floor)))
}

/// C^½·z, which lies in the range of C, or C^(−½)·z for a definite C. No z may be zero. `None` if that
/// takes more than `most_steps`.
pub(crate) fn roots_times<T: Real>(
    products: Products<'_, T>,
    zs: &[Vec<T>],
    power: Power,
    most_steps: usize,
) -> Result<Option<Vec<Vec<T>>>> {
    let Some(found) = power.coefficients(products, zs, most_steps)? else {
        return Ok(None);
    };
    let mut runs = zs
        .iter()
        .map(|z| Recurrence::new(z))
        .collect::<Result<Vec<_>>>()?;
    let mut roots = zs
        .iter()
        .map(|z| zeroed::<T>(z.len()))
        .collect::<Result<Vec<_>>>()?;
    // The blocks are those of the first pass, so that the same rounding gives the same basis.
    for k in 0..found.iter().map(|found| found.1.len()).max().unwrap_or(0) {
        for ((root, run), (matrix, coefficients)) in roots.iter_mut().zip(&runs).zip(&found) {
            coefficients
                .get(k)
                .inspect(|&coefficient| root.axpby(matrix.length * coefficient, &run.current, 1.0));
        }
        step_all(
            products,
            runs.iter_mut()
                .zip(&found)
                .filter(|(_, found)| k < found.1.len())
                .map(|(run, _)| run),
        )?;
    }
    Ok(Some(roots))
}

/// T^(−½)·e₁ = (2/π)·∫ (T + s²)⁻¹·e₁ ds, from the s whose square is `hidden`.
fn inverse_root(matrix: &Tridiagonal, hidden: f64) -> Vec<f64> {
    let size = matrix.size();
    let mut sum = vec![0.0; matrix.diagonal.len()];
    if size <= 0.0 {
        return sum;
    }
    let first = hidden.sqrt();
    // The nodes below the first all see about its resolvent.
    sum.axpby(
        std::f64::consts::FRAC_2_PI * STEP * first / STEP.exp_m1(),
        &matrix.resolvent(hidden, 1.0),
        0.0,
    );
    let nodes = std::iter::successors(Some(first), |s| Some(s * STEP.exp()));
    for s in nodes.take_while(|&s| s < 1e9 * size.sqrt()) {
        sum.axpby(
            std::f64::consts::FRAC_2_PI * STEP * s,
            &matrix.resolvent(s * s, 1.0),
            1.0,
        );
    }
    sum
}

fn times(matrix: &Tridiagonal, x: &[f64]) -> Vec<f64> {
    let beside = |k: usize, other: usize| x.get(other).map_or(0.0, |x| matrix.beside[k] * x);
    (0..x.len())
        .map(|k| {
            matrix.diagonal[k] * x[k]
                + beside(k, k + 1)
                + k.checked_sub(1).map_or(0.0, |k| beside(k, k))
        })
        .collect()
}

/// The nearest coefficients whose polynomial is zero at zero, and so keeps nothing of a null space.
fn vanishing_at_zero(matrix: &Tridiagonal, mut coefficients: Vec<f64>) -> Vec<f64> {
    let len = coefficients.len();
    let last = matrix.beside.last().copied().unwrap_or(0.0);
    let mut at_zero = vec![1.0];
    for k in 0..len {
        let before = if k > 0 {
            matrix.beside[k - 1] * at_zero[k - 1]
        } else {
            0.0
        };
        at_zero.push(
            -(matrix.diagonal[k] * at_zero[k] + before)
                / matrix.beside[k].max(f64::EPSILON * last.max(matrix.size())),
        );
        // So far outside the spectrum, there is no null space to remove.
        if at_zero[k + 1].abs() > 1e6 {
            return coefficients;
        }
    }
    let square: f64 = at_zero[..len].iter().map(|value| value * value).sum();
    let along: f64 = at_zero
        .iter()
        .zip(&coefficients)
        .map(|(value, coefficient)| value * coefficient)
        .sum();
    if along.is_finite() {
        coefficients.axpby(-along / square, &at_zero[..len], 1.0);
    }
    coefficients
}

/// ∫₀¹ f(τ, 1 − τ) dτ, for an f that varies on scales from 1/`spread` at either end.
pub(crate) fn integral(spread: f64, f: impl Fn(f64, f64) -> f64) -> f64 {
    let nodes = ((spread.max(1.0).ln().min(f64::MAX.ln()) + 22.0) / STEP) as i32;
    let term = |node: i32| {
        let [tau, rest] =
            [-1.0, 1.0].map(|sign: f64| 1.0 / (1.0 + (sign * STEP * f64::from(node)).exp()));
        STEP * tau * rest * f(tau, rest)
    };
    (-nodes..=nodes).map(term).sum()
}

/// ⟨z, ln(C)·z⟩ for a C that is definite on the space of z, which must not be zero.
pub(crate) fn log_form<T: Real>(operator: &dyn LinearOperator<[T]>, z: &[T]) -> Result<f64> {
    // In units of the first Rayleigh quotient, ln λ = ∫₀¹ (1 − 1/(1 − τ + τλ))/τ dτ.
    let mean_log = |matrix: &Tridiagonal| {
        let unit = matrix.diagonal[0];
        let square = matrix.length.powi(2);
        vec![
            integral(1e4, |tau, rest| {
                (1.0 - matrix.quadrature(rest, tau / unit) / square) / tau
            }),
            1.0,
        ]
    };
    let found = settle(
        &|xs| block_product(operator, xs),
        &[z.to_vec()],
        MOST_LOG_STEPS,
        |_| true,
        mean_log,
        1e-6,
    )?;
    let Some((matrix, figures)) = found.and_then(|mut found| found.pop()) else {
        fail!(
            NotConverged,
            "the determinant of a covariance did not settle in {MOST_LOG_STEPS} products; store it as a matrix"
        );
    };
    Ok(matrix.length.powi(2) * (figures[0] + matrix.diagonal[0].ln()))
}
