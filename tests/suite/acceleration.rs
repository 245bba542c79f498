//! Saving iterations and sharing passes: fewer products, the same answers.

use std::cell::Cell;

use proptest::prelude::*;
use weightspace::krylov::{System, cg, lsqr};
use weightspace::operator::{Diagonal, Fused, Selection, Sparse};
use weightspace::{
    Acceleration, Choices, ErrorKind, Form, LinearOperator, Method, Noise, Options, Prior, Problem,
    Result, Shape,
};

use crate::support::*;

fn with(acceleration: Acceleration) -> Options<'static, Choices<'static>> {
    Options::new().acceleration(acceleration)
}

fn white<G: LinearOperator>(forward: G) -> Problem<G> {
    Problem::new(forward, Noise::std(1.0).unwrap(), Prior::std(1.0).unwrap()).unwrap()
}

fn decaying(random: &mut Random, rows: usize, cols: usize) -> Matrix {
    let rank = rows.min(cols);
    let decay: Vec<f64> = (1..=rank).map(|k| 100.0 / (k as f64).powf(1.5)).collect();
    (random.matrix(rows, rank) * Matrix::diagonal(&decay) * random.matrix(rank, cols))
        .rounded::<f64>()
}

fn ridge(g: &Matrix, y: &[f64]) -> Vec<f64> {
    exact_by_precision(
        g,
        &Matrix::identity(g.cols),
        &Matrix::identity(g.rows),
        &Matrix::column(y),
    )
    .vec()
}

#[test]
fn each_acceleration_saves_iterations_and_keeps_the_answer() {
    let mut random = Random::new(1);
    for (rows, cols) in [(150, 100), (60, 140)] {
        let (g, y) = (decaying(&mut random, rows, cols), random.vec(rows));
        let exact = ridge(&g, &y);
        let plain = white(g.dense())
            .solve_with(&y, with(Acceleration::None))
            .unwrap()
            .report()
            .iterations;
        for (acceleration, most) in [
            (Acceleration::Automatic, plain / 3),
            (Acceleration::Reorthogonalised, rows.min(cols)),
            (Acceleration::Gram, 3),
            (Acceleration::Nystrom(50), plain / 2),
        ] {
            for (method, forward) in SOLVERS.into_iter().zip([
                Box::new(g.dense()) as Box<dyn LinearOperator>,
                Box::new(g.sparse()),
            ]) {
                let solution = white(forward)
                    .solve_with(&y, with(acceleration).method(method))
                    .unwrap();
                assert_near(solution.u(), &exact, 1e-6);
                assert!(
                    solution.report().iterations <= most,
                    "{acceleration:?}, against {plain}: {}",
                    solution.report()
                );
            }
        }
    }
}

#[test]
fn a_basis_that_runs_out_of_room_keeps_the_eigenvectors_that_it_found() {
    let len = 3000;
    let values: Vec<f64> = (1..=len)
        .map(|k| {
            if k <= 6 {
                1e5 / f64::from(k * k)
            } else {
                20.0 * f64::from(k) / f64::from(len)
            }
        })
        .collect();
    let (y, problem) = (
        Random::new(7).vec(values.len()),
        white(Diagonal::new(&values[..]).unwrap()),
    );
    let exact: Vec<f64> = values
        .iter()
        .zip(&y)
        .map(|(g, y)| g * y / (g * g + 1.0))
        .collect();
    for route in routes().take(4) {
        let solve = |acceleration| {
            let options = route
                .clone()
                .acceleration(acceleration)
                .memory_budget(8 * values.len() * 40);
            let solution = problem.solve_with(&y, options).unwrap();
            assert_near(solution.u(), &exact, 1e-6);
            solution.report().iterations
        };
        let [plain, shrunk] = [Acceleration::None, Acceleration::Reorthogonalised].map(solve);
        assert!(2 * shrunk < plain, "{shrunk} against {plain}");
    }
}

