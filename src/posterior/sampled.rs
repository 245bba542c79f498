//! Diagonals of large problems: a low-rank part that is exact, and a remainder that is sampled.

use faer::Mat;

use super::Figures;
use super::determined::ensure_determined;
use super::gain::low_rank;
use super::model::Model;
use super::observation_side::Side;
use super::observed::Observed;
use super::sampler::Sampler;
use super::signal::prior_variances;
use super::square::add_row_dots;
use crate::Result;
use crate::gaussian::Variates;
use crate::operator::matrices::{from_columns, scaled_rows};
use crate::vector::{Real, convert};

/// Fewer samples say too little about their own error.
const FEWEST: usize = 32;
/// A diagonal that needs more than this many times the samples of a std is given up.
const MOST_EXTRA: f64 = 50.0;

#[derive(Clone, Copy)]
pub(super) struct Sampling {
    pub seed: u64,
    /// The largest standard error to accept.
    pub error: f64,
}

/// Sums of squares over half of the samples.
#[derive(Clone)]
struct Half {
    /// Of the solves' errors, whose mean is the variance.
    errors: Vec<f64>,
    /// Of what the low-rank gain misses of the answers, whose mean is its excess variance.
    missed: Vec<f64>,
}

/// Each draw gives two independent, unbiased estimates of a variance: the square of the error,
/// and the low-rank variance less the square of what that gain missed. The first is better where
/// the data say much, and the second elsewhere. Each half of the draws mixes them by weights from
/// the other half, which keeps the mixture unbiased.
pub(super) fn std<T: Real>(
    model: &Model<'_, T>,
    prior: Option<Vec<f64>>,
    sampling: Sampling,
) -> Result<Figures<T>> {
    let shape = model.shape();
    let sampler = Sampler::new(model)?;
    let mut variates = Variates::normal(sampling.seed);
    let prior = prior.filter(|_| !model.is_improper());
    let low_rank = if prior.is_some() {
        low_rank(model, sampling.seed)?
    } else {
        None
    };
    // The low-rank variances, and the rounding error of each.
    let limits = match (&low_rank, &prior) {
        (Some(gain), Some(prior)) => Some(gain.differences(prior)?),
        _ => prior.as_ref().map(|prior| {
            (
                prior.clone(),
                prior.iter().map(|variance| T::EPSILON * variance).collect(),
            )
        }),
    };
    let mut halves = [(); 2].map(|()| Half {
        errors: vec![0.0; shape.cols],
        missed: vec![0.0; shape.cols],
    });
    let mut samples = 0;
    let mut wanted = FEWEST;
    loop {
        while samples < wanted {
            let count = model.batch().min((wanted - samples).next_multiple_of(8));
            let mut draws = sampler.draw(count, &mut variates)?.into_iter();
            for half in &mut halves {
                let parts = draws
                    .by_ref()
                    .take(count / 2)
                    .map(|draw| (draw.error, draw.truth, draw.data));
                let (errors, truths, data): (Vec<_>, Vec<_>, Vec<_>) = parts.collect();
                let errors = from_columns::<[T]>(shape.cols, errors)?;
                let mut missed = from_columns::<[T]>(shape.cols, truths)? - &errors;
                if let Some(gain) = &low_rank {
                    missed -= gain.gain_times(gain.signal.observed.kept_rows(&data).as_ref())?;
                }
                add_row_dots(&mut half.errors, 1.0, &errors, &errors);
                add_row_dots(&mut half.missed, 1.0, &missed, &missed);
            }
            samples += count;
        }
        let estimate = |cell: usize| {
            let limit = limits.as_ref().map(|(variances, errors)| Limit {
                variance: variances[cell],
                error: errors[cell],
            });
            let (variance, relative) = mix(&halves, cell, limit, samples as f64);
            (
                variance
                    .clamp(
                        0.0,
                        prior
                            .as_ref()
                            .map_or(f64::INFINITY, |prior| prior[cell].max(0.0)),
                    )
                    .sqrt(),
                relative,
            )
        };
        let (values, relative): (Vec<f64>, Vec<f64>) = (0..shape.cols).map(estimate).unzip();
        let worst = relative.iter().fold(0.0, |worst, &error| error.max(worst)) / sampling.error;
        if worst <= 1.0 + 1e-9 {
            let standard_errors = values
                .iter()
                .zip(relative)
                .map(|(std, relative)| T::of(std * relative))
                .collect();
            return Ok(Figures {
                values: convert(&values),
                standard_errors,
                samples,
            });
        }
        wanted = ((samples as f64 * worst * worst) as usize).max(samples + 1);
    }
}

