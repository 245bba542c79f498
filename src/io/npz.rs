//! NumPy's `.npz`, which is a zip archive of `.npy` files.

use std::io::{Read, Seek};

use super::archive::Archive;
use super::contents::Contents;
use super::{names, scipy};
use crate::Result;
use crate::error::fail;

/// The `selected` array, or else the only one or the sparse matrix. `reopen` gives the file again, for a second thread.
pub(super) fn read<R: Read + Seek + Send>(
    file: R,
    selected: &[String],
    reopen: impl FnOnce() -> Result<R>,
) -> Result<Contents> {
    let mut archive = Archive::open(file)?;
    let names: Vec<String> = archive
        .0
        .file_names()
        .flatten()
        .filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned()))
        .collect();
    let name = match (selected, &names[..]) {
        (_, []) => fail!(InvalidFile, "it holds no arrays"),
        ([], [only]) => only,
        ([], _) if archive.has("format") => return scipy::read(archive, Archive::open(reopen()?)?),
        ([wanted], _) => &names[names::find(wanted, &names, "array")?],
        _ => fail!(
            InvalidFile,
            "it holds the arrays {}; name one with `Reader::select`",
            names::listed(&names)
        ),
    };
    archive.array(name).map(Contents::Dense)
}
