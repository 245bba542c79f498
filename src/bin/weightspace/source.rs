//! An input as the user names it: `G.mtx`, `plots.csv:rain,slope` or `survey.npz:y`.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    /// The columns or the array to read; all, if this is empty.
    pub names: Vec<String>,
}

impl From<OsString> for Source {
    /// Both a path and a name may hold colons, so the longest start that exists is the path.
    fn from(given: OsString) -> Self {
        let text = given
            .to_str()
            .filter(|text| !Path::new(text).exists())
            .unwrap_or_default();
        let Some((colon, _)) = text
            .rmatch_indices(':')
            .find(|&(colon, _)| Path::new(&text[..colon]).exists())
        else {
            return Self {
                path: given.into(),
                names: Vec::new(),
            };
        };
        // As in a row of CSV, quotes let a name hold commas.
        let mut list = csv::Reader::from_reader(&text.as_bytes()[colon + 1..]);
        let mut names: Vec<String> = list
            .headers()
            .into_iter()
            .flatten()
            .map(|name| name.trim().into())
            .collect();
        if names.is_empty() {
            // `file:` is a slip, such as an unset variable, and must not select everything.
            names.push(String::new());
        }
        Self {
            path: text[..colon].into(),
            names,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.names.is_empty() { "" } else { ":" };
        write!(f, "{}{colon}{}", self.path.display(), self.names.join(","))
    }
}
