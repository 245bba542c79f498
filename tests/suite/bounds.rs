//! The promise, over random shapes, ranks and scalings: the bound is never below the true error.

use proptest::prelude::*;
use weightspace::vector::Real;
use weightspace::{
    Acceleration, ErrorKind, Form, Method, Noise, Options, Prior, Problem, Result, Solution, Stop,
};

use crate::support::*;

struct Case {
    g: Matrix,
    a: Matrix,
    std: Vec<f64>,
    y: Matrix,
}

impl Case {
    /// Scales spread over 2^±`bits` in several places at once. AAᵀ is exact.
    fn new<T: Real>(random: &mut Random, bits: f64) -> Self {
        let [n, d, r] = [(); 3].map(|()| 1 + random.below(14));
        let (inner, rank) = (1 + random.below(14), 1 + random.below(r));
        let spread = |random: &mut Random, len| Matrix::diagonal(&random.scales(len, bits));
        let g = (random.matrix(n, inner) * spread(random, inner) * random.matrix(inner, d))
            .rounded::<T>();
        let a = spread(random, d)
            * random.coarse(d, rank)
            * Matrix::from_fn(rank, r, |_, _| random.next().round());
        let std = random.scales(n, bits);
        let (signal, noise) = (
            &g * &a * random.matrix(r, 1),
            Matrix::diagonal(&std) * random.matrix(n, 1),
        );
        let y = (signal.times(random.below(2) as f64) + noise.times(random.scales(1, bits)[0]))
            .rounded::<T>();
        Self { g, a, std, y }
    }

    fn noise(&self) -> Matrix {
        Matrix::diagonal(&self.std) * Matrix::diagonal(&self.std)
    }

    fn exact_w(&self, noise: &Matrix) -> Matrix {
        // In weight space the formula's own rounding stays far below any bound, however small w is.
        let penalty = Matrix::identity(self.a.cols);
        exact_by_precision(&(&self.g * &self.a), &penalty, noise, &self.y)
    }

    fn assert_bounded<T: Real>(&self, noise: &Matrix, solution: &Solution<T>) {
        let (report, exact) = (solution.report(), self.exact_w(noise));
        let Some(bound) = report.accuracy.bound() else {
            // The bound is given up only for an answer that it could not vouch for.
            let error = match solution.w() {
                Some(w) => Matrix::column(w) - &exact,
                None => {
                    let error = Matrix::column(solution.u()) - &self.a * &exact;
                    let in_stds =
                        |i| error.at(i, 0) / self.a.pick_rows(&[i]).norm().max(f64::MIN_POSITIVE);
                    Matrix::from_fn(error.rows, 1, |i, _| {
                        in_stds(i) / (error.rows as f64).sqrt()
                    })
                }
            };
            let is_right = error.norm() <= 10.0 * report.accuracy.relative() * exact.norm();
            return assert!(
                report.stop.converged() && is_right,
                "off by {:e}, but {report}",
                error.norm() / exact.norm()
            );
        };
        let whitened_square = |u: Matrix| {
            let y = &self.g * u;
            (y.t() * noise.solve(&y)).at(0, 0)
        };
        if let Some(w) = solution.w() {
            let error = Matrix::column(w) - &exact;
            let error = (error.norm().powi(2) + whitened_square(&self.a * error)).sqrt();
            assert!(error <= bound, "the error is {error:e}, but {report}");
        } else {
            let error = Matrix::column(solution.u()) - &self.a * &exact;
            let prior_std = |i| self.a.pick_rows(&[i]).norm();
            assert!(
                (0..error.rows).all(|i| error.at(i, 0).abs() <= bound * prior_std(i)),
                "{error:?}, but {report}"
            );
            let error = whitened_square(error).sqrt();
            assert!(error <= bound, "the error is {error:e}, but {report}");
        }
    }

    /// Whatever the ending, the bound holds. Returns the ending.
    fn assert_honest<T: Real>(&self, noise: &Matrix, result: Result<Solution<T>>) -> Stop {
        match &result {
            Ok(solution) => self.assert_bounded(noise, solution),
            Err(error) => self.assert_bounded(
                noise,
                error.last_solution().unwrap_or_else(|| panic!("{error}")),
            ),
        }
        result.map_or(Stop::PrecisionLimit, |solution| solution.report().stop)
    }
}

