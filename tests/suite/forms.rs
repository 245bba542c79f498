//! Every form, and every pairing of a noise and a prior, gives the one posterior mean.

use proptest::prelude::*;
use weightspace::{BoxedOperator, ErrorKind, Form, Method, Noise, Options, Prior, Problem};

use crate::cases::singular;
use crate::support::*;

fn differences(d: usize) -> Matrix {
    Matrix::from_fn(d - 1, d, |i, j| f64::from(i + 1 == j) - f64::from(i == j))
}

/// Every way to give a prior on `d` unknowns, with its exact u − m for (G, Σ, y′).
#[expect(clippy::type_complexity, reason = "a table of cases")]
pub fn priors(
    d: usize,
    random: &mut Random,
) -> Vec<(
    Prior<BoxedOperator<'static>>,
    Box<dyn Fn(&Matrix, &Matrix, &Matrix) -> Matrix>,
)> {
    let by_covariance = |c: Matrix| -> Box<dyn Fn(&_, &_, &_) -> _> {
        Box::new(move |g, noise, y| &c * exact_b(g, &c, noise, y))
    };
    let by_precision = |q: Matrix| -> Box<dyn Fn(&_, &_, &_) -> _> {
        Box::new(move |g, noise, y| exact_by_precision(g, &q, noise, y))
    };
    let (a, other, q, l) = (
        random.coarse(d, d / 2),
        random.coarse(d, 1),
        random.definite(d),
        differences(d),
    );
    let (c, white) = (&a * a.t(), Matrix::identity(d).times(0.25));
    let (factor, std) = (
        || Prior::factor(opaque(&a)).unwrap(),
        || Prior::std(0.5).unwrap(),
    );
    let rank_one = || Prior::covariance((&other * other.t()).dense()).unwrap();
    vec![
        (std().boxed(), by_covariance(white.clone())),
        (factor().boxed(), by_covariance(c.clone())),
        (
            Prior::covariance(c.dense()).unwrap().boxed(),
            by_covariance(c.clone()),
        ),
        (
            Prior::covariance(q.sparse()).unwrap().boxed(),
            by_covariance(q.clone()),
        ),
        (
            Prior::covariance(opaque(&c)).unwrap().boxed(),
            by_covariance(c.clone()),
        ),
        (
            factor().plus(std()).unwrap().boxed(),
            by_covariance(&c + white),
        ),
        (
            rank_one().plus(factor()).unwrap().boxed(),
            by_covariance(&c + &other * other.t()),
        ),
        (
            factor()
                .plus(Prior::precision(q.dense()).unwrap())
                .unwrap()
                .boxed(),
            by_covariance(&c + q.inverse()),
        ),
        (
            Prior::precision(opaque(&q)).unwrap().boxed(),
            by_precision(q.clone()),
        ),
        (
            Prior::regulariser(l.sparse()).unwrap().boxed(),
            by_precision(l.t() * &l),
        ),
    ]
}

proptest! {
    #![proptest_config(property())]

    #[test]
    fn all_five_forms_and_any_factor_give_the_same_u(seed: u64, n in 1..10usize, d in 1..10usize, r in 1..10usize, regular: bool) {
        let mut random = Random::new(seed);
        let a = if regular { random.definite(d).cholesky() } else { random.coarse(d, r) };
        let (g, noise, mean, y) = (random.matrix(n, d), random.definite(n), random.matrix(d, 1), random.matrix(n, 1));
        let c = &a * a.t();
        let b = exact_b(&g, &c, &noise, &(&y - &g * &mean));
        let (u, w) = ((&mean + &c * &b).vec(), a.t() * &b);
        let problem = Problem::new(g.dense(), Noise::covariance(noise.dense()).unwrap(), Prior::flat()).unwrap();
        let solve = |prior: Prior<BoxedOperator>, options: Options<_>| {
            let problem = problem.with_prior(prior.with_mean(mean.vec()).unwrap()).unwrap();
            let solution = problem.solve_with(&y.vec(), options.tolerance(1e-8)).unwrap();
            assert!(distance(solution.u(), &u) <= 1e-8 * a.norm() * w.norm() + 1e-15, "{}", solution.report());
            assert_near(solution.b(), &b.vec(), 1e-5);
            assert_near(&solution.multiplier(), &b.times(-0.5).vec(), 1e-5);
            solution
        };
        let another_factor = a.beside(&a.times(0.0)) * random.rotation(2 * a.cols);
        for route in routes() {
            let solution = solve(Prior::factor(a.dense()).unwrap().boxed(), route.clone());
            if let Some(found) = solution.w() {
                assert_near(found, &w.vec(), 1e-8);
                assert_near(found, &(a.t() * Matrix::column(solution.b())).vec(), 1e-5);
            }
            solve(Prior::factor(another_factor.dense()).unwrap().boxed(), route);
        }
        routes().skip(2).for_each(|route| drop(solve(Prior::covariance(c.dense()).unwrap().boxed(), route)));
        for method in SOLVERS.into_iter().filter(|_| regular) {
            let solution = solve(Prior::precision(c.inverse().dense()).unwrap().boxed(), by(method));
            prop_assert_eq!(solution.report().form, Form::Precision);
        }
    }
}

