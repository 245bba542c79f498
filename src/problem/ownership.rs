//! Whether a solution belongs to a problem.
//!
//! A problem knows its own solutions by a number. Any other may come from an equal problem, and is tested: it
//! gives back its data as residual + Gu, and must be this problem's answer to them. So no solve pays for it.

use super::{Erased, Report, Solution};
use crate::Result;
use crate::error::ensure;
use crate::krylov::Options;
use crate::model::Observations;
use crate::operator::product;
use crate::solve::Choices;
use crate::vector::{Probes, Real, Vector, convert, norm};

/// Refuses a `solution` of the right shape that belongs to another problem. Collective.
pub(crate) fn ensure_belongs<T: Real>(problem: &Erased<'_, [T]>, solution: &Solution<T>) -> Result {
    let signature = solution.signature;
    let spaces = &problem.spaces;
    if spaces
        .everywhere(signature.problem == Some(problem.kept.serial) || signature.slack >= 1.0)?
    {
        return Ok(());
    }
    let belongs = spaces.everywhere(signature.foreign_to != Some(problem.pairing.id))?
        && answers(problem, solution)?;
    ensure!(
        spaces.everywhere(belongs)?,
        InvalidInput,
        "the solution belongs to another problem: its forward operator, noise or prior differs. Solve this problem first"
    );
    Ok(())
}

/// Whether the solution and its report are what this problem gives for the solution's own data.
fn answers<T: Real>(problem: &Erased<'_, [T]>, solution: &Solution<T>) -> Result<bool> {
    let flags: Vec<bool> = solution
        .residual()
        .iter()
        .map(|residual| residual.is_nan())
        .collect();
    let missing: Vec<usize> = (0..flags.len()).filter(|&row| flags[row]).collect();
    let factors = solution.weights.as_deref();
    if factors.is_some() && problem.noise.independent_std().is_none() {
        return Ok(false);
    }
    let observation_weights = Observations {
        values: solution.residual().to_vec(),
        missing: missing.clone(),
    }
    .weights(factors);
    let weights = problem.noise_weights(observation_weights.as_deref())?;
    let kept = |mut y: Vec<T>| {
        missing.iter().for_each(|&row| y[row] = T::zero());
        y
    };
    let length = |y: &[T]| {
        problem
            .spaces
            .observations
            .length(weights.gain * weights.norm_of(y)?)
    };
    let layout = &problem.prior.layout;
    let increment = layout.increment(solution.u());
    if !problem
        .spaces
        .everywhere(increment.iter().all(|entry| entry.is_finite()))?
    {
        return Ok(false);
    }

    let residual = kept(solution.residual().to_vec());
    let mut data = kept(product(problem.forward, &increment[..])?);
    data.axpby(1.0, &residual, 1.0);
    // About how far the rounding of u and of G·u can have moved u, and those data.
    let mut nudge: Vec<T> = Probes::new().host(increment.len());
    let sizes = increment
        .iter()
        .zip(layout.plain_mean(increment.len()))
        .map(|(&x, mean)| x.abs() + mean.abs());
    nudge
        .iter_mut()
        .zip(sizes)
        .for_each(|(nudge, size)| *nudge = *nudge * size * T::of(64.0 * T::EPSILON));
    let blur = kept(product(problem.forward, &nudge[..])?);
    let rounding = length(&blur)? + 64.0 * T::EPSILON * length(&data)?;

    let options = Options::<Choices<'_>>::new().innovation().missing(&flags);
    let (report, fresh_residual): (Report, Vec<T>) = match problem.solve(&data, options, factors) {
        Ok(fresh) => (fresh.report, fresh.vectors.residual),
        Err(error) => match error.last_solution() {
            Some(last) => (last.report().clone(), convert(last.residual())),
            None => return Err(error),
        },
    };
    let saved = solution.report();
    let exactness = T::EPSILON.sqrt() + solution.signature.slack;
    let tolerance = exactness + 10.0 * (saved.accuracy.relative() + report.accuracy.relative());
    let agree = |a: f64, b: f64, share: f64, error: f64| (a - b).abs() <= share * a.max(b) + error;
    // The error of either solve, in posterior standard deviations.
    let error_of = |report: &Report| {
        Ok::<_, crate::Error>(
            report
                .accuracy
                .bound()
                .unwrap_or(tolerance * length(&data)?),
        )
    };
    let error = 2.0 * (error_of(saved)? + error_of(&report)?)
        + rounding
        + solution.signature.slack * saved.chi_square().sqrt();

    let same_data = match solution.signature.data_length {
        Some(saved) => agree(saved, norm(&data[..])?, exactness, norm(&blur[..])?),
        None => true,
    };
    let same_noise = agree(saved.misfit.sqrt(), length(&residual)?, tolerance, error);
    let mut change = kept(fresh_residual);
    change.axpby(-1.0, &residual, 1.0);
    let same_fit = length(&change)? <= error;
    // Under a vague prior, its scale shows in the penalty alone.
    let same_prior = if problem.prior.is_known_from_u() && !problem.spaces.state.is_split() {
        let penalty_at = |u: &[T]| {
            problem
                .prior
                .penalty_at::<[T]>(u, &[])
                .map(|penalty| penalty.max(0.0).sqrt())
        };
        let mut nudged = solution.u().to_vec();
        nudged.axpby(1.0, &nudge, 1.0);
        let at_u = penalty_at(solution.u())?;
        let blurred = 16.0 * (penalty_at(&nudged)? - at_u).abs();
        at_u.is_finite()
            && agree(
                saved.penalty.sqrt(),
                at_u,
                tolerance.max(1e-4),
                if blurred.is_finite() { blurred } else { 0.0 },
            )
    } else {
        let is_bounded = saved
            .accuracy
            .bound()
            .and(report.accuracy.bound())
            .is_some();
        agree(
            saved.penalty.sqrt(),
            report.penalty.sqrt(),
            tolerance,
            if is_bounded { rounding } else { error },
        )
    };
    Ok(same_data && same_noise && same_fit && same_prior)
}
