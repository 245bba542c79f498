//! Harsh units, vague priors and stiff penalties, under default options: the mean must be right.

use weightspace::operator::{Dense, Identity, Selection, Sparse};
use weightspace::{
    BoxedOperator, ErrorKind, LinearOperator, LinearRegression, Method, Noise, Options,
    Preconditioning, Prior, Problem, Solution, Stop,
};

use crate::support::*;

fn storages(matrix: &Matrix) -> [BoxedOperator<'static>; 3] {
    [
        Box::new(matrix.dense()),
        Box::new(matrix.sparse()),
        Box::new(opaque(matrix)),
    ]
}

fn unit_noise() -> Noise {
    Noise::std(1.0).unwrap()
}

/// Each entry on its own is within 1e-6, whatever its units.
#[track_caller]
fn assert_each_near(solution: &Solution, expected: &[f64]) {
    assert!(solution.report().stop.converged());
    let ratios: Vec<f64> = solution
        .u()
        .iter()
        .zip(expected)
        .map(|(found, expected)| found / expected)
        .collect();
    assert!(
        ratios.iter().all(|ratio| (ratio - 1.0).abs() <= 1e-6),
        "{:?}\n{}",
        &ratios[..ratios.len().min(8)],
        solution.report()
    );
}

/// In every storage of G, and by each method that can be asked for.
#[track_caller]
fn assert_solves<W: LinearOperator, A: LinearOperator>(
    g: &Matrix,
    noise: Noise<W>,
    prior: Prior<A>,
    y: &[f64],
    u: &[f64],
) {
    for forward in storages(g) {
        let problem = Problem::new(&forward, noise.clone(), prior.clone()).unwrap();
        for options in [Options::new(), by(Method::Lsqr), by(Method::Cg)] {
            assert_each_near(
                &problem
                    .with_forward(&forward)
                    .unwrap()
                    .solve_with(y, options)
                    .unwrap(),
                u,
            );
        }
    }
}

fn time_stamps(step: f64) -> Matrix {
    Matrix::from_fn(4, 2, |k, j| {
        if j == 0 {
            1.0
        } else {
            1728000000.0 + step * k as f64
        }
    })
}

fn differences(stencil: &[f64], len: usize, weight: f64) -> Sparse {
    let rows = len + 1 - stencil.len();
    let row = |i: usize| {
        stencil
            .iter()
            .enumerate()
            .map(move |(k, value)| (i, i + k, weight * value))
    };
    Sparse::from_triplets(rows, len, (0..rows).flat_map(row)).unwrap()
}

#[test]
fn time_stamps_serve_as_a_feature() {
    let y = [10.0, 11.0, 12.0, 13.0];
    let line = [-19990.0, 1.0 / 86400.0];
    let banded = Matrix::from_fn(4, 4, |i, j| [2.0, 1.0, 0.0, 0.0][i.abs_diff(j)]);
    assert_solves(
        &time_stamps(86400.0),
        Noise::covariance(banded.dense()).unwrap(),
        Prior::flat(),
        &y,
        &line,
    );

    let slope_alone = Matrix::of(&[[0.0, 1.0]]);
    let exact = exact_by_precision(
        &time_stamps(86400.0),
        &(slope_alone.t() * &slope_alone),
        &Matrix::identity(4),
        &Matrix::column(&y),
    );
    assert_solves(
        &time_stamps(86400.0),
        unit_noise(),
        Prior::regulariser(slope_alone.dense()).unwrap(),
        &y,
        &exact.vec(),
    );
    assert_solves(
        &time_stamps(60.0),
        unit_noise(),
        Prior::std(1.0).unwrap(),
        &y,
        &[-1.736110e-7, 6.655092e-9],
    );
}