/// Hutchinson's estimate, of the matrix less its low-rank part. Probes follow the units of their side.
pub(super) fn influence<T: Real>(
    model: &Model<'_, T>,
    side: Side,
    sampling: Sampling,
) -> Result<Figures<T>> {
    ensure_determined(model)?;
    let shape = model.shape();
    let observed = Observed::new(model)?;
    let mut variates = Variates::signs(sampling.seed);
    let (len, units) = match side {
        Side::State => (
            shape.cols,
            prior_variances(model)?.map(|variances| variances.into_iter().map(f64::sqrt).collect()),
        ),
        Side::Observations => (observed.count(), observed.std().map(<[f64]>::to_vec)),
    };
    let usable = |units: Vec<f64>| {
        units
            .into_iter()
            .map(|unit| if unit > 0.0 { unit } else { 1.0 })
            .collect()
    };
    let units: Vec<f64> = units.map_or_else(|| vec![1.0; len], usable);
    let low_rank = low_rank(model, sampling.seed)?.filter(|gain| !gain.is_stiff());
    let known = low_rank
        .as_ref()
        .map_or(Ok(vec![0.0; len]), |factors| factors.influence(side))?;
    let mut sums = vec![0.0; len];
    let mut squares = vec![0.0; len];
    let mut samples = 0;
    loop {
        let signs = from_columns::<[T]>(len, variates.vectors(model.batch().min(FEWEST), len)?)?;
        let probes = scaled_rows(signs, &units);
        let data = if side == Side::State {
            observed.forward(probes.as_ref())?
        } else {
            probes.clone()
        };
        let mut image =
            from_columns::<[T]>(shape.cols, model.gain(&observed.all_rows(data.as_ref())?)?)?;
        if let Some(gain) = &low_rank {
            image -= gain.gain_times(data.as_ref())?;
        }
        if side == Side::Observations {
            image = observed.forward(image.as_ref())?;
        }
        let terms = Mat::from_fn(len, probes.ncols(), |i, j| image[(i, j)] / probes[(i, j)]);
        add_row_dots(&mut sums, 1.0, &terms, &Mat::ones(len, terms.ncols()));
        add_row_dots(&mut squares, 1.0, &terms, &terms);
        samples += terms.ncols();

        let count = samples as f64;
        let errors: Vec<f64> = sums
            .iter()
            .zip(&squares)
            .map(|(sum, square)| {
                ((square - sum * sum / count).max(0.0) / (count - 1.0) / count).sqrt()
            })
            .collect();
        let worst = errors.iter().fold(0.0, |worst, &error| error.max(worst));
        if samples >= FEWEST && worst <= sampling.error {
            let values = known
                .iter()
                .zip(sums)
                .map(|(known, sum)| T::of(known + sum / count))
                .collect();
            return Ok(Figures {
                values,
                standard_errors: convert(&errors),
                samples,
            });
        }
        let needed = count * (worst / sampling.error).powi(2);
        crate::error::ensure!(
            samples < FEWEST || needed * sampling.error.powi(2) <= MOST_EXTRA,
            NotConverged,
            "this diagonal would take about {needed:.0} solves, as the unknowns' units differ widely; \
             apply the resolution to the unit vectors that matter"
        );
    }
}

/// A cell's variance given the low-rank part of the data alone.
#[derive(Clone, Copy)]
struct Limit {
    variance: f64,
    /// About its rounding error.
    error: f64,
}

/// The variance of a cell, and the relative standard error of its root.
fn mix(halves: &[Half; 2], cell: usize, limit: Option<Limit>, samples: f64) -> (f64, f64) {
    let means = halves.each_ref().map(|half| {
        (
            2.0 * half.errors[cell] / samples,
            2.0 * half.missed[cell] / samples,
        )
    });
    let direct = (means[0].0 + means[1].0) / 2.0;
    // The low-rank variance is a difference, which is no use where its rounding is not far below the variance.
    let Some(Limit {
        variance: limit, ..
    }) = limit.filter(|limit| limit.error <= 1e-4 * direct)
    else {
        return (direct, (0.5 / samples).sqrt());
    };
    // Each estimate scatters in proportion to the mean of its squares.
    let share = |(error, missed): (f64, f64)| {
        if missed > 0.0 {
            1.0 / (1.0 + (error / missed).powi(2))
        } else {
            0.0
        }
    };
    let mixed =
        |(error, missed): (f64, f64), share: f64| share * error + (1.0 - share) * (limit - missed);
    let variance = (mixed(means[0], share(means[1])) + mixed(means[1], share(means[0]))) / 2.0;
    (
        variance,
        (0.5 * share((direct, (means[0].1 + means[1].1) / 2.0)) / samples).sqrt(),
    )
}
