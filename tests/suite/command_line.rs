//! The program, run as a user runs it.

use crate::session::Session;
use crate::support::*;

#[test]
fn every_prior_and_noise_gives_its_case() {
    let session = Session::new();
    session.write("half.txt", "0.5 0\n0 0.5\n");
    session.write("quarter.txt", "0.25 0\n0 0.25\n");
    session.write("two.txt", "2 0\n0 2\n");
    session.write("four.txt", "4 0\n0 4\n");
    for prior in [
        "--prior-std 0.5",
        "--prior-factor half.txt",
        "--prior-cov quarter.txt",
        "--prior-precision four.txt",
        "--regulariser two.txt",
    ] {
        for method in ["auto", "lsqr", "cg"] {
            assert_near(
                &session.solve(&format!("--noise-std 1 {prior} --method {method}")),
                &[1.0 / 22.0, 79.0 / 110.0],
                1e-6,
            );
        }
    }
    session.write("std.txt", "1 0.5 0.333333333333\n");
    session.save("noise.npy", &Matrix::diagonal(&[1.0, 0.25, 1.0 / 9.0]));
    for noise in ["--noise-std std.txt", "--noise-cov noise.npy"] {
        assert_near(
            &session.solve(&format!("{noise} --prior-std 1")),
            &[-384.0 / 227.0, 409.0 / 227.0],
            1e-6,
        );
    }
    assert_near(
        &session.solve("--no-prior --method svd --report r.json"),
        &[-11.0 / 30.0, 7.0 / 6.0],
        1e-12,
    );
    assert!(session.report()["error_bound"].is_null());
    assert_eq!(
        session.solve("--noise-std 1 --prior-std 0 --prior-mean -3"),
        [-3.0; 2]
    );
}

#[test]
fn columns_gaps_and_every_output() {
    let session = Session::new();
    session.write("y.csv", "a,b\n1,1\n2,2\n4,\n");
    session.expect(
        2,
        "--noise-std 1 --prior-std 1",
        &["y.csv", "row 4, column 2", "--missing"],
    );
    let u = session.solve("--noise-std 1 --prior-std 1 --missing -99 --report r.json --plot p.svg --residuals-out r.npy --std-out s.mtx --threads 1");
    assert_near(&u, &[BASE_U[0], 9.0 / 41.0, BASE_U[1], 22.0 / 41.0], 1e-6);
    assert_near(
        &session.numbers("s.mtx"),
        &[12.0 / 47.0, 11.0 / 41.0, 6.0 / 47.0, 6.0 / 41.0].map(f64::sqrt),
        1e-9,
    );
    let (residuals, report) = (session.numbers("r.npy"), session.report());
    assert!(residuals[5].is_nan() && (residuals[4] - 142.0 / 47.0).abs() < 1e-6);
    assert!(
        report["converged"] == true
            && report["method"] == "cholesky"
            && report["error_bound"].as_f64().unwrap() <= 1e-6
    );
    assert!(
        ["read", "setup", "solve"]
            .iter()
            .all(|part| report["seconds"][part].is_number())
            && report["columns"][1]["observations"] == 2
    );
    assert!(
        std::fs::read_to_string(session.path("p.svg"))
            .unwrap()
            .contains("<polyline")
    );
    assert!(
        session
            .command("--no-prior --missing nan --quiet")
            .output()
            .unwrap()
            .stdout
            .is_empty()
    );
}

