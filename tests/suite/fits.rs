//! Robust fits against dense reweighting, and Gauss–Newton against SciPy's optima.

use std::ops::ControlFlow;

use weightspace::operator::Dense;
use weightspace::*;

use crate::support::*;

/// Data with outliers in every tenth row.
fn contaminated(random: &mut Random) -> (Matrix, Matrix) {
    let decay: Vec<f64> = (1..=40).map(|k| 8.0 / f64::from(k)).collect();
    let g = random.matrix(90, 40) * Matrix::diagonal(&decay);
    let errors = Matrix::from_fn(90, 1, |row, _| {
        random.next() * if row % 10 == 0 { 20.0 } else { 0.5 }
    });
    let y = &g * random.matrix(40, 1) + errors;
    (g, y)
}

#[test]
fn robust_fits_match_dense_reweighting_and_warm_starts_shorten_the_last_pass() {
    let mut random = Random::new(1);
    let (g, y) = contaminated(&mut random);
    let c = random.definite(40).times(0.125);
    let flags: Vec<bool> = (0..90).map(|row| row == 5).collect();
    let kept: Vec<usize> = (0..90).filter(|&row| !flags[row]).collect();
    let (g_kept, y_kept) = (g.pick_rows(&kept), y.pick_rows(&kept));
    let with_flat = Prior::std([1.0; 37])
        .unwrap()
        .followed_by(Prior::flat().with_len(3).unwrap())
        .unwrap();
    let priors = [
        (Prior::std(1.0).unwrap().boxed(), Matrix::identity(40)),
        (Prior::covariance(c.dense()).unwrap().boxed(), c.inverse()),
        (
            with_flat.boxed(),
            Matrix::identity(37).then(&Matrix::diagonal(&[0.0; 3])),
        ),
    ];
    let huber: fn(f64) -> f64 = |r| (1.345 / r.abs()).min(1.0);
    for (loss, weight) in [
        (Loss::huber(1.345).unwrap(), huber),
        (Loss::student_t(4.0).unwrap(), |r| 5.0 / (4.0 + r * r)),
    ] {
        for (prior, precision) in &priors {
            let (mut weights, mut exact) = (vec![1.0; 89], y.clone());
            for _ in 0..120 {
                let weighted = Matrix::from_fn(40, 89, |j, i| g_kept.at(i, j) * weights[i] / 0.25);
                exact = (&weighted * &g_kept + precision).solve(&(weighted * &y_kept));
                weights = (&y_kept - &g_kept * &exact)
                    .vec()
                    .into_iter()
                    .map(|r| weight(r / 0.5))
                    .collect();
            }
            let problem =
                Problem::new(g.sparse(), Noise::std(0.5).unwrap(), prior.clone()).unwrap();
            let fit = problem
                .solve_robust(&y.vec(), loss, Options::new().missing(&flags))
                .unwrap();
            assert_near(fit.solution.u(), &exact.vec(), 1e-4);
            assert_near(
                &kept.iter().map(|&row| fit.weights[row]).collect::<Vec<_>>(),
                &weights,
                1e-4,
            );
            assert_eq!((fit.weights[5], fit.stop), (0.0, Stop::Converged));

            let std: Vec<f64> = fit
                .weights
                .iter()
                .map(|weight| 0.5 / weight.max(1e-9).sqrt())
                .collect();
            let reweighted = problem.with_noise(Noise::std(std).unwrap()).unwrap();
            let cold = |options| {
                reweighted
                    .solve_with(&y.vec(), options)
                    .unwrap()
                    .report()
                    .iterations
            };
            // An orthogonal basis ends any solve within the 40 unknowns, which leaves a start less to save.
            let iterated = by(weightspace::Method::Lsqr).missing(&flags);
            assert!(
                problem
                    .solve_robust(&y.vec(), loss, iterated.clone())
                    .unwrap()
                    .solution
                    .report()
                    .iterations
                    < cold(iterated)
            );
            let plain = Options::new()
                .missing(&flags)
                .acceleration(weightspace::Acceleration::None);
            let (warm, cold) = (
                problem
                    .solve_robust(&y.vec(), loss, plain.clone())
                    .unwrap()
                    .solution
                    .report()
                    .iterations,
                cold(plain),
            );
            // A start brings about six digits. A bound needs no more, but a flat block's stop needs 15.
            let has_flat_block = precision.at(39, 39) == 0.0;
            let most = if has_flat_block {
                2 * cold / 3
            } else {
                cold / 2
            };
            assert!(warm <= most, "{warm} iterations against {cold}");
        }
    }
}