/// Why a `form` and a `method` cannot serve the one of `priors` at this `index`, as the manual has it.
fn refusal(index: usize, form: Form, method: Method) -> Option<&'static str> {
    let serves = match form {
        Form::WeightSpace => [0, 1, 5].contains(&index),
        Form::Constrained | Form::ObservationSpace => index <= 8,
        Form::Pseudoinverse => index <= 7,
        Form::Precision => [0, 8, 9].contains(&index),
        _ => false,
    };
    match method {
        _ if !serves => Some("needs a prior with"),
        Method::Svd => Some("only a flat prior"),
        Method::Lsqr if form == Form::ObservationSpace => Some("symmetric system"),
        _ => None,
    }
}

#[test]
fn every_pairing_is_right_or_refused_with_a_reason() {
    let forms = [
        Form::WeightSpace,
        Form::Constrained,
        Form::ObservationSpace,
        Form::Precision,
        Form::Pseudoinverse,
        Form::MinimumNorm,
    ];
    for (seed, n, d) in [(1, 9, 6), (2, 5, 8)] {
        let mut random = Random::new(seed);
        let (g, y, mean) = (
            random.matrix(n, d),
            random.matrix(n, 1),
            random.matrix(d, 1),
        );
        let (covariance, noises) = noises(&random.scales(n, 2.0), &random.coarse(n, 2));
        let gaps: Vec<bool> = (0..n).map(|row| row % 4 == 1).collect();
        for (index, (prior, exact)) in priors(d, &mut random).into_iter().enumerate() {
            for ((name, noise), missing) in noises
                .iter()
                .flat_map(|noise| [(noise, vec![false; n]), (noise, gaps.clone())])
            {
                let kept: Vec<usize> = (0..n).filter(|&row| !missing[row]).collect();
                let innovation = (&y - &g * &mean).pick_rows(&kept);
                let u = (&mean
                    + exact(
                        &g.pick_rows(&kept),
                        &covariance.pick(&kept, &kept),
                        &innovation,
                    ))
                .vec();
                let problem = Problem::new(
                    g.dense(),
                    noise.clone(),
                    prior.clone().with_mean(mean.vec()).unwrap(),
                )
                .unwrap();
                let solve =
                    |options: Options<_>| problem.solve_with(&y.vec(), options.missing(&missing));
                println!("prior {index}, {name} noise, {} kept", kept.len());
                let first = solve(Options::new()).unwrap();
                assert_near(first.u(), &u, 1e-5);
                assert_near(solve(Options::new().start(&first)).unwrap().u(), &u, 1e-5);
                for method in SOLVERS {
                    let solution = solve(by(method)).unwrap();
                    assert_near(solution.u(), &u, 1e-5);
                    assert_eq!(solution.report().method, method);
                }
                for (form, method) in forms.into_iter().flat_map(|form| {
                    [Method::Lsqr, Method::Cg, Method::Svd].map(|method| (form, method))
                }) {
                    let result = solve(by(method).form(form).start(&first));
                    if let Some(cause) = refusal(index, form, method) {
                        assert_fails(result, ErrorKind::Unsupported, &[cause]);
                        continue;
                    }
                    let solution = result.unwrap();
                    assert_near(solution.u(), &u, 1e-5);
                    let report = solution.report();
                    assert_eq!((report.form, report.method), (form, method));
                }
            }
        }
    }
}