#[test]
fn an_ensemble_works_either_way_round_and_keeps_its_mask() {
    let session = Session::new();
    let members = Matrix::of(&[
        [1.0, 2.0, -99.0],
        [3.0, 1.0, -99.0],
        [2.0, 6.0, -99.0],
        [2.0, 3.0, -99.0],
    ]);
    session.write("g.csv", "2,1,0\n1,3,0\n0,1,0\n");
    let (c, mean) = (
        Matrix::of(&[[2.0, -1.0], [-1.0, 14.0]]).times(1.0 / 3.0),
        Matrix::column(&[2.0, 3.0]),
    );
    let expected = &mean
        + &c * exact_b(
            &base(),
            &c,
            &Matrix::identity(3),
            &(Matrix::column(&BASE_Y) - base() * &mean),
        );
    for saved in [members.clone(), members.t()] {
        session.save("e.npy", &saved);
        let u = session.solve(
            "--noise-std 1 --ensemble e.npy --missing -99 --members-out new.npy --samples 5 --samples-out s.npy",
        );
        assert_near(&u, &[expected.at(0, 0), expected.at(1, 0), -99.0], 1e-8);
        let updated = session.numbers("new.npy");
        let updated = Matrix::from_fn(saved.rows, saved.cols, |i, j| updated[i * saved.cols + j]);
        assert_near(
            &(if saved.rows == 4 {
                updated.t()
            } else {
                updated
            } * Matrix::column(&[0.25; 4]))
            .vec(),
            &u,
            1e-12,
        );
        assert_eq!(session.numbers("s.npy")[10..], [-99.0; 5]);
    }
}

#[test]
fn a_grid_a_mask_and_a_tuned_scale() {
    let session = Session::new();
    session.write("mask.txt", "1 0\n0 1\n");
    let options = "--noise-std 1 --prior-std 2 --mask mask.txt --spacing 3,4 --correlation exponential --length 10";
    let c = Matrix::of(&[[1.0, (-0.5f64).exp()], [(-0.5f64).exp(), 1.0]]).times(4.0);
    let answer = |c: &Matrix| {
        (c * exact_b(&base(), c, &Matrix::identity(3), &Matrix::column(&BASE_Y))).vec()
    };
    assert_near(&session.solve(options), &answer(&c), 1e-6);
    let tuned = session.solve(&format!("{options} --tune evidence --report r.json"));
    let scale = session.report()["prior_scale"].as_f64().unwrap();
    assert!(scale < 0.9);
    assert_near(&tuned, &answer(&c.times(scale * scale)), 1e-6);
    session.expect(2, &format!("{options} --grid 1,4"), &["--grid", "--mask"]);
}

#[test]
fn members_with_one_axis_are_localised_along_a_line() {
    let session = Session::new();
    let members = Matrix::of(&[[1.0, 2.0], [3.0, 1.0], [2.0, 6.0], [2.0, 3.0]]);
    let mean = Matrix::column(&[2.0, 3.0]);
    session.write("mask.txt", "0\n1\n0\n1\n");
    for (saved, mask, distance) in [
        (&members, "", 1.0),
        (&members.t(), "", 1.0),
        (&members, "--mask mask.txt", 2.0),
    ] {
        let taper = f64::exp(-distance / 4.0);
        let c = Matrix::of(&[[2.0, -taper], [-taper, 14.0]]).times(1.0 / 3.0);
        let b = exact_b(
            &base(),
            &c,
            &Matrix::identity(3),
            &(Matrix::column(&BASE_Y) - base() * &mean),
        );
        session.save("e.npy", saved);
        let u = session.solve(&format!(
            "--noise-std 1 --ensemble e.npy --localise exponential --length 4 {mask}"
        ));
        assert_near(&u, &(&mean + &c * b).vec(), 1e-6);
    }
}

#[test]
fn a_capped_solve_saves_its_state_and_resumes() {
    let (session, mut random) = (Session::new(), Random::new(1));
    session.save("g.csv", &random.matrix(60, 40));
    session.save("y.csv", &random.matrix(60, 1));
    session.save("c.npy", &random.definite(40));
    for prior in [
        "--prior-cov c.npy",
        "--no-prior --method lsqr",
        "--regulariser c.npy --method cg",
    ] {
        let expected = session.solve(&format!("--noise-std 1 {prior}"));
        ["u.csv", "u.csv.state.npz", "u.csv.state2.npz"]
            .iter()
            .for_each(|name| _ = std::fs::remove_file(session.path(name)));
        session.expect(
            1,
            &format!("--noise-std 1 {prior} --max-iter 3 --report r.json"),
            &["not converged", "--start u.csv.state.npz"],
        );
        assert!(!session.path("u.csv").exists() && session.report()["converged"] == false);
        session.expect(
            1,
            &format!("--noise-std 1 {prior} --max-iter 3 --start u.csv.state.npz"),
            &["--start u.csv.state2.npz"],
        );
        assert_near(
            &session.solve(&format!(
                "--noise-std 1 {prior} --start u.csv.state2.npz --report r.json"
            )),
            &expected,
            1e-5,
        );
        assert_eq!(session.report()["warm_start"], true);
    }
}

