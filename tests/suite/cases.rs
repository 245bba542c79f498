//! Inputs that other solvers get wrong, through every route that applies.

use weightspace::operator::{Dense, Identity, Sparse};
use weightspace::{ErrorKind, Form, LinearOperator, Method, Noise, Options, Prior, Problem, Stop};

use crate::support::*;

fn white(g: &Matrix) -> Problem<Dense<'static>> {
    Problem::new(
        g.dense(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap()
}

#[track_caller]
fn assert_all_routes<G: LinearOperator, W: LinearOperator, A: LinearOperator>(
    problem: &Problem<G, W, A>,
    y: &[f64],
    u: &[f64],
) {
    routes().for_each(|route| assert_near(problem.solve_with(y, route).unwrap().u(), u, 1e-6));
}

#[test]
fn a_huge_singular_value_does_not_hide_the_small_ones() {
    let (g, y, u) = (
        Matrix::diagonal(&[1e8, 1.0, 2.0]),
        [1e8, 1.0, 2.0],
        Matrix::column(&[1.0, 0.5, 0.8]),
    );
    let identity = Matrix::identity(3);
    for seed in 0..50 {
        let rotation = if seed == 0 {
            identity.clone()
        } else {
            Random::new(seed).rotation(3)
        };
        let (problem, expected) = (white(&(&g * &rotation)), (rotation.t() * &u).vec());
        for method in SOLVERS {
            assert_near(
                problem.solve_with(&y, by(method)).unwrap().u(),
                &expected,
                1e-6,
            );
            for prior in [
                Prior::covariance(identity.dense()),
                Prior::precision(identity.dense()),
                Prior::regulariser(identity.dense()),
            ] {
                let solution = problem
                    .with_prior(prior.unwrap())
                    .unwrap()
                    .solve_with(&y, by(method));
                assert_near(solution.unwrap().u(), &expected, 1e-6);
            }
        }
        let by_products = problem
            .with_noise(Noise::covariance(opaque(&identity)).unwrap())
            .unwrap();
        assert_near(by_products.solve(&y).unwrap().u(), &expected, 1e-6);
        // GCGᵀ + Σ has lost the small singular values to rounding: that form must not claim an answer.
        let squared = problem.solve_with(&y, Options::new().form(Form::ObservationSpace));
        assert_fails(squared, ErrorKind::NotConverged, &["precision"]);
    }
}

#[test]
fn the_default_cap_allows_more_steps_than_unknowns() {
    let g = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5];
    for method in SOLVERS {
        let solution = white(&Matrix::diagonal(&g))
            .solve_with(&[1.0; 6], by(method))
            .unwrap();
        assert_near(solution.u(), &g.map(|g| g / (g * g + 1.0)), 1e-6);
        let plain = white(&Matrix::diagonal(&g))
            .solve_with(
                &[1.0; 6],
                by(method).acceleration(weightspace::Acceleration::None),
            )
            .unwrap();
        assert_near(plain.u(), solution.u(), 2e-6);
        assert!(plain.report().iterations > 6);
    }
}

#[test]
fn the_cap_is_an_error_with_the_last_iterate_unless_the_last_step_converges() {
    let problem = white(&base());
    for route in routes().map(|route| route.acceleration(weightspace::Acceleration::None)) {
        let capped = |cap| problem.solve_with(&BASE_Y, route.clone().iteration_cap(cap));
        assert_fails(capped(0), ErrorKind::NotConverged, &["cap", "raise"]);
        let error = capped(1).unwrap_err();
        let last = error.last_solution().unwrap();
        assert_eq!(
            (last.report().stop, last.report().iterations),
            (Stop::IterationCap, 1)
        );
        assert_near(
            problem
                .solve_with(&BASE_Y, route.clone().start(last))
                .unwrap()
                .u(),
            &BASE_U,
            1e-6,
        );
        let needed = problem
            .solve_with(&BASE_Y, route.clone())
            .unwrap()
            .report()
            .iterations;
        assert_eq!(capped(needed).unwrap().report().stop, Stop::Converged);
    }
}

