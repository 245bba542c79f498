//! Spreads and scales that once came out wrong, at the sizes where they did.

use weightspace::operator::{Closures, Dense, Identity, Selection, Sparse};
use weightspace::posterior::{Criterion, Tuning};
use weightspace::{ErrorKind, LinearOperator, Loss, Noise, Options, Prior, Problem, Shape};

use crate::support::*;

#[track_caller]
fn assert_each_near(found: &[f64], expected: &[f64], relative: f64) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= relative * expected,
            "entry {index} is {found:e}, not {expected:e}"
        );
    }
}

fn exact_std(
    problem: &Problem<impl LinearOperator, impl LinearOperator, impl LinearOperator>,
) -> Vec<f64> {
    let solution = problem
        .solve(&vec![0.0; problem.forward().shape().rows])
        .unwrap();
    let std = problem.posterior(&solution).unwrap().std().unwrap();
    assert_eq!(std.samples, 0);
    std.values
}

/// The root mean square of each entry of the `samples` around zero.
fn spread_of(samples: &[Vec<f64>]) -> Vec<f64> {
    let square = |cell: usize| {
        samples
            .iter()
            .map(|sample| sample[cell].powi(2))
            .sum::<f64>()
    };
    (0..samples[0].len())
        .map(|cell| (square(cell) / samples.len() as f64).sqrt())
        .collect()
}

#[test]
fn a_vague_prior_leaves_an_observed_cell_the_std_of_its_noise() {
    for (cells, vague) in [(4097, 1e6), (4097, 1e10), (40, 1e10)] {
        // Cell 0 is seen twice.
        let forward = Selection::new((0..10).chain([0]), cells).unwrap();
        let problem = Problem::new(
            forward,
            Noise::std(0.01).unwrap(),
            Prior::std(vague).unwrap(),
        )
        .unwrap();
        let mut expected = vec![vague; cells];
        expected[..10].fill(0.01);
        expected[0] = 0.01 / 2f64.sqrt();
        assert_each_near(&exact_std(&problem), &expected, 1e-7);
        let solution = problem.solve(&[0.0; 11]).unwrap();
        let samples = problem.posterior(&solution).unwrap().samples(400).unwrap();
        assert_each_near(&spread_of(&samples)[..20], &expected[..20], 0.15);
    }
}

#[test]
fn the_std_does_not_underflow_or_overflow() {
    for unit in [1e-170, 1e160] {
        let problem = Problem::new(
            base().dense(),
            Noise::std(unit).unwrap(),
            Prior::std(unit).unwrap(),
        )
        .unwrap();
        assert_each_near(
            &exact_std(&problem),
            &[12.0, 6.0].map(|entry: f64| unit * (entry / 47.0).sqrt()),
            1e-12,
        );
    }
}

/// 2⁻ᵈ at distance d on the `sites`, by products, among `cells` unknowns. The others are independent.
fn halving(sites: &[f64], cells: usize) -> Sparse {
    let count = sites.len();
    let pairs = (0..count * count).map(|k| {
        (
            k / count,
            k % count,
            (-(sites[k / count] - sites[k % count]).abs()).exp2(),
        )
    });
    Sparse::from_triplets(
        cells,
        cells,
        pairs.chain((count..cells).map(|cell| (cell, cell, 1.0))),
    )
    .unwrap()
}

#[test]
fn sites_with_tiny_noise_have_its_std_also_where_they_repeat() {
    let between = 0.6f64.sqrt();
    for cells in [4, 2049] {
        for noise in [1e-5, 1e-9, 1e-12] {
            let problem = |seen: &[usize], sites: &[f64]| {
                let forward = Selection::new(seen.to_vec(), cells).unwrap();
                Problem::new(
                    forward,
                    Noise::std(noise).unwrap(),
                    Prior::covariance(halving(sites, cells)).unwrap(),
                )
                .unwrap()
            };
            assert_each_near(
                &exact_std(&problem(&[0, 2], &[0.0, 1.0, 2.0]))[..3],
                &[noise, between, noise],
                1e-6,
            );
            let twice = noise / 2f64.sqrt();
            let repeated = problem(&[0, 1, 2], &[0.0, 0.0, 2.0, 1.0]);
            assert_each_near(
                &exact_std(&repeated)[..4],
                &[twice, twice, noise, between],
                1e-6,
            );
        }
    }
}