fn bound_holds<T: Real>(seed: u64, bits: f64) {
    let mut random = Random::new(seed);
    let case = Case::new::<T>(&mut random, bits);
    let (y, exact_noise) = (case.y.values::<T>(), case.noise());
    let noise = Noise::std(Matrix::column(&case.std).values::<T>()).unwrap();
    let by_factor = Problem::new(
        case.g.dense_in::<T>(),
        noise,
        Prior::factor(case.a.dense_in()).unwrap().boxed(),
    )
    .unwrap();
    let by_products = by_factor
        .with_prior(
            Prior::covariance((&case.a * case.a.t()).dense_in())
                .unwrap()
                .boxed(),
        )
        .unwrap();
    let other: Vec<T> = y
        .iter()
        .map(|&y| y * T::of(1.0 + random.next() / 8.0))
        .collect();

    let all = routes()
        .take(5)
        .map(|route| (&by_factor, route))
        .chain(routes().skip(2).take(3).map(|route| (&by_products, route)));
    // Only harsh units may keep a solve from its tolerance, or a named preconditioner from being built.
    let is_mild = bits < -0.04 * T::EPSILON.log2();
    let accelerated = [
        Acceleration::None,
        Acceleration::Reorthogonalised,
        Acceleration::Gram,
        Acceleration::Nystrom(3),
    ]
    .into_iter()
    .flat_map(|acceleration| SOLVERS.map(|method| by(method).acceleration(acceleration)))
    .filter(|route| {
        let result = by_factor.solve_with(&y, route.clone());
        let is_refused = matches!(&result, Err(error) if error.kind() == ErrorKind::Unsupported);
        if is_refused {
            assert!(!is_mild, "{route:?}");
            assert_fails(result, ErrorKind::Unsupported, &["cannot be built"]);
        }
        !is_refused
    });
    for (problem, route) in all.chain(accelerated.map(|route| (&by_factor, route))) {
        if is_mild && T::EPSILON == f64::EPSILON {
            problem.solve_with(&y, route.clone()).unwrap();
        }
        let earlier = problem.solve_with(&other, route.clone().iteration_budget(9));
        let variants = [
            route.clone(),
            route.clone().tolerance(1e-30),
            route.clone().tolerance(0.1),
            route.clone().iteration_budget(random.below(6)),
            earlier
                .as_ref()
                .map_or(route.clone(), |earlier| route.clone().start(earlier)),
        ];
        for options in variants {
            case.assert_honest(&exact_noise, problem.solve_with(&y, options));
        }
    }
}

