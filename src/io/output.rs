//! Writing: all of a file or none of it, and every digit.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use super::format::Format;
use super::{Array, matrix_market, npy};
use crate::error::fail;
use crate::{Error, ErrorKind, Result};

/// Lets `fill` write a new file beside `path`, which takes that name only when it is complete.
pub fn write_atomically(
    path: impl AsRef<Path>,
    fill: impl FnOnce(&mut BufWriter<&fs::File>) -> io::Result<()>,
) -> Result {
    let write = || {
        let (draft, target) = draft_for(path.as_ref())?;
        let mut buffered = BufWriter::new(draft.as_file());
        fill(&mut buffered)?;
        buffered.into_inner()?.sync_all()?;
        draft.persist(target)?;
        Ok(())
    };
    write().map_err(|error| unwritable(path.as_ref(), error))
}

/// Finds out, without touching `path`, whether [`write_atomically`] could write it.
pub fn ensure_writable(path: impl AsRef<Path>) -> Result {
    draft_for(path.as_ref()).map(drop).map_err(|error| unwritable(path.as_ref(), error))
}

/// A temporary file, and the file that it is to replace.
fn draft_for(path: &Path) -> io::Result<(NamedTempFile, PathBuf)> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mut builder = tempfile::Builder::new();
    match fs::metadata(&target) {
        Ok(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
        Ok(old) if old.permissions().readonly() => return Err(io::Error::other("it is read-only")),
        Ok(old) => _ = builder.permissions(old.permissions()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        Err(_) if path.to_string_lossy().ends_with('/') => return Err(io::Error::other("it names a folder")),
        #[cfg(unix)]
        Err(_) => _ = builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666)),
        #[cfg(not(unix))]
        Err(_) => {}
    }
    let draft = builder.tempfile_in(target.parent().unwrap_or(&target)).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other("its folder does not exist"),
        kind => kind.into(),
    })?;
    Ok((draft, target))
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("{}: cannot be written: {error}", path.display()))
}

impl Array {
    /// Finds out, without touching `path`, whether an array with this many `axes` could be written.
    #[doc(hidden)]
    pub fn ensure_writable(path: impl AsRef<Path>, axes: usize) -> Result {
        output_format(path.as_ref(), axes).and_then(|_| ensure_writable(path))
    }

    /// Writes the array in the format of the extension: `.npy`, or for up to two axes `.mtx`,
    /// `.mtx.gz`, `.csv`, `.tsv` or `.txt`.
    pub fn write(self, path: impl AsRef<Path>) -> Result {
        let (format, gzipped) = output_format(path.as_ref(), self.shape.len())?;
        let (rows, cols) = self.sides().unwrap_or_default();
        let encode = |file: &mut dyn Write| match format {
            Format::MatrixMarket => matrix_market::write(rows, cols, &self.transposed().into_values().into_f64(), file),
            Format::Table(separator) => {
                let end = |k: usize| if (k + 1).is_multiple_of(cols) { '\n' } else { separator };
                let values = self.into_values().into_f64();
                values.iter().enumerate().try_for_each(|(k, value)| write!(file, "{value:?}{}", end(k)))
            }
            Format::Npy | Format::Npz => npy::write(&self, file),
        };
        write_atomically(path, |file| {
            if !gzipped {
                return encode(file);
            }
            let mut packed = BufWriter::new(GzEncoder::new(file, flate2::Compression::default()));
            encode(&mut packed)?;
            packed.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
        })
    }
}

fn output_format(path: &Path, axes: usize) -> Result<(Format, bool)> {
    match Format::of(path) {
        Ok((Format::Npz, _)) | Err(_) => {
            fail!(InvalidInput, "{}: results are written as .npy, .mtx, .mtx.gz, .csv, .tsv or .txt", path.display())
        }
        Ok((format, _)) if format != Format::Npy && axes > 2 => {
            fail!(InvalidInput, "{}: only .npy can hold an array with {axes} axes", path.display())
        }
        known => known,
    }
}
