//! Outputs that are not plain new files, and signals.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::session::Session;
use crate::support::*;

const BASE: &str = "--noise-std 1 --prior-std 1";

impl Session {
    /// The program, started by the shell `script` as `"$@"`.
    fn in_shell(&self, script: &str, options: &str) -> Command {
        let program = self.command(options);
        let mut shell = Command::new("sh");
        shell
            .current_dir(self.0.path())
            .args(["-c", script, "sh"])
            .arg(program.get_program())
            .args(program.get_args());
        shell
    }

    fn hidden_files(&self) -> usize {
        let names = fs::read_dir(self.0.path())
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        names
            .filter(|name| name.to_string_lossy().starts_with('.'))
            .count()
    }
}

fn send(signal: &str, child: &Child) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
}

fn numbers_in(text: &str) -> Vec<f64> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_redirected_descriptor_is_added_to() {
    let session = Session::new();
    // Links of the test's own stand for `/dev/stdout`, so that a fault here cannot replace that.
    symlink("/dev/fd/1", session.path("stdout")).unwrap();
    symlink("/dev/fd/3", session.path("third")).unwrap();
    for (script, out) in [
        (r#"echo 7 > log; "$@" >> log; echo 8 >> log"#, "stdout"),
        (r#"{ echo 7; "$@"; echo 8; } > log"#, "stdout"),
        (r#"{ echo 7; "$@"; echo 8; } | cat > log"#, "stdout"),
        (r#"echo 7 > log; "$@" 3>> log; echo 8 >> log"#, "third"),
    ] {
        session
            .in_shell(script, &format!("{BASE} --out {out}"))
            .output()
            .unwrap();
        assert_near(
            &numbers_in(&session.text("log")),
            &[7.0, BASE_U[0], BASE_U[1], 8.0],
            1e-6,
        );
    }
    let both = session
        .command(&format!("{BASE} --report stdout --plot stdout"))
        .output()
        .unwrap();
    let written = String::from_utf8(both.stdout).unwrap();
    assert!(
        written.starts_with('{') && written.trim_end().ends_with("</svg>"),
        "{written}"
    );
    assert!(
        String::from_utf8(both.stderr)
            .unwrap()
            .contains("converged")
    );

    let unfinished = session
        .command(&format!("{BASE} --out stdout --max-iter 0"))
        .output()
        .unwrap();
    assert!(unfinished.stdout.is_empty() && session.path("weightspace.state.npz").exists());
}

#[test]
fn a_pipe_is_written_to_and_stays() {
    let session = Session::new();
    let pipe = session.path("pipe");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let reader = std::thread::spawn({
        let pipe = pipe.clone();
        move || fs::read(pipe).unwrap()
    });
    session.solve(&format!("{BASE} --state-out pipe"));
    assert!(pipe.metadata().unwrap().file_type().is_fifo());
    fs::write(session.path("state.npz"), reader.join().unwrap()).unwrap();
    session.solve(&format!("{BASE} --start state.npz --report r.json"));
    assert_eq!(session.report()["iterations"], 0);
}

#[test]
fn a_link_stays_and_a_file_keeps_its_mode() {
    let session = Session::new();
    fs::create_dir(session.path("results")).unwrap();
    symlink("results/link.csv", session.path("u.csv")).unwrap();
    symlink("target.csv", session.path("results/link.csv")).unwrap();
    session.expect(
        2,
        &format!("{BASE} --std-out results/target.csv"),
        &["overwrite", "--out"],
    );
    session.solve(BASE);
    assert_near(&session.numbers("results/target.csv"), &BASE_U, 1e-6);
    for mode in [0o664, 0o600, 0o777] {
        fs::set_permissions(session.path("u.csv"), Permissions::from_mode(mode)).unwrap();
        assert!(
            session
                .in_shell(r#"umask 027; "$@""#, BASE)
                .output()
                .unwrap()
                .status
                .success()
        );
        assert_eq!(
            session
                .path("u.csv")
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            mode
        );
    }
    assert!(session.path("u.csv").is_symlink() && session.path("results/link.csv").is_symlink());

    symlink("loop.csv", session.path("loop.csv")).unwrap();
    session.expect(
        2,
        &format!("{BASE} --out loop.csv"),
        &["--out", "form a loop"],
    );
}

#[test]
fn a_signal_during_the_solve_keeps_the_state() {
    let session = Session::new();
    let len = 100_000;
    // A singular matrix with one column in other units is not factored, and its iterations take minutes.
    let unit = |column| if column == 1 { 1e5 } else { 1.0 };
    let entries: String = (1..len)
        .map(|i| format!("{i} {i} {}\n{i} {} -1\n", unit(i), i + 1))
        .collect();
    let sizes = format!("{} {len} {}", len - 1, 2 * len - 2);
    session.write(
        "g.mtx",
        &format!("%%MatrixMarket matrix coordinate real general\n{sizes}\n{entries}"),
    );
    session.save("y.npy", &Random::new(1).matrix(len - 1, 1));
    for signal in ["INT", "TERM"] {
        // A signal that comes before the solve ends the program at once, so it is sent later each time.
        let interrupted = |tenths: u64| {
            let mut command =
                session.command("--forward g.mtx --data y.npy --no-prior --threads 1 --quiet");
            let mut child = command.stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(Duration::from_millis(100 * tenths));
            send(signal, &child);
            child.wait().unwrap().code() == Some(1)
        };
        assert!([5, 20, 80].into_iter().any(interrupted), "{signal}");
        assert!(!session.path("u.csv").exists());
        fs::remove_file(session.path("u.csv.state.npz")).unwrap();
    }
}

#[test]
fn a_hangup_under_nohup_is_ignored() {
    let session = Session::new();
    assert!(
        Command::new("mkfifo")
            .arg(session.path("late.csv"))
            .status()
            .unwrap()
            .success()
    );
    let mut command = session.in_shell(r#"exec nohup "$@""#, &format!("{BASE} --data late.csv"));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    // This returns once the program has opened its data, by which time it listens for signals.
    let mut data = File::options()
        .write(true)
        .open(session.path("late.csv"))
        .unwrap();
    send("HUP", &child);
    data.write_all(b"1\n2\n4\n").unwrap();
    drop(data);
    assert!(child.wait().unwrap().success());
    assert_near(&session.numbers("u.csv"), &BASE_U, 1e-6);
}

#[test]
fn a_signal_during_a_write_leaves_nothing_behind() {
    let session = Session::new();
    session.write("s.csv.gz", "old");
    let options = format!("{BASE} --samples 3000 --samples-out s.csv.gz --forward wide.npy");
    session.save("wide.npy", &Random::new(1).matrix(3, 1000));
    let mut child = session
        .command(&options)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    // Only the draft of the samples grows this large, and it takes seconds to write.
    let is_large_draft =
        |entry: fs::DirEntry| entry.metadata().is_ok_and(|file| file.len() > 100_000);
    while !fs::read_dir(session.0.path())
        .unwrap()
        .flatten()
        .any(is_large_draft)
    {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(2));
    }
    send("TERM", &child);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(session.hidden_files(), 0);
    assert_eq!(session.text("s.csv.gz"), "old");
}
