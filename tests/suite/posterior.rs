//! The posterior's spread, samples and members, and the evidence, against dense formulas.

use proptest::prelude::*;
use weightspace::operator::{Diagonal, Identity, Transpose};
use weightspace::posterior::{Criterion, Figures, Tuning};
use weightspace::{BoxedOperator, ErrorKind, Noise, Options, Prior, Problem};

use crate::support::*;

type AnyPrior = Prior<BoxedOperator<'static>>;

/// The posterior covariance, and the gain.
fn dense_posterior(g: &Matrix, c: &Matrix, noise: &Matrix) -> (Matrix, Matrix) {
    let gain = (g * c * g.t() + noise).solve(&(g * c)).t();
    (c - &gain * g * c, gain)
}

fn roots(variances: &Matrix) -> Vec<f64> {
    variances
        .diagonal_entries()
        .iter()
        .map(|variance| variance.max(0.0).sqrt())
        .collect()
}

/// Every kind of prior on `d` unknowns, with its covariance. A huge variance stands for none.
fn priors(random: &mut Random, d: usize) -> Vec<(&'static str, AnyPrior, Matrix)> {
    let (rank, std, definite) = (
        1 + random.below(d),
        random.scales(d, 2.0),
        random.definite(d),
    );
    let (a, short) = (random.coarse(d, rank), random.coarse(d - 1, rank));
    let (singular, with_flat) = (
        &a * a.t(),
        (&short * short.t()).then(&Matrix::of(&[[1e12]])),
    );
    let flat = || Prior::flat().with_len(1).unwrap();
    let slopes = Matrix::from_fn(d - 1, d, |i, j| f64::from(j == i + 1) - f64::from(j == i));
    let level = Matrix::from_fn(d, d, |_, _| 1e-12);
    vec![
        (
            "std",
            Prior::std(&std).unwrap().boxed(),
            Matrix::diagonal(&std) * Matrix::diagonal(&std),
        ),
        (
            "one std",
            Prior::std(0.5).unwrap().boxed(),
            Matrix::identity(d).times(0.25),
        ),
        (
            "factor",
            Prior::factor(a.dense()).unwrap().boxed(),
            singular.clone(),
        ),
        (
            "user's factor",
            Prior::factor(opaque(&a)).unwrap().boxed(),
            singular.clone(),
        ),
        (
            "covariance",
            Prior::covariance(opaque(&singular)).unwrap().boxed(),
            singular.clone(),
        ),
        (
            "precision",
            Prior::precision(definite.sparse()).unwrap().boxed(),
            definite.inverse(),
        ),
        (
            "sum",
            Prior::factor(a.dense())
                .unwrap()
                .plus(Prior::std(0.5).unwrap())
                .unwrap()
                .boxed(),
            singular + Matrix::identity(d).times(0.25),
        ),
        (
            "factor, flat",
            Prior::factor(short.dense())
                .unwrap()
                .followed_by(flat())
                .unwrap()
                .boxed(),
            with_flat.clone(),
        ),
        (
            "covariance, flat",
            Prior::covariance((&short * short.t()).dense())
                .unwrap()
                .followed_by(flat())
                .unwrap()
                .boxed(),
            with_flat,
        ),
        (
            "regulariser",
            Prior::regulariser(slopes.sparse()).unwrap().boxed(),
            (slopes.t() * &slopes + level).inverse(),
        ),
    ]
}

fn is_proper(name: &str) -> bool {
    !name.ends_with("flat") && name != "regulariser"
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], what: &str) {
    let (error, size) = (distance(found, expected), Matrix::column(expected).norm());
    assert!(
        error <= 1e-5 * size + 1e-9,
        "{what}: {found:?} is not {expected:?}"
    );
}

