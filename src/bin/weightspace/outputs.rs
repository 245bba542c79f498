//! Makes sure, before any work, that the outputs can be written and harm nothing.

use std::path::{Path, PathBuf};

use weightspace::io::{self, Array};

use crate::arguments::Arguments;
use crate::{Failure, Result, about};

/// One name for a file, whether it exists yet or not.
fn identity(path: &Path) -> PathBuf {
    let in_real_folder = || {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.to_owned())
}

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub fn check(arguments: &Arguments) -> Result {
    let mut taken = arguments.input_files();
    for (option, path) in [arguments.array_outputs(), arguments.other_outputs()].concat() {
        if let Some((other, _)) = taken.iter().find(|(_, other)| identity(other) == identity(path)) {
            let message =
                format!("{option} {} would overwrite the file of {other}; give it another name", path.display());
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
    for (option, path, extension) in [("--state-out", &arguments.state_out, "npz"), ("--plot", &arguments.plot, "svg")]
    {
        if let Some(path) = path.as_ref().filter(|path| !has_extension(path, extension)) {
            return Err(Failure::BadInput(format!("{option} {}: the name must end in .{extension}", path.display())));
        }
    }
    Ok(())
}

/// Where the state of an unfinished solve goes. Unless the user named it, it replaces no file.
pub fn rescue_path(arguments: &Arguments) -> PathBuf {
    let beside_out = |count: usize| {
        let mut name = arguments.out.clone().into_os_string();
        name.push(if count == 1 { ".state.npz".into() } else { format!(".state{count}.npz") });
        PathBuf::from(name)
    };
    let free = || (1..).map(beside_out).find(|path| !path.exists());
    arguments.state_out.clone().or_else(free).unwrap_or_default()
}
