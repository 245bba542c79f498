//! Public data sets that the project may not ship. Run with `--ignored`, with `WEIGHTSPACE_DATA`
//! naming their folder.

use std::path::PathBuf;

use weightspace::operator::{Dense, Sparse};
use weightspace::sprs::io::read_matrix_market;
use weightspace::{LinearOperator, LinearRegression, Method, Noise, Prior, Problem};

use crate::support::*;

pub fn path(name: &str) -> PathBuf {
    PathBuf::from(
        std::env::var_os("WEIGHTSPACE_DATA").expect("set WEIGHTSPACE_DATA to the data's folder"),
    )
    .join(name)
}

fn sparse(name: &str) -> Sparse {
    Sparse::new(
        &read_matrix_market::<f64, usize, _>(path(&format!("{name}.mtx")))
            .unwrap()
            .to_csr::<usize>(),
    )
    .unwrap()
}

fn column(name: &str) -> Vec<f64> {
    let text = std::fs::read_to_string(path(&format!("sparse/{name}.mtx"))).unwrap();
    text.lines()
        .filter(|line| !line.starts_with('%'))
        .skip(1)
        .map(|line| line.trim().parse().unwrap())
        .collect()
}

fn npy(name: &str) -> Vec<f64> {
    npyz::NpyFile::new(std::fs::File::open(path(&format!("{name}.npy"))).unwrap())
        .unwrap()
        .into_vec()
        .unwrap()
}

#[test]
#[ignore = "needs WEIGHTSPACE_DATA"]
fn matrix_free_least_squares_matches_the_svd() {
    // The ranks, and the lengths of the answers where given, are NumPy's.
    for (name, data, rank, length) in [
        ("illc1033", Some("rhs1"), 320, Some(10302.3152)),
        ("illc1850", Some("rhs1"), 712, Some(16200.64368)),
        ("well1033", Some("rhs1"), 320, Some(10278.82228)),
        ("well1850", Some("rhs1"), 712, Some(16184.10251)),
        ("Maragal_1", Some("b"), 10, None),
        ("Maragal_2", Some("b"), 171, None),
        ("Maragal_3", Some("b"), 613, None),
        ("lp_afiro", None, 27, None),
        ("lp_e226", None, 223, None),
        ("lp_share1b", None, 117, None),
    ] {
        let g = sparse(&format!("sparse/{name}"));
        let y = data.map_or_else(
            || Random::new(1).vec(g.shape().rows),
            |data| column(&format!("{name}_{data}")),
        );
        let by_svd = LinearRegression::fit(&g, &y).unwrap();
        assert_eq!(by_svd.rank(), rank, "{name}");
        length.inspect(|&length| {
            assert_near(
                &[Matrix::column(by_svd.coefficients()).norm()],
                &[length],
                1e-8,
            )
        });

        let problem = Problem::new(g, Noise::std(1.0).unwrap(), Prior::flat()).unwrap();
        let plain = by(Method::Lsqr).acceleration(weightspace::Acceleration::Reorthogonalised);
        let solution = problem.solve_with(&y, plain).unwrap();
        let error =
            distance(solution.u(), by_svd.coefficients()) / Matrix::column(solution.u()).norm();
        println!(
            "{name}: {} iterations, error {error:.1e}, {}",
            solution.report().iterations,
            solution.report().accuracy
        );
        assert_eq!(solution.report().method, Method::Lsqr);
        assert_near(solution.u(), by_svd.coefficients(), 1e-6);
        let default = weightspace::Options::new();
        for options in [default, by(Method::Lsqr).tolerance(1e-30), by(Method::Cg)] {
            assert_near(
                problem.solve_with(&y, options).unwrap().u(),
                by_svd.coefficients(),
                1e-6,
            );
        }
    }
}

#[test]
#[ignore = "needs WEIGHTSPACE_DATA"]
fn the_bound_holds_on_surveys_and_tomography() {
    let slowness = npy("tomography/australia_slowness");
    let mean = slowness.iter().sum::<f64>() / slowness.len() as f64;
    for (name, y, noise, prior) in [
        ("sparse/illc1033", column("illc1033_rhs1"), 1.0, 1e4),
        ("sparse/illc1850", column("illc1850_rhs1"), 1.0, 1e4),
        (
            "tomography/australia_A",
            slowness.iter().map(|s| s - mean).collect(),
            8e-6,
            2.5e-5,
        ),
    ] {
        let problem = Problem::new(
            sparse(name),
            Noise::std(noise).unwrap(),
            Prior::std(prior).unwrap(),
        )
        .unwrap();
        let tight = problem
            .solve_with(&y, by(Method::Lsqr).tolerance(1e-10))
            .unwrap();
        for method in SOLVERS {
            let solution = problem.solve_with(&y, by(method)).unwrap();
            let in_data = distance(solution.residual(), tight.residual()) / noise;
            let error = distance(solution.w().unwrap(), tight.w().unwrap()).hypot(in_data);
            println!(
                "{name}: error {error:.1e} posterior std\n{}",
                solution.report()
            );
            assert!(error <= solution.report().accuracy.bound().unwrap());
            assert_near(solution.u(), tight.u(), 1e-6);
        }
    }
}

#[test]
#[ignore = "needs WEIGHTSPACE_DATA"]
fn the_estimator_gets_seven_digits_of_every_certified_regression() {
    let wampler = ["Wampler1", "Wampler2", "Wampler3", "Wampler4", "Wampler5"];
    for name in ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
        .into_iter()
        .chain(wampler)
    {
        let certified: Vec<f64> = npy(&format!("nist/{name}_certified"))
            .into_iter()
            .step_by(2)
            .collect();
        let table = npy(&format!("nist/{name}_data"));
        let samples = table.chunks(if name == "Longley" { 7 } else { 2 });
        let features = |sample: &[f64]| match name {
            "Longley" => [&[1.0], &sample[1..]].concat(),
            "NoInt1" | "NoInt2" => vec![sample[1]],
            _ => (0..certified.len())
                .map(|power| sample[1].powf(power as f64))
                .collect(),
        };
        let x = Dense::from_rows(&samples.clone().map(features).collect::<Vec<_>>()).unwrap();
        let fit = LinearRegression::fit(&x, &samples.map(|sample| sample[0]).collect::<Vec<_>>())
            .unwrap();
        let worst = fit
            .coefficients()
            .iter()
            .zip(&certified)
            .map(|(found, exact)| (found / exact - 1.0).abs())
            .max_by(f64::total_cmp);
        println!("{name}: {:.1} digits", -worst.unwrap().log10());
        assert!(
            worst.unwrap() <= 1e-7 && fit.rank() == certified.len(),
            "{name}"
        );
    }
}