fn log_density(covariance: &Matrix, y: &Matrix) -> f64 {
    -0.5 * ((y.t() * covariance.solve(y)).at(0, 0)
        + covariance.log_determinant()
        + y.rows as f64 * std::f64::consts::TAU.ln())
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: property().cases / 16, ..property() })]

    #[test]
    fn every_pairing_of_noise_and_prior_has_the_dense_posterior(seed: u64, gap: bool) {
        let mut random = Random::new(seed);
        let (n, d) = (3 + random.below(6), 2 + random.below(9));
        let (g, mut y, weights) = (random.matrix(n, d) + Matrix::from_fn(n, d, |_, _| 0.7), random.vec(n), random.vec(d));
        let (covariance, all_noises) = noises(&random.scales(n, 1.0), &random.coarse(n, 2));
let covariance = covariance.times(2.25);
        let kept: Vec<usize> = (usize::from(gap)..n).collect();
        let (seen, noise, data) = (g.pick_rows(&kept), covariance.pick(&kept, &kept), Matrix::column(&y).pick_rows(&kept));
        y[..kept[0]].fill(f64::NAN);
        for (prior_name, prior, c) in priors(&mut random, d) {
            let (exact, gain) = dense_posterior(&seen, &c, &noise);
            let leverage = [vec![0.0; kept[0]], (&seen * &gain).diagonal_entries()].concat();
            for (noise_name, given) in &all_noises {
                let (problem, what) = (Problem::new(g.dense(), given.clone().scaled(1.5).unwrap(), prior.clone()).unwrap(), format!("{prior_name}, {noise_name}"));
                let solution = problem.solve_with(&y, Options::new().missing_value(f64::NAN)).unwrap();
                let posterior = || problem.posterior(&solution).unwrap();
                // The second budget has room for a square of the observations alone.
                for posterior in [posterior(), posterior().memory_budget(8 * n * n)].into_iter().take(if prior_name == "regulariser" { 1 } else { 2 }) {
                    let std = posterior.std().unwrap();
                    prop_assert_eq!(std.samples, 0);
                    assert_close(&std.values.iter().map(|std| std * std).collect::<Vec<_>>(), &exact.diagonal_entries(), &what);
                    assert_close(&posterior.leverage().unwrap().values, &leverage, &what);
                    assert_close(&posterior.resolution_diagonal().unwrap().values, &(&gain * &seen).diagonal_entries(), &what);
                }
                let posterior = posterior();
                assert_close(&Matrix::of_operator(&posterior.covariance()).vec(), &exact.vec(), &what);
                assert_close(&Matrix::of_operator(&posterior.resolution()).vec(), &(&gain * &seen).vec(), &what);
                assert_close(&Matrix::of_operator(&Transpose::new(posterior.resolution())).t().vec(), &(&gain * &seen).vec(), &what);
                let (linear, row) = (posterior.linear(&weights).unwrap(), Matrix::column(&weights).t());
                assert_close(&[linear.mean, linear.std], &[(&row * &gain * &data).at(0, 0), roots(&(&row * &exact * row.t()))[0]], &what);

                let evidence = problem.evidence_with(&[&y], Tuning::new().missing_value(f64::NAN));
                if is_proper(prior_name) {
                    let evidence = evidence.unwrap();
                    let expected = [log_density(&(&seen * &c * seen.t() + &noise), &data), leverage.iter().sum()];
                    assert_close(&[evidence.log_evidence.value, evidence.degrees_of_freedom.value], &expected, &what);
                } else {
                    assert_fails(evidence, ErrorKind::Unsupported, &["not defined"]);
                }
            }
        }
    }
}