#[test]
fn a_column_in_huge_units_hides_no_other() {
    let g = Matrix::from_fn(12, 7, |i, j| {
        if j == 6 {
            (i + 1) as f64 * 1e12
        } else {
            f64::from(i % 6 == j)
        }
    });
    let y: Vec<f64> = (0..12).map(|i| (i % 6 + 1 + i + 1) as f64).collect();
    let u = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 1e-12];
    assert_solves(&g, unit_noise(), Prior::flat(), &y, &u);
    let block = Prior::std(1e6)
        .unwrap()
        .with_len(6)
        .unwrap()
        .followed_by(Prior::flat().with_len(1).unwrap());
    assert_solves(&g, unit_noise(), block.unwrap(), &y, &u);
    assert_solves(
        &g,
        unit_noise(),
        Prior::precision(Matrix::identity(7).times(1e-12).sparse()).unwrap(),
        &y,
        &u,
    );

    let iterated = Problem::new(g.sparse(), unit_noise(), Prior::flat())
        .unwrap()
        .solve_with(&y, Options::new().memory_budget(0));
    assert_each_near(iterated.as_ref().unwrap(), &u);
    let report = iterated.as_ref().unwrap().report();
    assert_eq!(
        (report.method, report.preconditioning),
        (Method::Lsqr, Preconditioning::Diagonal)
    );
}

#[test]
fn group_dummies_an_intercept_and_seconds_give_the_shortest_fit() {
    let mut random = Random::new(1);
    let seconds: Vec<f64> = (0..40)
        .map(|_| 1728000000.0 + random.below(86400) as f64)
        .collect();
    let independent = Matrix::from_fn(40, 6, |i, j| {
        if j == 5 {
            seconds[i]
        } else {
            f64::from(i % 5 == j)
        }
    });
    let y = random.matrix(40, 1);
    let fit = exact_by_precision(
        &independent,
        &Matrix::identity(6).times(0.0),
        &Matrix::identity(40),
        &y,
    );
    assert_solves(
        &independent,
        unit_noise(),
        Prior::flat(),
        &y.vec(),
        &fit.vec(),
    );

    let mixing = Matrix::identity(6).beside(&Matrix::column(&[1.0, 1.0, 1.0, 1.0, 1.0, 0.0]));
    let shortest = (mixing.t() * (&mixing * mixing.t()).solve(&fit)).vec();
    let dependent = &independent * &mixing;
    assert_solves(&dependent, unit_noise(), Prior::flat(), &y.vec(), &shortest);
    let problem = Problem::new(dependent.sparse(), unit_noise(), Prior::flat()).unwrap();
    assert_each_near(
        &problem
            .solve_with(&y.vec(), Options::new().memory_budget(0))
            .unwrap(),
        &shortest,
    );
    let report = problem.solve(&y.vec()).unwrap().report().clone();
    assert_eq!((report.method, report.rank), (Method::Lu, Some(6)));
    assert!(report.to_string().contains("rank    6"), "{report}");
}

#[test]
fn a_cubic_in_years_is_fitted_from_a_million_rows() {
    let rows = 1_000_001;
    let year = |i: usize| 1990.0 + (i % 31) as f64;
    let powers: Vec<f64> = (0..rows)
        .flat_map(|i| [0, 1, 2, 3].map(|power| year(i).powi(power)))
        .collect();
    let y: Vec<f64> = (0..rows).map(|i| (year(i) - 2000.0).powi(3)).collect();
    let problem = Problem::new(
        Dense::row_major(rows, 4, powers).unwrap(),
        unit_noise(),
        Prior::flat(),
    )
    .unwrap();
    let solution = problem.solve(&y).unwrap();
    assert_each_near(&solution, &[-8e9, 1.2e7, -6e3, 1.0]);
    assert!(solution.report().accuracy.bound().is_some());
}

#[test]
fn a_weak_regulariser_still_fills_the_gaps() {
    let ends = Matrix::identity(5).pick_rows(&[0, 4]);
    for weight in [1e-9, 1e-20] {
        let prior = Prior::regulariser(differences(&[-1.0, 1.0], 5, weight)).unwrap();
        assert_solves(
            &ends,
            Noise::std(1e-3).unwrap(),
            prior.clone(),
            &[1.0, 5.0],
            &[1.0, 2.0, 3.0, 4.0, 5.0],
        );
        let means = Matrix::of(&[[0.5, 0.5, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.5, 0.5]]);
        let expected = [1.8, 2.2, 3.0, 3.8, 4.2];
        let problem = Problem::new(means.sparse(), Noise::std(1e-3).unwrap(), prior).unwrap();
        assert_each_near(&problem.solve(&[2.0, 4.0]).unwrap(), &expected);
    }
}