#[test]
fn nothing_to_do_gives_zero() {
    let problem = white(&base());
    let earlier = problem.solve(&BASE_Y).unwrap();
    for y in [[0.0; 3], [1.0, -2.0, 5.0]] {
        for route in routes() {
            assert_eq!(
                problem.solve_with(&y, route.clone()).unwrap().u(),
                [0.0, 0.0]
            );
            assert!(
                distance(
                    problem.solve_with(&y, route.start(&earlier)).unwrap().u(),
                    &[0.0, 0.0]
                ) < 1e-14
            );
        }
    }
    // From data that is orthogonal only to rounding, through answers that are barely above it.
    for size in [0.0, 1e-16, 1e-15, 1e-14, 1e-13, 1e-12, 1e-9] {
        let y: Vec<f64> = [0.1, -0.2, 0.5]
            .iter()
            .zip(BASE_Y)
            .map(|(orthogonal, y)| orthogonal + size * y)
            .collect();
        for route in routes() {
            assert!(
                distance(
                    problem.solve_with(&y, route).unwrap().u(),
                    &BASE_U.map(|u| size * u)
                ) < 1e-14
            );
        }
    }
}

#[test]
fn an_exact_finish_gives_no_nan() {
    assert_all_routes(
        &white(&Matrix::identity(2).times(3.0)),
        &[6.0, 0.0],
        &[1.8, 0.0],
    );
}

#[test]
fn warm_start_does_not_change_the_answer() {
    let problem = white(&base());
    for route in routes().chain(SOLVERS.map(|method| by(method).form(Form::Precision))) {
        for start in [[3.0, -2.0], [0.1, 0.9], BASE_U, [1e300, -1e300]] {
            assert_near(
                problem
                    .solve_with(&BASE_Y, route.clone().start_at(&start))
                    .unwrap()
                    .u(),
                &BASE_U,
                1e-6,
            );
        }
    }
    for route in routes() {
        let answer = problem.solve_with(&BASE_Y, route.clone()).unwrap();
        let again = problem.solve_with(&BASE_Y, route.start(&answer)).unwrap();
        assert_near(again.u(), &BASE_U, 1e-6);
        assert_eq!(
            (again.report().iterations, again.report().warm_start),
            (0, true)
        );
    }
}

#[test]
fn names_say_which_convention_they_take() {
    for prior in [
        Prior::std(0.5),
        Prior::variance(0.25),
        Prior::std([0.5, 0.5]),
    ] {
        assert_all_routes(
            &white(&base()).with_prior(prior.unwrap()).unwrap(),
            &BASE_Y,
            &[1.0 / 22.0, 79.0 / 110.0],
        );
    }
    for noise in [
        Noise::variance([1.0, 0.25, 1.0 / 9.0]),
        Noise::std([1.0, 0.5, 1.0 / 3.0]),
    ] {
        assert_all_routes(
            &white(&base()).with_noise(noise.unwrap()).unwrap(),
            &BASE_Y,
            &[-384.0 / 227.0, 409.0 / 227.0],
        );
    }
}

#[test]
fn units_do_not_matter() {
    for unit in [1e-170, 1e160] {
        let (y, u) = (BASE_Y.map(|y| y * unit), BASE_U.map(|u| u * unit));
        assert_all_routes(&white(&base()), &y, &u);
        for method in SOLVERS {
            let all = Problem::new(
                base().dense(),
                Noise::std([unit; 3]).unwrap(),
                Prior::std(unit).unwrap(),
            )
            .unwrap();
            assert_near(all.solve_with(&y, by(method)).unwrap().u(), &u, 1e-6);
            let data = Problem::new(
                opaque(&base().times(unit)),
                Noise::std(unit).unwrap(),
                Prior::std(1.0).unwrap(),
            )
            .unwrap();
            assert_near(data.solve_with(&y, by(method)).unwrap().u(), &BASE_U, 1e-6);
        }
    }
    for unit in [1e-24f32, 1e20] {
        let (y, u) = (
            BASE_Y.map(|y| y as f32 * unit),
            BASE_U.map(|u| u * f64::from(unit)),
        );
        let narrow = |std: f32| {
            Problem::new(
                base().dense_in::<f32>(),
                Noise::std(std).unwrap(),
                Prior::std(std).unwrap(),
            )
            .unwrap()
        };
        routes().for_each(|route| {
            assert_near(narrow(1.0).solve_with(&y, route).unwrap().u(), &u, 1e-3)
        });
        SOLVERS.into_iter().for_each(|method| {
            assert_near(
                narrow(unit).solve_with(&y, by(method)).unwrap().u(),
                &u,
                1e-3,
            )
        });
    }
}

