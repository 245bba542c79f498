//! One failed product fails one call or one solve, and threads that share a state never hang.

use std::cell::Cell;

use rayon::prelude::*;
use weightspace::operator::*;
use weightspace::posterior::Tuning;
use weightspace::{BoxedOperator, Error, ErrorKind, Noise, Options, Prior, Problem, Result};

use crate::support::*;

/// Makes one product fail, by an error or by a NaN.
#[derive(Default)]
struct Saboteur {
    calls: Cell<usize>,
    failing_call: Cell<Option<usize>>,
    by_nan: Cell<bool>,
}

impl Saboteur {
    fn pass(&self, output: &mut [f64]) -> Result {
        if self.failing_call.get() == Some(self.calls.replace(self.calls.get() + 1)) {
            if !self.by_nan.get() {
                return Err(Error::user("the disk is full"));
            }
            output[0] = f64::NAN;
        }
        Ok(())
    }

    fn operator<'a>(&'a self, matrix: &Matrix) -> BoxedOperator<'a> {
        let product = |matrix: Dense<'static>| {
            move |x: &[f64], y: &mut [f64]| matrix.apply(x, y).and_then(|()| self.pass(y))
        };
        Box::new(Closures::new(
            matrix.dense().shape(),
            product(matrix.dense()),
            product(matrix.t().dense()),
        ))
    }

    /// Runs `work` with this call from now failing. Returns how many calls there were.
    fn during<R>(&self, failing_call: Option<usize>, work: impl FnOnce() -> R) -> (R, usize) {
        self.calls.set(0);
        self.failing_call.set(failing_call);
        let result = work();
        self.failing_call.set(None);
        (result, self.calls.get())
    }

    fn kind(&self) -> ErrorKind {
        if self.by_nan.get() {
            ErrorKind::NotFinite
        } else {
            ErrorKind::User
        }
    }
}

type AnyProblem<'a> = Problem<BoxedOperator<'a>, BoxedOperator<'a>, BoxedOperator<'a>>;

const PLACES: [&str; 5] = [
    "`forward`",
    "the prior factor",
    "the prior covariance",
    "the noise whitener",
    "the noise factor",
];

/// A new problem whose operator in `place` is the saboteur's.
fn problem<'a>(saboteur: &'a Saboteur, place: &str) -> AnyProblem<'a> {
    let mut random = Random::new(1);
    let (g, c, whitener) = (random.matrix(6, 4), random.definite(4), random.definite(6));
    let forward = if place == "`forward`" {
        saboteur.operator(&g)
    } else {
        Box::new(g.dense())
    };
    let noise = match place {
        "the noise whitener" => Noise::whitener(saboteur.operator(&whitener)).unwrap(),
        "the noise factor" => Noise::std(0.5)
            .unwrap()
            .plus_low_rank(saboteur.operator(&g.times(0.1)))
            .unwrap(),
        _ => Noise::std(0.5).unwrap().boxed(),
    };
    let prior = match place {
        "the prior factor" => Prior::factor(saboteur.operator(&c)).unwrap(),
        "the prior covariance" => Prior::covariance(saboteur.operator(&c)).unwrap(),
        _ => Prior::std(1.0).unwrap().boxed(),
    };
    Problem::new(forward, noise, prior.with_mean(1.0).unwrap()).unwrap()
}

fn data() -> Vec<Vec<f64>> {
    let mut random = Random::new(2);
    (0..5)
        .map(|_| (random.matrix(6, 4) * random.matrix(4, 1)).times(9.0).vec())
        .collect()
}

/// Calls `check(saboteur, place)` for each place and each way to fail.
fn in_every_place(check: impl Fn(&Saboteur, &str)) {
    for place in PLACES {
        for by_nan in [false, true] {
            check(
                &Saboteur {
                    by_nan: by_nan.into(),
                    ..Saboteur::default()
                },
                place,
            );
        }
    }
}

#[test]
fn any_one_failed_product_fails_exactly_one_of_many_solves() {
    let ys = data();
    in_every_place(|saboteur, place| {
        let solve = |failing_call| {
            let problem = problem(saboteur, place);
            saboteur.during(failing_call, || {
                problem.solve_many_with(&ys, |_| Options::new())
            })
        };
        let (expected, calls) = solve(None);
        for call in 0..calls {
            let results = solve(Some(call)).0;
            assert_eq!(
                results.iter().filter(|result| result.is_err()).count(),
                1,
                "{place}, call {call}"
            );
            for (result, expected) in results.into_iter().zip(&expected) {
                match result {
                    Ok(solution) => assert_near(solution.u(), expected.as_ref().unwrap().u(), 1e-5),
                    failure => assert_fails(failure, saboteur.kind(), &[place]),
                }
            }
        }
    });
}

