//! The tests of a user's operator see a fault in any units, and refuse no right operator.

use std::cell::Cell;

use proptest::prelude::*;
use weightspace::field::{Convolution, Correlation, Grid, Stationary};
use weightspace::operator::*;
use weightspace::vector::Real;
use weightspace::{Accuracy, ErrorKind, Noise, Prior, Problem, Result};

use crate::support::*;

/// `matrix`, with one entry of its transpose a thousandth too large.
fn slipped(matrix: &Matrix, row: usize, column: usize) -> impl LinearOperator + Clone + use<> {
    let slip = |i, j| if (i, j) == (row, column) { 1.001 } else { 1.0 };
    with_transpose(
        matrix,
        &Matrix::from_fn(matrix.rows, matrix.cols, |i, j| {
            matrix.at(i, j) * slip(i, j)
        })
        .t(),
    )
}

/// The operator's two products, with nothing to tell who wrote them.
fn hidden<T: Real>(operator: &impl LinearOperator<[T]>) -> impl LinearOperator<[T]> {
    Closures::new(
        operator.shape(),
        |x, y| operator.apply(x, y),
        |y, x| operator.apply_transpose(y, x),
    )
}

fn unit() -> Noise {
    Noise::std(1.0).unwrap()
}

#[track_caller]
fn assert_wrong<T: std::fmt::Debug>(result: Result<T>, place: &str) {
    assert_fails(
        result,
        ErrorKind::WrongTranspose,
        &[place, "transpose is wrong"],
    );
}

#[test]
fn a_fault_in_a_small_column_shows_under_every_prior_that_makes_it_count() {
    for small in [1e-9, 1e-20] {
        let wrong = slipped(&Matrix::diagonal(&[1.0, small]), 1, 1);
        let root = Matrix::diagonal(&[1.0, 1.0 / small]);
        let priors = [
            Prior::std([1.0, 1.0 / small]).unwrap().boxed(),
            Prior::factor(root.dense()).unwrap().boxed(),
            Prior::factor(opaque(&root)).unwrap().boxed(),
            Prior::covariance((&root * &root).dense()).unwrap().boxed(),
            Prior::covariance(opaque(&(&root * &root))).unwrap().boxed(),
            Prior::precision(opaque(&Matrix::diagonal(&[1.0, small * small])))
                .unwrap()
                .boxed(),
            Prior::regulariser(Matrix::of(&[[1.0, 0.0]]).dense())
                .unwrap()
                .boxed(),
            Prior::std([1.0])
                .unwrap()
                .followed_by(Prior::flat().with_len(1).unwrap())
                .unwrap()
                .boxed(),
            Prior::flat().boxed(),
        ];
        // With a unit prior the small column is as good as absent.
        let harmless = Problem::new(&wrong, unit(), Prior::std(1.0).unwrap()).unwrap();
        for prior in priors {
            assert_wrong(Problem::new(&wrong, unit(), prior.clone()), "`forward`");
            assert_wrong(harmless.with_prior(prior.clone()), "`forward`");
            assert_wrong(
                Problem::new(Scaled::new(2.0, &wrong).unwrap(), unit(), prior),
                "`forward`",
            );
        }
        assert_wrong(check::adjoint(&wrong), "");
    }
}

#[test]
fn a_fault_in_a_small_row_shows_under_every_noise_that_makes_it_count() {
    for small in [1e-9, 1e-20] {
        let wrong = slipped(&Matrix::of(&[[1.0, 1.0], [small, -small]]), 1, 1);
        let harmless = Problem::new(&wrong, unit(), Prior::std(1.0).unwrap()).unwrap();
        let mut all = noises(&[1.0, small], &Matrix::of(&[[0.5], [0.5 * small]])).1;
        all.push(("std", Noise::std([1.0, small]).unwrap().boxed()));
        all.push((
            "stored whitener",
            Noise::whitener(Matrix::diagonal(&[1.0, 1.0 / small]).dense())
                .unwrap()
                .boxed(),
        ));
        for (_, noise) in all {
            assert_wrong(harmless.with_noise(noise), "`forward`");
        }
    }
}

