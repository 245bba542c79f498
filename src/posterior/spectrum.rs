//! What the fit, the degrees of freedom and the determinant are at any scale s of the prior's std.
//!
//! With H(s) = I + s²BᵀB, a solve at the scale S leaves the Lanczos matrix T of H(S), and
//! H(s) = (1 − t)·I + t·H(S) for t = (s/S)². So one solve serves every smaller scale.

use std::cell::RefCell;

use faer::Side;

use super::Figure;
use super::model::{Model, slices};
use crate::Result;
use crate::direct::{Lower, failed};
use crate::gaussian::{Drawer, Role, Spread, Variates};
use crate::krylov::Tridiagonal;
use crate::krylov::roots::integral;
use crate::operator::matrices::block_product;
use crate::problem::accelerate::Hessian;
use crate::problem::{Form, product};
use crate::vector::{Real, dot, norm};

/// The most weights or observations for which the eigenvalues are computed.
const EIGENVALUES_UP_TO: usize = 1024;
/// The most observations for which a trace under an improper prior is summed in full.
const SUMMED_UP_TO: usize = 200;
/// An eigenvalue of BᵀB below this adds nothing to the evidence.
const NEGLIGIBLE: f64 = 1e-3;
/// A quadrature's error is the square of its solve's.
const PROBE_TOLERANCE: f64 = 3e-3;
const DATA_TOLERANCE: f64 = 1e-4;

/// Vectors with the covariance of the noise, whose quadratic forms give traces.
pub(super) struct Probes<T> {
    vectors: Vec<Vec<T>>,
    /// Whether they are a whole basis, so that the forms add up to the trace itself.
    whole: bool,
}

/// The spectrum of BᵀB.
pub(super) enum Spectrum {
    Eigenvalues(Vec<f64>),
    /// Each probe's Lanczos matrix, and the scale that it was made at.
    Probed(Vec<Tridiagonal>, f64),
}

/// A data vector's Lanczos matrix at `scale`, and its ‖y′‖²_Σ.
pub(super) struct DataTrace {
    matrix: Tridiagonal,
    scale: f64,
    square: f64,
}