#[test]
fn a_robust_fit_needs_independent_noise_and_obeys_the_observer() {
    let (g, y) = contaminated(&mut Random::new(2));
    let (problem, loss) = (
        Problem::new(
            g.dense(),
            Noise::std(0.5).unwrap(),
            Prior::std(1.0).unwrap(),
        )
        .unwrap(),
        Loss::huber(1.0).unwrap(),
    );
    let fit = problem
        .solve_robust(
            &y.vec(),
            loss,
            Options::new().observer(|_| ControlFlow::Break(())),
        )
        .unwrap();
    assert_eq!((fit.stop, fit.steps.len()), (Stop::Observer, 1));
    let correlated = problem
        .with_noise(Noise::std(0.5).unwrap().plus_low_rank(g.dense()).unwrap())
        .unwrap();
    assert_fails(
        correlated.solve_robust(&y.vec(), loss, Options::new()),
        ErrorKind::Unsupported,
        &["independent"],
    );
    assert_fails(
        Loss::student_t(0.0),
        ErrorKind::InvalidInput,
        &["degrees of freedom"],
    );
}

/// u₀·exp(−u₁t) + u₂ at t = 0, 0.4, …, with a factor on one column of its Jacobian.
struct Decay(f64);

const DECAY: [f64; 12] = [
    3.46, 2.41, 1.86, 1.30, 1.06, 0.81, 0.72, 0.59, 0.60, 0.52, 0.55, 0.49,
];
const MEAN: [f64; 3] = [1.0, 3.0, 0.0];

impl NonlinearModel for Decay {
    fn shape(&self) -> Shape {
        Shape::new(12, 3)
    }
    fn predict(&self, u: &[f64], y: &mut [f64]) -> Result {
        y.iter_mut()
            .enumerate()
            .for_each(|(i, y)| *y = u[0] * (-u[1] * 0.4 * i as f64).exp() + u[2]);
        Ok(())
    }
    fn jacobian(&self, u: &[f64]) -> Result<impl LinearOperator> {
        let row = |t: f64| {
            [
                (-u[1] * t).exp(),
                -self.0 * t * u[0] * (-u[1] * t).exp(),
                1.0,
            ]
        };
        Dense::from_rows(&(0..12).map(|i| row(0.4 * f64::from(i))).collect::<Vec<_>>())
    }
}

fn decay<A: LinearOperator>(
    prior: Result<Prior<A>>,
) -> GaussNewton<Decay, operator::NoOperator, A> {
    GaussNewton::new(
        Decay(1.0),
        Noise::std(0.05).unwrap(),
        prior.unwrap().with_mean(MEAN).unwrap(),
    )
    .unwrap()
}

#[track_caller]
fn assert_optimum(fit: Result<Fit>, (u, objective): ([f64; 3], f64)) {
    let fit = fit.unwrap();
    assert!(fit.stop.converged());
    assert_near(fit.solution.u(), &u, 1e-5);
    assert_near(&[fit.objective], &[objective], 1e-9);
}