#[test]
fn a_fault_shows_beside_much_stronger_data() {
    let problem = |forward| Problem::new(forward, unit(), Prior::std(1.0).unwrap());
    assert_wrong(
        problem(slipped(&Matrix::diagonal(&[1e12, 1e6, 1.0]), 2, 2)),
        "scaled up",
    );
    assert_wrong(
        problem(slipped(&Matrix::of(&[[1e10, 1e10], [1.0, -1.0]]), 1, 0)),
        "scaled up",
    );
    let forgetful = with_transpose(
        &Matrix::diagonal(&[1.0, 1e-14]),
        &Matrix::diagonal(&[1.0, 0.0]),
    );
    assert_wrong(Problem::new(forgetful, unit(), Prior::flat()), "scaled up");
}

#[test]
fn the_operators_of_the_noise_and_the_prior_are_tested_in_their_own_units() {
    let small_row = Matrix::of(&[[1.0, 1.0], [1e-18, -1e-18]]);
    let with_prior = |prior| Problem::new(Identity::new(2), unit(), prior);
    let with_noise = |noise| Problem::new(Identity::new(2), noise, Prior::flat());
    assert_wrong(
        with_prior(Prior::factor(slipped(&small_row, 1, 1)).unwrap().boxed()),
        "the prior factor",
    );
    assert_wrong(
        with_prior(
            Prior::regulariser(slipped(&small_row.t(), 1, 1))
                .unwrap()
                .boxed(),
        ),
        "the regulariser",
    );
    assert_wrong(
        with_noise(
            Noise::whitener(slipped(&small_row.t(), 1, 1))
                .unwrap()
                .boxed(),
        ),
        "the noise whitener",
    );
    assert_wrong(
        with_noise(
            unit()
                .plus_low_rank(slipped(&small_row, 1, 1))
                .unwrap()
                .boxed(),
        ),
        "the noise factor",
    );

    let skew =
        opaque(&Matrix::of(&[[1.0]]).then(&Matrix::of(&[[4.0, 1.001], [1.0, 2.0]]).times(1e-24)));
    let words = ["not symmetric", "scaled up"];
    let prior = Prior::covariance(&skew).unwrap();
    assert_fails(
        Problem::new(Identity::new(3), unit(), prior),
        ErrorKind::NotSymmetric,
        &words,
    );
    let noise = Noise::precision(&skew).unwrap();
    assert_fails(
        Problem::new(Identity::new(3), noise, Prior::flat()),
        ErrorKind::NotSymmetric,
        &words,
    );
}

#[test]
fn a_source_term_in_a_small_row_is_not_taken_for_rounding() {
    let matrix = Matrix::diagonal(&[1.0, 1e-15]).dense();
    let forced = |x: &[f64], y: &mut [f64]| matrix.apply(x, y).map(|()| y[1] += 1e-15);
    let forward = Closures::new(matrix.shape(), forced, |y, x| matrix.apply(y, x));
    let problem = Problem::new(
        forward,
        Noise::std([1.0, 1e-15]).unwrap(),
        Prior::std(1.0).unwrap(),
    );
    assert_fails(problem, ErrorKind::NotLinear, &["constant term"]);
}

#[test]
fn a_knowingly_inexact_transpose_is_measured_in_the_problems_units() {
    let forward =
        InexactAdjoint::new(slipped(&Matrix::diagonal(&[1.0, 1e-12]), 1, 1), 1e-2).unwrap();
    let solution = Problem::new(forward, unit(), Prior::std([1.0, 1e12]).unwrap())
        .unwrap()
        .solve(&[2.0, 2.0])
        .unwrap();
    let Accuracy::Estimate { relative } = solution.report().accuracy else {
        panic!("a bound was claimed")
    };
    assert_near(solution.w().unwrap(), &[1.0, 1.0], relative);
}

fn assert_accepted<T: Real>(
    forward: &impl LinearOperator<[T]>,
    noise_std: &[f64],
    prior_std: &[f64],
) {
    let values = |std: &[f64]| Matrix::column(std).values::<T>();
    for prior in [Prior::std(values(prior_std)).unwrap(), Prior::flat()] {
        Problem::new(
            hidden(forward),
            Noise::std(values(noise_std)).unwrap(),
            prior,
        )
        .unwrap();
    }
}

