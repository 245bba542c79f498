//! Invalid covariances are refused, and valid ones pass despite their rounding.

use weightspace::operator::{Closures, Identity, Sparse, Stack};
use weightspace::{
    ErrorKind, Form, LinearOperator, Noise, Options, Prior, Problem, Result, Solution,
};

use crate::support::*;

/// The operator in each of its four roles.
fn solve_in_each_role<M: LinearOperator + Clone>(matrix: M) -> [Result<Solution>; 4] {
    let n = matrix.shape().rows;
    let (y, white) = (
        Random::new(1).vec(n),
        Problem::new(
            Identity::new(n),
            Noise::std(1.0).unwrap(),
            Prior::std(1.0).unwrap(),
        )
        .unwrap(),
    );
    let with_noise = |noise: Result<Noise<M>>| white.with_noise(noise?)?.solve(&y);
    let with_prior = |prior: Result<Prior<M>>| white.with_prior(prior?)?.solve(&y);
    [
        with_noise(Noise::covariance(matrix.clone())),
        with_noise(Noise::precision(matrix.clone())),
        with_prior(Prior::covariance(matrix.clone())),
        with_prior(Prior::precision(matrix)),
    ]
}

#[test]
fn invalid_matrices_are_refused_in_every_role_and_at_any_scale() {
    let names = [
        "noise covariance",
        "noise precision",
        "prior covariance",
        "prior precision",
    ];
    for scale in [1.0, 1e-12, 1e12] {
        for (rows, kind, word) in [
            (
                [[4.0, 3.0], [1.0, 2.0]],
                ErrorKind::NotSymmetric,
                "not symmetric",
            ),
            (
                [[2.0, 3.0], [3.0, 2.0]],
                ErrorKind::NotPositive,
                "not positive",
            ),
            (
                [[1.0, 0.0], [0.0, -1.0]],
                ErrorKind::NotPositive,
                "not positive",
            ),
            (
                [[0.0, 1.0], [1.0, 5.0]],
                ErrorKind::NotPositive,
                "not positive",
            ),
        ] {
            let matrix = Matrix::of(&rows).times(scale);
            for results in [
                solve_in_each_role(matrix.dense()),
                solve_in_each_role(matrix.sparse()),
                solve_in_each_role(opaque(&matrix)),
            ] {
                results
                    .into_iter()
                    .zip(names)
                    .for_each(|(result, name)| assert_fails(result, kind, &[name, word]));
            }
        }
    }
    let triangle = Matrix::of(&[[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.5, 0.0, 1.0]]);
    assert_fails(
        Prior::covariance(triangle.sparse()),
        ErrorKind::NotSymmetric,
        &["(0, 2)", "(2, 0)"],
    );
    assert_fails(
        Prior::covariance(base().dense()),
        ErrorKind::Shape,
        &["3 × 2", "square"],
    );
}

#[test]
fn a_fault_in_a_small_variable_is_not_hidden_by_a_large_one() {
    let beside_large = |rows: [[f64; 2]; 2]| {
        Matrix::diagonal(&[1e12])
            .then(&Matrix::of(&rows).times(1e-12))
            .dense()
    };
    assert_fails(
        Prior::covariance(beside_large([[4.0, 3.0], [1.0, 2.0]])),
        ErrorKind::NotSymmetric,
        &[],
    );
    assert_fails(
        Prior::covariance(beside_large([[2.0, 3.0], [3.0, 2.0]])),
        ErrorKind::NotPositive,
        &[],
    );
}

#[test]
fn negative_spread_and_zero_noise_are_refused() {
    assert_fails(
        Prior::std([1.0, -1.0]),
        ErrorKind::InvalidInput,
        &["prior std", "index 1", "negative"],
    );
    assert_fails(
        Prior::variance(-1.0),
        ErrorKind::InvalidInput,
        &["prior variance"],
    );
    assert_fails(
        Noise::std(0.0),
        ErrorKind::InvalidInput,
        &["noise std", "positive"],
    );
    assert_fails(
        Noise::std([1.0, -2.0]),
        ErrorKind::InvalidInput,
        &["index 1"],
    );
    assert_fails(
        Noise::std([1e-15f32, 1e15]),
        ErrorKind::InvalidInput,
        &["ratio"],
    );
    assert_fails(
        Noise::covariance(Matrix::diagonal(&[1.0, 0.0]).dense()),
        ErrorKind::NotPositive,
        &["index 1"],
    );
    for seed in 0..20 {
        let a = Random::new(seed).matrix(5, 4);
        assert_fails(
            Noise::covariance((&a * a.t()).dense()),
            ErrorKind::NotPositive,
            &["definite"],
        );
    }
    let [covariance, precision, ..] = solve_in_each_role(opaque(&Matrix::diagonal(&[0.0, 0.0])));
    [covariance, precision]
        .into_iter()
        .for_each(|result| assert_fails(result, ErrorKind::NotPositive, &["zero"]));
}

