//! The fit and the degrees of freedom of a large problem under an improper prior, by solves at each scale.

use super::Figure;
use super::model::{Model, slices};
use super::observed::Observed;
use super::search::Point;
use crate::Result;
use crate::gaussian::{Role, Spread, Variates};
use crate::model::covariance_of;
use crate::operator::product;
use crate::vector::{Probes, Real, dot, norm};

pub(super) struct Refits<'m, 'a, T: Real> {
    model: &'m Model<'a, T>,
    data: &'m [Vec<T>],
    /// Vectors with the covariance of the noise, whose quadratic forms give traces.
    probes: Vec<Vec<T>>,
    /// Whether they are a whole basis, so that the forms add up to the trace itself.
    is_whole: bool,
}

impl<'m, 'a, T: Real> Refits<'m, 'a, T> {
    pub fn new(
        model: &'m Model<'a, T>,
        data: &'m [Vec<T>],
        probes: usize,
        seed: u64,
    ) -> Result<Self> {
        let is_whole = model.limits.allow_summing(model.kept().len());
        let probes = if is_whole {
            let observed = Observed::new(model)?;
            observed.all_rows(observed.precision_factor()?.inverse_transpose().as_ref())?
        } else {
            model
                .noise_drawer()?
                .draw(probes, &mut Variates::signs(seed))?
        };
        Ok(Self {
            model,
            data,
            probes,
            is_whole,
        })
    }

    /// About the scale at which the prior weighs as much as the data.
    pub fn balanced_scale(&self) -> Result<f64> {
        let model = self.model;
        let problem = &self.model.problem;
        let probe: Vec<T> = model.without(true, Probes::new().host(model.shape().cols));
        let (field, penalty) = match &problem.prior.spread {
            Spread::Operator(Role::Regulariser, l) => {
                (probe.clone(), norm(&product(**l, &probe[..])?[..])?)
            }
            _ => {
                let adjoint =
                    model.without(true, model.adjoint_residuals(&self.probes[..1])?.concat());
                let field = product(&covariance_of(problem)?.operator, &adjoint[..])?;
                let penalty = dot(&field[..], &adjoint)?.sqrt();
                (field, penalty)
            }
        };
        Ok(penalty
            / model
                .weights()?
                .square_of(&product(problem.forward, &field[..])?)?
                .sqrt())
    }

    /// The figures at `scale`, and the most iterations that a solve took. Taking more than `cap` is an error.
    pub fn at(&self, scale: f64, cap: Option<usize>) -> Result<(Point, usize)> {
        let model = self.model;
        let options = || {
            let mut options = model.options();
            options.choices.reading.strength = Some(scale);
            options.limits.cap = cap;
            options
        };
        let starts = [slices(self.data), slices(&self.probes)].concat();
        let solutions = model
            .problem
            .solve_all(starts.iter().map(|&y| (y, options())).collect());
        let weights = model.weights()?;
        let mut point = Point::default();
        let mut unexplained = Vec::new();
        let mut explained = Vec::new();
        let mut iterations = 0;
        for (index, (start, solution)) in starts.into_iter().zip(solutions).enumerate() {
            let solution = solution?;
            iterations = iterations.max(solution.report().iterations);
            let residual: Vec<T> = solution
                .residual()
                .iter()
                .map(|&r| if r.is_nan() { T::zero() } else { r })
                .collect();
            if index < self.data.len() {
                point.misfit += weights.square_of(&residual)?;
            } else {
                // A probe's χ² is its form of I − GK. The solve scaled the noise, and so χ², in place of the prior.
                let form = solution.report().chi_square() / scale / scale;
                unexplained.push(form);
                explained.push(weights.square_of(start)? - form);
            }
        }
        let trace = |forms: Vec<f64>| {
            if self.is_whole {
                Figure::exact(forms.iter().sum())
            } else {
                Figure::mean_of(forms)
            }
        };
        let each = Point {
            observations: model.kept().len() as f64,
            unexplained: trace(unexplained).value,
            freedom: trace(explained),
            ..Point::default()
        };
        Ok((point.plus(self.data.len() as f64, &each), iterations))
    }
}