proptest! {
    #![proptest_config(property())]

    #[test]
    fn the_bound_holds_in_f64(seed: u64, bits in 0.0..12.0) {
        bound_holds::<f64>(seed, bits);
    }

    #[test]
    fn the_bound_holds_in_f32(seed: u64, bits in 0.0..4.0) {
        bound_holds::<f32>(seed, bits);
    }

    #[test]
    fn the_bound_holds_after_a_basis_has_shrunk(seed: u64, bits in 2.0..12.0, room in 10..40usize) {
        let mut random = Random::new(seed);
        let len = 48;
        let (g, a) = (Matrix::diagonal(&random.vec(len)), Matrix::diagonal(&random.scales(len, bits)));
        let case = Case { g, a, std: random.scales(len, 2.0), y: random.matrix(len, 1) };
        let problem = Problem::new(case.g.sparse(), Noise::std(&case.std).unwrap(), Prior::factor(case.a.sparse()).unwrap()).unwrap();
        let route = routes().nth(random.below(5)).unwrap();
        let options = route.acceleration(Acceleration::Reorthogonalised).memory_budget(8 * len * room);
        case.assert_honest(&case.noise(), problem.solve_with(&case.y.vec(), options.tolerance(random.scales(1, 20.0)[0] / 1e7)));
    }

    #[test]
    fn the_bound_holds_with_diagonal_scaling(seed: u64, bits in 0.0..12.0) {
        let mut random = Random::new(seed);
        let mut case = Case::new::<f64>(&mut random, bits);
        let std = random.scales(case.g.cols, bits);
        case.a = Matrix::diagonal(&std);
        let problem = Problem::new(case.g.sparse(), Noise::std(&case.std).unwrap(), Prior::std(std).unwrap()).unwrap();
        for scaled in SOLVERS.map(|method| by(method).acceleration(Acceleration::Diagonal)) {
            for options in [scaled.clone(), scaled.clone().tolerance(1e-30), scaled.iteration_budget(random.below(6))] {
                case.assert_honest(&case.noise(), problem.solve_with(&case.y.vec(), options));
            }
        }
    }

    #[test]
    fn the_bound_holds_with_ill_conditioned_noise(seed: u64, bits in 0.0..6.0, strength in 0..16i32) {
        let mut random = Random::new(seed);
        let case = Case::new::<f64>(&mut random, bits);
        let factor = (Matrix::diagonal(&case.std) * random.coarse(case.g.rows, 2)).times(2f64.powi(strength));
        let (exact_noise, noises) = (case.noise() + &factor * factor.t(), Noise::std(&case.std).unwrap());
        let stored = Noise::covariance(exact_noise.dense()).unwrap().boxed();
        for noise in [stored, noises.plus_low_rank(factor.dense()).unwrap().boxed()] {
            let problem = Problem::new(case.g.dense(), noise, Prior::factor(case.a.dense()).unwrap()).unwrap();
            for route in routes().take(5) {
                case.assert_honest(&exact_noise, problem.solve_with(&case.y.vec(), route.tolerance(1e-30)));
            }
        }
    }

    #[test]
    fn the_default_solve_meets_its_tolerance_inside_the_range_of_the_factor(seed: u64, bits in 0.0..4.0) {
        let mut random = Random::new(seed);
        let mut case = Case::new::<f64>(&mut random, bits);
        let mean = random.coarse(case.g.cols, 1);
        let y = (&case.y + &case.g * &mean).rounded::<f64>();
        case.y = &y - &case.g * &mean;
        let exact = case.exact_w(&case.noise());
        let prior = Prior::factor(case.a.sparse()).unwrap().with_mean(mean.vec()).unwrap();
        let problem = Problem::new(opaque(&case.g), Noise::std(&case.std).unwrap(), prior).unwrap();
        for method in SOLVERS {
            let solution = problem.solve_with(&y.vec(), by(method)).unwrap();
            let w = solution.w().unwrap();
            assert_near(w, &exact.vec(), 1e-6);
            let in_range = &mean + &case.a * Matrix::column(w);
            let rounding = 1e-14 * (mean.norm() + case.a.norm() * exact.norm());
            prop_assert!(distance(solution.u(), &in_range.vec()) <= rounding);
        }
    }

    #[test]
    fn an_ensemble_is_its_centred_members(seed: u64, members in 2..12usize, own_mean: bool) {
        let mut random = Random::new(seed);
        let mut case = Case::new::<f64>(&mut random, 2.0);
        let d = case.g.cols;
        let stored: Vec<f32> = random.vec(members * d).iter().map(|x| (280.0 + x) as f32).collect();
        let columns = Matrix::from_fn(d, members, |i, j| stored[j * d + i].into());
        let ones = Matrix::from_fn(members, 1, |_, _| 1.0);
        let mean = if own_mean { &columns * &ones * (ones.t() * &ones).inverse() } else { Matrix::column(&vec![280.25; d]) };
        case.a = (columns - &mean * ones.t()).times(((members - 1) as f64).sqrt().recip());

        let prior = if own_mean { Prior::ensemble(stored.chunks(d)) } else { Prior::ensemble_around(stored.chunks(d), mean.vec()) };
        let problem = Problem::new(case.g.dense(), Noise::std(&case.std).unwrap(), prior.unwrap()).unwrap();
        let solution = problem.solve_with(&case.y.vec(), Options::new().innovation()).unwrap();
        let exact = case.exact_w(&case.noise());
        assert_near(solution.w().unwrap(), &exact.vec(), 1e-6);
        prop_assert!(distance(solution.u(), &(mean + &case.a * &exact).vec()) <= 1e-6 * case.a.norm() * exact.norm() + 1e-12);
    }
}

