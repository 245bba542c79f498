//! The option `--device cuda`.

use crate::on_gpu;
use crate::session::Session;
use crate::support::*;

#[test]
fn stored_priors_give_their_case() {
    on_gpu(|_| {
        let session = Session::new();
        session.write("half.txt", "0.5 0\n0 0.5\n");
        session.write("quarter.txt", "0.25 0\n0 0.25\n");
        session.write("two.txt", "2 0\n0 2\n");
        for prior in [
            "--prior-std 0.5",
            "--prior-factor half.txt",
            "--prior-cov quarter.txt",
            "--regulariser two.txt",
        ] {
            let u = session.solve(&format!("--device cuda --noise-std 1 {prior}"));
            assert_near(&u, &[1.0 / 22.0, 79.0 / 110.0], 1e-6);
        }
        assert_near(
            &session.solve("--device cuda --no-prior"),
            &[-11.0 / 30.0, 7.0 / 6.0],
            1e-6,
        );
    });
}

#[test]
fn an_ensemble_gives_what_it_does_on_the_host() {
    on_gpu(|_| {
        let session = Session::new();
        session.write("members.txt", "1 2\n0 -1\n3 1\n2 2\n");
        let options = "--noise-std 1 --ensemble members.txt";
        assert_near(
            &session.solve(&format!("--device cuda {options}")),
            &session.solve(options),
            1e-6,
        );
    });
}

#[test]
fn the_state_and_the_std_follow_from_a_solve_on_the_device() {
    on_gpu(|_| {
        let session = Session::new();
        let options = "--device cuda --noise-std 1 --prior-std 1";
        assert_near(
            &session.solve(&format!("{options} --state-out s.npz --std-out s.csv")),
            &BASE_U,
            1e-6,
        );
        assert_near(
            &session.numbers("s.csv"),
            &[12.0 / 47.0, 6.0 / 47.0].map(f64::sqrt),
            1e-9,
        );
        assert_near(
            &session.solve(&format!("{options} --start s.npz")),
            &BASE_U,
            1e-6,
        );
    });
}

#[test]
fn without_a_gpu_the_program_says_so() {
    let session = Session::new();
    let mut command = session.command("--device cuda --no-prior");
    let output = command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("--device cuda: no GPU"),
        "{output:?}"
    );
}
