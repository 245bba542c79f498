//! Degenerate problems through every call: each gives a result or an error, and none panics.
//! In ordinary units, each has a mean and a spread.

use weightspace::posterior::{Criterion, Tuning};
use weightspace::vector::Real;
use weightspace::{Acceleration, LinearOperator, Noise, Options, Prior, Problem};

use crate::support::*;

fn every_call<T: Real>(g: &Matrix, y: &[f64], scale: f64) {
    let (d, y) = (g.cols, y.iter().map(|&y| T::of(y)).collect::<Vec<_>>());
    let (square, members) = (
        Matrix::identity(d).times(scale),
        vec![vec![T::one(); d], vec![T::of(1.0 + scale); d]],
    );
    let priors = [
        Prior::std(T::of(scale)).map(Prior::boxed),
        Prior::factor(Matrix::from_fn(d, 0, |_, _| 0.0).dense_in()).map(Prior::boxed),
        Prior::covariance(square.dense_in()).map(Prior::boxed),
        Prior::precision(square.dense_in()).map(Prior::boxed),
        Prior::regulariser(square.dense_in()).map(Prior::boxed),
        Prior::ensemble(&members).map(Prior::boxed),
        Ok(Prior::flat().boxed()),
    ];
    let is_ordinary = scale == 1.0 && d > 0 && !y.iter().any(|y| y.as_f64() > 1e6);
    for (index, prior) in priors.into_iter().enumerate() {
        let is_flat = index == 6;
        let noise = Noise::std(T::one()).unwrap();
        let problem = match prior.and_then(|prior| Problem::new(g.dense_in::<T>(), noise, prior)) {
            Ok(problem) => problem,
            Err(error) if is_ordinary => panic!("prior {index}: {error}"),
            Err(_) => continue,
        };
        let options = || Options::new().missing_value(f64::NAN);
        let accelerations = [
            Acceleration::Diagonal,
            Acceleration::Gram,
            Acceleration::Nystrom(2),
            Acceleration::Reorthogonalised,
        ];
        let mut results = problem.solve_many_with(&[&y; 5], |_| options());
        for result in results.iter().filter(|_| is_ordinary) {
            assert!(result.is_ok(), "prior {index}: {result:?}");
        }
        results.extend(
            accelerations
                .map(|acceleration| problem.solve_with(&y, options().acceleration(acceleration))),
        );
        assert!(
            results
                .iter()
                .flatten()
                .all(|solution| solution.u().iter().all(|u| u.is_finite()))
        );

        for budget in [0, 1 << 20] {
            let tuning = Tuning::new().missing_value(f64::NAN).memory_budget(budget);
            let evidence = problem.evidence_with(&[&y], tuning);
            assert!(
                evidence
                    .iter()
                    .all(|evidence| !evidence.log_evidence.value.is_nan()),
                "{evidence:?}"
            );
            for criterion in [
                Criterion::Evidence,
                Criterion::EvidenceWithNoise,
                Criterion::CrossValidation,
                Criterion::Discrepancy,
            ] {
                let tuned = problem.tune_with(&[&y], tuning.criterion(criterion));
                assert!(
                    tuned.iter().all(|tuned| tuned.prior_scale.is_finite()),
                    "{tuned:?}"
                );
            }
            let Ok(solution) = &results[0] else { continue };
            let posterior = problem
                .posterior(solution)
                .unwrap()
                .memory_budget(budget)
                .sampling_error(0.5);
            let diagonals = [
                posterior.std(),
                posterior.leverage(),
                posterior.resolution_diagonal(),
            ]
            .map(|figures| figures.map(|figures| vec![figures.values]));
            if is_ordinary && !is_flat {
                assert!(
                    diagonals.iter().all(Result::is_ok),
                    "prior {index}: {diagonals:?}"
                );
            }
            let mut image = vec![T::zero(); d];
            let product = posterior
                .covariance()
                .apply(&vec![T::one(); d], &mut image)
                .map(|()| vec![image]);
            for vectors in diagonals
                .into_iter()
                .chain([posterior.samples(5), posterior.ensemble(), product])
                .flatten()
            {
                assert!(
                    vectors.iter().flatten().all(|value| !value.is_nan()),
                    "{} × {d}, {y:?}, {scale:e}: {vectors:?}",
                    g.rows
                );
            }
        }
    }
}

#[test]
fn empty_zero_and_extreme_problems_never_panic() {
    let zeros = |rows, cols| Matrix::from_fn(rows, cols, |_, _| 0.0);
    let cases = [
        (zeros(0, 0), vec![]),
        (zeros(0, 2), vec![]),
        (zeros(3, 0), BASE_Y.to_vec()),
        (zeros(3, 2), BASE_Y.to_vec()),
        (Matrix::of(&[[2.0]]), vec![3.0]),
        (base(), vec![f64::NAN; 3]),
        (base(), vec![0.0; 3]),
        (base().t(), vec![1e20, 2e20]),
    ];
    for (g, y) in cases {
        for scale in [0.0, 1e-18, 1.0, 1e18] {
            every_call::<f64>(&g, &y, f64::powi(scale, 9));
            every_call::<f64>(&g, &y, scale);
            every_call::<f32>(&g, &y, scale);
        }
    }
}
