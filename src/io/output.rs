//! Writes an array in the format of its extension, with every digit.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::write::GzEncoder;

use super::destination::{Destination, ensure_writable, write_atomically};
use super::format::Format;
use super::{Array, matrix_market, names, npy};
use crate::Result;
use crate::error::fail;

impl Array {
    /// Finds out, without touching `path`, whether an array with this many `axes` could be written.
    #[doc(hidden)]
    pub fn ensure_writable(path: impl AsRef<Path>, axes: usize) -> Result {
        output_format(path.as_ref(), axes).and_then(|_| ensure_writable(path))
    }

    /// Writes the array in the format of the extension: `.npy`, or for up to two axes `.mtx`,
    /// `.mtx.gz`, `.csv`, `.tsv`, `.txt` or `.dat`. A device or a pipe with none of these gets CSV.
    pub fn write(self, path: impl AsRef<Path>) -> Result {
        self.write_labelled(path, &[], &[])
    }

    /// The same, where a text table gets a header of `column_names`, if there are any, and each column of
    /// `row_labels` in front.
    #[doc(hidden)]
    pub fn write_labelled(
        self,
        path: impl AsRef<Path>,
        row_labels: &[Vec<String>],
        column_names: &[String],
    ) -> Result {
        let (format, gzipped) = output_format(path.as_ref(), self.shape.len())?;
        let (rows, cols) = self.sides().unwrap_or_default();
        let encode = |file: &mut dyn Write| match format {
            Format::MatrixMarket => matrix_market::write(
                rows,
                cols,
                &self.transposed().into_values().into_f64(),
                file,
            ),
            Format::Table(separator) => {
                let values = self.into_values().into_f64();
                write_table(
                    values.chunks(cols.max(1)),
                    row_labels,
                    column_names,
                    separator,
                    file,
                )
            }
            Format::Npy | Format::Npz => npy::write(&self, file),
        };
        write_atomically(path, |file| {
            if !gzipped {
                return encode(file);
            }
            let mut packed = BufWriter::new(GzEncoder::new(file, flate2::Compression::default()));
            encode(&mut packed)?;
            packed
                .into_inner()
                .map_err(io::IntoInnerError::into_error)?
                .finish()
                .map(drop)
        })
    }
}

/// The columns of labels are left unnamed, which is how pandas, R and our reader know them for an index.
fn write_table<'a>(
    rows: impl Iterator<Item = &'a [f64]>,
    row_labels: &[Vec<String>],
    column_names: &[String],
    separator: u8,
    file: &mut dyn Write,
) -> io::Result<()> {
    let mut table = csv::WriterBuilder::new()
        .delimiter(separator)
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(file);
    if !column_names.is_empty() {
        let corner = row_labels.iter().map(|_| String::new());
        table.write_record(corner.chain(column_names.iter().map(|name| names::as_text(name))))?;
    }
    for (row, values) in rows.enumerate() {
        let labels = row_labels.iter().map(|labels| names::as_text(&labels[row]));
        table.write_record(labels.chain(values.iter().map(|value| format!("{value:?}"))))?;
    }
    table.flush()
}

fn output_format(path: &Path, axes: usize) -> Result<(Format, bool)> {
    let for_stream = |error| {
        if Destination::is_stream(path) {
            Ok((Format::Table(b','), false))
        } else {
            Err(error)
        }
    };
    match Format::of(path).or_else(for_stream) {
        Ok((Format::Npz, _)) | Err(_) => {
            fail!(
                InvalidInput,
                "{}: results are written as .npy, .mtx, .mtx.gz, .csv, .tsv, .txt or .dat",
                path.display()
            )
        }
        Ok((format, _)) if format != Format::Npy && axes > 2 => {
            fail!(
                InvalidInput,
                "{}: only .npy can hold an array with {axes} axes",
                path.display()
            )
        }
        known => known,
    }
}
