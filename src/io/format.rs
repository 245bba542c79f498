//! Which format a file's name stands for.

use std::path::Path;

use crate::Result;
use crate::error::fail;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    MatrixMarket,
    Npy,
    Npz,
    /// With the separator to write. Any is read.
    Table(u8),
}

/// Whether `path` has the extension of a text table.
pub fn is_table(path: &Path) -> bool {
    matches!(Format::of(path), Ok((Format::Table(_), _)))
}

impl Format {
    /// The format, and whether the file is gzipped.
    pub fn of(path: &Path) -> Result<(Self, bool)> {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        let plain = name.strip_suffix(".gz").unwrap_or(&name);
        let gzipped = plain.len() < name.len();
        let format = match plain
            .rsplit_once('.')
            .map_or("", |(_, extension)| extension)
        {
            "mtx" | "mm" => Self::MatrixMarket,
            "npy" if !gzipped => Self::Npy,
            "npz" if !gzipped => Self::Npz,
            "csv" => Self::Table(b','),
            "tsv" => Self::Table(b'\t'),
            "txt" | "dat" => Self::Table(b' '),
            _ => fail!(
                InvalidInput,
                "unknown extension; use .mtx, .mtx.gz, .npy, .npz, .csv, .tsv, .txt or .dat"
            ),
        };
        Ok((format, gzipped))
    }
}