// The optima and costs of `scipy.optimize.least_squares` (SciPy 1.17.1, tolerances 1e-15, complex-step
// Jacobian) on the whitened residuals, with the prior's appended. Student-t is its Cauchy loss.
const WITH_STD: ([f64; 3], f64) = (
    [2.99528461679158, 1.026245663728596, 0.46140605212609237],
    4.482658065900943,
);
const FLAT: ([f64; 3], f64) = (
    [2.996149990739794, 1.0252325899317598, 0.46072742937830924],
    3.012348863230435,
);
const SINGULAR: ([f64; 3], f64) = (
    [3.360497413463455, 0.6722679646857155, 0.008191344537292644],
    79.58408123753857,
);
const HUBER: ([f64; 3], f64) = (
    [2.9918908361215175, 0.9814975007974502, 0.4528798426992952],
    42.68391010024729,
);
const STUDENT: ([f64; 3], f64) = (
    [2.9887772139203186, 1.011804309955599, 0.4634397562477554],
    16.190320641392077,
);

#[test]
fn gauss_newton_finds_scipys_optimum_with_any_prior() {
    let (root, a) = (
        Matrix::diagonal(&[2.0, 1.5, 1.0]),
        Matrix::of(&[[2.0, 0.0], [-1.0, 1.0], [0.25, 0.25]]),
    );
    for (prior, optimum) in [
        (Prior::std([2.0, 1.5, 1.0]).unwrap().boxed(), WITH_STD),
        (
            Prior::covariance((&root * &root).dense()).unwrap().boxed(),
            WITH_STD,
        ),
        (
            Prior::regulariser(root.inverse().dense()).unwrap().boxed(),
            WITH_STD,
        ),
        (Prior::flat().boxed(), FLAT),
        (Prior::factor(a.dense()).unwrap().boxed(), SINGULAR),
        (
            Prior::covariance(opaque(&(&a * a.t()))).unwrap().boxed(),
            SINGULAR,
        ),
    ] {
        let fit = || decay(Ok(prior.clone()));
        assert_optimum(fit().solve(&DECAY), optimum);
        assert_optimum(fit().solve_with(&DECAY, by(Method::Cg)), optimum);
        assert_optimum(fit().first_guess([5.0, 0.1, -1.0]).solve(&DECAY), optimum);
        let budgeted = fit().solve_with(&DECAY, by(Method::Lsqr).iteration_budget(2));
        assert!(
            budgeted
                .as_ref()
                .unwrap()
                .steps
                .iter()
                .all(|step| step.iterations <= 2)
        );
        assert_optimum(budgeted, optimum);
        let by_products = Noise::covariance(opaque(&Matrix::identity(12).times(0.0025))).unwrap();
        assert_optimum(
            GaussNewton::new(Decay(1.0), by_products, prior.with_mean(MEAN).unwrap())
                .unwrap()
                .solve(&DECAY),
            optimum,
        );
    }
}

#[test]
fn gauss_newton_takes_missing_and_outlying_data() {
    let mut y = DECAY;
    (y[3], y[7]) = (2.9, f64::NAN);
    for (loss, optimum) in [(Loss::huber(1.345), HUBER), (Loss::student_t(4.0), STUDENT)] {
        let fit = decay(Ok(Prior::flat()))
            .loss(loss.unwrap())
            .solve_with(&y, Options::new().missing_value(f64::NAN));
        let Fit {
            weights, solution, ..
        } = fit.as_ref().unwrap();
        assert!(weights[3] < 0.05 && weights[7] == 0.0 && solution.residual()[7].is_nan());
        assert_optimum(fit, optimum);
    }
    assert_fails(
        decay(Ok(Prior::flat())).solve(&y),
        ErrorKind::NotFinite,
        &["index 7"],
    );
}

