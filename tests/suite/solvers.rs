//! The public solvers: on storage that is no slice, over split vectors, and under budgets.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use weightspace::krylov::{Outcome, System, cg, lsqr};
use weightspace::operator::{Closures, Product, Stack};
use weightspace::vector::{Communicator, Dot, Space, Vector};
use weightspace::{ErrorKind, LinearOperator, Noise, Options, Prior, Problem, Result, Shape, Stop};

use crate::support::*;

type Solver<V> = fn(System<'_, V>, Options<'_>) -> Result<Outcome<V>>;

fn solvers<V: Vector + ?Sized>() -> [Solver<V>; 2] {
    [lsqr, cg]
}

/// A matrix that takes some tens of iterations, data, and their ridge solution.
fn ridge_case() -> (Matrix, Vec<f64>, Vec<f64>) {
    let mut random = Random::new(1);
    let (g, y) = (
        random.matrix(60, 50).times(3.0).rounded::<f64>(),
        random.matrix(60, 1),
    );
    let exact = exact_b(&g, &Matrix::identity(50), &Matrix::identity(60), &y);
    (g, y.vec(), exact.vec())
}

/// Numbers that are neither contiguous nor reachable as a slice.
struct Opaque(VecDeque<Box<f64>>);

impl Opaque {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|value| **value)
    }

    fn set(&mut self, values: impl IntoIterator<Item = f64>) {
        self.0
            .iter_mut()
            .zip(values)
            .for_each(|(old, new)| **old = new);
    }
}

impl Vector for Opaque {
    type Scalar = f64;
    type Owned = Box<Self>;

    fn len(&self) -> usize {
        self.0.len()
    }
    fn zeros_like(&self, len: usize) -> Result<Box<Self>> {
        self.upload(vec![0.0; len])
    }
    fn dots<const N: usize>(terms: [Dot<'_, Self>; N]) -> Result<[f64; N]> {
        Ok(terms.map(|Dot { x, y, weights }| {
            (0..x.len())
                .map(|i| *x.0[i] * *y.0[i] * weights.map_or(1.0, |w| *w.0[i]))
                .sum()
        }))
    }
    fn axpby(&mut self, a: f64, x: &Self, b: f64) {
        self.scale(b);
        self.0
            .iter_mut()
            .zip(x.values())
            .for_each(|(old, x)| **old += a * x);
    }
    fn scale(&mut self, a: f64) {
        self.0
            .iter_mut()
            .for_each(|old| **old = if a == 0.0 { 0.0 } else { a * **old });
    }
    fn set_product(&mut self, x: &Self, y: &Self) {
        self.set(x.values().zip(y.values()).map(|(x, y)| x * y));
    }
    fn max_abs(&self) -> Result<f64> {
        Ok(self
            .values()
            .map(f64::abs)
            .max_by(f64::total_cmp)
            .unwrap_or(0.0))
    }
    fn upload(&self, host: Vec<f64>) -> Result<Box<Self>> {
        Ok(Box::new(Self(host.into_iter().map(Box::new).collect())))
    }
    fn to_host(&self) -> Result<Vec<f64>> {
        Ok(self.values().collect())
    }
}

struct OnOpaque(Matrix);

impl LinearOperator<Opaque> for OnOpaque {
    fn shape(&self) -> Shape {
        Shape::new(self.0.rows, self.0.cols)
    }
    fn apply(&self, x: &Opaque, y: &mut Opaque) -> Result {
        x.to_host()
            .map(|x| y.set((&self.0 * Matrix::column(&x)).vec()))
    }
    fn apply_transpose(&self, y: &Opaque, x: &mut Opaque) -> Result {
        y.to_host()
            .map(|y| x.set((self.0.t() * Matrix::column(&y)).vec()))
    }
}

#[test]
fn both_solvers_and_a_problem_run_on_an_opaque_vector() {
    let (g, y, exact) = ridge_case();
    let (operator, data) = (
        OnOpaque(g),
        Opaque(VecDeque::new()).upload(y.clone()).unwrap(),
    );
    for solver in solvers::<Opaque>() {
        let outcome = solver(System::ridge(&operator, &*data), Options::new()).unwrap();
        assert_near(&outcome.x.to_host().unwrap(), &exact, 1e-6);
    }
    let prior = Prior::factor(OnOpaque(Matrix::identity(50).times(2.0))).unwrap();
    let problem =
        Problem::with_storage(&*data, &operator, Noise::std(vec![2.0; 60]).unwrap(), prior)
            .unwrap();
    routes()
        .for_each(|route| assert_near(problem.solve_with(&y, route).unwrap().u(), &exact, 1e-5));
}

/// One of two threads that stand in for processes.
struct Rank<'a> {
    index: usize,
    posts: &'a (Barrier, Mutex<[Vec<f64>; 2]>),
    reductions: Cell<usize>,
}