#[test]
fn each_variable_may_have_its_own_units() {
    let covariance = Matrix::diagonal(&[1e6, 1e-12]);
    let (noise, prior) = (
        Noise::covariance(covariance.dense()).unwrap(),
        Prior::covariance(covariance.dense()).unwrap(),
    );
    let problem = Problem::new(Identity::new(2), noise, prior).unwrap();
    let forms = [
        Form::Constrained,
        Form::ObservationSpace,
        Form::Pseudoinverse,
    ];
    for options in forms
        .map(|form| Options::new().form(form))
        .into_iter()
        .chain(SOLVERS.map(by))
    {
        let solution = problem.solve_with(&[2e3, 2e-6], options).unwrap();
        assert_near(
            &[solution.u()[0] / 1e3, solution.u()[1] / 1e-6],
            &[1.0, 1.0],
            1e-6,
        );
    }
}

#[test]
fn numbers_that_are_not_finite_are_named() {
    let problem = white(&base());
    for bad in [f64::NAN, f64::INFINITY] {
        let kind = ErrorKind::NotFinite;
        assert_fails(
            problem.solve(&[1.0, bad, 4.0]),
            kind,
            &["the data", "index 1"],
        );
        assert_fails(
            Prior::std(1.0).unwrap().with_mean([0.0, bad]),
            kind,
            &["prior mean", "index 1"],
        );
        assert_fails(Prior::std([1.0, 1.0, bad]), kind, &["prior std", "index 2"]);
        assert_fails(Noise::std(bad), kind, &["noise std"]);
        assert_fails(Noise::variance([bad]), kind, &["noise variance", "index 0"]);
        assert_fails(
            Prior::ensemble([[1.0, 2.0], [1.0, bad]]),
            kind,
            &["member 1", "index 1"],
        );
        assert_fails(
            problem.solve_with(&BASE_Y, Options::new().tolerance(bad)),
            kind,
            &["tolerance"],
        );
        assert_fails(
            problem.solve_with(&BASE_Y, Options::new().start_at(&[bad, 0.0])),
            kind,
            &["start", "index 0"],
        );
    }
    assert_fails(
        problem.solve_with(&BASE_Y, Options::new().tolerance(0.0)),
        ErrorKind::InvalidInput,
        &["tolerance"],
    );
}