#[test]
fn a_stiff_smoother_is_solved_with_a_bound() {
    // For any u, the data (I + LᵀL)·u has the answer u. This one is near a line, so the data is tame and exact.
    let len = 5000;
    for bits in [17, 24] {
        let roughness = differences(&[1.0, -2.0, 1.0], len, 2f64.powi(bits));
        let u: Vec<f64> = (0..len)
            .map(|i| 1.0 + i as f64 / 4096.0 + (i % 3) as f64 * 2f64.powi(-2 * bits))
            .collect();
        let (mut rough, mut y) = (vec![0.0; len - 2], vec![0.0; len]);
        roughness.apply(&u, &mut rough).unwrap();
        roughness.apply_transpose(&rough, &mut y).unwrap();
        y.iter_mut().zip(&u).for_each(|(y, u)| *y += u);
        let problem = Problem::new(
            Identity::new(len),
            unit_noise(),
            Prior::regulariser(roughness).unwrap(),
        )
        .unwrap();
        let solution = problem.solve(&y).unwrap();
        assert_each_near(&solution, &u);
        assert_eq!(solution.report().method, Method::Cholesky);
        assert!(solution.report().accuracy.bound().is_some());
    }
}

#[test]
fn rows_and_columns_in_any_units_keep_their_rank() {
    let wide = Matrix::of(&[[1e15, 1.0, 2.0], [2e15, 3.0, 1.0]]);
    // The first column is all but free, which leaves x₂ − 3x₃ = −1.
    assert_solves(
        &wide,
        unit_noise(),
        Prior::flat(),
        &[1.0, 1.0],
        &[0.5e-15, -0.1, 0.3],
    );
    let square = Matrix::of(&[[1e20, 1e20, 0.0], [0.0, 1.0, 1.0], [1e-20, 0.0, 1e-20]]);
    for forward in &storages(&square)[..2] {
        let solution = Problem::new(forward, unit_noise(), Prior::flat())
            .unwrap()
            .solve(&[3e20, 5.0, 4e-20])
            .unwrap();
        assert_each_near(&solution, &[1.0, 2.0, 3.0]);
    }
}

#[test]
fn an_ill_posed_matrix_does_not_fit_the_rounding_of_its_data() {
    let place = |k: usize| k as f64 / 99.0;
    let g = Matrix::from_fn(100, 100, |i, j| {
        (-0.5 * ((place(i) / 2.0 - place(j)) / 0.03).powi(2)).exp()
    });
    let u = Matrix::from_fn(100, 1, |j, _| (6.0 * place(j)).sin());
    let y = (&g * &u).vec();
    for forward in storages(&g) {
        let solution = Problem::new(forward, unit_noise(), Prior::flat())
            .unwrap()
            .solve(&y)
            .unwrap();
        assert!(
            Matrix::column(solution.u()).norm() <= u.norm(),
            "{}",
            solution.report()
        );
        assert_near(&(&g * Matrix::column(solution.u())).vec(), &y, 1e-11);
        assert!(solution.report().rank.is_some_and(|rank| rank < 100));
    }
}

#[test]
fn exact_values_in_f32_keep_their_rank() {
    let years = Matrix::from_fn(4, 3, |i, power| (2020.0 + i as f64).powi(power as i32));
    let parabola = [4080400.0, -4040.0, 1.0];
    let problem = Problem::new(
        years.dense_in::<f32>().widened(),
        unit_noise(),
        Prior::flat(),
    )
    .unwrap();
    for options in [Options::new(), by(Method::Svd)] {
        assert_each_near(
            &problem.solve_with(&[0.0, 1.0, 4.0, 9.0], options).unwrap(),
            &parabola,
        );
    }
    let narrow = LinearRegression::fit(&years.dense_in::<f32>(), &[0.0, 1.0, 4.0, 9.0]).unwrap();
    assert_near(narrow.coefficients(), &parabola, 1e-7);
}

#[test]
fn a_noise_by_products_may_have_any_units() {
    let covariance = Matrix::diagonal(&[1e4, 1e-20]);
    let noise = Noise::covariance(opaque(&covariance)).unwrap();
    assert_solves(
        &Matrix::identity(2),
        noise,
        Prior::covariance(covariance.dense()).unwrap(),
        &[100.0, 1e-10],
        &[50.0, 5e-11],
    );
}