#[test]
fn few_observations_are_factored_in_one_pass_over_any_dense_layout() {
    let mut random = Random::new(8);
    let (rows, cols) = (30, 9000);
    let (g, y, std, noise) = (
        random.coarse(rows, cols),
        random.vec(rows),
        random.scales(cols, 3.0),
        random.scales(rows, 2.0),
    );
    let spread = Matrix::from_fn(cols, rows, |j, i| std[j] * std[j] * g.at(i, j));
    let variance = &g * &spread + Matrix::diagonal(&noise) * Matrix::diagonal(&noise);
    let exact = (spread * variance.solve(&Matrix::column(&y))).vec();
    let by_columns = weightspace::operator::Dense::column_major(rows, cols, g.t().vec()).unwrap();
    for forward in [
        &g.dense() as &dyn LinearOperator,
        &by_columns,
        &g.dense_in::<f32>().widened(),
    ] {
        let problem = Problem::new(
            forward,
            Noise::std(&noise).unwrap(),
            Prior::std(&std).unwrap(),
        )
        .unwrap();
        let solution = problem.solve_with(&y, with(Acceleration::Gram)).unwrap();
        assert_near(solution.u(), &exact, 1e-6);
        assert!(
            solution.report().applications < rows,
            "{}",
            solution.report()
        );
    }

    // The first unknown in other units, where the square of its std underflows.
    let unit = |j: usize| if j == 0 { 2f64.powi(-560) } else { 1.0 };
    let g = Matrix::from_fn(rows, cols, |i, j| g.at(i, j) / unit(j));
    let std: Vec<f64> = (0..cols).map(|j| std[j] * unit(j)).collect();
    let problem = Problem::new(
        g.dense(),
        Noise::std(&noise).unwrap(),
        Prior::std(std).unwrap(),
    )
    .unwrap();
    let solution = problem.solve_with(&y, with(Acceleration::Gram)).unwrap();
    assert_near(
        &(0..cols)
            .map(|j| solution.u()[j] / unit(j))
            .collect::<Vec<_>>(),
        &exact,
        1e-6,
    );
    assert_eq!(solution.report().iterations, 1);
}

#[test]
fn columns_of_unequal_scale_are_evened_out() {
    let mut random = Random::new(2);
    let (rows, cols) = (40_000, 2000);
    let scales = random.scales(cols, 4.0);
    let entry = |k: usize| {
        let j = random.below(cols);
        (k / 10, j, scales[j] * random.next())
    };
    let g = Sparse::from_triplets(rows, cols, (0..10 * rows).map(entry)).unwrap();
    let y = random.vec(rows);
    let plain = white(&g)
        .solve_with(&y, with(Acceleration::None).tolerance(1e-9))
        .unwrap();
    let solution = white(&g).solve(&y).unwrap();
    assert_near(solution.u(), plain.u(), 1e-6);
    assert!(
        solution.report().iterations < 30 && plain.report().iterations > 300,
        "{}",
        solution.report()
    );
}

#[test]
fn a_banded_matrix_is_factored_and_later_solves_reuse_that() {
    let (len, mut random) = (20_000, Random::new(3));
    let differences = (0..len - 1).flat_map(|i| [(i, i, 300.0), (i, i + 1, -300.0)]);
    let problem = white(Sparse::from_triplets(len - 1, len, differences).unwrap());
    let y = random.vec(len - 1);
    let [first, second] = [(); 2].map(|()| problem.solve(&y).unwrap());
    assert!(
        first.report().iterations < 80 && second.report().iterations <= 2,
        "{}\n{}",
        first.report(),
        second.report()
    );
    assert_eq!(first.u(), second.u());
    let without_memory = problem
        .solve_with(&y, Options::new().memory_budget(0))
        .unwrap();
    assert!(without_memory.report().iterations > 1000);
    assert_near(first.u(), without_memory.u(), 2e-6);
}

