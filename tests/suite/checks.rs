//! Faults in a user's operator are found, named, and never solved with.

use std::cell::Cell;

use weightspace::operator::*;
use weightspace::{Accuracy, Error, ErrorKind, Noise, Prior, Problem, Result};

use crate::support::*;

fn problem<G: LinearOperator>(forward: G) -> Result<Problem<G>> {
    Problem::new(forward, Noise::std(1.0)?, Prior::std(1.0)?)
}

fn slightly_wrong(scale: f64) -> impl LinearOperator {
    with_transpose(
        &base().times(scale),
        &Matrix::of(&[[2.0, 1.0, 0.0], [1.0, 3.0, 1.001]]).times(scale),
    )
}

#[test]
fn a_wrong_transpose_is_an_error_at_any_scale() {
    for scale in [1.0, 1e-170, 1e160] {
        assert_fails(
            problem(slightly_wrong(scale)),
            ErrorKind::WrongTranspose,
            &["`forward`", "transpose is wrong"],
        );
        assert!(check::adjoint(&opaque(&base().times(scale))).unwrap() < 1e-14);
    }
    let (right, wrong) = (
        base().dense_in::<f32>(),
        Dense::from_rows(&[[2.0f32, 1.0, 0.0], [1.0, 3.0, 1.001]]).unwrap(),
    );
    let narrow = Closures::new(
        right.shape(),
        |x, y| right.apply(x, y),
        |y, x| wrong.apply(y, x),
    );
    assert_fails(check::adjoint(&narrow), ErrorKind::WrongTranspose, &[]);
}

#[test]
fn a_selection_must_add_up_repeated_cells_and_clear_its_output() {
    let cells = [1, 3, 3];
    let selection = |clears: bool, adds: bool| {
        let forward = move |u: &[f64], y: &mut [f64]| {
            y.iter_mut().zip(cells).for_each(|(y, cell)| *y = u[cell]);
            Ok(())
        };
        Closures::new(Shape::new(3, 4), forward, move |y, u| {
            if clears {
                u.fill(0.0);
            }
            y.iter()
                .zip(cells)
                .for_each(|(y, cell)| u[cell] = if adds { u[cell] + y } else { *y });
            Ok(())
        })
    };
    assert_fails(
        problem(selection(true, false)),
        ErrorKind::WrongTranspose,
        &["repeated cells"],
    );
    assert_fails(
        problem(selection(false, true)),
        ErrorKind::WrongTranspose,
        &["`apply_transpose`", "overwrite"],
    );
    assert_near(
        problem(selection(true, true))
            .unwrap()
            .solve(&BASE_Y)
            .unwrap()
            .u(),
        &[0.0, 0.5, 0.0, 2.0],
        1e-6,
    );
}

#[test]
fn the_error_names_the_faulty_part_however_small() {
    let stacked = Stack::vertical((
        base().dense(),
        Product::new(slightly_wrong(1e-12), Identity::new(2)).unwrap(),
    ))
    .unwrap();
    assert_fails(
        problem(stacked),
        ErrorKind::WrongTranspose,
        &["`forward`: block 1: the left factor"],
    );
    let with_factor = Problem::new(
        Identity::new(3),
        Noise::std(1.0).unwrap(),
        Prior::factor(slightly_wrong(1.0)).unwrap(),
    );
    assert_fails(
        with_factor,
        ErrorKind::WrongTranspose,
        &["the prior factor"],
    );
    let with_whitener = Problem::new(
        Identity::new(2),
        Noise::whitener(slightly_wrong(1.0)).unwrap(),
        Prior::flat(),
    );
    assert_fails(
        with_whitener,
        ErrorKind::WrongTranspose,
        &["the noise whitener"],
    );
}

#[test]
fn a_knowingly_inexact_adjoint_gives_an_estimate() {
    let inexact = |tolerance| problem(InexactAdjoint::new(slightly_wrong(1.0), tolerance).unwrap());
    assert_fails(inexact(1e-6), ErrorKind::WrongTranspose, &[]);
    for method in SOLVERS {
        let solution = inexact(1e-2)
            .unwrap()
            .solve_with(&BASE_Y, by(method))
            .unwrap();
        let Accuracy::Estimate { relative } = solution.report().accuracy else {
            panic!("a bound was claimed")
        };
        assert!(relative < 0.1);
        assert_near(solution.u(), &BASE_U, relative);
        let flat = inexact(1e-2).unwrap().with_prior(Prior::flat()).unwrap();
        assert_near(
            flat.solve_with(&BASE_Y, by(method)).unwrap().u(),
            &[-11.0 / 30.0, 7.0 / 6.0],
            1e-2,
        );
    }
}