#[test]
fn bad_input_names_the_file_and_harms_nothing() {
    let session = Session::new();
    session.write("bad.txt", "2 3\n3 2\n");
    for (options, words) in [
        ("--prior-std 1", &["--noise-std"][..]),
        ("--noise-std 1", &["--prior-std"]),
        ("--noise-std 0 --prior-std 1", &["--noise-std", "positive"]),
        ("--noise-std 1 --prior-std -1", &["--prior-std", "negative"]),
        (
            "--noise-std 1 --prior-cov bad.txt",
            &["--prior-cov bad.txt", "semidefinite"],
        ),
        (
            "--noise-cov bad.txt --prior-std 1",
            &["bad.txt is 2 × 2", "3 × 3", "g.csv"],
        ),
        ("--no-prior --data bad.txt", &["bad.txt", "3 rows"]),
        ("--no-prior --out ./y.csv", &["overwrite", "--data"]),
        ("--no-prior --report u.csv", &["overwrite", "--out"]),
        (
            "--no-prior --out nowhere/u.csv --forward absent.mtx",
            &["nowhere/u.csv", "folder"],
        ),
        ("--no-prior --out u.xlsx", &["u.xlsx", ".npy"]),
        ("--no-prior --tol nan", &["--tol"]),
        ("--noise-std 1 --prior-std 1 --method svd", &["SVD"]),
        (
            "--noise-std 1 --prior-factor bad.txt --start y.csv",
            &["--state-out"],
        ),
        (
            "--noise-std 1 --prior-std 1 --samples 4000000000 --samples-out s.npy",
            &["memory"],
        ),
    ] {
        session.expect(2, options, words);
    }
    assert_eq!(
        (
            session.numbers("y.csv"),
            std::fs::read_dir(session.0.path()).unwrap().count()
        ),
        (BASE_Y.to_vec(), 3)
    );
}

#[test]
#[ignore = "needs WEIGHTSPACE_DATA"]
fn the_real_matrices_solve() {
    let (session, file) = (Session::new(), |name: &str| {
        crate::real_data::path(name)
            .canonicalize()
            .unwrap()
            .display()
            .to_string()
    });
    // The lengths are those of NumPy's answers.
    for (name, length) in [
        ("illc1033", 10302.3152),
        ("illc1850", 16200.64368),
        ("well1033", 10278.82228),
        ("well1850", 16184.10251),
    ] {
        let u = session.solve(&format!(
            "--no-prior --forward {} --data {}",
            file(&format!("sparse/{name}.mtx")),
            file(&format!("sparse/{name}_rhs1.mtx"))
        ));
        assert_near(&[Matrix::column(&u).norm()], &[length], 1e-7);
    }
    let [paths, slowness, roughness] = ["A.mtx", "slowness.npy", "R.mtx"]
        .map(|name| file(&format!("tomography/australia_{name}")));
    for prior in [
        "--prior-std 2.5e-5".into(),
        format!("--regulariser {roughness} --noise-std 1"),
    ] {
        let noise = if prior.contains("noise") {
            ""
        } else {
            "--noise-std 8e-6"
        };
        let u = session.solve(&format!(
            "--forward {paths} --data {slowness} --prior-mean 3.15e-4 {noise} {prior}"
        ));
        assert!(u.len() == 11_916 && u.iter().all(|slowness| (1e-4..7e-4).contains(slowness)));
    }
}