/// The posterior std under the covariance `entry`, where every `step`th of the `cells` is seen.
fn kriging_std(
    cells: usize,
    step: usize,
    noise: f64,
    entry: impl Fn(usize, usize) -> f64,
) -> Vec<f64> {
    let count = cells.div_ceil(step);
    let across = Matrix::from_fn(count, cells, |i, j| entry(i * step, j));
    let total = Matrix::from_fn(count, count, |i, j| entry(i * step, j * step))
        + Matrix::identity(count).times(noise).times(noise);
    let gain = total.solve(&across);
    let rows: Vec<usize> = (0..count).collect();
    let variance = |j: usize| {
        Matrix::of(&[[entry(j, j)]]) - across.pick(&rows, &[j]).t() * gain.pick(&rows, &[j])
    };
    (0..cells).map(|j| variance(j).at(0, 0).sqrt()).collect()
}

fn square_of<T>(cells: usize, entry: impl Fn(usize, usize) -> T) -> Vec<T> {
    (0..cells * cells)
        .map(|k| entry(k / cells, k % cells))
        .collect()
}

#[test]
fn draws_from_a_smooth_covariance_are_right_where_precise_data_look() {
    let cells = 513;
    let matern = |i: usize, j: usize| {
        let r = i.abs_diff(j) as f64 / (cells - 1) as f64;
        (1.0 + r) * (-r).exp()
    };
    let covariance = Dense::row_major(cells, cells, square_of(cells, matern)).unwrap();
    let forward = Selection::new((0..cells).step_by(25), cells).unwrap();
    let problem = Problem::new(
        forward,
        Noise::std(1e-3).unwrap(),
        Prior::covariance(covariance).unwrap(),
    )
    .unwrap();
    let solution = problem.solve(&[0.0; 21]).unwrap();
    let expected = kriging_std(cells, 25, 1e-3, matern);
    let posterior = || problem.posterior(&solution).unwrap();
    assert_each_near(
        &spread_of(&posterior().samples(400).unwrap()),
        &expected,
        0.15,
    );
    let sampled = posterior().dense_up_to(0).std().unwrap();
    assert!(sampled.samples > 0);
    assert_each_near(&sampled.values, &expected, 0.2);
}

#[test]
fn draws_from_a_users_covariance_do_not_depend_on_its_units() {
    let cells = 600;
    let unit = |cell: usize| if cell < cells / 2 { 1e6 } else { 1e-9 };
    let entry = |i: usize, j: usize| unit(i) * unit(j) * 0.5f64.powi(i.abs_diff(j) as i32);
    let stored = Dense::row_major(cells, cells, square_of(cells, entry)).unwrap();
    let product = |x: &[f64], y: &mut [f64]| stored.apply(x, y);
    let covariance = Closures::new(Shape::new(cells, cells), product, product);
    let problem = Problem::new(
        Selection::new([0], cells).unwrap(),
        Noise::std(1e12).unwrap(),
        Prior::covariance(covariance).unwrap(),
    )
    .unwrap();
    let samples = problem
        .posterior(&problem.solve(&[0.0]).unwrap())
        .unwrap()
        .samples(200)
        .unwrap();
    assert_each_near(
        &spread_of(&samples),
        &(0..cells).map(unit).collect::<Vec<_>>(),
        0.25,
    );
}

#[test]
fn a_covariance_stored_as_f32_has_the_std_of_its_stored_values() {
    let cells = 1024;
    let stored = |i: usize, j: usize| {
        let r = i.abs_diff(j) as f64 / (cells - 1) as f64 / 0.2;
        ((-0.5 * r * r).exp() + if i == j { 1e-4 } else { 0.0 }) as f32
    };
    let covariance = Dense::row_major(cells, cells, square_of(cells, stored))
        .unwrap()
        .widened();
    let forward = Selection::new((0..cells).step_by(25), cells).unwrap();
    let problem = Problem::new(
        forward,
        Noise::std(0.01).unwrap(),
        Prior::covariance(covariance).unwrap(),
    )
    .unwrap();
    assert_each_near(
        &exact_std(&problem),
        &kriging_std(cells, 25, 0.01, |i, j| stored(i, j).into()),
        1e-6,
    );
}