#[test]
fn the_constrained_form_reaches_the_tolerance_more_often_than_observation_space() {
    let mut converged = [0, 0];
    for seed in 0..300 {
        let case = Case::new::<f64>(&mut Random::new(seed), 8.0);
        let prior = Prior::covariance((&case.a * case.a.t()).dense()).unwrap();
        let problem = Problem::new(case.g.dense(), Noise::std(&case.std).unwrap(), prior).unwrap();
        for (count, form) in converged
            .iter_mut()
            .zip([Form::Constrained, Form::ObservationSpace])
        {
            let alone = Options::new().form(form).acceleration(Acceleration::None);
            let stop = case.assert_honest(&case.noise(), problem.solve_with(&case.y.vec(), alone));
            *count += usize::from(stop == Stop::Converged);
        }
    }
    println!("converged of 300: {converged:?}");
    assert!(converged[0] > converged[1], "{converged:?}");
}

#[test]
fn only_the_default_tolerance_gives_way() {
    let mut random = Random::new(2);
    let g = (Matrix::diagonal(&[1e11, 1.0, 2.0]) * random.rotation(3)).rounded::<f64>();
    let case = Case {
        g,
        a: Matrix::identity(3),
        std: vec![1.0; 3],
        y: Matrix::column(&[1e11, 1.0, 2.0]),
    };
    let problem = Problem::new(
        case.g.dense(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    let plain = Options::new().acceleration(Acceleration::None);
    let solution = problem.solve_with(&case.y.vec(), plain.clone()).unwrap();
    assert!(solution.report().to_string().contains("rounding floor"));
    assert_eq!(
        case.assert_honest(&case.noise(), Ok(solution)),
        Stop::RoundingFloor
    );
    assert_fails(
        problem.solve_with(&case.y.vec(), plain.clone().tolerance(1e-6)),
        ErrorKind::NotConverged,
        &["precision"],
    );
    let hopeless = problem.with_noise(Noise::std(1e-4).unwrap()).unwrap();
    assert_fails(
        hopeless.solve_with(&case.y.vec(), plain),
        ErrorKind::NotConverged,
        &["precision"],
    );
    // What iterations cannot reach, a factorisation can.
    assert_eq!(
        case.assert_honest(&case.noise(), problem.solve(&case.y.vec())),
        Stop::Converged
    );
}

#[test]
fn a_long_solve_keeps_its_bound_and_stops_near_it() {
    let mut random = Random::new(4);
    let decay: Vec<f64> = (1..=100).map(|k| 300.0 / f64::from(k * k)).collect();
    let g = (random.matrix(120, 100) * Matrix::diagonal(&decay) * random.rotation(100))
        .rounded::<f32>();
    let case = Case {
        y: (&g * random.matrix(100, 1) + random.matrix(120, 1)).rounded::<f32>(),
        g,
        a: Matrix::identity(100),
        std: vec![1.0; 120],
    };
    let problem = Problem::new(
        case.g.dense(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    for method in SOLVERS {
        let solution = problem
            .solve_with(&case.y.vec(), by(method).tolerance_in_posterior_std(1e-3))
            .unwrap();
        assert!(
            (1e-5..1e-3).contains(&solution.report().accuracy.bound().unwrap()),
            "{}",
            solution.report()
        );
        case.assert_bounded(&case.noise(), &solution);
    }
    let narrow = Problem::new(
        case.g.dense_in::<f32>(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    case.assert_bounded(
        &case.noise(),
        &narrow
            .solve_with(&case.y.values(), by(Method::Lsqr))
            .unwrap(),
    );
}

/// Cases that longer runs of the property tests have found.
#[test]
fn the_bound_holds_where_rounding_leads_a_run_astray() {
    bound_holds::<f64>(15_998_665_051_332_530_877, 11.633_248_323_078_95);
    bound_holds::<f64>(10_211_211_399_411_778_088, 10.716_211_795_457_241);
    bound_holds::<f64>(9_583_730_018_322_970_663, 10.574_719_820_743_256);
    bound_holds::<f64>(17_237_933_528_654_225_728, 7.929_431_028_204_797);
}
