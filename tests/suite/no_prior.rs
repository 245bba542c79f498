//! Minimum-norm least squares, matrix-free and by SVD.

use proptest::prelude::*;
use weightspace::krylov::{System, lsqr};
use weightspace::operator::Sparse;
use weightspace::operator::{Dense, check};
use weightspace::{
    ErrorKind, LinearOperator, LinearRegression, Method, Noise, Options, Prior, Problem,
    Pseudoinverse,
};

use crate::support::*;

const METHODS: [Method; 3] = [Method::Lsqr, Method::Cg, Method::Svd];

fn flat(g: &Matrix) -> Problem<Dense<'static>> {
    Problem::new(g.dense(), Noise::std(1.0).unwrap(), Prior::flat()).unwrap()
}

/// The shortest minimiser of ‖y − LRx‖_Σ, for L of full column rank and R of full row rank.
fn shortest(left: &Matrix, right: &Matrix, noise: &Matrix, y: &Matrix) -> Vec<f64> {
    let fit = exact_by_precision(left, &Matrix::identity(left.cols).times(0.0), noise, y);
    (right.t() * (right * right.t()).solve(&fit)).vec()
}

/// A coarse matrix with full column rank.
fn tall(rows: usize, cols: usize, random: &mut Random) -> Matrix {
    random
        .definite(cols)
        .above(&random.coarse(rows - cols, cols))
}

#[test]
fn known_answers_come_out_by_every_method() {
    let deficient = Matrix::of(&[
        [1.0, 2.0, 3.0],
        [4.0, 5.0, 9.0],
        [7.0, 8.0, 15.0],
        [2.0, 1.0, 3.0],
    ]);
    for method in METHODS {
        for unit in [1.0, 1e-11, 1e-170, 1e160] {
            let solution = flat(&base().times(unit))
                .solve_with(&BASE_Y.map(|y| y * unit), by(method))
                .unwrap();
            assert_near(solution.u(), &[-11.0 / 30.0, 7.0 / 6.0], 1e-10);
            assert_eq!(solution.report().accuracy.bound(), None);
        }
        let weak = flat(&Matrix::of(&[[1.0, 0.0], [0.0, 1e-7], [0.0, 0.0]]))
            .solve_with(&[1.0; 3], by(method))
            .unwrap();
        assert_near(&[weak.u()[0], weak.u()[1] / 1e7], &[1.0, 1.0], 1e-6);
        for options in [by(method), by(method).tolerance(1e-30)] {
            let solution = flat(&deficient)
                .solve_with(&[1.0, 0.0, 2.0, 5.0], options)
                .unwrap();
            assert_near(solution.u(), &[47.0 / 18.0, -43.0 / 18.0, 2.0 / 9.0], 1e-9);
        }
        assert!(
            distance(
                flat(&base())
                    .solve_with(&[0.1, -0.2, 0.5], by(method))
                    .unwrap()
                    .u(),
                &[0.0; 2]
            ) < 1e-15
        );
    }
    let factored = flat(&base()).solve(&BASE_Y).unwrap();
    let error = base()
        * (Matrix::column(factored.u())
            - Matrix::column(&[-11.0, 35.0]) * Matrix::of(&[[30.0]]).inverse());
    assert_eq!(factored.report().method, Method::Cholesky);
    assert!(error.norm() <= factored.report().accuracy.bound().unwrap());
    let cut = flat(&deficient).solve(&[1.0, 0.0, 2.0, 5.0]).unwrap();
    assert_eq!(
        (cut.report().method, cut.report().rank),
        (Method::Lu, Some(2))
    );
    let in_std =
        flat(&deficient).solve_with(&[1.0; 4], Options::new().tolerance_in_posterior_std(0.1));
    assert_fails(in_std, ErrorKind::Unsupported, &["estimate"]);
}