#[test]
fn a_vague_prior_gives_the_least_squares_fit() {
    let mut random = Random::new(2);
    let (tall, wide) = (random.matrix(10_000, 4), random.matrix(3, 5000));
    let (tall_y, wide_y) = (
        &tall * random.matrix(4, 1) + random.matrix(10_000, 1),
        random.matrix(3, 1),
    );
    let fit = (tall.t() * &tall).solve(&(tall.t() * &tall_y)).vec();
    let shortest = (wide.t() * (&wide * wide.t()).solve(&wide_y)).vec();
    for std in [1e5, 1e7, 1e12, 1e30] {
        let prior = Prior::std(std).unwrap();
        assert_solves(
            &Matrix::of(&[[1.0], [1.0]]),
            unit_noise(),
            prior.clone(),
            &[1.0, 3.0],
            &[2.0],
        );
        assert_solves(
            &Matrix::of(&[[1.0, 2.0], [1.0, 2.0]]),
            unit_noise(),
            prior.clone(),
            &[4.0, 6.0],
            &[1.0, 2.0],
        );
        let regression = Problem::new(tall.dense(), unit_noise(), prior.clone()).unwrap();
        assert_each_near(
            &regression
                .solve_with(&tall_y.vec(), Options::new().memory_budget(0))
                .unwrap(),
            &fit,
        );
        let solution = regression.solve(&tall_y.vec()).unwrap();
        assert_each_near(&solution, &fit);
        assert!(solution.report().accuracy.bound().is_some());
        let underdetermined = Problem::new(wide.dense(), unit_noise(), prior).unwrap();
        assert_near(
            underdetermined.solve(&wide_y.vec()).unwrap().u(),
            &shortest,
            1e-6,
        );
    }
}

#[test]
fn a_plane_is_fitted_far_from_the_origin_under_correlated_noise() {
    let sites = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0f64]];
    let g = Matrix::of(&sites.map(|[east, north]| [1.0, 5e5 + east, 5e6 + north]));
    let distance =
        |i: usize, j: usize| (sites[i][0] - sites[j][0]).hypot(sites[i][1] - sites[j][1]);
    let covariance = Matrix::from_fn(4, 4, |i, j| {
        (-distance(i, j)).exp2() + 0.01 * f64::from(i == j)
    });
    let noise = Noise::covariance(covariance.dense()).unwrap();
    assert_solves(
        &g,
        noise,
        Prior::flat(),
        &[1.0, 3.0, 4.0, 6.0],
        &[1.0 - 1e6 - 1.5e7, 2.0, 3.0],
    );
}

#[test]
fn repeated_sites_may_disagree_by_far_more_than_their_noise() {
    let covariance = |sites: &[f64]| {
        Matrix::from_fn(sites.len(), sites.len(), |i, j| {
            (-(sites[i] - sites[j]).abs()).exp2()
        })
    };
    for std in [1e-5, 1e-9] {
        let noise = Noise::std(std).unwrap();
        let each_its_own = Prior::covariance(covariance(&[0.0, 0.0, 2.0, 1.0]).dense()).unwrap();
        let first_three = Matrix::identity(4).pick_rows(&[0, 1, 2]);
        assert_solves(
            &first_three,
            noise.clone(),
            each_its_own,
            &[1.0, 3.0, 4.0],
            &[2.0, 2.0, 4.0, 2.4],
        );
    }
    // With too many cells to factor C, the observations' side serves.
    let grid = weightspace::field::Grid::new(&[3000]).unwrap();
    let halving = weightspace::field::Correlation::exponential(1.0 / 2f64.ln()).unwrap();
    let field =
        Prior::covariance(weightspace::field::Stationary::new(&grid, &halving).unwrap()).unwrap();
    let problem = Problem::new(
        Selection::new([0, 0, 2], 3000).unwrap(),
        Noise::std(1e-5).unwrap(),
        field,
    )
    .unwrap();
    assert_near(
        &problem.solve(&[1.0, 3.0, 4.0]).unwrap().u()[..4],
        &[2.0, 2.4, 4.0, 2.0],
        1e-6,
    );
}