impl Rank<'_> {
    fn exchange(&self, mine: &[f64]) -> [Vec<f64>; 2] {
        let (barrier, posts) = self.posts;
        posts.lock().unwrap()[self.index] = mine.to_vec();
        barrier.wait();
        let both = posts.lock().unwrap().clone();
        barrier.wait();
        both
    }
}

impl Communicator for Rank<'_> {
    fn sum(&self, values: &mut [f64]) -> Result {
        self.reductions.set(self.reductions.get() + 1);
        let [first, second] = self.exchange(values);
        values
            .iter_mut()
            .enumerate()
            .for_each(|(k, value)| *value = first[k] + second[k]);
        Ok(())
    }
    fn max(&self, value: f64) -> Result<f64> {
        Ok(self
            .exchange(&[value])
            .concat()
            .into_iter()
            .max_by(f64::total_cmp)
            .unwrap())
    }
}

#[test]
fn split_vectors_take_two_reductions_an_iteration() {
    let (g, y, exact) = ridge_case();
    let posts = (Barrier::new(2), Mutex::default());
    let run = |index: usize| {
        let rank = Rank {
            index,
            posts: &posts,
            reductions: Cell::new(0),
        };
        let (rows, cols) = [(0..41, 0..7), (41..60, 7..50)][index].clone();
        let my_rows = g.pick_rows(&rows.clone().collect::<Vec<_>>()).dense();
        let my_cols = g.t().pick_rows(&cols.clone().collect::<Vec<_>>()).dense();
        let operator = Closures::new(
            Shape::new(rows.len(), cols.len()),
            |x, y| my_rows.apply(&rank.exchange(x).concat(), y),
            |y, x| my_cols.apply(&rank.exchange(y).concat(), x),
        );
        let start: Vec<f64> = exact[cols.clone()].iter().map(|x| 1.1 * x).collect();
        let mut results = Vec::new();
        for (solver, warm) in solvers::<[f64]>()
            .into_iter()
            .flat_map(|solver| [(solver, false), (solver, true)])
        {
            let system = System::ridge(&operator, &y[rows.clone()]);
            let system = system.split(
                Space::split(rows.clone(), 60, &rank),
                Space::split(cols.clone(), 50, &rank),
            );
            let mut counts = Vec::new();
            let options = Options::new().observer(|_| {
                counts.push(rank.reductions.get());
                ControlFlow::Continue(())
            });
            let outcome =
                solver(if warm { system.start(&start) } else { system }, options).unwrap();
            results.push((rank.exchange(&outcome.x).concat(), counts));
        }
        results
    };
    let results = std::thread::scope(|scope| {
        [0, 1]
            .map(|index| scope.spawn(move || run(index)))
            .map(|t| t.join().unwrap())
    });
    for (x, counts) in results.concat() {
        assert_near(&x, &exact, 1e-6);
        assert!(
            counts.len() > 20 && counts.windows(2).all(|pair| pair[1] - pair[0] == 2),
            "{counts:?}"
        );
    }
}