#[test]
fn gauss_newton_tells_a_cap_from_a_budget_and_never_climbs() {
    let error = decay(Prior::std(3.0))
        .step_cap(2)
        .solve(&DECAY)
        .unwrap_err();
    assert_fails::<()>(
        Err(error.clone()),
        ErrorKind::NotConverged,
        &["after 2 linear solves", "step cap"],
    );
    let after = |steps| {
        decay(Prior::std(3.0))
            .step_budget(steps)
            .solve(&DECAY)
            .unwrap()
    };
    assert_eq!(
        (after(2).stop, after(2).solution.u()),
        (Stop::IterationBudget, error.last_solution().unwrap().u())
    );
    assert!((1..4).all(|steps| after(steps + 1).objective < after(steps).objective));
}

#[test]
fn a_nonlinear_fit_has_the_posterior_of_its_linearisation() {
    let mut y = DECAY;
    y[3] = 2.9;
    let prior = Prior::std([2.0, 1.5, 1.0])
        .unwrap()
        .with_mean(MEAN)
        .unwrap();
    let fit = decay(Ok(prior.clone()))
        .loss(Loss::huber(1.345).unwrap())
        .solve(&y)
        .unwrap();
    let jacobian = Matrix::of_operator(&Decay(1.0).jacobian(fit.solution.u()).unwrap());
    let linearised = Problem::new(jacobian.dense(), Noise::std(0.05).unwrap(), prior).unwrap();
    let hessian = jacobian.t() * Matrix::diagonal(&fit.weights).times(400.0) * &jacobian
        + Matrix::diagonal(&[4.0, 2.25, 1.0]).inverse();
    let expected: Vec<f64> = hessian
        .inverse()
        .diagonal_entries()
        .into_iter()
        .map(f64::sqrt)
        .collect();
    assert_near(
        &linearised
            .posterior(&fit.solution)
            .unwrap()
            .std()
            .unwrap()
            .values,
        &expected,
        1e-9,
    );
    let other = linearised.with_noise(Noise::std(0.5).unwrap()).unwrap();
    assert_fails(
        other.posterior(&fit.solution),
        ErrorKind::InvalidInput,
        &["another problem"],
    );
}

/// ln u, which a full step from 10 toward ln 0.1 leaves the domain of.
struct Logarithm;

impl NonlinearModel for Logarithm {
    fn shape(&self) -> Shape {
        Shape::new(1, 1)
    }
    fn predict(&self, u: &[f64], y: &mut [f64]) -> Result {
        y[0] = u[0].ln();
        Ok(())
    }
    fn jacobian(&self, u: &[f64]) -> Result<impl LinearOperator> {
        Dense::from_rows(&[[1.0 / u[0]]])
    }
}

#[test]
fn the_line_search_backs_away_from_where_the_model_is_undefined() {
    let fit = GaussNewton::new(Logarithm, Noise::std(1.0).unwrap(), Prior::flat()).unwrap();
    assert_fails(
        fit.solve(&[0.0]),
        ErrorKind::NotFinite,
        &["`predict`", "first point"],
    );
    assert_near(
        fit.first_guess([10.0])
            .solve(&[0.1f64.ln()])
            .unwrap()
            .solution
            .u(),
        &[0.1],
        1e-10,
    );
}

#[test]
fn the_taylor_test_finds_a_wrong_jacobian() {
    assert!(check_jacobian(&Decay(1.0), &MEAN).unwrap() < 1e-8);
    assert!(check_jacobian(&Logarithm, &[1e-30]).unwrap() < 1e-8);
    assert_fails(
        check_jacobian(&Decay(1.01), &MEAN),
        ErrorKind::WrongJacobian,
        &["Jacobian is wrong"],
    );
    let fit = GaussNewton::new(
        Decay(1.01),
        Noise::std(0.05).unwrap(),
        Prior::flat().with_mean(MEAN).unwrap(),
    )
    .unwrap();
    assert_fails(
        fit.solve(&DECAY),
        ErrorKind::WrongJacobian,
        &["Jacobian is wrong"],
    );
    assert_optimum(fit.approximate_jacobian().solve(&DECAY), FLAT);
}