#[test]
fn a_start_leaves_nothing_in_the_null_space() {
    let (wide, square) = (
        flat(&Matrix::of(&[[1.0, 2.0]])),
        flat(&Matrix::of(&[[1.0, 2.0], [0.0, 1.0]])),
    );
    let elsewhere = square.solve(&[5.0, 0.0]).unwrap();
    for method in METHODS {
        assert_near(
            wide.solve_with(&[5.0], by(method).start_at(&[5.0, 0.0]))
                .unwrap()
                .u(),
            &[1.0, 2.0],
            1e-12,
        );
        assert_near(
            wide.solve_with(&[5.0], by(method).start(&elsewhere))
                .unwrap()
                .u(),
            &[1.0, 2.0],
            1e-12,
        );
        let with_a_gap = square.solve_with(
            &[5.0, 0.0],
            by(method).start(&elsewhere).missing(&[false, true]),
        );
        assert_near(with_a_gap.unwrap().u(), &[1.0, 2.0], 1e-12);
    }
    assert!(
        square
            .solve_with(&[5.0, 0.1], by(Method::Lsqr).start(&elsewhere))
            .unwrap()
            .report()
            .warm_start
    );
    let raw = lsqr(
        System::minimum_norm(wide.forward(), &[5.0][..]).start(&[5.0, 0.0]),
        Options::new(),
    );
    assert_fails(raw, ErrorKind::Unsupported, &["null space"]);
}

proptest! {
    #![proptest_config(property())]

    #[test]
    fn any_shape_and_rank_gives_the_shortest_weighted_fit(seed: u64, rank in 1..6usize, more_rows in 0..6usize, more_cols in 0..6usize) {
        let mut random = Random::new(seed);
        let (n, d) = (rank + more_rows, rank + more_cols);
        let (left, right, y) = (tall(n, rank, &mut random), tall(d, rank, &mut random).t(), random.matrix(n, 1));
        let (std, problem) = (random.scales(n, 2.0), flat(&(&left * &right)));
        let independent = (Noise::std(&std).unwrap().boxed(), Matrix::diagonal(&std) * Matrix::diagonal(&std));
        let (covariance, noises) = noises(&std, &random.coarse(n, 2));
        for (noise, covariance) in [independent, (noises[random.below(6)].1.clone(), covariance)] {
            let (problem, expected) = (problem.with_noise(noise).unwrap(), shortest(&left, &right, &covariance, &y));
            for method in METHODS {
                assert_near(problem.solve_with(&y.vec(), by(method)).unwrap().u(), &expected, 1e-6);
            }
        }
    }

    #[test]
    fn the_rank_does_not_depend_on_the_columns_units(seed: u64, rank in 1..6usize, more_rows in 0..6usize, more_cols in 0..6usize) {
        let mut random = Random::new(seed);
        let (n, d) = (rank + more_rows, rank + more_cols);
        let (left, right, y) = (tall(n, rank, &mut random), tall(d, rank, &mut random).t(), random.matrix(n, 1));
        for bits in [4.0, 60.0] {
            let right = &right * Matrix::diagonal(&random.scales(d, bits));
            let inverse = Pseudoinverse::new(&(&left * &right).dense()).unwrap();
            prop_assert_eq!(inverse.rank(), rank);
            if bits < 10.0 {
                let (expected, mut unrefined) = (shortest(&left, &right, &Matrix::identity(n), &y), vec![0.0; d]);
                assert_near(&inverse.solve(&y.vec()).unwrap(), &expected, 1e-9);
                inverse.apply(&y.vec(), &mut unrefined).unwrap();
                assert_near(&unrefined, &expected, 1e-9);
                check::adjoint(&inverse).unwrap();
            }
        }
    }
}

#[test]
fn a_column_in_tiny_units_does_not_disturb_two_equal_ones() {
    let mut random = Random::new(8);
    let (left, y) = (random.matrix(6, 2), random.matrix(6, 1));
    let right = Matrix::of(&[[1.0, 1.0, 0.0], [0.0, 0.0, 2f64.powi(-45)]]);
    let (fit, expected) = (
        LinearRegression::fit(&(&left * &right).dense(), &y.vec()).unwrap(),
        shortest(&left, &right, &Matrix::identity(6), &y),
    );
    fit.coefficients()
        .iter()
        .zip(expected)
        .for_each(|(&found, expected)| assert_near(&[found], &[expected], 1e-10));
}