#[test]
fn a_stop_that_was_asked_for_is_a_success_with_its_bound() {
    let (g, y, exact) = ridge_case();
    let operator = g.dense();
    for solver in solvers::<[f64]>() {
        let solve = |options| solver(System::ridge(&operator, &y), options).unwrap();
        let mut seen = Vec::new();
        let watched = solver(
            System::ridge(&operator, &y),
            Options::new().observer(|progress| {
                seen.push((progress.iteration, progress.iterate().unwrap()));
                if progress.iteration == 5 {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            }),
        );
        let watched = watched.unwrap();
        assert_eq!(
            seen.iter().map(|seen| seen.0).collect::<Vec<_>>(),
            [1, 2, 3, 4, 5]
        );
        assert_eq!(seen[4].1, watched.x);
        for (outcome, stop, iterations) in [
            (watched, Stop::Observer, 5),
            (
                solve(Options::new().iteration_budget(7)),
                Stop::IterationBudget,
                7,
            ),
            (
                solve(Options::new().time_budget(Duration::ZERO)),
                Stop::TimeBudget,
                0,
            ),
        ] {
            assert_eq!(
                (outcome.summary.stop, outcome.summary.iterations),
                (stop, iterations)
            );
            assert!(distance(&outcome.x, &exact) <= outcome.summary.accuracy.bound().unwrap());
        }
        assert_eq!(
            solve(
                Options::new()
                    .iteration_budget(999)
                    .time_budget(Duration::MAX)
            )
            .summary
            .stop,
            Stop::Converged
        );

        let error = solver(
            System::ridge(&operator, &y),
            Options::new().iteration_cap(20),
        )
        .unwrap_err();
        let resumed = solver(
            System::ridge(&operator, &y).start(&error.last_outcome().unwrap().x),
            Options::new(),
        );
        assert_near(&resumed.unwrap().x, &exact, 1e-6);
    }
}

#[test]
fn cg_solves_a_symmetric_system_and_verifies_what_it_is_told() {
    let mut random = Random::new(2);
    let (h, y) = (random.definite(30), random.matrix(30, 1));
    let (operator, data, exact) = (h.dense(), y.vec(), h.solve(&y).vec());
    let estimated = cg(System::symmetric(&operator, &data), Options::new()).unwrap();
    assert_near(&estimated.x, &exact, 1e-10);
    assert_eq!(estimated.summary.accuracy.bound(), None);
    let bounded = cg(
        System::symmetric_above(&operator, &data, 0.25),
        Options::new().tolerance(1e-3),
    )
    .unwrap();
    assert!(distance(&bounded.x, &exact) <= bounded.summary.accuracy.bound().unwrap());
    assert_near(&bounded.x, &exact, 1e-3);

    assert_fails(
        cg(
            System::symmetric_above(&operator, &data, 5.0),
            Options::new(),
        ),
        ErrorKind::NotPositive,
        &["least"],
    );
    let indefinite = (h - Matrix::identity(30).times(5.0)).dense();
    assert_fails(
        cg(System::symmetric(&indefinite, &data), Options::new()),
        ErrorKind::NotPositive,
        &["curvature"],
    );
    assert_fails(
        lsqr(System::symmetric(&operator, &data), Options::new()),
        ErrorKind::Unsupported,
        &["CG"],
    );
    assert_fails(
        lsqr(System::ridge(&operator, &data[..3]), Options::new()),
        ErrorKind::Shape,
        &["3", "30"],
    );
}

#[test]
fn an_iteration_allocates_nothing() {
    let (g, y, _) = ridge_case();
    let members: Vec<Vec<f64>> = (0..40).map(|seed| Random::new(seed).vec(50)).collect();
    let forward = Product::new(
        Stack::sum((g.sparse(), opaque(&g))).unwrap(),
        Matrix::identity(50).dense(),
    )
    .unwrap();
    let problem = Problem::new(
        forward,
        Noise::std(vec![0.1; 60]).unwrap(),
        Prior::ensemble(&members).unwrap(),
    )
    .unwrap();
    let earlier = problem
        .solve_with(&y, Options::new().iteration_budget(2))
        .unwrap();
    for route in routes()
        .take(5)
        .flat_map(|route| [route.clone(), route.start(&earlier)])
    {
        let allocations = |iterations| {
            let options = route.clone().iteration_budget(iterations);
            let solve = || {
                assert_eq!(
                    problem.solve_with(&y, options).unwrap().report().iterations,
                    iterations
                )
            };
            allocation_counter::measure(solve).count_total
        };
        allocations(5);
        assert_eq!(allocations(5), allocations(25));
    }
}
