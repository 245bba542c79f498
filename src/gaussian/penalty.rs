//! The prior's term of the objective at any u: ⟨C†(u − m), u − m⟩, infinite outside m + range(C).

use super::{Prior, Role, Spread, once};
use crate::Result;
use crate::direct::{Root, SMALL_ORDER};
use crate::error::{ensure, fail};
use crate::krylov::{Inverse, Kind, Limits, Penalty, Solver, System, Weighting, solve};
use crate::operator::{LinearOperator, LowRank, to_matrix};
use crate::vector::{Real, Vector, convert, dot, norm};

impl<A, T: Real> Prior<A, T> {
    /// The eigenvector factor of a small C, computed once.
    pub(crate) fn root<V: Vector<Scalar = T> + ?Sized>(&self, like: &V) -> Result<&Root>
    where
        A: LinearOperator<V>,
    {
        let of = |covariance: &dyn LinearOperator<V>| {
            let order = covariance.shape().rows;
            ensure!(
                order <= SMALL_ORDER,
                Unsupported,
                "C† is formed for up to {SMALL_ORDER} unknowns, but there are {order}"
            );
            Root::new(&to_matrix(covariance, like)?)
        };
        once(&self.setup.root, || match &self.spread {
            Spread::Operator(Role::Covariance, covariance) => of(covariance),
            Spread::Operator(Role::Factor, factor) => of(&LowRank::new(factor)),
            _ => fail!(
                Unsupported,
                "C† needs the prior as a covariance or a factor"
            ),
        })
    }

    pub(crate) fn penalty_at<V: Vector<Scalar = T> + ?Sized>(
        &self,
        u: &[T],
        like: &V,
    ) -> Result<f64>
    where
        A: LinearOperator<V>,
    {
        let mut increment = self.layout.increment(u);
        self.layout
            .flat_blocks()
            .for_each(|block| increment[block.cells.clone()].fill(T::zero()));
        let x = like.upload(increment.clone())?;
        let product = |operator: &dyn LinearOperator<V>, x: &V| {
            let mut product = like.zeros_like(operator.shape().rows)?;
            operator.apply(x, &mut product).map(|()| product)
        };
        // The weights that come nearest to u, what they reach, and each unknown's prior std.
        let (weights, reached, scale): (f64, Vec<T>, Vec<f64>) = match &self.spread {
            Spread::Flat => return Ok(0.0),
            Spread::Std(std) => {
                let term = |(cell, x): (usize, &T)| {
                    if x.is_zero() {
                        0.0
                    } else {
                        (x.as_f64() / std.at(cell).as_f64()).powi(2)
                    }
                };
                return Ok(increment.iter().enumerate().map(term).sum());
            }
            Spread::Operator(Role::Regulariser, l) => return Ok(norm(&*product(l, &x)?)?.powi(2)),
            Spread::Operator(Role::Precision, q) => return dot(&*x, &*product(q, &x)?),
            Spread::Operator(Role::Covariance, operator) if u.len() > SMALL_ORDER => {
                return dot(
                    &*x,
                    &*product(&Inverse::new(operator, Role::Covariance.name()), &x)?,
                );
            }
            Spread::Operator(Role::Covariance, _) => {
                let root = self.root(like)?;
                let w = root.weights_of(convert(&increment));
                (
                    norm(&w[..])?,
                    convert(&(root.factor().product)(w, false)),
                    root.scale().to_vec(),
                )
            }
            Spread::Operator(Role::Factor, factor) => {
                let variances = self.rounding(like)?.magnitudes.to_vec(u.len());
                let inverse = like.upload(
                    variances
                        .iter()
                        .map(|&v| if v.is_normal() { v.recip() } else { T::zero() })
                        .collect(),
                )?;
                let mut system = System::new(factor, &*x, Kind::LeastSquares(Penalty::None));
                system.weighting = Weighting::Diagonal(Some(&*inverse));
                let solved = solve(&system, Solver::Lsqr, &Limits::default())?;
                solved.summary.failure().map_or(Ok(()), Err)?;
                let reached = V::into_host(product(factor, &solved.x.dual)?)?;
                (
                    norm(&*solved.x.dual)?,
                    reached,
                    variances.iter().map(|v| v.as_f64().sqrt()).collect(),
                )
            }
        };
        Ok(if is_reached(&increment, &reached, u, &scale) {
            weights * weights
        } else {
            f64::INFINITY
        })
    }
}

/// Whether `reached` is `increment`, but for the rounding of u and of the range of C.
fn is_reached<T: Real>(increment: &[T], reached: &[T], u: &[T], scale: &[f64]) -> bool {
    let mut gap = 0.0f64;
    let mut allowed = 0.0f64;
    for (((x, reached), u), &scale) in increment.iter().zip(reached).zip(u).zip(scale) {
        if scale > 0.0 {
            gap = gap.hypot((*x - *reached).as_f64() / scale);
            let rounded = if u.is_finite() {
                4.0 * T::EPSILON * u.abs().as_f64()
            } else {
                0.0
            };
            allowed = allowed.hypot((4.0 * T::EPSILON.sqrt() * x.abs().as_f64() + rounded) / scale);
        } else if !x.is_zero() {
            return false;
        }
    }
    gap <= allowed
}