/// Its own block product fails as a whole if any input is outside the model's range.
struct Ranged(Dense<'static>);

impl LinearOperator for Ranged {
    fn shape(&self) -> Shape {
        self.0.shape()
    }
    fn apply(&self, x: &[f64], y: &mut [f64]) -> Result {
        self.0.apply(x, y)
    }
    fn apply_transpose(&self, y: &[f64], x: &mut [f64]) -> Result {
        self.apply_transpose_block(&[y], &mut [x])
    }
    fn apply_transpose_block(&self, ys: &[&[f64]], xs: &mut [&mut [f64]]) -> Result {
        if ys.iter().any(|y| y[0] == 0.0 && y[1] != 0.0) {
            return Err(Error::user("out of range"));
        }
        self.0.apply_transpose_block(ys, xs)
    }
}

#[test]
fn a_block_that_fails_as_a_whole_fails_only_the_solve_that_is_to_blame() {
    let problem = Problem::new(
        Ranged(base().dense()),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    let mut results =
        problem.solve_many_with(&[BASE_Y, [0.0, 1.0, 1.0], BASE_Y], |_| Options::new());
    assert_fails(results.remove(1), ErrorKind::User, &["out of range"]);
    results
        .into_iter()
        .for_each(|result| assert_near(result.unwrap().u(), &BASE_U, 1e-6));
}

#[test]
fn any_one_failed_product_in_a_figure_is_an_error_and_leaves_the_problem_usable() {
    let ys = data();
    type Figure<'a> = &'a dyn Fn(&AnyProblem<'_>) -> Result<Vec<f64>>;
    let figures: [Figure<'_>; 4] = [
        &|problem| Ok(problem.posterior(&problem.solve(&ys[0])?)?.std()?.values),
        &|problem| {
            Ok(problem
                .posterior(&problem.solve(&ys[0])?)?
                .samples(2)?
                .concat())
        },
        &|problem| Ok(vec![problem.tune(&ys[..1])?.prior_scale]),
        &|problem| {
            Ok(vec![
                problem
                    .tune_with(&ys[..1], Tuning::new().memory_budget(0).probes(2))?
                    .prior_scale,
            ])
        },
    ];
    in_every_place(|saboteur, place| {
        for figure in figures {
            let undisturbed = problem(saboteur, place);
            let (expected, calls) = saboteur.during(None, || figure(&undisturbed).unwrap());
            for call in 0..calls {
                let problem = problem(saboteur, place);
                assert_fails(
                    saboteur.during(Some(call), || figure(&problem)).0,
                    saboteur.kind(),
                    &[place],
                );
                assert_near(&figure(&problem).unwrap(), &expected, 1e-3);
            }
        }
    });
}

/// Solves 2u = y for 64 values of y on as many `threads`, all through one `Stateful` that runs `double`.
fn solve_in_parallel(threads: usize, double: fn(&[f64], &mut [f64])) -> Vec<Result> {
    const LEN: usize = 2000;
    let product = |runs: &mut usize, x: &[f64], y: &mut [f64]| {
        *runs += 1;
        double(x, y);
        Ok(())
    };
    let forward = Stateful::new(Shape::new(LEN, LEN), 0, product, product);
    let solve = |y: i32| {
        let solution =
            Problem::new(&forward, Noise::std(1.0)?, Prior::std(1.0)?)?.solve(&[y.into(); LEN])?;
        assert_near(solution.u(), &[0.4 * f64::from(y); LEN], 1e-6);
        Ok(())
    };
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .unwrap();
    let results = pool.install(|| (1..65).into_par_iter().map(solve).collect());
    solve(1).unwrap();
    results
}

#[test]
fn tasks_take_turns_at_a_state() {
    for threads in [2, 16] {
        let results = solve_in_parallel(threads, |x, y| {
            y.iter_mut().zip(x).for_each(|(y, x)| *y = 2.0 * x)
        });
        results.into_iter().for_each(Result::unwrap);
    }
}

#[test]
fn tasks_end_when_the_closure_uses_rayon_too() {
    for threads in [2, 4, 16] {
        let results = solve_in_parallel(threads, |x, y| {
            y.par_iter_mut().zip(x).for_each(|(y, x)| *y = 2.0 * x)
        });
        assert!(results.iter().any(Result::is_ok));
        for failure in results.into_iter().filter(Result::is_err) {
            assert_fails(failure, ErrorKind::Unsupported, &["`Stateful`", "rayon"]);
        }
    }
}

/// The closure itself waits for a second call: on its own thread, or on another worker.
#[test]
fn a_call_that_the_running_product_waits_for_is_an_error() {
    type Job<'a> = &'a (dyn Fn() + Sync);
    let waits: [fn(Job<'_>); 2] = [
        |job| job(),
        |job| {
            let holder = rayon::current_thread_index();
            rayon::broadcast(|worker| (Some(worker.index()) != holder).then(job));
        },
    ];
    for wait in waits {
        let shared = std::sync::Arc::new_cyclic(
            |this: &std::sync::Weak<Box<dyn LinearOperator + Send + Sync>>| {
                let this = this.clone();
                let product = move |(): &mut (), _: &[f64], _: &mut [f64]| {
                    let again = || this.upgrade().unwrap().apply_transpose(&[1.0], &mut [0.0]);
                    wait(&|| assert_fails(again(), ErrorKind::Unsupported, &["`Stateful`"]));
                    Ok(())
                };
                Box::new(Stateful::new(Shape::new(1, 1), (), product, |(), _, _| {
                    Ok(())
                })) as Box<_>
            },
        );
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(2)
            .build()
            .unwrap();
        pool.install(|| shared.apply(&[1.0], &mut [0.0])).unwrap();
    }
}