#[test]
fn the_library_says_which_form_it_picked_and_whether_it_has_a_bound() {
    let mut random = Random::new(3);
    let (g, y, (_, noises)) = (
        random.matrix(7, 6),
        random.vec(7),
        noises(&[1.0; 7], &random.coarse(7, 2)),
    );
    let priors = priors(6, &mut random);
    let picked = |noise: usize, prior: usize| {
        let solution = Problem::new(g.dense(), noises[noise].1.clone(), priors[prior].0.clone())
            .unwrap()
            .solve(&y)
            .unwrap();
        (
            solution.report().form,
            solution.report().accuracy.bound().is_some(),
        )
    };
    for noise in 0..5 {
        assert_eq!(picked(noise, 1), (Form::WeightSpace, true));
        assert_eq!(picked(noise, 5), (Form::WeightSpace, true));
        assert_eq!(picked(noise, 4), (Form::Constrained, true));
        assert_eq!(picked(noise, 7), (Form::Constrained, false));
        assert_eq!(picked(noise, 9), (Form::Precision, true));
    }
    assert_eq!(picked(5, 4), (Form::ObservationSpace, false));
    assert_eq!(picked(5, 8), (Form::Precision, false));
}

#[test]
fn the_objective_is_the_dense_formula_and_least_at_the_answer() {
    let mut random = Random::new(4);
    let (g, y, (covariance, noises)) = (
        random.matrix(7, 6),
        random.matrix(7, 1),
        noises(&[0.5; 7], &random.coarse(7, 2)),
    );
    for (prior, exact) in priors(6, &mut random) {
        let u = exact(&g, &covariance, &y);
        // The penalty at the answer is ⟨u, b⟩, and quadratic along the ray through it.
        let penalty = (u.t() * g.t() * covariance.solve(&(&y - &g * &u))).at(0, 0);
        for (_, noise) in &noises {
            let problem = Problem::new(g.dense(), noise.clone(), prior.clone()).unwrap();
            let at = |share: f64| {
                let (found, residual) = (
                    problem.objective(&y.vec(), &u.times(share).vec()).unwrap(),
                    &y - (&g * &u).times(share),
                );
                assert_near(
                    &[found],
                    &[0.5
                        * ((residual.t() * covariance.solve(&residual)).at(0, 0)
                            + share * share * penalty)],
                    1e-9,
                );
                found
            };
            assert!(at(1.0) < at(0.9) && at(1.0) < at(1.1));
            assert_near(
                &[problem.solve(&y.vec()).unwrap().report().chi_square()],
                &[2.0 * at(1.0)],
                1e-5,
            );
        }
    }
}

#[test]
fn the_objective_is_infinite_outside_the_range() {
    let ((g, a), y) = (singular(), [3.0, 1.0]);
    for prior in [
        Prior::factor(a.dense()).unwrap(),
        Prior::covariance((&a * a.t()).dense()).unwrap(),
    ] {
        let problem = Problem::new(g.dense(), Noise::variance([1.0, 4.0]).unwrap(), prior).unwrap();
        assert_near(
            &[problem
                .objective(&y, &[2.0 / 3.0, 13.0 / 9.0, 19.0 / 9.0])
                .unwrap()],
            &[5.0 / 18.0],
            1e-12,
        );
        // The minimiser with C† as a precision and no range constraint, and a point just off the range.
        for outside in [[1.0 / 6.0, 1.0, 8.0 / 3.0], [1.0, 2.0, 3.00001]] {
            assert_eq!(problem.objective(&y, &outside).unwrap(), f64::INFINITY);
        }
        let pinned = problem
            .with_prior(Prior::std([1.0, 0.0, 1.0]).unwrap())
            .unwrap();
        assert_eq!(
            pinned.objective(&y, &[1.0, 1e-9, 2.0]).unwrap(),
            f64::INFINITY
        );
        assert_eq!(pinned.objective(&y, &[1.0, 0.0, 2.0]).unwrap(), 2.625);
    }
}