pub fn singular() -> (Matrix, Matrix) {
    (
        Matrix::of(&[[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]),
        Matrix::of(&[[1.0, 0.0], [2.0, 1.0], [3.0, 1.0]]),
    )
}

#[test]
fn a_singular_prior_keeps_the_answer_in_its_range() {
    let ((g, a), y) = (singular(), [3.0, 1.0]);
    let problem = Problem::new(
        g.dense(),
        Noise::variance([1.0, 4.0]).unwrap(),
        Prior::factor(a.dense()).unwrap(),
    )
    .unwrap();
    let correlated = problem
        .with_noise(Noise::covariance(Matrix::of(&[[2.0, 1.0], [1.0, 3.0]]).dense()).unwrap())
        .unwrap();
    let (u, u_correlated) = (
        [2.0 / 3.0, 13.0 / 9.0, 19.0 / 9.0],
        [17.0 / 26.0, 71.0 / 52.0, 105.0 / 52.0],
    );
    assert_all_routes(&problem, &y, &u);
    assert_all_routes(&correlated, &y, &u_correlated);
    assert_near(
        problem.solve(&y).unwrap().w().unwrap(),
        &[2.0 / 3.0, 1.0 / 9.0],
        1e-6,
    );

    let c = &a * a.t();
    for prior in [
        Prior::covariance(c.dense()).unwrap().boxed(),
        Prior::covariance(opaque(&c)).unwrap().boxed(),
    ] {
        for route in routes().skip(2) {
            assert_near(
                problem
                    .with_prior(prior.clone())
                    .unwrap()
                    .solve_with(&y, route.clone())
                    .unwrap()
                    .u(),
                &u,
                1e-6,
            );
            assert_near(
                correlated
                    .with_prior(prior.clone())
                    .unwrap()
                    .solve_with(&y, route)
                    .unwrap()
                    .u(),
                &u_correlated,
                1e-6,
            );
        }
    }
}

#[test]
fn a_singular_covariance_takes_data_that_it_cannot_fit() {
    let mut random = Random::new(5);
    let (g, a, y) = (
        random.matrix(40, 12),
        random.matrix(12, 3),
        random.matrix(40, 1),
    );
    let c = &a * a.t();
    for std in [1.0, 1e-2] {
        let expected = (&c * exact_b(&g, &c, &Matrix::identity(40).times(std * std), &y)).vec();
        let problem = Problem::new(
            g.dense(),
            Noise::std(std).unwrap(),
            Prior::covariance(c.dense()).unwrap(),
        )
        .unwrap();
        routes().skip(2).for_each(|route| {
            assert_near(
                problem.solve_with(&y.vec(), route).unwrap().u(),
                &expected,
                1e-6,
            )
        });
    }
}

#[test]
fn no_spread_leaves_the_mean() {
    let pinned = white(&base())
        .with_prior(
            Prior::std([0.0, 1.0])
                .unwrap()
                .with_mean([5.0, 0.0])
                .unwrap(),
        )
        .unwrap();
    assert_all_routes(&pinned, &BASE_Y, &[5.0, -14.0 / 12.0]);
    let identical = white(&base())
        .with_prior(Prior::ensemble([[0.1, 280.3]; 3]).unwrap())
        .unwrap();
    for route in routes() {
        assert_eq!(
            pinned.solve_with(&BASE_Y, route.clone()).unwrap().u()[0],
            5.0
        );
        assert_eq!(
            identical.solve_with(&BASE_Y, route).unwrap().u(),
            [0.1, 280.3]
        );
    }
    assert_fails(
        Prior::ensemble([[1.0, 2.0]]),
        ErrorKind::InvalidInput,
        &["2 members", "has 1"],
    );
    assert_fails(
        Prior::ensemble([vec![1.0, 2.0], vec![1.0]]),
        ErrorKind::Shape,
        &["member 1"],
    );
}

#[test]
fn empty_problems_give_the_mean_and_wrong_sizes_give_both() {
    let prior = || Prior::std(1.0).unwrap().with_mean([3.0, 4.0]).unwrap();
    for rows in [0, 3] {
        let problem = Problem::new(
            Sparse::from_triplets(rows, 2, []).unwrap(),
            Noise::std(1.0).unwrap(),
            prior(),
        )
        .unwrap();
        assert_all_routes(&problem, &BASE_Y[..rows], &[3.0, 4.0]);
        let flat = problem
            .with_prior(Prior::flat().with_mean([3.0, 4.0]).unwrap())
            .unwrap();
        for method in [Method::Lsqr, Method::Cg, Method::Svd] {
            assert_eq!(
                flat.solve_with(&BASE_Y[..rows], by(method)).unwrap().u(),
                [3.0, 4.0]
            );
        }
    }
    let no_unknowns = white(&Matrix::from_fn(3, 0, |_, _| 0.0));
    assert_all_routes(&no_unknowns, &BASE_Y, &[]);
    assert_eq!(
        no_unknowns
            .with_prior(Prior::flat())
            .unwrap()
            .solve(&BASE_Y)
            .unwrap()
            .report()
            .misfit,
        21.0
    );

    let problem = white(&base());
    assert_fails(
        problem.solve(&[1.0]),
        ErrorKind::Shape,
        &["length 1", "3 rows"],
    );
    assert_fails(
        problem.with_noise(Noise::std([1.0; 2]).unwrap()),
        ErrorKind::Shape,
        &["noise", "length 2", "3 rows"],
    );
    assert_fails(
        problem.with_prior(Prior::std([1.0; 5]).unwrap()),
        ErrorKind::Shape,
        &["prior", "length 5", "2 columns"],
    );
    assert_fails(
        Prior::std([1.0; 5]).unwrap().with_mean([0.0; 2]),
        ErrorKind::Shape,
        &["mean", "length 2", "5"],
    );
}

#[test]
fn the_report_gives_the_fit() {
    for route in routes() {
        let solution = white(&base()).solve_with(&BASE_Y, route).unwrap();
        let (report, residual) = (
            solution.report(),
            Matrix::column(&BASE_Y) - base() * Matrix::column(&BASE_U),
        );
        assert_near(solution.residual(), &residual.vec(), 1e-6);
        assert_near(
            &[report.misfit, report.penalty],
            &[residual.norm().powi(2), 2165.0 / 2209.0],
            1e-6,
        );
        assert!(
            report.to_string().contains("χ² = 10.83 for 3 observations"),
            "{report}"
        );
    }
}
