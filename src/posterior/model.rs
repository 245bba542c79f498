//! A problem with one set of missing observations: the solves that all posterior figures rest on.

use std::cell::OnceCell;

use crate::Result;
use crate::error::{ensure, fail};
use crate::gaussian::{Drawer, NoiseWeights, Role, Spread, Variates};
use crate::krylov::{Options, System, Tolerance, lsqr};
use crate::operator::matrices::{block_product, block_width};
use crate::operator::{LinearOperator, Shape, Transpose};
use crate::problem::{Choices, Erased, product};
use crate::vector::{Probes, Real, Vector, norm};

/// The error of a sample, in posterior standard deviations of any linear function of it.
const SAMPLE_ERROR: f64 = 1e-2;

pub(super) struct Model<'a, T: Real> {
    pub problem: Erased<'a, [T]>,
    pub missing: Vec<bool>,
    pub budget: Option<usize>,
    proper: OnceCell<()>,
}

pub(super) fn slices<T>(vectors: &[Vec<T>]) -> Vec<&[T]> {
    vectors.iter().map(Vec::as_slice).collect()
}

impl<'a, T: Real> Model<'a, T> {
    pub fn new(problem: Erased<'a, [T]>, missing: Vec<bool>) -> Self {
        Self { problem, missing, budget: None, proper: OnceCell::new() }
    }

    pub fn shape(&self) -> Shape {
        self.problem.forward.shape()
    }

    pub fn kept(&self) -> Vec<usize> {
        (0..self.missing.len()).filter(|&row| !self.missing[row]).collect()
    }

    pub fn is_complete(&self) -> bool {
        !self.missing.contains(&true)
    }

    pub fn options(&self) -> Options<'_, Choices<'_>> {
        let mut options = Options::<Choices<'_>>::new().innovation();
        (options.choices.budget, options.choices.missing.flags) =
            (self.budget, (!self.is_complete()).then_some(&self.missing[..]));
        options
    }

    pub fn weights(&self) -> Result<NoiseWeights<'_, [T]>> {
        let shares = (!self.is_complete())
            .then(|| self.missing.iter().map(|&missing| T::of((!missing).into())).collect::<Vec<_>>());
        self.problem.noise_weights(shares.as_deref())
    }

    /// How many random vectors to work on at once.
    pub fn batch(&self) -> usize {
        block_width(self.shape()).next_multiple_of(8)
    }

    /// Whether some directions have no prior.
    pub fn is_improper(&self) -> bool {
        self.problem.prior.has_flat_part() || self.problem.prior.spread.role() == Some(Role::Regulariser)
    }

    /// Refuses a split problem, for `what` cannot be computed from one process's part.
    pub fn ensure_whole(&self, what: &str) -> Result {
        ensure!(
            self.problem.spaces.group.is_none(),
            Unsupported,
            "{what} cannot be computed for a problem that is split over processes"
        );
        Ok(())
    }

    /// K·y′, which is u − m.
    pub fn gain(&self, ys: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        self.problem.responses(&slices(ys), false, &self.options())
    }

    pub fn covariance_times(&self, vs: &[&[T]]) -> Result<Vec<Vec<T>>> {
        self.ensure_determined()?;
        self.problem.responses(vs, true, &self.options())
    }

    /// GᵀΣ⁻¹·y.
    pub fn pulls(&self, ys: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let weights = self.weights()?;
        let weigh = |y: &Vec<T>| {
            let mut weighted = weights.weigh(&crate::vector::scaled(weights.gain, &y[..])?)?;
            weighted.scale(weights.gain);
            Ok(weighted)
        };
        block_product::<[T]>(&Transpose::new(self.problem.forward), &ys.iter().map(weigh).collect::<Result<Vec<_>>>()?)
    }

    /// `field` with zeros in the flat blocks, or in the others.
    pub fn without(&self, flat: bool, mut field: Vec<T>) -> Vec<T> {
        let blocks = self.problem.prior.layout.blocks.iter();
        blocks.filter(|block| block.flat == flat).for_each(|block| field[block.cells.clone()].fill(T::zero()));
        field
    }

    /// Fails unless a solve recovers a random u that the prior says nothing about.
    pub fn ensure_determined(&self) -> Result {
        let test = || {
            self.ensure_whole("the spread under a flat prior or a regulariser")?;
            let mut free: Vec<T> = Probes::new().host(self.shape().cols);
            let (size, tolerance) = (norm(&free[..])?, Tolerance::relative(None, T::EPSILON));
            match &self.problem.prior.spread {
                Spread::Operator(Role::Regulariser, l) => {
                    let penalised = lsqr(System::minimum_norm(l, &product(**l, &free[..])?[..]), Options::new())?.x;
                    free.axpby(-1.0, &penalised, 1.0);
                }
                _ => free = self.without(false, free),
            }
            let mut recovered = self.gain(&[product(self.problem.forward, &free[..])?])?.concat();
            recovered.axpby(-1.0, &free, 1.0);
            // The probe's entries are at least ½, so one undetermined cell shows among any number.
            if norm(&recovered[..])? > 10.0 * tolerance * size || recovered.max_abs()? > 0.25 {
                return undetermined();
            }
            Ok(())
        };
        if !self.is_improper() || self.proper.get().is_some() {
            return Ok(());
        }
        test().map(|()| *self.proper.get_or_init(|| ()))
    }

    pub fn sampler(&self) -> Result<Sampler<'_, 'a, T>> {
        self.ensure_determined()?;
        let Shape { rows, cols } = self.shape();
        Ok(Sampler {
            model: self,
            noise: Drawer::of_noise(&self.problem.noise, rows)?,
            prior: Drawer::of_prior(&self.problem.prior, cols)?,
        })
    }

    /// The options of a solve whose result is random, and so needs only a small part of a std.
    fn sample_options(&self) -> Options<'_, Choices<'_>> {
        let (problem, options) = (&self.problem, self.options());
        let bounded = matches!(problem.prior.spread.role(), Some(Role::Factor | Role::Covariance))
            && !self.is_improper()
            && T::EPSILON == f64::EPSILON;
        if bounded { options.tolerance_in_posterior_std(SAMPLE_ERROR) } else { options }
    }
}