impl<T: Real> Model<'_, T> {
    pub fn probes(&self, count: usize, seed: u64) -> Result<Probes<T>> {
        let whole = self.is_improper() && self.kept().len() <= SUMMED_UP_TO;
        let vectors = if whole {
            self.all_rows(self.whitener()?.inverse_transpose().as_ref())?
        } else {
            Drawer::of_noise(&self.problem.noise, self.shape().rows)?.draw(count, &mut Variates::signs(seed))?
        };
        Ok(Probes { vectors, whole })
    }

    /// The eigenvalues of BᵀB under a proper prior, if either side is small.
    pub fn eigenvalues(&self) -> Result<Option<Spectrum>> {
        let (limit, kept) = (self.exact_limit().min(EIGENVALUES_UP_TO), self.kept().len());
        let small = |&(form, order): &(Form, usize)| form != Form::Precision && order <= limit.min(4 * kept);
        let (matrix, epsilon) = match self.dense_form().filter(small) {
            Some((form, _)) => {
                let weights = self.weights()?;
                Hessian::new(&self.problem, &self.mapping(form)?, &weights).dense_fit()?
            }
            None if kept <= limit => {
                let Lower(z) = self.whitener()?;
                (z.transpose() * self.signal_times(&self.proper_covariance()?, z.as_ref())?, T::EPSILON)
            }
            None => return Ok(None),
        };
        if matrix.nrows() == 0 {
            return Ok(Some(Spectrum::Eigenvalues(Vec::new())));
        }
        let mut values =
            matrix.self_adjoint_eigenvalues(Side::Lower).map_err(|error| failed("eigendecomposition", error))?;
        let (rounding, count) = (8.0 * epsilon * values.last().unwrap_or(&0.0), values.len());
        values.retain(|&value| value > rounding);
        // Where rounding hides eigenvalues that could matter, probes see them.
        Ok((values.len() == count || rounding < NEGLIGIBLE).then_some(Spectrum::Eigenvalues(values)))
    }

    /// The Lanczos matrices at `scale` of the `data`, and of the `probes`, from solves in one block.
    pub fn traces(
        &self,
        data: &[Vec<T>],
        probes: Option<&Probes<T>>,
        scale: f64,
    ) -> Result<(Vec<DataTrace>, Option<Spectrum>)> {
        let all: Vec<&[T]> = [slices(data), probes.map_or(Vec::new(), |probes| slices(&probes.vectors))].concat();
        let matrices = vec![RefCell::new(Tridiagonal::default()); all.len()];
        let solve = |(k, y)| {
            let tolerance = if k < data.len() { DATA_TOLERANCE } else { PROBE_TOLERANCE };
            let mut options = self.options();
            if T::EPSILON == f64::EPSILON {
                options = options.tolerance(tolerance);
            }
            if self.problem.prior.spread.role() == Some(Role::Precision) {
                options = options.form(Form::Constrained);
            }
            (options.choices.trace, options.choices.strength) = (Some(&matrices[k]), Some(scale));
            (y, options)
        };
        for result in self.problem.solve_all(all.into_iter().enumerate().map(solve).collect()) {
            // An answer that rounding limits still leaves a matrix that serves.
            let limited = |error: &crate::Error| {
                error.last_solution().is_some_and(|last| last.report().stop == crate::Stop::PrecisionLimit)
            };
            result.err().filter(|error| !limited(error)).map_or(Ok(()), Err)?;
        }
        // The solves scaled the data too.
        let mut matrices = matrices.into_iter().map(RefCell::into_inner).map(|mut matrix| {
            matrix.length /= scale;
            matrix
        });
        let of_data =
            data.iter().zip(&mut matrices).map(|(y, matrix)| Ok(DataTrace { matrix, scale, square: self.square(y)? }));
        Ok((of_data.collect::<Result<_>>()?, probes.map(|_| Spectrum::Probed(matrices.collect(), scale))))
    }

    /// ‖y‖²_Σ.
    pub fn square(&self, y: &[T]) -> Result<f64> {
        self.weights()?.square_of(y)
    }

    /// About the trace of BᵀB, under a proper prior.
    pub fn signal(&self, probes: &Probes<T>) -> Result<f64> {
        let pulls = self.pulls(&probes.vectors)?;
        let images = block_product::<[T]>(&self.proper_covariance()?, &pulls)?;
        Ok(pulls.iter().zip(&images).map(|(pull, image)| dot(&pull[..], image)).sum::<Result<f64>>()?
            / pulls.len() as f64)
    }

    /// The scale at which a regulariser weighs as much as the data, and 1 for any other prior.
    pub fn balanced_scale(&self) -> Result<f64> {
        let Spread::Operator(Role::Regulariser, l) = &self.problem.prior.spread else { return Ok(1.0) };
        let probe: Vec<T> = crate::vector::Probes::new().host(self.shape().cols);
        Ok(norm(&product(**l, &probe[..])?[..])? / self.square(&product(self.problem.forward, &probe[..])?)?.sqrt())
    }

    /// The misfit of the `data` and the degrees of freedom at `scale`, by solves. It serves any prior.
    pub fn fit_by_solves(&self, data: &[Vec<T>], probes: &Probes<T>, scale: f64) -> Result<(f64, Figure)> {
        let mut options = self.options();
        options.choices.strength = Some(scale);
        let all = [slices(data), slices(&probes.vectors)].concat();
        let mut fitted = block_product::<[T]>(self.problem.forward, &self.problem.responses(&all, false, &options)?)?;
        let (weights, mut misfit) = (self.weights()?, 0.0);
        let form = |(probe, fitted): (&Vec<T>, Vec<T>)| {
            Ok(weights.gain * dot(&weights.weigh(probe)?[..], &fitted)? * weights.gain)
        };
        let forms = probes.vectors.iter().zip(fitted.split_off(data.len())).map(form).collect::<Result<Vec<_>>>()?;
        for (y, mut residual) in data.iter().zip(fitted) {
            crate::vector::Vector::axpby(&mut residual[..], 1.0, y, -1.0);
            misfit += weights.square_of(&residual)?;
        }
        Ok((misfit, if probes.whole { Figure::exact(forms.iter().sum()) } else { Figure::mean_of(forms) }))
    }
}

impl Spectrum {
    /// The trace of I − H(s)⁻¹.
    pub fn freedom(&self, scale: f64) -> Figure {
        match self {
            Self::Eigenvalues(values) => {
                Figure::exact(values.iter().map(|value| 1.0 / (1.0 + 1.0 / (scale * scale * value))).sum())
            }
            Self::Probed(matrices, at) => {
                let t = (scale / at).powi(2);
                Figure::mean_of(matrices.iter().map(|matrix| t * matrix.quadrature(1.0 - t, t)))
            }
        }
    }

    /// ln det H(s), whose derivative by ln s² is the freedom.
    pub fn log_determinant(&self, scale: f64) -> Figure {
        match self {
            Self::Eigenvalues(values) => {
                Figure::exact(values.iter().map(|value| (scale * scale * value).ln_1p()).sum())
            }
            Self::Probed(matrices, at) => {
                let t = (scale / at).powi(2);
                let of = |matrix: &Tridiagonal| {
                    integral(t * matrix.size(), |tau, _| t * matrix.quadrature(1.0 - t * tau, t * tau))
                };
                Figure::mean_of(matrices.iter().map(of))
            }
        }
    }
}

impl DataTrace {
    /// χ² and the misfit at `scale`.
    pub fn fit(&self, scale: f64) -> (f64, f64) {
        let t = (scale / self.scale).powi(2);
        let chi_square = (self.square - t * self.matrix.quadrature(1.0 - t, t)).max(0.0);
        let penalty: f64 = self.matrix.resolvent(1.0 - t, t).iter().map(|x| t * (self.matrix.length * x).powi(2)).sum();
        (chi_square, (chi_square - penalty).max(0.0))
    }
}
