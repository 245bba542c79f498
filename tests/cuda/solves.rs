//! Solves that are large enough to iterate, against tight ones on the host.

use std::cell::RefCell;
use std::ops::ControlFlow;

use weightspace::operator::{Dense, Sparse};
use weightspace::{Acceleration, Form, Method, Noise, Options, Preconditioning, Prior, Problem};

use crate::on_gpu;
use crate::support::*;

/// Six entries in a row, in columns whose units span 100.
fn uneven(rows: usize, cols: usize) -> Sparse {
    let mut random = Random::new(6);
    let triplets = (0..6 * rows).map(|k| {
        let j = random.below(cols);
        (
            k / 6,
            j,
            random.next() * 100f64.powf(j as f64 / cols as f64 - 1.0),
        )
    });
    Sparse::from_triplets(rows, cols, triplets).unwrap()
}

/// Column k has a length near 1/k.
fn decaying(rows: usize, cols: usize) -> Vec<f64> {
    let mut random = Random::new(7);
    (0..rows * cols)
        .map(|k| random.next() / (1 + k % cols) as f64)
        .collect()
}

fn tight() -> Options<'static, weightspace::Choices<'static>> {
    Options::new().tolerance(1e-10)
}

#[test]
fn uneven_columns_are_scaled() {
    on_gpu(|gpu| {
        let host = Problem::new(
            uneven(60_000, 3000),
            Noise::std(0.1).unwrap(),
            Prior::std(1.0).unwrap(),
        )
        .unwrap();
        let y = Random::new(8).vec(60_000);
        let device = host.to_device(gpu).unwrap();
        let plain = device
            .solve_with(&y, Options::new().acceleration(Acceleration::None))
            .unwrap();
        let scaled = device.solve(&y).unwrap();
        let expected = host.solve_with(&y, tight()).unwrap();
        assert_near(plain.u(), expected.u(), 1e-6);
        assert_near(scaled.u(), expected.u(), 1e-6);
        assert_eq!(scaled.report().preconditioning, Preconditioning::Diagonal);
        assert!(5 * scaled.report().iterations < plain.report().iterations);
    });
}

#[test]
fn a_gram_matrix_leaves_one_or_two_iterations() {
    on_gpu(|gpu| {
        for cols in [7, 130] {
            let mut random = Random::new(9);
            let forward = Dense::row_major(3001, cols, decaying(3001, cols)).unwrap();
            let noise = Noise::std(random.scales(3001, 2.0)).unwrap();
            let host = Problem::new(
                forward,
                noise,
                Prior::std(random.scales(cols, 2.0)).unwrap(),
            )
            .unwrap();
            let y = random.vec(3001);
            let options = Options::new().acceleration(Acceleration::Gram);
            let solution = host
                .to_device(gpu)
                .unwrap()
                .solve_with(&y, options)
                .unwrap();
            assert_near(
                solution.u(),
                host.solve_with(&y, tight()).unwrap().u(),
                1e-6,
            );
            assert!(solution.report().iterations <= 2, "{}", solution.report());
        }
    });
}

#[test]
fn a_basis_saves_as_many_iterations_as_on_the_host() {
    on_gpu(|gpu| {
        let forward = Dense::row_major(2000, 301, decaying(2000, 301)).unwrap();
        let host =
            Problem::new(forward, Noise::std(0.05).unwrap(), Prior::std(1.0).unwrap()).unwrap();
        let device = host.to_device(gpu).unwrap();
        let y = Random::new(10).vec(2000);
        let expected = host.solve_with(&y, tight()).unwrap();
        for form in [Form::WeightSpace, Form::Constrained] {
            // The small budget makes the basis shrink to its eigenvectors.
            for (method, budget) in [
                (Method::Lsqr, 1 << 24),
                (Method::Cg, 1 << 24),
                (Method::Lsqr, 200_000),
            ] {
                let options = by(method).form(form).memory_budget(budget);
                let plain = device
                    .solve_with(&y, options.clone().acceleration(Acceleration::None))
                    .unwrap();
                let options = options.acceleration(Acceleration::Reorthogonalised);
                let on_host = host
                    .solve_with(&y, options.clone())
                    .unwrap()
                    .report()
                    .iterations;
                let solution = device.solve_with(&y, options).unwrap();
                assert_near(solution.u(), expected.u(), 1e-6);
                let iterations = solution.report().iterations;
                assert!(iterations < plain.report().iterations);
                assert!(
                    iterations.abs_diff(on_host) <= on_host / 10,
                    "{iterations} against {on_host}"
                );
            }
        }
    });
}

