//! The forms that are least-squares systems: all but observation space.
//!
//! Each is a map from the solver's unknown x to u − m, a penalty on x, and perhaps a metric. A flat
//! block is a part of x that the penalty leaves out.

use std::ops::Range;

use super::job::{Answer, Covariance, Job};
use super::watched::Watched;
use super::{Form, Method, product};
use crate::Result;
use crate::gaussian::{BoxedOperator, Role, Spread};
use crate::krylov::{INNER_SOLVE_ERROR, Kind, Penalty, Solved, Solver, System, solve};
use crate::operator::{LinearOperator, Product, Scaled, Weights};
use crate::vector::{PerEntry, Probes, Real, Vector, epsilon, norm, power_of_two_near, scaled};

/// The typical singular value that flat columns are scaled to. Unit penalties start the spectrum
/// at 1, and flat unknowns converge fastest from inside it.
const FLAT_STRENGTH: f64 = 16.0;

/// u − m = scalar·factor·x, with the penalty that goes with it.
pub(super) struct Unknown<'a, V: Vector + ?Sized> {
    pub scalar: f64,
    pub factor: Option<BoxedOperator<'a, V>>,
    covariance: Option<Covariance<'a, V>>,
    penalty: Option<(Role, BoxedOperator<'a, V>)>,
    /// The entries of x that have no prior, unless that is all of them.
    flat: Vec<Range<usize>>,
}

impl<'a, V: Vector + ?Sized> Job<'a, V> {
    fn unknown(&self, form: Form) -> Result<Unknown<'a, V>> {
        let prior = &self.problem.prior;
        let mut unknown = Unknown { scalar: 1.0, factor: None, covariance: None, penalty: None, flat: Vec::new() };
        match (form, &prior.spread) {
            (_, Spread::Flat) => return Ok(unknown),
            (Form::Constrained, _) => unknown.covariance = Some(self.covariance()?),
            (Form::Precision, Spread::Std(std)) => {
                let inverse = self.diagonal(|cell| V::Scalar::of(std.at(cell).as_f64().recip()))?;
                unknown.penalty = Some((Role::Regulariser, inverse));
            }
            (Form::Precision, Spread::Operator(role, operator)) => {
                unknown.penalty = Some((*role, Box::new(Watched::new(operator, role.name()))));
            }
            (Form::Pseudoinverse, Spread::Operator(..)) => {
                unknown.factor = Some(Box::new(prior.root(self.like)?.factor()))
            }
            (_, Spread::Std(PerEntry::All(std))) => unknown.scalar = std.as_f64(),
            _ => unknown.factor = self.factor()?,
        }
        let in_x = |block: &crate::gaussian::Block| {
            if form == Form::WeightSpace { block.weights.clone() } else { block.cells.clone() }
        };
        unknown.flat = prior.layout.flat_blocks().map(in_x).collect();
        Ok(unknown)
    }

    pub fn by_least_squares(&self, form: Form, method: Method) -> Result<Answer<V>> {
        let (unknown, weights) = (self.unknown(form)?, self.noise_weights()?);
        let mut mapped: BoxedOperator<'_, V> = Box::new(&self.forward);
        if let Some(factor) = &unknown.factor {
            mapped = Box::new(Product::new(mapped, factor)?);
        }
        let mut whitened: BoxedOperator<'_, V> = Box::new(Scaled::new(weights.gain * unknown.scalar, mapped)?);
        let len = whitened.shape().cols;
        let on_flat = |flat: f64, other: f64| {
            let mut values = vec![V::Scalar::of(other); len];
            unknown.flat.iter().for_each(|range| values[range.clone()].fill(V::Scalar::of(flat)));
            self.like.upload(values)
        };
        let times = |x: &V, flat: f64, other: f64| {
            let (mut result, diagonal) = (x.zeros_like(len)?, on_flat(flat, other)?);
            result.set_product(x, &diagonal);
            Ok(result)
        };

        let mut start = self.start_for(form, &unknown, len)?;
        let (mut flat_unit, mut mask) = (1.0, None);
        if !unknown.flat.is_empty() {
            let probe = Probes::new().next(self.like, len)?;
            let probe = times(&probe, 1.0, 0.0)?;
            flat_unit =
                power_of_two_near(FLAT_STRENGTH * norm(&*probe)? / weights.norm_of(&*product(&whitened, &*probe)?)?);
            whitened = Box::new(Product::new(whitened, Weights::<V>(on_flat(flat_unit, 1.0)?))?);
            start = start.map(|start| times(&start, 1.0 / flat_unit, 1.0)).transpose()?;
            mask = Some(on_flat(0.0, 1.0)?);
        }
        let penalty = match (&unknown.penalty, &mask) {
            _ if form == Form::MinimumNorm => Penalty::None,
            (Some((Role::Precision, precision)), _) => Penalty::Precision(precision),
            (Some((_, regulariser)), _) => Penalty::Regulariser(regulariser),
            (None, Some(mask)) => Penalty::Masked(&**mask),
            (None, None) => Penalty::Unit,
        };

        let mut system = System::new(&whitened, &*self.data, Kind::LeastSquares(penalty));
        (system.gain, system.weighting, system.weighting_rounding) =
            (weights.gain, weights.weighting(), weights.rounding);
        system.metric = unknown.covariance.as_ref().map(Covariance::metric);
        system.start_is_safe = self.start_is_safe();
        system.start = start.as_deref().filter(|_| system.start_is_safe || !system.may_be_singular());
        // Dropping eigenvalues changes C by rounding, which the bound knows nothing of.
        let in_prior = match &unknown.covariance {
            Some(covariance) => covariance.inexact,
            None if form == Form::Pseudoinverse => INNER_SOLVE_ERROR * epsilon::<V>(),
            None => 0.0,
        };
        system.inexact = self.inexact(weights.inexact.max(in_prior));
        let gross_norm = || self.gross_norm(&weights);
        system.gross_norm = matches!(self.problem.prior.spread, Spread::Operator(..)).then_some(&gross_norm);
        let solver = if method == Method::Cg { Solver::Cg } else { Solver::Lsqr };
        let Solved { x, summary, penalty, residual, warm } = solve(&system, solver, &self.limits)?;

        let in_user_units = |x: &V| if mask.is_some() { times(x, flat_unit, 1.0) } else { scaled(1.0, x) };
        let primal = in_user_units(x.primal())?;
        let (departure, w, iterate) = match (form, &unknown.factor) {
            (Form::Constrained, _) => {
                let b = in_user_units(&x.dual)?;
                (primal, self.weights_of(&b)?, Some(b))
            }
            (Form::Precision | Form::MinimumNorm, _) => (primal, None, None),
            (_, Some(factor)) => (product(factor, &*primal)?, (form == Form::WeightSpace).then_some(primal), None),
            (_, None) => (scaled(unknown.scalar, &*primal)?, Some(primal), None),
        };
        drop(x);
        let (b, misfit) = self.pull_of(&residual, &weights)?;
        Ok(Answer { departure, w, b, iterate, residual, misfit, penalty: penalty * penalty, summary, warm })
    }
}