proptest! {
    #![proptest_config(property())]

    #[test]
    fn right_operators_pass_in_harsh_units(seed: u64, rows in 1..12usize, cols in 1..12usize, bits in 0.0..20.0) {
        let mut random = Random::new(seed);
        let core = Matrix::from_fn(rows, cols, |_, _| if random.below(3) == 0 { 0.0 } else { random.next() });
        let mut scales = |len| random.scales(len, bits);
        let g = Matrix::diagonal(&scales(rows)) * &core * Matrix::diagonal(&scales(cols));
        let (noise_std, prior_std) = (scales(rows), scales(cols));
        assert_accepted(&g.dense(), &noise_std, &prior_std);
        assert_accepted(&g.dense_in::<f32>(), &noise_std, &prior_std);

        // Two large terms that cancel spread their rounding over the small entries.
        let large = random.matrix(rows, cols).times(g.norm());
        let cancelling = Stack::sum((opaque(&(&g + &large)), large.times(-1.0).dense())).unwrap();
        Problem::new(&cancelling, Noise::std(noise_std).unwrap(), Prior::std(prior_std).unwrap()).unwrap();
        Problem::new(&cancelling, unit(), Prior::flat()).unwrap();

        let c = &g * g.t();
        check::symmetry(&opaque(&c)).unwrap();
        check::symmetry(&LowRank::new(g.times(1.0 / g.norm().max(1.0)).dense_in::<f32>())).unwrap();
    }

    #[test]
    fn a_slip_in_any_entry_shows_in_harsh_units(seed: u64, rows in 1..12usize, cols in 1..12usize, bits in 0.0..60.0) {
        let mut random = Random::new(seed);
        let core = Matrix::from_fn(rows, cols, |_, _| 1.5 + random.next());
        let (noise_std, prior_std) = (random.scales(rows, bits), random.scales(cols, bits));
        let g = Matrix::diagonal(&noise_std) * core * Matrix::diagonal(&prior_std).inverse();
        let wrong = slipped(&g, random.below(rows), random.below(cols));
        for prior in [Prior::std(prior_std).unwrap(), Prior::flat()] {
            assert_wrong(Problem::new(&wrong, Noise::std(&noise_std).unwrap(), prior), "`forward`");
        }
    }
}

/// The rounding of an FFT is that of its largest entry, everywhere.
#[test]
fn operators_by_fft_pass_in_harsh_units() {
    let (mut random, cells) = (Random::new(1), 300);
    let grid = Grid::new(&[cells]).unwrap();
    let blur = Convolution::<f64>::new(&grid, &[5], &[1.0, 2.0, 4.0, 2.0, 1.0]).unwrap();
    let narrow = Convolution::<f32>::new(&grid, &[5], &[1.0, 2.0, 4.0, 2.0, 1.0]).unwrap();
    let step = |size: f64| {
        (0..cells)
            .map(|cell| if cell < cells / 2 { 1.0 } else { size })
            .collect::<Vec<_>>()
    };
    for (noise_std, prior_std) in [
        (step(1e9), step(1e9)),
        (random.scales(cells, 25.0), random.scales(cells, 25.0)),
    ] {
        assert_accepted(&blur, &noise_std, &prior_std);
        assert_accepted(&narrow, &noise_std, &prior_std);
    }
    // Most columns are empty, but come out of the transpose as rounding.
    let window = Product::new(Selection::new(10..30, cells).unwrap(), &blur).unwrap();
    assert_accepted(&window, &[1.0; 20], &step(1e6));
    check::symmetry(&LowRank::new(Transpose::new(&window))).unwrap();

    let correlation = Stationary::new(&grid, &Correlation::exponential(5.0).unwrap()).unwrap();
    let std = Diagonal::new(step(1e-12)).unwrap();
    check::symmetry(&Product::new(&std, Product::new(&correlation, &std).unwrap()).unwrap())
        .unwrap();
}

#[test]
fn a_simulator_with_only_its_two_products_runs_a_few_times_before_a_solve() {
    let (matrix, runs) = (Random::new(1).matrix(30, 20).dense(), Cell::new(0));
    let run = |result: Result| result.map(|()| runs.set(runs.get() + 1));
    let simulator = Closures::new(
        matrix.shape(),
        |x, y| run(matrix.apply(x, y)),
        |y, x| run(matrix.apply_transpose(y, x)),
    );
    // One adjoint test, a second where the columns are long or have no unit, and the snapshot.
    for (prior, set_up) in [
        (Prior::std(1.0).unwrap(), 3),
        (Prior::std(1e3).unwrap(), 5),
        (Prior::flat(), 5),
    ] {
        let problem = Problem::new(&simulator, unit(), prior).unwrap();
        assert_eq!(runs.take(), set_up);
        let solution = problem.solve(&[1.0; 30]).unwrap();
        assert_eq!(runs.take(), solution.report().applications + 1);
    }
}
