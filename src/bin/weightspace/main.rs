//! The program `weightspace`: from files to the answer. See docs/command-line.md.

mod arguments;
mod fields;
mod inputs;
mod labels;
mod outputs;
mod plot;
mod progress;
mod reading;
mod report;
mod signals;
mod solve;
mod source;
mod spread;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use arguments::Command;

/// Why the program did not deliver an answer.
enum Failure {
    NotConverged(String),
    BadInput(String),
}

type Result<T = ()> = std::result::Result<T, Failure>;

impl From<weightspace::Error> for Failure {
    fn from(error: weightspace::Error) -> Self {
        match error.kind() {
            weightspace::ErrorKind::NotConverged => Self::NotConverged(error.to_string()),
            _ => Self::BadInput(error.to_string()),
        }
    }
}

/// Puts the option or file that a library error is about in front of it.
fn about(what: impl std::fmt::Display) -> impl FnOnce(weightspace::Error) -> Failure {
    move |error| Failure::BadInput(format!("{what}: {error}"))
}

fn main() -> ExitCode {
    let Command::Solve(arguments) = Command::parse();
    let (message, code) = match solve::run(&arguments) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::NotConverged(message)) => (message, 1),
        Err(Failure::BadInput(message)) => (message, 2),
    };
    // There is nowhere to report that the terminal has gone.
    _ = writeln!(std::io::stderr(), "error: {message}");
    ExitCode::from(code)
}
