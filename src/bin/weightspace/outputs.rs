//! Where the outputs go. Before any work, this makes sure that they can be written and harm nothing.

use std::io::Write;
use std::path::{Path, PathBuf};

use weightspace::io::{self, Array, Destination};

use crate::arguments::Arguments;
use crate::{Failure, Result, about};

/// One name for a file, whether it exists yet or not.
pub fn identity(path: &Path) -> PathBuf {
    match Destination::of(path) {
        Ok(Destination::File(file)) => file,
        _ => path.canonicalize().unwrap_or_else(|_| path.to_owned()),
    }
}

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub fn check(arguments: &Arguments) -> Result {
    let mut taken: Vec<_> = arguments
        .input_files()
        .into_iter()
        .map(|(option, source)| (option, &source.path))
        .collect();
    for (option, path) in arguments.outputs() {
        // A stream can take one output after another.
        let harms = |other: &Path| {
            identity(other) == identity(path)
                && !(Destination::is_stream(other) && Destination::is_stream(path))
        };
        if let Some((other, _)) = taken.iter().find(|(_, other)| harms(other)) {
            let message = format!(
                "{option} {} would overwrite the file of {other}; give it another name",
                path.display()
            );
            return Err(Failure::BadInput(message));
        }
        taken.push((option, path));
    }
    for (option, path) in arguments.array_outputs() {
        Array::ensure_writable(path, 2).map_err(about(option))?;
    }
    for (option, path) in arguments.other_outputs() {
        io::ensure_writable(path).map_err(about(option))?;
    }
    for (option, path, extension) in [
        ("--state-out", &arguments.state_out, "npz"),
        ("--plot", &arguments.plot, "svg"),
    ] {
        if let Some(path) = path
            .as_ref()
            .filter(|path| !has_extension(path, extension) && !Destination::is_stream(path))
        {
            return Err(Failure::BadInput(format!(
                "{option} {}: the name must end in .{extension}",
                path.display()
            )));
        }
    }
    Ok(())
}

/// Where the state of an unfinished solve goes. Unless the user named it, it replaces no file.
pub fn rescue_path(arguments: &Arguments) -> PathBuf {
    let out = if Destination::is_stream(&arguments.out) {
        Path::new("weightspace")
    } else {
        &arguments.out
    };
    let beside_out = |count: usize| {
        let mut name = out.as_os_str().to_owned();
        name.push(if count == 1 {
            ".state.npz".into()
        } else {
            format!(".state{count}.npz")
        });
        PathBuf::from(name)
    };
    let free = || {
        (1..)
            .map(beside_out)
            .find(|path| path.symlink_metadata().is_err())
    };
    arguments
        .state_out
        .clone()
        .or_else(free)
        .unwrap_or_default()
}

/// Prints a part of the summary. If an output goes to the standard output, that stays clean for its reader.
pub fn tell(arguments: &Arguments, text: String) {
    if arguments.quiet {
        return;
    }
    let is_stdout = |path| matches!(Destination::of(path), Ok(Destination::Stdout));
    // A terminal that has gone is no reason to lose the answer.
    _ = if arguments
        .outputs()
        .into_iter()
        .any(|(_, path)| is_stdout(path))
    {
        writeln!(std::io::stderr(), "{text}")
    } else {
        writeln!(std::io::stdout(), "{text}")
    };
}
