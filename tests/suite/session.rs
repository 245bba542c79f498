//! Runs the program in a folder of its own.

use std::path::PathBuf;
use std::process::Command;

use weightspace::io::{Array, Reader};

use crate::support::Matrix;

/// A folder with the base case in it.
pub struct Session(pub tempfile::TempDir);

impl Session {
    pub fn new() -> Self {
        let session = Self(tempfile::tempdir().unwrap());
        session.write("g.csv", "2,1\n1,3\n0,1\n");
        session.write("y.csv", "1\n2\n4\n");
        session
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn save(&self, name: &str, matrix: &Matrix) {
        Array::new(&[matrix.rows, matrix.cols], matrix.vec())
            .unwrap()
            .write(self.path(name))
            .unwrap();
    }

    /// `--forward`, `--data` and `--out` have defaults.
    pub fn command(&self, options: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weightspace"));
        command
            .current_dir(self.0.path())
            .arg("solve")
            .args(options.split_whitespace());
        for (option, file) in [
            ("--forward ", "g.csv"),
            ("--data ", "y.csv"),
            ("--out ", "u.csv"),
        ] {
            if !options.contains(option) {
                command.args([option.trim(), file]);
            }
        }
        command
    }

    #[track_caller]
    pub fn expect(&self, code: i32, options: &str, words: &[&str]) {
        let output = self.command(options).output().unwrap();
        let said = String::from_utf8_lossy(if code == 0 {
            &output.stdout
        } else {
            &output.stderr
        })
        .into_owned();
        assert!(
            output.status.code() == Some(code) && words.iter().all(|word| said.contains(word)),
            "{options}: {output:?}"
        );
    }

    #[track_caller]
    pub fn solve(&self, options: &str) -> Vec<f64> {
        self.expect(0, options, &["converged"]);
        self.numbers("u.csv")
    }

    pub fn numbers(&self, name: &str) -> Vec<f64> {
        Reader::new()
            .missing_value(f64::NAN)
            .array(self.path(name))
            .unwrap()
            .into_values()
            .into_f64()
    }

    pub fn report(&self) -> serde_json::Value {
        serde_json::from_slice(&std::fs::read(self.path("r.json")).unwrap()).unwrap()
    }
}