pub(super) fn undetermined<R>() -> Result<R> {
    fail!(
        Unsupported,
        "the posterior is improper: the data do not determine all that the prior leaves free, so some spread is infinite. \
         Give those unknowns a std"
    )
}

/// Simulates a truth and its data, and solves. The error of that solve is a draw from the posterior.
pub(super) struct Sampler<'m, 'a, T: Real> {
    model: &'m Model<'a, T>,
    pub noise: Drawer<'m, T>,
    prior: Drawer<'m, T>,
}

pub(super) struct Draw<T> {
    /// The truth less the answer.
    pub error: Vec<T>,
    pub truth: Vec<T>,
    pub data: Vec<T>,
}

impl<T: Real> Sampler<'_, '_, T> {
    pub fn draw(&self, count: usize, variates: &mut Variates) -> Result<Vec<Draw<T>>> {
        let truths = self.prior.draw(count, variates)?.into_iter().map(|truth| self.model.without(true, truth));
        self.analyse(truths.collect(), self.noise.draw(count, variates)?, variates)
    }

    /// The draws for given `truths`, as departures from the mean, and given `noise`.
    pub fn analyse(&self, truths: Vec<Vec<T>>, noise: Vec<Vec<T>>, variates: &mut Variates) -> Result<Vec<Draw<T>>> {
        let (model, problem) = (self.model, &self.model.problem);
        let mut data = block_product::<[T]>(problem.forward, &truths)?;
        data.iter_mut().zip(noise).for_each(|(y, noise)| y.axpby(1.0, &noise, 1.0));
        let mut errors = match &problem.prior.spread {
            // Its rows act as observations of zero, which get noise of their own.
            Spread::Operator(Role::Regulariser, l) => {
                let mut loads =
                    block_product::<[T]>(&Transpose::new(**l), &variates.vectors(truths.len(), l.shape().rows)?)?;
                loads.iter_mut().zip(model.pulls(&data)?).for_each(|(load, pull)| load.axpby(1.0, &pull, 1.0));
                model.covariance_times(&slices(&loads))?
            }
            _ => problem.responses(&slices(&data), false, &model.sample_options())?,
        };
        errors.iter_mut().zip(&truths).for_each(|(error, truth)| error.axpby(1.0, truth, -1.0));
        Ok(errors.into_iter().zip(truths).zip(data).map(|((error, truth), data)| Draw { error, truth, data }).collect())
    }
}