#[test]
fn a_users_preconditioner_changes_the_work_and_never_the_answer() {
    let mut random = Random::new(4);
    let (g, y) = (decaying(&mut random, 50, 30), random.vec(50));
    let (hessian, exact, dense) = (g.t() * &g + Matrix::identity(30), ridge(&g, &y), g.dense());
    let poor = Matrix::diagonal(&random.scales(30, 3.0));
    let singular = Matrix::from_fn(30, 30, |i, j| f64::from(i == j && i < 10));
    for (inverse, most) in [
        (hessian.inverse().times(1e3), 3),
        (poor, 3000),
        (singular, 3000),
    ] {
        let inverse = inverse.dense();
        for method in SOLVERS {
            for form in [Form::WeightSpace, Form::Precision] {
                let solution = white(g.dense())
                    .solve_with(&y, by(method).form(form).preconditioner(&inverse))
                    .unwrap();
                assert_near(solution.u(), &exact, 1e-6);
                assert!(
                    solution.report().iterations <= most,
                    "{}",
                    solution.report()
                );
            }
        }
        for solver in [cg, lsqr] {
            assert_near(
                &solver(
                    System::ridge(&dense, &y).preconditioner(&inverse),
                    Options::new(),
                )
                .unwrap()
                .x,
                &exact,
                1e-6,
            );
        }
        let (symmetric, pull) = (hessian.dense(), (g.t() * Matrix::column(&y)).vec());
        assert_near(
            &cg(
                System::symmetric(&symmetric, &pull).preconditioner(&inverse),
                Options::new(),
            )
            .unwrap()
            .x,
            &exact,
            1e-6,
        );
    }

    let negative = Diagonal::new(vec![-1.0; 30]).unwrap();
    let result = white(&dense).solve_with(&y, Options::new().preconditioner(&negative));
    assert_fails(result, ErrorKind::NotPositive, &["the preconditioner"]);
    let flat = white(&dense).with_prior(Prior::flat()).unwrap();
    assert_fails(
        flat.solve_with(&y, by(Method::Lsqr).preconditioner(&negative)),
        ErrorKind::Unsupported,
        &["preconditioner"],
    );
    assert_fails(
        white(&dense).solve_with(&y, with(Acceleration::Gram).memory_budget(100)),
        ErrorKind::Unsupported,
        &["budget"],
    );
}

#[test]
fn an_observed_ensemble_gives_one_answer_whatever_the_budget() {
    let mut random = Random::new(5);
    let (cells, count) = (60_000, 11);
    let members: Vec<Vec<f32>> = (0..count)
        .map(|_| {
            random
                .vec(cells)
                .iter()
                .map(|x| (280.0 + x) as f32)
                .collect()
        })
        .collect();
    let observed: Vec<usize> = (0..7000).map(|_| random.below(cells)).collect();
    let (selection, prior) = (
        Selection::new(observed, cells).unwrap(),
        Prior::ensemble(&members).unwrap(),
    );
    let noise = Noise::std(random.scales(7000, 3.0)).unwrap();
    let y: Vec<f64> = random.vec(7000).iter().map(|x| 280.0 + x).collect();
    let by_user = weightspace::operator::Closures::new(
        selection.shape(),
        |x, y| selection.apply(x, y),
        |y, x| selection.apply_transpose(y, x),
    );
    let tight = with(Acceleration::None).tolerance(1e-9);
    let expected = Problem::new(by_user, noise.clone(), prior.clone())
        .unwrap()
        .solve_with(&y, tight)
        .unwrap();
    for budget in [0, 10_000, 1 << 30] {
        let problem = Problem::new(&selection, noise.clone(), prior.clone()).unwrap();
        let options = |_| {
            with(if budget == 10_000 {
                Acceleration::Gram
            } else {
                Acceleration::Automatic
            })
            .memory_budget(budget)
        };
        for solution in problem.solve_many_with(&[&y; 5], options) {
            assert_near(solution.unwrap().w().unwrap(), expected.w().unwrap(), 1e-6);
        }
    }
}

/// Counts the calls that pass over a matrix.
struct Passes<G>(G, Cell<usize>);

impl<G> Passes<G> {
    fn pass(&self) -> &G {
        self.1.set(self.1.get() + 1);
        &self.0
    }
}

impl<G: LinearOperator> LinearOperator for Passes<G> {
    fn shape(&self) -> Shape {
        self.0.shape()
    }
    fn apply(&self, x: &[f64], y: &mut [f64]) -> Result {
        self.pass().apply(x, y)
    }
    fn apply_transpose(&self, y: &[f64], x: &mut [f64]) -> Result {
        self.pass().apply_transpose(y, x)
    }
    fn apply_block(&self, xs: &[&[f64]], ys: &mut [&mut [f64]]) -> Result {
        self.pass().apply_block(xs, ys)
    }
    fn apply_transpose_block(&self, ys: &[&[f64]], xs: &mut [&mut [f64]]) -> Result {
        self.pass().apply_transpose_block(ys, xs)
    }
}