#[test]
fn the_bound_counts_the_rounding_of_a_large_mean() {
    let mut random = Random::new(3);
    let (g, mean) = (
        random.matrix(6, 3),
        Matrix::from_fn(3, 1, |j, _| 1e6 + j as f64 / 3.0),
    );
    let y = (&g * (&mean + random.matrix(3, 1))).rounded::<f64>();
    let noise = Matrix::identity(6).times(1e-8).times(1e-8);
    let exact = exact_by_precision(&g, &Matrix::identity(3), &noise, &(&y - &g * &mean));
    let prior = Prior::std(1.0).unwrap().with_mean(mean.vec()).unwrap();
    for forward in storages(&g) {
        let problem = Problem::new(forward, Noise::std(1e-8).unwrap(), prior.clone()).unwrap();
        for budget in [0, 1 << 20] {
            let solution = problem.solve_with(&y.vec(), Options::new().memory_budget(budget));
            let solution = solution.unwrap();
            let error = Matrix::column(solution.u()) - &mean - &exact;
            assert!(error.norm() <= 1e-6 * exact.norm());
            let Some(bound) = solution.report().accuracy.bound() else {
                assert_eq!(budget, 0);
                continue;
            };
            assert!((&g * error).norm() / 1e-8 <= bound, "{}", solution.report());
        }
    }
}

#[test]
fn a_singular_covariance_may_be_saved_with_seven_digits() {
    let saved = Matrix::of(&[[1.0, 0.66666667], [0.66666667, 0.44444444]]);
    let prior = Prior::covariance(saved.dense()).unwrap();
    assert_solves(
        &Matrix::of(&[[1.0, 0.0]]),
        unit_noise(),
        prior.clone(),
        &[1.0],
        &[0.5, 1.0 / 3.0],
    );
    // Noise below that rounding would leave GCGᵀ + Σ indefinite.
    assert_solves(
        &Matrix::identity(2),
        Noise::std(1e-6).unwrap(),
        prior,
        &[3.0, 2.0],
        &[3.0, 2.0],
    );
}

#[test]
fn a_factor_of_the_precision_bounds_what_iterations_find() {
    let (mut random, len) = (Random::new(4), 400);
    let precision = Matrix::from_fn(len, len, |i, j| [2.5, -1.0, 0.0][i.abs_diff(j).min(2)]);
    let (g, y) = (random.matrix(5, len), random.matrix(5, 1));
    let spread = precision.solve(&g.t());
    let exact = &spread * (&g * &spread + Matrix::identity(5)).solve(&y);
    let problem = Problem::new(
        opaque(&g),
        unit_noise(),
        Prior::precision(precision.sparse()).unwrap(),
    )
    .unwrap();
    let solution = problem.solve(&y.vec()).unwrap();
    let error = Matrix::column(solution.u()) - exact;
    let energy = (error.t() * (&precision * &error + g.t() * (&g * &error)))
        .at(0, 0)
        .sqrt();
    assert_eq!(solution.report().method, Method::Lsqr);
    assert!(energy <= solution.report().accuracy.bound().unwrap());
}

#[test]
fn the_cap_holds_across_fall_backs() {
    // Observation space falls short here, and then the weights do, before a factorisation solves it.
    let g = Random::new(5).matrix(9, 6);
    let noise = Noise::covariance(opaque(&Random::new(6).definite(9))).unwrap();
    let problem = || Problem::new(g.dense(), noise.clone(), Prior::std(1e12).unwrap()).unwrap();
    let y = Random::new(7).vec(9);
    let mut seen = 0;
    let counted = Options::new().observer(|progress| {
        seen += 1;
        assert_eq!(progress.iteration, seen);
        std::ops::ControlFlow::Continue(())
    });
    let needed = problem()
        .solve_with(&y, counted)
        .unwrap()
        .report()
        .iterations;
    assert_eq!(seen, needed);
    for cap in [1, needed / 2, needed - 1] {
        let capped = problem().solve_with(&y, Options::new().iteration_cap(cap));
        let last = capped
            .as_ref()
            .unwrap_err()
            .last_solution()
            .unwrap()
            .report()
            .clone();
        assert_eq!((last.stop, last.iterations), (Stop::IterationCap, cap));
        assert_fails(capped, ErrorKind::NotConverged, &["cap"]);
    }
}
