//! NumPy's `.npz`, which is a zip archive of `.npy` files.

use std::io::{Read, Seek};

use zip::ZipArchive;
use zip::result::ZipError;

use super::contents::Contents;
use super::{Array, names, npy, scipy, unreadable};
use crate::error::{ensure, fail};
use crate::{Error, ErrorKind, Result};

pub(super) struct Archive<R>(ZipArchive<R>);

fn damaged(error: ZipError) -> Error {
    Error::new(ErrorKind::InvalidFile, format!("cut short, damaged, or not an .npz archive: {error}"))
}

impl<R: Read + Seek> Archive<R> {
    pub fn open(file: R) -> Result<Self> {
        ZipArchive::new(file).map(Self).map_err(damaged)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.index_for_name(&format!("{name}.npy")).is_some()
    }

    /// What `read` makes of the `.npy` file of the array `name`.
    pub fn member<T>(&mut self, name: &str, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        ensure!(self.has(name), InvalidFile, "the archive lacks the array `{name}`");
        let mut member = self.0.by_name(&format!("{name}.npy")).map_err(damaged)?;
        let found = read(&mut member).map_err(|error| error.at(format!("array `{}`", name.escape_debug())))?;
        // The checksum is verified at the end.
        std::io::copy(&mut member, &mut std::io::sink()).map_err(unreadable)?;
        Ok(found)
    }

    pub fn array(&mut self, name: &str) -> Result<Array> {
        self.member(name, |file| npy::read(file))
    }

    pub fn numbers(&mut self, name: &str) -> Result<Vec<f64>> {
        Ok(self.array(name)?.into_values().into_f64())
    }
}

/// The `selected` array, or else the only one or the sparse matrix. `reopen` gives the file again, for a second thread.
pub(super) fn read<R: Read + Seek + Send>(
    file: R,
    selected: &[String],
    reopen: impl FnOnce() -> Result<R>,
) -> Result<Contents> {
    let mut archive = Archive::open(file)?;
    let names: Vec<String> =
        archive.0.file_names().flatten().filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned())).collect();
    let name = match (selected, &names[..]) {
        (_, []) => fail!(InvalidFile, "it holds no arrays"),
        ([], [only]) => only,
        ([], _) if archive.has("format") => return scipy::read(archive, Archive::open(reopen()?)?),
        ([wanted], _) => &names[names::find(wanted, &names, "array")?],
        _ => fail!(InvalidFile, "it holds the arrays {}; name one with `Reader::select`", names::listed(&names)),
    };
    archive.array(name).map(Contents::Dense)
}