/// Its fused step forgets the weights: altogether, or only to put D·u in the scratch that it reads.
struct Unweighted(Dense<'static>, bool);

impl LinearOperator for Unweighted {
    fn shape(&self) -> Shape {
        self.0.shape()
    }
    fn apply(&self, x: &[f64], y: &mut [f64]) -> Result {
        self.0.apply(x, y)
    }
    fn apply_transpose(&self, y: &[f64], x: &mut [f64]) -> Result {
        self.0.apply_transpose(y, x)
    }
    fn apply_fused(&self, step: Fused<'_>) -> Result {
        let Fused {
            v,
            alpha,
            u,
            weights,
            z,
            scratch,
        } = step;
        self.0.apply_fused(Fused {
            v,
            alpha,
            u,
            weights: None,
            z,
            scratch: &mut scratch.to_vec(),
        })?;
        if self.1 && weights.is_some() {
            self.0.apply_transpose(scratch, z)
        } else {
            Ok(())
        }
    }
}

#[test]
fn the_public_checks_pass_right_operators_and_fail_wrong_ones() {
    let symmetric = base().t() * base();
    assert!(check::symmetry(&opaque(&symmetric)).unwrap() < 1e-14);
    assert!(check::linearity(&opaque(&base())).unwrap() < 1e-14);
    assert!(check::fused_step(&base().sparse()).unwrap() < 1e-14);

    assert_fails(
        check::symmetry(&Matrix::of(&[[4.0, 3.0], [1.0, 2.0]]).dense()),
        ErrorKind::NotSymmetric,
        &[],
    );
    let affine = Closures::symmetric(2, |x: &[f64], y: &mut [f64]| {
        y.copy_from_slice(&[x[0] + 1e-6, x[1]]);
        Ok(())
    });
    assert_fails(check::linearity(&affine), ErrorKind::NotLinear, &[]);
    for wrong in [false, true].map(|reads_scratch| Unweighted(base().dense(), reads_scratch)) {
        assert_fails(check::fused_step(&wrong), ErrorKind::WrongFusedStep, &[]);
        assert_fails(problem(wrong), ErrorKind::WrongFusedStep, &["`forward`"]);
    }
}

/// The base matrix, whose `apply` misbehaves on one call.
fn failing(call: usize, fault: fn(&mut [f64]) -> Result) -> impl LinearOperator {
    let (calls, matrix, transpose) = (Cell::new(0), base().dense(), base().t().dense());
    let forward = move |x: &[f64], y: &mut [f64]| {
        calls.set(calls.get() + 1);
        matrix.apply(x, y).and_then(|()| {
            if calls.get() == call {
                fault(y)
            } else {
                Ok(())
            }
        })
    };
    Closures::new(Shape::new(3, 2), forward, move |y, x| transpose.apply(y, x))
}

#[test]
fn a_nan_from_an_operator_names_it_and_the_step() {
    let poison = |y: &mut [f64]| {
        y[1] = f64::NAN;
        Ok(())
    };
    for method in SOLVERS {
        let solve = |call| problem(failing(call, poison))?.solve_with(&BASE_Y, by(method));
        assert_fails(
            solve(2),
            ErrorKind::NotFinite,
            &["`forward`", "test vector", "NaN at index 1"],
        );
        assert_fails(
            solve(5),
            ErrorKind::NotFinite,
            &["`forward`", "iteration 2", "`apply`", "NaN at index 1"],
        );
        let factor = Problem::new(
            Identity::new(3),
            Noise::std(1.0).unwrap(),
            Prior::factor(failing(5, poison)).unwrap(),
        );
        assert_fails(
            factor.unwrap().solve_with(&BASE_Y, by(method)),
            ErrorKind::NotFinite,
            &["prior factor", "iteration 1"],
        );
    }
}

#[test]
fn the_users_own_error_comes_back() {
    let fault = |_: &mut [f64]| {
        Err(Error::user(std::io::Error::from(
            std::io::ErrorKind::TimedOut,
        )))
    };
    let error = problem(failing(4, fault))
        .unwrap()
        .solve(&BASE_Y)
        .unwrap_err();
    assert_eq!(
        error.user_error::<std::io::Error>().unwrap().kind(),
        std::io::ErrorKind::TimedOut
    );
    assert_fails::<()>(
        Err(error),
        ErrorKind::User,
        &["iteration 1", "`forward`", "timed out"],
    );
}

#[test]
fn a_state_runs_on_the_calling_thread_and_comes_back() {
    let matrix = base().dense();
    let record = |threads: &mut Vec<_>| threads.push(std::thread::current().id());
    let operator = Stateful::new(
        matrix.shape(),
        Vec::new(),
        |threads, x, y| matrix.apply(x, y).map(|()| record(threads)),
        |threads, y, x| matrix.apply_transpose(y, x).map(|()| record(threads)),
    );
    let boxed: Box<dyn LinearOperator + '_> = Box::new(&operator);
    let solution = problem(boxed).unwrap().solve(&BASE_Y).unwrap();
    assert_near(solution.u(), &BASE_U, 1e-6);
    // The tests of a problem's set-up take a product each way and a snapshot, which the solve repeats.
    assert_eq!(
        operator.into_state(),
        vec![std::thread::current().id(); solution.report().applications + 4]
    );
}

#[test]
fn a_source_term_is_not_blamed_on_the_transpose() {
    let (matrix, transpose) = (base().dense(), base().t().dense());
    let forced = |x: &[f64], y: &mut [f64]| matrix.apply(x, y).map(|()| y[0] += 1.0);
    assert_fails(
        problem(Closures::new(matrix.shape(), forced, |y, x| {
            transpose.apply(y, x)
        })),
        ErrorKind::NotLinear,
        &["constant term"],
    );
}