#[test]
fn an_ensemble_of_f32_members_is_multiplied_out() {
    on_gpu(|gpu| {
        let mut random = Random::new(11);
        let member = |_| {
            random
                .vec(20_000)
                .iter()
                .map(|entry| (280.0 + entry) as f32)
                .collect::<Vec<_>>()
        };
        let members: Vec<_> = (0..21).map(member).collect();
        let prior = Prior::<_, f64>::ensemble(&members).unwrap();
        let host = Problem::new(uneven(5000, 20_000), Noise::std(0.5).unwrap(), prior).unwrap();
        let y = random.vec(5000);
        let expected = host.solve_with(&y, tight()).unwrap();
        for budget in [1 << 26, 0] {
            let solution = host
                .to_device(gpu)
                .unwrap()
                .solve_with(&y, Options::new().memory_budget(budget))
                .unwrap();
            assert_near(solution.w().unwrap(), expected.w().unwrap(), 1e-6);
            assert_near(solution.u(), expected.u(), 1e-6);
            assert_eq!(solution.report().method == Method::Cholesky, budget > 0);
        }
    });
}

#[test]
fn f32_solves_keep_their_bound() {
    on_gpu(|gpu| {
        let values: Vec<f32> = decaying(3001, 130)
            .into_iter()
            .map(|entry| entry as f32)
            .collect();
        let y: Vec<f32> = Random::new(12)
            .vec(3001)
            .into_iter()
            .map(|entry| entry as f32)
            .collect();
        let narrow = Dense::row_major(3001, 130, &values).unwrap();
        let wide = Problem::new(
            narrow.clone().widened(),
            Noise::std(4.0).unwrap(),
            Prior::std(1.0).unwrap(),
        )
        .unwrap();
        let expected = wide
            .solve_with(&y.iter().map(|&y| y.into()).collect::<Vec<f64>>(), tight())
            .unwrap();
        let host =
            Problem::new(narrow, Noise::std(4f32).unwrap(), Prior::std(1f32).unwrap()).unwrap();
        for acceleration in [
            Acceleration::Automatic,
            Acceleration::None,
            Acceleration::Diagonal,
        ] {
            let options = Options::new().acceleration(acceleration);
            let solution = host
                .to_device(gpu)
                .unwrap()
                .solve_with(&y, options)
                .unwrap();
            assert!(
                distance(solution.u(), expected.u()) <= solution.report().accuracy.bound().unwrap()
            );
        }
    });
}

#[test]
fn an_iteration_waits_for_the_device_twice() {
    on_gpu(|gpu| {
        let noise = Noise::std(Random::new(13).scales(4000, 3.0)).unwrap();
        let host = Problem::new(uneven(4000, 3000), noise, Prior::std(100.0).unwrap()).unwrap();
        let device = host.to_device(gpu).unwrap();
        let y = Random::new(14).vec(4000);
        let start = device
            .solve_with(&y, Options::new().tolerance(0.1))
            .unwrap();
        let accelerations = [
            Acceleration::None,
            Acceleration::Diagonal,
            Acceleration::Reorthogonalised,
        ];
        let mut routes: Vec<_> = accelerations
            .map(|kind| Options::new().acceleration(kind))
            .into();
        routes.push(
            Options::new()
                .acceleration(Acceleration::None)
                .form(Form::Constrained),
        );
        routes.push(
            Options::new()
                .acceleration(Acceleration::None)
                .start(&start),
        );
        for (index, route) in routes.into_iter().enumerate() {
            for method in SOLVERS {
                let counts = RefCell::new(Vec::new());
                let options = route.clone().method(method).observer(|progress| {
                    counts.borrow_mut().push(gpu.synchronisations());
                    if progress.iteration < 20 {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                });
                device.solve_with(&y, options).unwrap();
                let waits: Vec<_> = counts
                    .borrow()
                    .windows(2)
                    .map(|pair| pair[1] - pair[0])
                    .collect();
                assert_eq!(waits, [2; 19], "{method} on route {index}");
            }
        }
    });
}

#[test]
fn threads_share_a_problem_and_every_run_gives_the_same_bits() {
    on_gpu(|gpu| {
        let host = Problem::new(
            uneven(60_000, 3000),
            Noise::std(1.0).unwrap(),
            Prior::std(1.0).unwrap(),
        )
        .unwrap();
        let ys: Vec<_> = (0..4).map(|seed| Random::new(seed).vec(60_000)).collect();
        let options = || Options::new().acceleration(Acceleration::Diagonal);
        let device = &host.to_device(gpu).unwrap();
        std::thread::scope(|scope| {
            let threads: Vec<_> = ys
                .iter()
                .map(|y| scope.spawn(move || device.solve_with(y, options())))
                .collect();
            for (thread, y) in threads.into_iter().zip(&ys) {
                let again = host
                    .to_device(gpu)
                    .unwrap()
                    .solve_with(y, options())
                    .unwrap();
                assert!(thread.join().unwrap().unwrap().u() == again.u());
            }
        });
        for (solution, y) in device.solve_many(&ys).unwrap().iter().zip(&ys) {
            assert_near(solution.u(), host.solve_with(y, tight()).unwrap().u(), 1e-6);
        }
    });
}