#[test]
fn the_cases_have_their_variances() {
    let doubled = Problem::new(
        Diagonal::new([2.0; 3]).unwrap(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    assert_near(
        &doubled
            .posterior(&doubled.solve(&[1.0, 2.0, 2.0]).unwrap())
            .unwrap()
            .std()
            .unwrap()
            .values,
        &[0.2f64.sqrt(); 3],
        1e-14,
    );
    let (a, g) = (
        Matrix::of(&[[1.0, 0.0], [2.0, 1.0], [3.0, 1.0]]),
        Matrix::of(&[[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]),
    );
    for prior in [
        Prior::factor(a.dense()).unwrap(),
        Prior::covariance((&a * a.t()).dense()).unwrap(),
    ] {
        let problem = Problem::new(g.dense(), Noise::variance([1.0, 4.0]).unwrap(), prior).unwrap();
        let std = problem
            .posterior(&problem.solve(&[3.0, 1.0]).unwrap())
            .unwrap()
            .std()
            .unwrap();
        assert_near(
            &std.values,
            &[1.0, 4.0, 5.0].map(|ninths: f64| (ninths / 9.0).sqrt()),
            1e-12,
        );
    }
}

#[test]
fn an_unknown_that_a_users_covariance_holds_fixed_has_no_spread() {
    let prior = Prior::covariance(opaque(&Matrix::diagonal(&[0.0, 400.0]))).unwrap();
    let problem = Problem::new(base().dense(), Noise::std(1.0).unwrap(), prior).unwrap();
    let solution = problem.solve(&BASE_Y).unwrap();
    assert_eq!(
        problem
            .posterior(&solution)
            .unwrap()
            .linear(&[1.0, 0.0])
            .unwrap()
            .std,
        0.0
    );
}

#[test]
fn the_exact_std_survives_ill_conditioning() {
    let mut random = Random::new(1);
    let g = (Matrix::diagonal(&[1e9, 1.0, 2.0]) * random.rotation(3)).rounded::<f64>();
    let problem = Problem::new(
        g.dense(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    let std = problem
        .posterior(&problem.solve(&[1e9, 1.0, 2.0]).unwrap())
        .unwrap()
        .std()
        .unwrap();
    assert_near(
        &std.values,
        &roots(&(g.t() * &g + Matrix::identity(3)).inverse()),
        1e-6,
    );
}

#[test]
fn an_undetermined_posterior_is_refused() {
    let g = Matrix::of(&[[1.0, -1.0, 0.0], [0.0, 1.0, -1.0], [1.0, 0.0, -1.0]]);
    for prior in [
        Prior::flat().boxed(),
        Prior::regulariser(g.pick_rows(&[0, 1]).dense())
            .unwrap()
            .boxed(),
    ] {
        let problem = Problem::new(g.sparse(), Noise::std(1.0).unwrap(), prior).unwrap();
        let solution = problem.solve(&BASE_Y).unwrap();
        let posterior = problem.posterior(&solution).unwrap();
        for result in [
            posterior.std().map(drop),
            posterior.samples(1).map(drop),
            posterior.linear(&[1.0; 3]).map(drop),
        ] {
            assert_fails(result, ErrorKind::Unsupported, &["improper"]);
        }
        assert_fails(
            posterior.ensemble(),
            ErrorKind::Unsupported,
            &["needs a plain ensemble"],
        );
    }
}

#[test]
fn samples_have_the_posterior_covariance_under_every_pairing() {
    let (mut random, count) = (Random::new(2), 2000);
    let (g, y) = (random.matrix(5, 4), random.vec(5));
    let (noise, all_noises) = noises(&random.scales(5, 1.0), &random.coarse(5, 2));
    for (k, (name, prior, c)) in priors(&mut random, 4).into_iter().enumerate() {
        let problem = Problem::new(
            g.dense(),
            all_noises[k % 6].1.clone().scaled(0.5).unwrap(),
            prior,
        )
        .unwrap();
        let solution = problem.solve(&y).unwrap();
        let samples = problem
            .posterior(&solution)
            .unwrap()
            .seed(k as u64)
            .samples(count)
            .unwrap();
        let departures = Matrix::from_fn(4, count, |i, j| samples[j][i] - solution.u()[i]);
        let (found, exact) = (
            (&departures * departures.t()).times(1.0 / count as f64),
            dense_posterior(&g, &c, &noise.times(0.25)).0,
        );
        let std = roots(&exact);
        for (i, j) in (0..16).map(|k| (k / 4, k % 4)) {
            assert!(
                (found.at(i, j) - exact.at(i, j)).abs()
                    <= 4.0 * (2.0 / count as f64).sqrt() * std[i] * std[j] + 1e-12,
                "{name}"
            );
        }
    }
}

#[test]
fn samples_from_a_large_singular_covariance_stay_in_its_range() {
    let (mut random, cells) = (Random::new(3), 600);
    let a = random.coarse(cells, 40) * Matrix::diagonal(&random.scales(40, 3.0));
    let covariance = weightspace::operator::LowRank::new(opaque(&a));
    let problem = Problem::new(
        random.matrix(1, cells).times(1e-6).dense(),
        Noise::std(1.0).unwrap(),
        Prior::covariance(covariance).unwrap(),
    )
    .unwrap();
    let samples = problem
        .posterior(&problem.solve(&[0.0]).unwrap())
        .unwrap()
        .samples(100)
        .unwrap();
    let samples = Matrix::from_fn(cells, 100, |i, j| samples[j][i]);
    let weights = (a.t() * &a).solve(&(a.t() * &samples));
    assert!((&a * &weights - &samples).norm() <= 1e-9 * samples.norm());
    assert_near(
        &[weights.norm().powi(2) / 4000.0],
        &[1.0],
        4.0 * (2.0f64 / 4000.0).sqrt(),
    );
}

/// A smooth field that is observed in part, whose dense figures are known.
fn partly_observed() -> (Matrix, Matrix, Matrix) {
    let (mut random, n, d) = (Random::new(4), 90, 120);
    let centres: Vec<f64> = (0..n).map(|_| 40.0 + 40.0 * random.next()).collect();
    let g = Matrix::from_fn(n, d, |i, j| (-(centres[i] - j as f64).powi(2) / 8.0).exp());
    (
        g,
        Matrix::from_fn(d, d, |i, j| (-(i.abs_diff(j) as f64) / 6.0).exp()),
        Matrix::identity(n).times(0.25),
    )
}

/// The errors are about as large as the standard errors say.
#[track_caller]
fn assert_calibrated(figures: &Figures, expected: &[f64]) {
    let scores = figures
        .values
        .iter()
        .zip(expected)
        .zip(&figures.standard_errors)
        .map(|((found, exact), error)| (found - exact) / (error + 1e-6));
    let scores: Vec<f64> = scores.collect();
    let rms = Matrix::column(&scores).norm() / (scores.len() as f64).sqrt();
    assert!(
        figures.samples > 0
            && (0.4..1.5).contains(&rms)
            && scores.iter().all(|score| score.abs() < 5.5),
        "{rms}: {scores:?}"
    );
}

#[test]
fn sampled_diagonals_are_as_accurate_as_they_say() {
    let (g, c, noise) = partly_observed();
    let (exact, gain) = dense_posterior(&g, &c, &noise);
    let problem = Problem::new(
        g.dense(),
        Noise::std(0.5).unwrap(),
        Prior::covariance(c.dense()).unwrap(),
    )
    .unwrap();
    let solution = problem.solve(&vec![0.0; g.rows]).unwrap();
    // With no room for a low-rank part, and with room for one of rank 10.
    for (budget, accuracy) in [(0, 0.05), (30_000, 0.02)] {
        let posterior = problem
            .posterior(&solution)
            .unwrap()
            .memory_budget(budget)
            .sampling_error(accuracy);
        let std = posterior.std().unwrap();
        assert_calibrated(&std, &roots(&exact));
        assert!(
            std.values
                .iter()
                .zip(&std.standard_errors)
                .all(|(std, error)| *std <= 1.0 && *error <= 1.001 * accuracy * std)
        );
        assert_calibrated(
            &posterior.leverage().unwrap(),
            &(&g * &gain).diagonal_entries(),
        );
        assert_calibrated(
            &posterior.resolution_diagonal().unwrap(),
            &(&gain * &g).diagonal_entries(),
        );
        assert_eq!(std, posterior.std().unwrap());
    }
}

#[test]
fn intervals_of_95_percent_cover_95_percent_of_truths() {
    let ((g, c, _), mut random, trials) = (partly_observed(), Random::new(5), 400);
    let mut normal = |rows| {
        Matrix::from_fn(rows, trials, |_, _| {
            (0..12).map(|_| random.next()).sum::<f64>() / 2.0
        })
    };
    let truths = c.cholesky() * normal(g.cols);
    let data = (&g * &truths + normal(g.rows).times(0.5)).t().vec();
    let problem = Problem::new(
        g.dense(),
        Noise::std(0.5).unwrap(),
        Prior::covariance(c.dense()).unwrap(),
    )
    .unwrap();
    let solutions = problem
        .solve_many(&data.chunks(g.rows).collect::<Vec<_>>())
        .unwrap();
    for budget in [0, 1 << 30] {
        let std = problem
            .posterior(&solutions[0])
            .unwrap()
            .memory_budget(budget)
            .std()
            .unwrap()
            .values;
        let covers = |&k: &usize| {
            (solutions[k / g.cols].u()[k % g.cols] - truths.at(k % g.cols, k / g.cols)).abs()
                <= 1.96 * std[k % g.cols]
        };
        let share = (0..trials * g.cols).filter(covers).count() as f64 / (trials * g.cols) as f64;
        assert!((0.935..0.965).contains(&share), "{share}");
    }
}

#[test]
fn updated_members_have_the_posteriors_mean_and_covariance() {
    let (mut random, count, cells) = (Random::new(6), 7, 9);
    let (members, g, y) = (
        random.coarse(count, cells),
        random.matrix(4, cells),
        random.vec(4),
    );
    let centring =
        Matrix::identity(count) - Matrix::from_fn(count, count, |_, _| 1.0 / count as f64);
    let moments = |members: &Matrix| {
        (
            (members - &centring * members).pick_rows(&[0]),
            (members.t() * &centring * members).times(1.0 / 6.0),
        )
    };
    let stored = members.vec();
    let prior = Prior::ensemble(stored.chunks(cells))
        .unwrap()
        .inflated(1.5)
        .unwrap();
    let problem = Problem::new(g.dense(), Noise::std(0.5).unwrap(), prior.clone()).unwrap();
    let solution = problem.solve(&y).unwrap();
    let exact = dense_posterior(
        &g,
        &moments(&members).1.times(2.25),
        &Matrix::identity(4).times(0.25),
    )
    .0;
    let as_matrix = |members: Vec<Vec<f64>>| Matrix::from_fn(count, cells, |i, j| members[i][j]);
    let updated = as_matrix(problem.posterior(&solution).unwrap().ensemble().unwrap());
    assert_near(&moments(&updated).0.vec(), solution.u(), 1e-12);
    assert_near(&moments(&updated).1.vec(), &exact.vec(), 1e-12);
    // The transform from the old departures to the new is symmetric.
    let (old, new) = (&centring * &members, &centring * &updated);
    let transform = (&old * old.t() + Matrix::identity(count) - &centring).solve(&(&old * new.t()));
    assert_near(&transform.vec(), &transform.t().vec(), 1e-9);

    // A localisation of all ones changes nothing, so over many seeds the perturbed members agree.
    let localised = problem
        .with_prior(
            prior
                .clone()
                .localised(Matrix::from_fn(cells, cells, |_, _| 1.0).dense())
                .unwrap(),
        )
        .unwrap();
    let (solution, mut sum) = (
        localised.solve(&y).unwrap(),
        Matrix::identity(cells).times(0.0),
    );
    for seed in 0..300 {
        let (mean, covariance) = moments(&as_matrix(
            localised
                .posterior(&solution)
                .unwrap()
                .seed(seed)
                .perturbed_ensemble(&prior)
                .unwrap(),
        ));
        assert_near(&mean.vec(), solution.u(), 1e-12);
        sum = sum + covariance.times(1.0 / 300.0);
    }
    assert_near(&sum.vec(), &exact.vec(), 0.05);
    let inflated_again = localised
        .posterior(&solution)
        .unwrap()
        .perturbed_ensemble(&prior.inflated(1.1).unwrap());
    assert_fails(inflated_again, ErrorKind::InvalidInput, &["inflated by"]);
}

/// The scale with the least `cost`, by a dense search.
fn best_scale(cost: impl Fn(f64) -> f64) -> f64 {
    let finer = |centre: f64, step: f64| {
        (-4..=4)
            .map(|k| centre * step.powi(k))
            .map(|scale| (cost(scale), scale))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap()
            .1
    };
    (0..6).fold(3.0, |centre, round| {
        finer(centre, 2f64.powf(0.25f64.powi(round)))
    })
}

#[test]
fn each_criterion_finds_the_dense_optimum() {
    let (mut random, n, d) = (Random::new(7), 36, 24);
    let g = random.matrix(n, d)
        * Matrix::diagonal(&(1..=d).map(|k| 2.0 / k as f64).collect::<Vec<_>>());
    let ys = [(); 2].map(|()| &g * random.matrix(d, 1).times(5.0) + random.matrix(n, 1).times(1.7));
    let (data, identity) = (ys.each_ref().map(Matrix::vec), Matrix::identity(n));
    for (name, prior, c) in priors(&mut random, d)
        .into_iter()
        .filter(|(name, ..)| ["one std", "precision", "regulariser"].contains(name))
    {
        let (problem, signal) = (
            Problem::new(g.dense(), Noise::std(1.0).unwrap(), prior).unwrap(),
            &g * &c * g.t(),
        );
        let total = |scale: f64| signal.times(scale * scale) + &identity;
        let chi_square = |scale: f64| {
            ys.iter()
                .map(|y| (y.t() * total(scale).solve(y)).at(0, 0))
                .sum::<f64>()
                / 72.0
        };
        let misfit = |scale: f64| {
            ys.iter()
                .map(|y| total(scale).solve(y).norm().powi(2))
                .sum::<f64>()
                / 72.0
        };
        let ratio =
            best_scale(|scale| chi_square(scale).ln() + total(scale).log_determinant() / 36.0);
        let expected = [
            (
                Criterion::CrossValidation,
                best_scale(|scale| {
                    misfit(scale)
                        / total(scale)
                            .inverse()
                            .diagonal_entries()
                            .iter()
                            .sum::<f64>()
                            .powi(2)
                }),
                1.0,
            ),
            (
                Criterion::Discrepancy,
                best_scale(|scale| misfit(scale).ln().abs()),
                1.0,
            ),
            (
                Criterion::Evidence,
                best_scale(|scale| {
                    -ys.iter()
                        .map(|y| log_density(&total(scale), y))
                        .sum::<f64>()
                }),
                1.0,
            ),
            (
                Criterion::EvidenceWithNoise,
                ratio * chi_square(ratio).sqrt(),
                chi_square(ratio).sqrt(),
            ),
        ];
        for (criterion, prior_scale, noise_scale) in
            expected
                .into_iter()
                .take(if is_proper(name) { 4 } else { 2 })
        {
            let tuned = problem
                .tune_with(&data, Tuning::new().criterion(criterion))
                .unwrap();
            if matches!(
                criterion,
                Criterion::CrossValidation | Criterion::EvidenceWithNoise
            ) {
                let tiny = problem
                    .tune_with(
                        &ys.each_ref().map(|y| y.times(1e-12).vec()),
                        Tuning::new().criterion(criterion),
                    )
                    .unwrap();
                assert_near(
                    &[tiny.prior_scale / tiny.noise_scale],
                    &[prior_scale / noise_scale],
                    1e-2,
                );
            }
            assert_near(
                &[
                    tuned.prior_scale / prior_scale,
                    tuned.noise_scale / noise_scale,
                ],
                &[1.0; 2],
                1e-2,
            );
            if let Some(evidence) = tuned.log_evidence {
                let covariance =
                    total(tuned.prior_scale / tuned.noise_scale).times(tuned.noise_scale.powi(2));
                assert_near(
                    &[evidence.value],
                    &[ys.iter().map(|y| log_density(&covariance, y)).sum()],
                    1e-6,
                );
            }
            if name == "one std" {
                let probed = problem
                    .tune_with(
                        &data,
                        Tuning::new()
                            .criterion(criterion)
                            .memory_budget(0)
                            .probes(4000),
                    )
                    .unwrap();
                assert_near(&[probed.prior_scale], &[prior_scale], 0.1);
            }
        }
    }
}

#[test]
fn the_probed_evidence_is_within_its_standard_error() {
    let ((g, c, _), mut random) = (partly_observed(), Random::new(8));
    let (y, (noise, all_noises)) = (
        random.matrix(g.rows, 1),
        noises(&random.scales(g.rows, 1.0), &random.coarse(g.rows, 3)),
    );
    let (exact, freedom) = (
        log_density(&(&g * &c * g.t() + &noise), &y),
        (&g * dense_posterior(&g, &c, &noise).1)
            .diagonal_entries()
            .iter()
            .sum::<f64>(),
    );
    for (name, noise) in all_noises.into_iter().take(5) {
        let problem =
            Problem::new(g.dense(), noise, Prior::covariance(c.dense()).unwrap()).unwrap();
        let evidence = problem
            .evidence_with(&[y.vec()], Tuning::new().memory_budget(0).probes(60))
            .unwrap();
        for (figure, exact) in [
            (evidence.log_evidence, exact),
            (evidence.degrees_of_freedom, freedom),
        ] {
            assert!(
                (figure.value - exact).abs() <= 3.5 * figure.standard_error
                    && figure.standard_error < 3.0,
                "{name}: {figure} for {exact}"
            );
        }
    }
}

#[test]
fn data_without_a_best_scale_get_an_error() {
    let problem = Problem::new(
        Identity::new(3),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    assert_fails(
        problem.tune(&[[0.1, -0.2, 0.1]]),
        ErrorKind::InvalidInput,
        &["no signal"],
    );
    assert_fails(
        problem.tune(&[[0.0; 3]]),
        ErrorKind::InvalidInput,
        &["no scale to find"],
    );
    assert_fails(
        problem.with_prior(Prior::flat()).unwrap().tune(&[BASE_Y]),
        ErrorKind::Unsupported,
        &["flat prior has no scale"],
    );
    let overdetermined = problem.with_forward(base().dense()).unwrap();
    let result = overdetermined.tune_with(
        &[[10.0, 20.0, 40.0]],
        Tuning::new().criterion(Criterion::Discrepancy),
    );
    assert_fails(result, ErrorKind::InvalidInput, &["best scale is infinite"]);
}

#[test]
fn f32_loses_neither_small_eigenvalues_nor_an_undetermined_cell() {
    let wide = Matrix::diagonal(&[1e4, 5.0, 5.0, 5.0]);
    let problem = Problem::new(
        wide.dense_in::<f32>(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    assert_near(
        &[problem
            .evidence(&[[1.0; 4]])
            .unwrap()
            .degrees_of_freedom
            .value],
        &[1.0 + 75.0 / 26.0],
        1e-6,
    );

    let all_but_one = weightspace::operator::Selection::<f32>::new(1..100_000, 100_000).unwrap();
    let problem = Problem::new(all_but_one, Noise::std(1.0).unwrap(), Prior::flat()).unwrap();
    let solution = problem.solve(&vec![1.0; 99_999]).unwrap();
    assert_fails(
        problem.posterior(&solution).unwrap().std(),
        ErrorKind::Unsupported,
        &["improper"],
    );
}