#[test]
fn updated_members_keep_the_spread_of_precise_data() {
    let (count, cells) = (8, 5);
    let members = Random::new(1).coarse(count, cells).vec();
    let centre = vec![0.0; cells];
    let prior = Prior::ensemble_around(members.chunks(cells), centre).unwrap();
    let problem = Problem::new(
        Selection::new([0, 1], cells).unwrap(),
        Noise::std(1e-12).unwrap(),
        prior,
    )
    .unwrap();
    let updated = problem
        .posterior(&problem.solve(&[0.0; 2]).unwrap())
        .unwrap()
        .ensemble()
        .unwrap();
    let expected = 1e-12 * (7.0f64 / 8.0).sqrt();
    assert_each_near(&spread_of(&updated)[..2], &[expected; 2], 1e-6);
}

#[test]
fn tuning_passes_the_local_optimum_of_a_feature_in_large_units() {
    let mut random = Random::new(2);
    let mut normal = || (0..12).map(|_| random.next()).sum::<f64>() / 2.0;
    let g = Matrix::from_fn(300, 11, |_, j| {
        if j < 10 {
            normal()
        } else {
            25e3 + 5e3 * normal()
        }
    });
    let truth = Matrix::from_fn(11, 1, |j, _| if j < 10 { normal() } else { 1e-4 });
    let y = (&g * truth + Matrix::from_fn(300, 1, |_, _| normal())).rounded::<f64>();
    let (fit, pull, square) = (g.t() * &g, g.t() * &y, (y.t() * &y).at(0, 0));
    let cost = |scale: f64| {
        let hessian = &fit + Matrix::identity(11).times(scale.powi(-2));
        square - (pull.t() * hessian.solve(&pull)).at(0, 0)
            + hessian.wide_log_determinant()
            + 22.0 * scale.ln()
    };
    let best = (-1400..300)
        .map(|step| (0.01 * f64::from(step)).exp())
        .min_by(|&a, &b| cost(a).total_cmp(&cost(b)))
        .unwrap();
    assert!((0.3..3.0).contains(&best));

    let problem = Problem::new(
        g.dense(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    assert_each_near(
        &[problem.tune(&[y.vec()]).unwrap().prior_scale],
        &[best],
        0.01,
    );
    // A regulariser that is the identity is the same prior, but is tuned as an improper one.
    let improper = problem
        .with_prior(Prior::regulariser(Identity::new(11)).unwrap())
        .unwrap();
    for criterion in [
        Criterion::Evidence,
        Criterion::EvidenceWithNoise,
        Criterion::CrossValidation,
    ] {
        let tuning = Tuning::new().criterion(criterion).probes(200);
        let exact = problem.tune_with(&[y.vec()], tuning).unwrap().prior_scale;
        assert!(exact > 0.3);
        let probed = problem
            .tune_with(&[y.vec()], tuning.dense_up_to(0))
            .unwrap()
            .prior_scale;
        assert_each_near(&[probed], &[exact], 0.1);
        for limit in [usize::MAX, 0]
            .into_iter()
            .filter(|_| criterion == Criterion::CrossValidation)
        {
            let found = improper
                .tune_with(&[y.vec()], tuning.probes(30).dense_up_to(limit))
                .unwrap()
                .prior_scale;
            assert_each_near(&[found], &[exact], if limit > 0 { 1e-3 } else { 0.2 });
        }
    }
}

#[test]
fn a_solution_serves_an_equal_problem_and_no_other() {
    let mut random = Random::new(3);
    let (g, y, c) = (random.matrix(9, 4), random.vec(9), random.definite(4));
    let priors = |scale: f64| {
        let flat = || Prior::flat().with_len(1).unwrap();
        [
            Prior::std(scale).unwrap().with_mean(3.0).unwrap().boxed(),
            Prior::std(1e4 * scale).unwrap().boxed(),
            Prior::factor(c.times(scale).dense()).unwrap().boxed(),
            Prior::covariance(c.times(scale).dense()).unwrap().boxed(),
            Prior::precision(c.times(scale).dense()).unwrap().boxed(),
            Prior::regulariser(g.pick_rows(&[0, 1]).times(scale).dense())
                .unwrap()
                .boxed(),
            Prior::std([scale; 3])
                .unwrap()
                .followed_by(flat())
                .unwrap()
                .boxed(),
            Prior::flat().boxed(),
        ]
    };
    let (_, correlated) = noises(&[1.0; 9], &random.coarse(9, 2));
    let all_noises = correlated
        .into_iter()
        .map(|noise| noise.1)
        .chain([Noise::std(0.5).unwrap().boxed()]);
    for noise in all_noises {
        for (place, prior) in priors(1.0).into_iter().enumerate() {
            let problem = Problem::new(g.dense(), noise.clone(), prior.clone()).unwrap();
            let solution = problem.solve(&y).unwrap();
            let expected = problem
                .clone()
                .posterior(&solution)
                .unwrap()
                .std()
                .unwrap()
                .values;
            let equal =
                Problem::new(g.sparse(), noise.clone(), priors(1.0)[place].clone()).unwrap();
            assert_each_near(
                &equal.posterior(&solution).unwrap().std().unwrap().values,
                &expected,
                1e-6,
            );

            let mut others = vec![
                problem.with_forward(g.times(1.01).dense()).unwrap(),
                problem
                    .with_noise(noise.clone().scaled(1.01).unwrap())
                    .unwrap(),
                problem
                    .with_prior(priors(1.0)[(place + 1) % 8].clone())
                    .unwrap(),
            ];
            others.extend(
                (place < 7).then(|| problem.with_prior(priors(1.01)[place].clone()).unwrap()),
            );
            for (change, other) in others.iter().enumerate() {
                let result = other.posterior(&solution);
                assert!(result.is_err(), "prior {place}, change {change}");
                assert_fails(result, ErrorKind::InvalidInput, &["another problem"]);
            }
        }
    }
}

#[test]
fn a_robust_fits_posterior_has_its_weights() {
    let level = || {
        Problem::new(
            Selection::new([0; 5], 1).unwrap(),
            Noise::std(0.1).unwrap(),
            Prior::std(10.0).unwrap(),
        )
        .unwrap()
    };
    let problem = level();
    let y = [1.0, 1.1, 0.9, 7.0, f64::NAN];
    // Solves without gaps leave a factor in the problem, which must not serve the fit.
    exact_std(&problem);
    for y in [&y, &[1.0, 1.1, 0.9, 7.0, -4.0]] {
        let fit = problem
            .solve_robust(
                y,
                Loss::student_t(4.0).unwrap(),
                Options::new().missing_value(f64::NAN),
            )
            .unwrap();
        let precision = 0.01 + 100.0 * fit.weights.iter().sum::<f64>();
        let check = |problem: &Problem<Selection>, solution| {
            let posterior = problem.posterior(solution).unwrap();
            let found = [
                posterior.std().unwrap().values[0],
                posterior.linear(&[1.0]).unwrap().std,
            ];
            assert_each_near(&found, &[precision.powf(-0.5); 2], 1e-6);
            let leverage: Vec<f64> = fit
                .weights
                .iter()
                .map(|weight| 100.0 * weight / precision)
                .collect();
            assert_each_near(&posterior.leverage().unwrap().values, &leverage, 1e-6);
        };
        check(&problem, &fit.solution);
        check(&level(), &fit.solution);
        #[cfg(feature = "io")]
        let saved = {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("fit.npz");
            weightspace::io::write_state(&path, &problem, [&fit.solution]).unwrap();
            weightspace::io::read_state(&path, &level()).unwrap()
        };
        #[cfg(feature = "io")]
        check(&level(), &saved[0]);
    }
}