#[test]
fn many_data_vectors_share_each_pass_and_stop_by_their_own_bounds() {
    let mut random = Random::new(6);
    let g = decaying(&mut random, 60, 40);
    let mut ys: Vec<Vec<f64>> = (0..12).map(|_| random.vec(60)).collect();
    (ys[3], ys[5][7]) = (vec![0.0; 60], f64::NAN);
    let problem = white(Passes(g.dense(), Cell::new(0)));
    let results = problem.solve_many_with(&ys, |k| {
        with(Acceleration::None).tolerance(if k == 0 { 0.1 } else { 1e-6 })
    });
    let iterations = |k: usize| {
        results[k]
            .as_ref()
            .map_or(0, |solution| solution.report().iterations)
    };
    let longest = (0..12).map(iterations).max().unwrap();
    assert!(
        problem.forward().1.get() <= 2 * longest + 40
            && iterations(0) < iterations(1)
            && iterations(3) == 0
    );
    assert_fails(results[5].clone(), ErrorKind::NotFinite, &["index 7"]);
    for k in (1..12).filter(|&k| k != 5) {
        assert_near(results[k].as_ref().unwrap().u(), &ridge(&g, &ys[k]), 1e-6);
    }
    assert_fails(
        problem.solve_many(&ys),
        ErrorKind::NotFinite,
        &["data vector 5"],
    );
}

proptest! {
    #![proptest_config(property())]

    #[test]
    fn solves_together_match_solves_alone_with_their_own_gaps(seed: u64, count in 1..11usize) {
        let mut random = Random::new(seed);
        let [n, d, r] = [(); 3].map(|()| 2 + random.below(12));
        let (g, a) = (random.coarse(n, d), random.coarse(d, r));
        let priors = [Prior::factor(a.dense()).unwrap().boxed(), Prior::covariance((&a * a.t()).sparse()).unwrap().boxed(), Prior::flat().boxed()];
        let gappy = |_| random.vec(n).into_iter().map(|y| if y > 0.9 { f64::NAN } else { y }).collect();
        let ys: Vec<Vec<f64>> = (0..count).map(gappy).collect();
        for prior in priors {
            let problem = Problem::new(g.sparse(), Noise::std(random.scales(n, 2.0)).unwrap(), prior).unwrap();
            let options = || by(Method::Lsqr).missing_value(f64::NAN);
            for (y, together) in ys.iter().zip(problem.solve_many_with(&ys, |_| options())) {
                let alone = problem.solve_with(y, options()).unwrap();
                prop_assert!(distance(together.unwrap().u(), alone.u()) <= 1e-5 * (1e-3 + Matrix::column(alone.u()).norm()));
            }
        }
    }

    #[test]
    fn block_steps_match_single_ones_in_every_layout(seed: u64, count in 1..20usize, density in 0.05..1.0) {
        let mut random = Random::new(seed);
        let (rows, cols) = (1 + random.below(150), 1 + random.below(120));
        let kept = random.matrix(rows, cols);
        // Entries come in neighbouring pairs, which long rows store under one index.
        let g = Matrix::from_fn(rows, cols, |i, j| if kept.at(i, j / 2).abs() < density { random.next() } else { 0.0 });
        let stored = g.t().vec();
        let by_columns = weightspace::operator::Dense::column_major(rows, cols, &stored).unwrap();
        let (vs, old, weights) = (random.matrix(count, cols), random.matrix(count, rows), random.scales(rows, 2.0));
        let expected_u = &vs * g.t() - old.times(0.5);
        let weighted = Matrix::from_fn(rows, cols, |i, j| weights[i] * g.at(i, j));
let expected_z = &expected_u * &weighted;
let squares: Vec<f64> = (0..cols).map(|j| (0..rows).map(|i| weighted.at(i, j) * g.at(i, j)).sum()).collect();
        for operator in [&g.dense() as &dyn LinearOperator, &by_columns, &g.sparse()] {
            let (vs, mut us, mut spare, mut zs) = (vs.vec(), old.vec(), old.vec(), vec![f64::NAN; count * cols]);
            let outputs = us.chunks_mut(rows).zip(spare.chunks_mut(rows)).zip(zs.chunks_mut(cols));
            let step = |(v, ((u, scratch), z))| Fused { v, alpha: 0.5, u, weights: Some(&weights[..]), z, scratch };
            operator.apply_fused_block(&mut vs.chunks(cols).zip(outputs).map(step).collect::<Vec<_>>()).unwrap();
            assert_near(&us, &expected_u.vec(), 1e-13);
            assert_near(&zs, &expected_z.vec(), 1e-12);
            let found = operator.column_squares(Some(&weights)).unwrap().unwrap();
            assert_near(&found, &squares, 1e-13);
        }
    }
}
