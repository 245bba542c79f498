//! The host's hard cases, with answers that are known exactly.

use weightspace::cuda::{Device, DeviceProblem};
use weightspace::{Acceleration, ErrorKind, Noise, Options, Prior, Problem, Stop};

use crate::on_gpu;
use crate::support::*;

fn white(gpu: Device, g: &Matrix) -> DeviceProblem {
    Problem::new(
        g.dense(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap()
    .to_device(gpu)
    .unwrap()
}

#[test]
fn every_route_gives_the_exact_answer() {
    on_gpu(|gpu| {
        for route in routes() {
            assert_near(
                white(gpu, &base())
                    .solve_with(&BASE_Y, route.clone())
                    .unwrap()
                    .u(),
                &BASE_U,
                1e-6,
            );
            let exact_finish = white(gpu, &Matrix::identity(2).times(3.0));
            assert_near(
                exact_finish.solve_with(&[6.0, 0.0], route).unwrap().u(),
                &[1.8, 0.0],
                1e-6,
            );
        }
    });
}

#[test]
fn a_huge_singular_value_does_not_hide_the_small_ones() {
    on_gpu(|gpu| {
        for seed in 0..50 {
            let rotation = Random::new(seed).rotation(3);
            let problem = white(gpu, &(Matrix::diagonal(&[1e8, 1.0, 2.0]) * &rotation));
            let expected = (rotation.t() * Matrix::column(&[1.0, 0.5, 0.8])).vec();
            for method in SOLVERS {
                assert_near(
                    problem
                        .solve_with(&[1e8, 1.0, 2.0], by(method))
                        .unwrap()
                        .u(),
                    &expected,
                    1e-6,
                );
            }
        }
    });
}

#[test]
fn nothing_to_do_gives_zero() {
    on_gpu(|gpu| {
        for y in [[0.0; 3], [1.0, -2.0, 5.0]] {
            for route in routes() {
                assert_eq!(
                    white(gpu, &base()).solve_with(&y, route).unwrap().u(),
                    [0.0, 0.0]
                );
            }
        }
    });
}

#[test]
fn the_cap_is_an_error_whose_last_iterate_is_a_start() {
    on_gpu(|gpu| {
        let problem = white(gpu, &base());
        for route in routes().map(|route| route.acceleration(Acceleration::None)) {
            let error = problem
                .solve_with(&BASE_Y, route.clone().iteration_cap(1))
                .unwrap_err();
            let last = error.last_solution().unwrap();
            assert_eq!(
                (error.kind(), last.report().stop),
                (ErrorKind::NotConverged, Stop::IterationCap)
            );
            assert_near(
                problem.solve_with(&BASE_Y, route.start(last)).unwrap().u(),
                &BASE_U,
                1e-6,
            );
        }
    });
}

#[test]
fn bad_data_gives_the_same_error_as_on_the_host() {
    on_gpu(|gpu| {
        let host = Problem::new(
            base().sparse(),
            Noise::std(1.0).unwrap(),
            Prior::std(1.0).unwrap(),
        )
        .unwrap();
        let device = host.to_device(gpu).unwrap();
        for y in [&[1.0, 2.0][..], &[1.0, f64::NAN, 2.0]] {
            let (expected, found) = (host.solve(y).unwrap_err(), device.solve(y).unwrap_err());
            assert_eq!(
                (found.kind(), found.to_string()),
                (expected.kind(), expected.to_string())
            );
        }
    });
}

#[test]
fn each_prior_meets_the_formula_with_uneven_noise_and_a_gap() {
    on_gpu(|gpu| {
        let mut random = Random::new(5);
        let (g, y, std) = (random.matrix(12, 7), random.vec(12), random.scales(12, 3.0));
        let (stds, factor) = (random.scales(7, 3.0), random.coarse(7, 5));
        let members: Vec<_> = (0..5)
            .map(|j| (0..7).map(|i| 2.0 * factor.at(i, j)).collect::<Vec<_>>())
            .collect();
        let kept: Vec<usize> = (0..11).collect();
        let (seen, data) = (g.pick_rows(&kept), Matrix::column(&y[..11]));
        let noise = Matrix::diagonal(&std[..11]) * Matrix::diagonal(&std[..11]);
        let of_factor = |a: &Matrix| a * a.t() * exact_b(&seen, &(a * a.t()), &noise, &data);
        let priors = [
            (
                Prior::std(&stds).unwrap().boxed(),
                of_factor(&Matrix::diagonal(&stds)),
            ),
            (
                Prior::factor(factor.dense()).unwrap().boxed(),
                of_factor(&factor),
            ),
            (
                Prior::factor(factor.sparse()).unwrap().boxed(),
                of_factor(&factor),
            ),
            (
                Prior::ensemble_around(&members, vec![0.0; 7])
                    .unwrap()
                    .boxed(),
                of_factor(&factor),
            ),
            (
                Prior::flat().boxed(),
                exact_by_precision(&seen, &Matrix::identity(7).times(0.0), &noise, &data),
            ),
        ];
        let missing: Vec<bool> = (0..12).map(|row| row == 11).collect();
        for (prior, expected) in priors {
            let host = Problem::new(g.sparse(), Noise::std(&std).unwrap(), prior).unwrap();
            let solution = host
                .to_device(gpu)
                .unwrap()
                .solve_with(&y, Options::new().missing(&missing))
                .unwrap();
            assert_near(solution.u(), &expected.vec(), 1e-6);
        }
    });
}
