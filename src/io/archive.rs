//! An `.npz`: a zip archive of `.npy` files.

use std::io::{Read, Seek};

use zip::ZipArchive;
use zip::result::ZipError;

use super::{Array, npy, unreadable};
use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

pub(super) struct Archive<R>(pub ZipArchive<R>);

fn damaged(error: ZipError) -> Error {
    Error::new(
        ErrorKind::InvalidFile,
        format!("cut short, damaged, or not an .npz archive: {error}"),
    )
}

impl<R: Read + Seek> Archive<R> {
    pub fn open(file: R) -> Result<Self> {
        ZipArchive::new(file).map(Self).map_err(damaged)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.index_for_name(&format!("{name}.npy")).is_some()
    }

    /// What `read` makes of the `.npy` file of the array `name`.
    pub fn member<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        ensure!(
            self.has(name),
            InvalidFile,
            "the archive lacks the array `{name}`"
        );
        let mut member = self.0.by_name(&format!("{name}.npy")).map_err(damaged)?;
        let found = read(&mut member)
            .map_err(|error| error.at(format!("array `{}`", name.escape_debug())))?;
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