#[test]
fn rounding_in_a_singular_covariance_passes() {
    for seed in 0..40 {
        let mut random = Random::new(seed);
        let (g, a, y) = (
            random.matrix(20, 30),
            random.matrix(30, 1 + seed as usize % 12),
            random.matrix(20, 1),
        );
        let c = &a * a.t();
        let expected = (&c * exact_b(&g, &c, &Matrix::identity(20), &y)).vec();
        let mut lopsided = |epsilon: f64| {
            Matrix::from_fn(30, 30, |i, j| c.at(i, j) * (1.0 + epsilon * random.next()))
        };
        let (wide, narrow) = (lopsided(f64::EPSILON), lopsided(f32::EPSILON.into()));
        for (prior, tolerance) in [
            (Prior::covariance(wide.dense()).unwrap().boxed(), 1e-5),
            (Prior::covariance(opaque(&wide)).unwrap().boxed(), 1e-5),
            (
                Prior::covariance(narrow.dense_in::<f32>().widened())
                    .unwrap()
                    .boxed(),
                1e-3,
            ),
        ] {
            let problem = Problem::new(g.dense(), Noise::std(1.0).unwrap(), prior).unwrap();
            routes().skip(2).for_each(|route| {
                assert_near(
                    problem.solve_with(&y.vec(), route).unwrap().u(),
                    &expected,
                    tolerance,
                )
            });
        }
    }
}

fn tridiagonal(n: usize, beside: f64) -> Sparse {
    let neighbours = (1..n).flat_map(|i| [(i, i - 1, beside), (i - 1, i, beside)]);
    Sparse::from_triplets(n, n, (0..n).map(|i| (i, i, 1.0)).chain(neighbours)).unwrap()
}

#[test]
fn a_large_indefinite_matrix_is_caught_by_a_probe() {
    for result in solve_in_each_role(tridiagonal(5000, 0.6)) {
        assert_fails(result, ErrorKind::NotPositive, &[]);
    }
    assert!(
        solve_in_each_role(tridiagonal(5000, 0.49))
            .iter()
            .all(Result::is_ok)
    );
}

#[test]
fn a_negative_direction_that_the_probe_misses_is_caught_in_the_solve() {
    let spectrum: Vec<f64> = (0..400)
        .map(|k| if k == 0 { -1e-4 } else { f64::from(k) / 400.0 })
        .collect();
    // The negative direction mixes two cells, as the probe would find one that is a cell of its own.
    let reflect = |x: &mut [f64]| {
        (x[0], x[399]) = (0.6 * x[0] + 0.8 * x[399], 0.8 * x[0] - 0.6 * x[399]);
    };
    let covariance = Closures::symmetric(400, |x: &[f64], y: &mut [f64]| {
        y.copy_from_slice(x);
        reflect(y);
        y.iter_mut()
            .zip(&spectrum)
            .for_each(|(y, value)| *y *= value);
        reflect(y);
        Ok(())
    });
    let problem = Problem::new(
        Identity::new(400),
        Noise::std(1e-3).unwrap(),
        Prior::covariance(covariance).unwrap(),
    )
    .unwrap();
    for options in SOLVERS
        .map(by)
        .into_iter()
        .chain([Options::new().form(Form::ObservationSpace)])
    {
        assert_fails(
            problem.solve_with(&[1.0; 400], options),
            ErrorKind::NotPositive,
            &["prior covariance", "iteration"],
        );
    }
}

#[test]
fn block_diagonal_and_sparse_noise_are_factored() {
    let mut random = Random::new(6);
    let blocks: Vec<Matrix> = (0..12)
        .map(|k| random.definite(1 + k % 4).times(10f64.powi(k as i32 - 6)))
        .collect();
    let covariance = blocks[1..]
        .iter()
        .fold(blocks[0].clone(), |all, block| all.then(block));
    let (g, y) = (
        covariance.cholesky() * random.matrix(30, 8),
        covariance.cholesky() * random.matrix(30, 1),
    );
    let noise = Noise::covariance(
        Stack::diagonal(blocks.iter().map(Matrix::dense).collect::<Vec<_>>()).unwrap(),
    )
    .unwrap();
    let problem = Problem::new(g.dense(), noise, Prior::std(1.0).unwrap()).unwrap();
    for gap in [None, Some(7)] {
        let (kept, flags): (Vec<usize>, Vec<bool>) = (
            (0..30).filter(|&row| Some(row) != gap).collect(),
            (0..30).map(|row| Some(row) == gap).collect(),
        );
        let solution = problem
            .solve_with(&y.vec(), Options::new().missing(&flags))
            .unwrap();
        let exact = exact_b(
            &g.pick_rows(&kept),
            &Matrix::identity(8),
            &covariance.pick(&kept, &kept),
            &y.pick_rows(&kept),
        );
        assert!(
            distance(solution.u(), &exact.vec()) <= solution.report().accuracy.bound().unwrap()
        );
        assert_near(solution.u(), &exact.vec(), 1e-6);
    }
}
