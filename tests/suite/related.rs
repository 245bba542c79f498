//! Many related solves: gaps, masks, other parts, block priors and complex operators.

use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use weightspace::num_complex::Complex64;
use weightspace::operator::{Closures, ComplexOperator, Interleaved, Selection};
use weightspace::{ErrorKind, Form, LinearOperator, Noise, Options, Prior, Problem, Result, Shape};

use crate::support::*;

#[test]
fn only_declared_gaps_are_left_out() {
    let problem = Problem::new(
        base().dense(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap().with_mean(1.0).unwrap(),
    )
    .unwrap();
    let (g, ones) = (base().pick_rows(&[0, 2]), Matrix::column(&[1.0, 1.0]));
    let expected = (&ones
        + exact_b(
            &g,
            &Matrix::identity(2),
            &Matrix::identity(2),
            &(Matrix::column(&[1.0, 4.0]) - &g * &ones),
        ))
    .vec();
    for route in routes() {
        for (gap, options) in [
            (f64::NAN, route.clone().missing_value(f64::NAN)),
            (-99.0, route.clone().missing_value(-99.0)),
            (f64::INFINITY, route.clone().missing(&[false, true, false])),
        ] {
            let solution = problem.solve_with(&[1.0, gap, 4.0], options).unwrap();
            assert_near(solution.u(), &expected, 1e-6);
            assert!(solution.residual()[1].is_nan() && solution.report().observations == 2);
        }
        assert_eq!(
            problem
                .solve_with(&BASE_Y, route.missing(&[true; 3]))
                .unwrap()
                .u(),
            [1.0, 1.0]
        );
    }
    let undeclared =
        problem.solve_with(&[f64::NAN, -99.0, 4.0], Options::new().missing_value(-99.0));
    assert_fails(undeclared, ErrorKind::NotFinite, &["index 0"]);
    assert_fails(
        problem.solve_with(&BASE_Y, Options::new().missing(&[true])),
        ErrorKind::Shape,
        &["flags"],
    );
}

#[test]
fn cells_missing_in_every_member_are_masked_and_restored() {
    let mut random = Random::new(1);
    let (sea, y) = (random.matrix(5, 20), random.vec(4));
    let (sea_cells, is_land): (Vec<usize>, _) =
        ((0..30).filter(|cell| cell % 3 != 1).collect(), |cell| {
            cell % 3 == 1
        });
    let plain = Problem::new(
        Selection::new([0, 3, 19], 20).unwrap(),
        Noise::std(0.1).unwrap(),
        Prior::ensemble(sea.vec().chunks(20).map(<[f64]>::to_vec)).unwrap(),
    );
    let expected = plain
        .unwrap()
        .solve_with(&y[..3], Options::new().tolerance(1e-10))
        .unwrap()
        .into_u();
    for gap in [f64::NAN, -999.0] {
        let member = |j| {
            (0..30)
                .map(|cell| {
                    if is_land(cell) {
                        gap
                    } else {
                        sea.at(j, cell - (cell + 1) / 3)
                    }
                })
                .collect::<Vec<_>>()
        };
        let mut members: Vec<Vec<f64>> = (0..5).map(member).collect();
        let stations = Selection::new([sea_cells[0], sea_cells[3], sea_cells[19], 4], 30).unwrap();
        let problem = Problem::new(
            stations,
            Noise::std(0.1).unwrap(),
            Prior::masked_ensemble(&members, gap).unwrap(),
        )
        .unwrap();
        assert_fails(
            problem.solve(&y),
            ErrorKind::InvalidInput,
            &["observation 3", "masked"],
        );
        let flags = [false, false, false, true];
        let first = problem
            .solve_with(&y, Options::new().missing(&flags).iteration_budget(1))
            .unwrap();
        for route in routes() {
            let u = problem
                .solve_with(&y, route.missing(&flags).start(&first))
                .unwrap()
                .into_u();
            assert_near(
                &sea_cells.iter().map(|&cell| u[cell]).collect::<Vec<_>>(),
                &expected,
                1e-5,
            );
            assert!(
                (0..30)
                    .filter(|&cell| is_land(cell))
                    .all(|cell| u[cell].total_cmp(&gap).is_eq())
            );
            assert!(
                problem
                    .objective_with(&y, &u, Options::new().missing(&flags))
                    .unwrap()
                    .is_finite()
            );
        }
        drop(problem);
        members[2][4] = 0.5;
        assert_fails(
            Prior::masked_ensemble(&members, gap),
            ErrorKind::InvalidInput,
            &["cell 4", "member 2"],
        );
    }
}

#[test]
fn other_parts_repeat_none_of_the_priors_set_up() {
    let mut random = Random::new(2);
    let (c, calls) = (random.definite(40), AtomicUsize::new(0));
    let stored = c.dense();
    let counted = Closures::symmetric(40, |x: &[f64], y: &mut [f64]| {
        calls.fetch_add(1, Ordering::Relaxed);
        stored.apply(x, y)
    });
    let (g, y) = (random.matrix(50, 40), random.matrix(50, 1));
    let problem = Problem::new(
        g.dense(),
        Noise::std(1.0).unwrap(),
        Prior::covariance(counted).unwrap(),
    )
    .unwrap();
    assert!(calls.load(Ordering::Relaxed) > 0);
    let earlier = problem.solve(&y.vec()).unwrap();

    calls.store(0, Ordering::Relaxed);
    let moved = &g + random.matrix(50, 40).times(1e-5);
    let related = problem
        .with_noise(Noise::std(1.00001).unwrap())
        .unwrap()
        .with_forward(moved.sparse())
        .unwrap();
    assert_eq!(calls.load(Ordering::Relaxed), 0);
    let masked = related
        .solve_with(&y.vec(), Options::new().missing_value(y.at(3, 0)))
        .unwrap();
    // One product an iteration, one for each of the two true gradients, one that makes u from b,
    // and one that shows the operator unchanged.
    assert_eq!(
        calls.load(Ordering::Relaxed),
        masked.report().iterations + 4
    );

    let (cold, warm) = (
        related.solve(&y.vec()).unwrap(),
        related
            .solve_with(&y.vec(), Options::new().start(&earlier))
            .unwrap(),
    );
    assert_near(
        warm.u(),
        &(&c * exact_b(
            &moved,
            &c,
            &Matrix::identity(50).times(1.00001f64.powi(2)),
            &y,
        ))
        .vec(),
        1e-5,
    );
    assert!(warm.report().iterations < cold.report().iterations);
    assert_fails(
        related.solve_with(&y.vec(), Options::new().start_at(warm.u())),
        ErrorKind::Unsupported,
        &["`Solution`"],
    );

    std::thread::scope(|scope| {
        for thread in [(); 2].map(|()| scope.spawn(|| related.solve(&y.vec()).unwrap())) {
            assert_eq!(thread.join().unwrap().u(), cold.u());
        }
    });
}

proptest! {
    #![proptest_config(property())]

    #[test]
    fn block_priors_match_the_dense_solve(seed: u64, by_products: bool, has_flat: bool, flat_unit in -30..30i32) {
        let mut random = Random::new(seed);
        let (n, a, flat_unit) = (12, random.coarse(7, 4), if has_flat { 2f64.powi(flat_unit) } else { 1.0 });
        let (field, terms, y) = (random.matrix(n, 7), random.matrix(n, 3), random.matrix(n, 1));
        let g = field.beside(&random.matrix(n, 2).times(flat_unit)).beside(&terms);
        let (covariance, noises) = noises(&random.scales(n, 2.0), &random.coarse(n, 1));
        let mean = random.matrix(7, 1).above(&Matrix::column(&[0.0, 0.0, 2.0, 2.0, 2.0]));

        let factor = a.then(&Matrix::identity(2)).then(&Matrix::identity(3).times(0.5));
        let penalised: Vec<f64> = (0..9).map(|k| f64::from(!has_flat || !(4..6).contains(&k))).collect();
        let exact = &mean + &factor * exact_by_precision(&(&g * &factor), &Matrix::diagonal(&penalised), &covariance, &(&y - &g * &mean));

        let first = if by_products { Prior::covariance((&a * a.t()).dense()) } else { Prior::factor(a.dense()) };
        let second = if has_flat { Prior::flat() } else { Prior::std(1.0).unwrap() };
        let prior = first.unwrap().with_mean(&mean.vec()[..7]).unwrap()
            .followed_by(second.with_len(2).unwrap()).unwrap()
            .followed_by(Prior::std([0.5; 3]).unwrap().with_mean(2.0).unwrap()).unwrap();
        let problem = Problem::new(g.dense(), noises[random.below(6)].1.clone(), prior).unwrap();
        let rough = problem.solve_with(&y.vec(), Options::new().iteration_budget(4)).unwrap();
        let constrained = Options::new().form(Form::Constrained);
        for options in SOLVERS.map(by).into_iter().chain([Options::new().start(&rough), constrained.start(&rough)]) {
            let solution = problem.solve_with(&y.vec(), options).unwrap();
            for (index, cells) in [0..7, 7..9, 9..12].into_iter().enumerate() {
                assert_near(solution.block(index).unwrap(), &exact.vec()[cells], if has_flat { 1e-6 } else { 1e-4 });
            }
            prop_assert!(solution.block(3).is_none());
            assert_near(&[2.0 * problem.objective(&y.vec(), solution.u()).unwrap()], &[solution.report().chi_square()], 1e-5);
        }
    }
}

#[test]
fn flat_blocks_that_overlap_share_the_offset_evenly() {
    let flat = || Prior::flat().with_len(1).unwrap();
    let prior = Prior::std([1.0; 2])
        .unwrap()
        .followed_by(flat())
        .unwrap()
        .followed_by(flat())
        .unwrap();
    let g = Matrix::of(&[[1.0, 0.0, 1.0, 1.0], [0.0, 1.0, 1.0, 1.0]]);
    let problem = Problem::new(g.dense(), Noise::std(1.0).unwrap(), prior).unwrap();
    for method in SOLVERS {
        assert_near(
            problem
                .solve_with(&[1e6 + 1.0, 1e6 - 1.0], by(method))
                .unwrap()
                .block(0)
                .unwrap(),
            &[0.5, -0.5],
            1e-6,
        );
        assert_near(
            problem.solve_with(&[9.0, 7.0], by(method)).unwrap().u(),
            &[0.5, -0.5, 4.0, 4.0],
            1e-9,
        );
    }
    assert_fails(
        flat().followed_by(Prior::std(1.0).unwrap()),
        ErrorKind::Shape,
        &["next", "`with_len`"],
    );
    assert_fails(
        flat().plus(Prior::std(1.0).unwrap()),
        ErrorKind::Unsupported,
        &["flat"],
    );
    assert_fails(
        flat().followed_by(Prior::regulariser(g.dense()).unwrap()),
        ErrorKind::Unsupported,
        &["regulariser"],
    );
}

/// Some frequencies of the discrete Fourier transform on 16 points.
struct Fourier {
    frequencies: Vec<usize>,
    conjugates: bool,
}

fn wave(frequency: usize, point: usize) -> Complex64 {
    Complex64::cis(-std::f64::consts::TAU * (frequency * point) as f64 / 16.0)
}

impl ComplexOperator for Fourier {
    fn shape(&self) -> Shape {
        Shape::new(self.frequencies.len(), 16)
    }
    fn apply(&self, x: &[Complex64], y: &mut [Complex64]) -> Result {
        y.iter_mut()
            .zip(&self.frequencies)
            .for_each(|(y, &k)| *y = (0..16).map(|j| wave(k, j) * x[j]).sum());
        Ok(())
    }
    fn apply_adjoint(&self, y: &[Complex64], x: &mut [Complex64]) -> Result {
        let back = |k, j| {
            if self.conjugates {
                wave(k, j).conj()
            } else {
                wave(k, j)
            }
        };
        x.iter_mut().enumerate().for_each(|(j, x)| {
            *x = y
                .iter()
                .zip(&self.frequencies)
                .map(|(y, &k)| back(k, j) * y)
                .sum()
        });
        Ok(())
    }
}

#[test]
fn an_undersampled_fourier_operator_solves_through_interleaved_reals() {
    let (frequencies, mut random) = (vec![0, 1, 2, 5, 11, 15], Random::new(3));
    let y: Vec<Complex64> = (0..6)
        .map(|_| Complex64::new(random.next(), random.next()))
        .collect();
    let spread: Vec<f64> = (0..32).map(|k| 1.0 + f64::from(k / 2) / 8.0).collect();
    let problem = |conjugates| {
        let forward = Interleaved::new(Fourier {
            frequencies: frequencies.clone(),
            conjugates,
        });
        Problem::new(
            forward,
            Noise::std(0.5).unwrap(),
            Prior::variance(&spread).unwrap(),
        )
    };
    let solution = problem(true)
        .unwrap()
        .solve_with(Interleaved::reals(&y), Options::new().tolerance(1e-10))
        .unwrap();

    let real_form = Matrix::from_fn(12, 32, |i, j| {
        let entry = wave(frequencies[i / 2], j / 2);
        [[entry.re, -entry.im], [entry.im, entry.re]][i % 2][j % 2]
    });
    let (c, data) = (
        Matrix::diagonal(&spread),
        Matrix::from_fn(12, 1, |i, _| [y[i / 2].re, y[i / 2].im][i % 2]),
    );
    let expected = (&c * exact_b(&real_form, &c, &Matrix::identity(12).times(0.25), &data)).vec();
    assert_near(solution.u(), &expected, 1e-9);
    assert!(
        (Interleaved::complexes(solution.u()).unwrap()[1]
            - Complex64::new(expected[2], expected[3]))
        .norm()
            < 1e-9
    );
    assert_fails(problem(false), ErrorKind::WrongTranspose, &[]);
}