#[test]
fn the_estimator_fits_predicts_and_scores() {
    let x = Matrix::of(&[[1.0, -1.0], [1.0, 0.0], [1.0, 1.0]]);
    let line = LinearRegression::fit(&x.dense(), &[1.0, 2.0, 6.0]).unwrap();
    assert_near(line.coefficients(), &[3.0, 2.5], 1e-15);
    assert_near(line.singular_values(), &[3f64.sqrt(), 2f64.sqrt()], 1e-15);
    assert_near(
        &line.predict(&Matrix::of(&[[1.0, 2.0]]).sparse()).unwrap(),
        &[8.0],
        1e-15,
    );
    assert_near(
        &[line.score(&opaque(&x), &[1.0, 2.0, 6.0]).unwrap()],
        &[25.0 / 28.0],
        1e-15,
    );
    assert_fails(
        line.predict(&x.t().dense()),
        ErrorKind::Shape,
        &["3", "2 coefficients"],
    );
    assert_fails(
        line.score(&x.dense(), &[1.0; 3]),
        ErrorKind::InvalidInput,
        &["varies"],
    );

    let rounded_sum = Dense::from_rows(&[
        [0.1f32, 0.7, 0.8],
        [0.3, 0.4, 0.7],
        [0.9, 0.2, 1.1],
        [0.6, 0.7, 1.3],
    ])
    .unwrap();
    assert_eq!(
        LinearRegression::fit(&rounded_sum, &[1.0, 2.0, 3.0, 4.0])
            .unwrap()
            .rank(),
        2
    );
}

/// Worker i is seen at the firms i and i + 1 of a chain, twice at each. The last columns are `extra`.
fn chain_of_effects(workers: usize, extra: &[&dyn Fn(usize) -> f64]) -> Sparse {
    let effects = 2 * workers + 1;
    let entries = (0..4 * workers).flat_map(|row| {
        let own = [(row, row / 4, 1.0), (row, workers + row / 4 + row % 2, 1.0)];
        let others = extra.iter().enumerate();
        own.into_iter()
            .chain(others.map(move |(k, column)| (row, effects + k, column(row))))
    });
    Sparse::from_triplets(4 * workers, effects + extra.len(), entries).unwrap()
}

#[test]
fn many_fixed_effects_are_factored_and_give_the_shortest_answer() {
    // The null space raises every worker and lowers every firm. The truth has none of it.
    let workers = 3000;
    let mut random = Random::new(1);
    let mut truth = random.vec(2 * workers + 1);
    let sign = |j: usize| if j < workers { 1.0 } else { -1.0 };
    let along = (0..truth.len()).map(|j| sign(j) * truth[j]).sum::<f64>() / truth.len() as f64;
    (0..truth.len()).for_each(|j| truth[j] -= sign(j) * along);

    // The two readings of a pair err in opposite ways, which no effect can fit.
    let forward = chain_of_effects(workers, &[]);
    let mut y = vec![0.0; 4 * workers];
    forward.apply(&truth, &mut y).unwrap();
    (0..y.len()).for_each(|row| y[row] += if row % 4 < 2 { 0.25 } else { -0.25 });

    let problem = Problem::new(forward, Noise::std(0.5).unwrap(), Prior::flat()).unwrap();
    let solution = problem.solve(&y).unwrap();
    assert_eq!(solution.report().method, Method::Cholesky);
    assert_near(
        solution.u(),
        &truth,
        solution.report().accuracy.relative().min(1e-6),
    );
}

#[test]
fn a_weak_direction_among_fixed_effects_is_not_taken_for_their_null_space() {
    // The last column is the sum of the workers', but for a part in 10⁸ that tells repeats apart.
    // The problem is just too large for a cheap elimination, so the shifted factor is tried first.
    let workers = 700;
    let tilt = |row: usize| 1.0 + if row % 4 < 2 { 1e-8 } else { -1e-8 };
    let forward = chain_of_effects(workers, &[&tilt]);
    let y: Vec<f64> = (0..4 * workers).map(|row| tilt(row) - 1.0).collect();
    let problem = Problem::new(forward, Noise::std(1.0).unwrap(), Prior::flat()).unwrap();
    let solution = problem.solve(&y).unwrap();
    assert_near(&solution.u()[2 * workers + 1..], &[1.0], 1e-5);
}
