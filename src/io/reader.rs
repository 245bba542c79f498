//! Opens a file, and gives its contents the shape that the caller asks for.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::array::with_values;
use super::contents::Contents;
use super::expect::{Asked, Expect};
use super::format::Format;
use super::{Array, Layout, Values, matrix_market, npy, npz, number, table, text, unreadable};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, fail};
use crate::operator::{Dense, LinearOperator};
use crate::vector::{Real, first_not_finite};

/// A dense or sparse matrix from a file. `f32` entries stay `f32`, and apply to `f64` vectors.
pub type StoredMatrix = Box<dyn LinearOperator + Send + Sync>;

/// Reads files in any of the formats.
///
/// ```
/// use weightspace::{LinearOperator, Shape, io::Reader};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("plots.csv");
/// std::fs::write(&path, "plot,rain,slope,yield\nnorth,2,1,1.5\nsouth,1,3,2.5\n").unwrap();
/// let forward = Reader::new().select(&["rain".into(), "slope".into()]).matrix(&path)?;
/// assert_eq!(forward.shape(), Shape::new(2, 2));
/// assert_eq!(Reader::new().select(&["yield".into()]).vector(&path)?, [1.5, 2.5]);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct Reader<'a> {
    asked: Asked<'a>,
    progress: Option<&'a (dyn Fn(u64) + Sync)>,
    layout: Option<&'a (dyn Fn(Layout) + Sync)>,
}

impl<'a> Reader<'a> {
    /// A reader that accepts only finite numbers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets arrays and vectors hold `marker`, which may be NaN. A table's empty cells read as it.
    pub fn missing_value(mut self, marker: f64) -> Self {
        self.asked.missing = Some(marker);
        self
    }

    /// Reads only these columns of a table, in this order, or this one array of an `.npz`.
    pub fn select(mut self, names: &'a [String]) -> Self {
        self.asked.selected = names;
        self
    }

    /// Says whether a table's first row is a header, where it holds numbers such as `0,1,2`.
    pub fn header(mut self, has_header: bool) -> Self {
        self.asked.header = Some(has_header);
        self
    }

    /// Says whether a table's first column holds labels or an index, and not data.
    pub fn index(mut self, has_index: bool) -> Self {
        self.asked.index = Some(has_index);
        self
    }

    /// Says whether `1,5` in a table is one and a half.
    pub fn decimal_comma(mut self, is_decimal: bool) -> Self {
        self.asked.decimal_comma = Some(is_decimal);
        self
    }

    /// Says how many rows a matrix should have, which can tell whether its first row is a header. It is not checked.
    pub fn expected_rows(mut self, rows: usize) -> Self {
        self.asked.rows = Some(rows);
        self
    }

    /// Calls `found` with each file's shape, names and labels, and with what was skipped.
    pub fn layout(mut self, found: &'a (dyn Fn(Layout) + Sync)) -> Self {
        self.layout = Some(found);
        self
    }

    /// Calls `progress` with the number of the file's bytes that each read has taken.
    pub fn progress(mut self, progress: &'a (dyn Fn(u64) + Sync)) -> Self {
        self.progress = Some(progress);
        self
    }

    /// A matrix, as an operator. A file with one axis is a column.
    pub fn matrix(&self, path: impl AsRef<Path>) -> Result<StoredMatrix> {
        Self {
            asked: Asked {
                missing: None,
                ..self.asked
            },
            ..*self
        }
        .read(
            path.as_ref(),
            Expect::Matrix,
            |contents| -> Result<StoredMatrix> {
                let array = match contents {
                    Contents::Sparse(entries) => return Ok(Box::new(entries.operator()?)),
                    Contents::SparseF32(entries) => {
                        return Ok(Box::new(entries.operator()?.widened()));
                    }
                    Contents::Dense(array) => array,
                };
                let (rows, cols) = array.sides()?;
                Ok(match array.values {
                    Values::F32(values) => {
                        Box::new(dense(rows, cols, array.fortran_order, values)?.widened())
                    }
                    Values::F64(values) => {
                        Box::new(dense(rows, cols, array.fortran_order, values)?)
                    }
                })
            },
        )
    }

    /// An array with any number of axes.
    pub fn array(&self, path: impl AsRef<Path>) -> Result<Array> {
        self.read(path.as_ref(), Expect::Matrix, |contents| {
            self.checked(contents)
        })
    }

    /// A vector, saved as one row or one column.
    pub fn vector(&self, path: impl AsRef<Path>) -> Result<Vec<f64>> {
        self.read(path.as_ref(), Expect::Vector(None), |contents| {
            let array = self.checked(contents)?;
            let shape = array.shape();
            ensure!(
                array.long_axes() < 2,
                Shape,
                "it has shape {shape:?}, but must be one row or one column"
            );
            Ok(self.numbers(array))
        })
    }

    /// `len` numbers, saved as a vector or as a grid whose last axis runs fastest.
    pub fn field(&self, path: impl AsRef<Path>, len: usize) -> Result<Vec<f64>> {
        self.read(path.as_ref(), Expect::Vector(Some(len)), |contents| {
            let array = self.checked(contents)?;
            let shape = array.shape();
            let found = array.len();
            ensure!(
                found == len,
                Shape,
                "it has {found} numbers, in shape {shape:?}, but {len} are needed"
            );
            Ok(self.numbers(array))
        })
    }

    /// One or more vectors of `len` numbers, saved as columns. One alone may be a row or a grid.
    pub fn columns(&self, path: impl AsRef<Path>, len: usize) -> Result<Vec<Vec<f64>>> {
        self.read(path.as_ref(), Expect::Columns(len), |contents| {
            let array = self.checked(contents)?;
            match *array.shape() {
                _ if array.len() == len => Ok(vec![self.numbers(array)]),
                [rows, cols] if rows == len && cols > 0 => {
                    Ok(self.numbers(array.transposed()).chunks(len).map(<[f64]>::to_vec).collect())
                }
                [rows, cols] if cols == len => {
                    fail!(Shape, "it is {rows} × {cols}, but must have {len} rows; save each vector as a column")
                }
                [found] | [found, 1] | [1, found] => fail!(Shape, "it has {found} numbers, but {len} are needed"),
                ref shape => fail!(Shape, "it has shape {shape:?}, but must have {len} rows"),
            }
        })
    }

    /// In `f64`, where a marker that was rounded to `f32` is the marker again.
    fn numbers(&self, array: Array) -> Vec<f64> {
        match (array.into_values(), self.asked.missing) {
            (Values::F32(values), Some(marker)) => values
                .into_iter()
                .map(|value| {
                    if value == marker as f32 {
                        marker
                    } else {
                        value.into()
                    }
                })
                .collect(),
            (values, _) => values.into_f64(),
        }
    }

    fn checked(&self, contents: Contents) -> Result<Array> {
        let array = contents.into_array()?;
        let refused = with_values!(&array.values, values => first_not_finite(values).and_then(|_| {
            let offset = values.iter().position(|&value| !number::is_allowed(value, self.asked.missing))?;
            Some((offset, values[offset].as_f64()))
        }));
        match refused {
            Some((offset, value)) => {
                number::refuse(&format!("{value}, at index {:?},", array.index_of(offset)))
            }
            None => Ok(array),
        }
    }

    fn read<R>(
        &self,
        path: &Path,
        expect: Expect,
        shaped: impl FnOnce(Contents) -> Result<R>,
    ) -> Result<R> {
        let read = || {
            let (contents, layout) = Self {
                asked: Asked {
                    expect,
                    ..self.asked
                },
                ..*self
            }
            .contents(path)?;
            if let Some(found) = self.layout {
                found(layout);
            }
            shaped(contents)
        };
        read().map_err(|error| error.at(path.display()))
    }

    fn contents(&self, path: &Path) -> Result<(Contents, Layout)> {
        let open = || {
            Ok(Counted {
                file: File::open(path).map_err(unreadable)?,
                progress: self.progress,
            })
        };
        let file = open()?;
        let (format, gzipped) = Format::of(path)?;
        let decoded = |file| {
            let bytes: Box<dyn Read + Send> = if gzipped {
                Box::new(MultiGzDecoder::new(file))
            } else {
                Box::new(file)
            };
            DecodeReaderBytesBuilder::new()
                .utf8_passthru(true)
                .strip_bom(true)
                .build(bytes)
        };
        let contents = match format {
            Format::Table(_) => {
                let (array, layout) = table::read(&text::read_whole(decoded(file))?, &self.asked)?;
                return Ok((Contents::Dense(array), layout));
            }
            Format::Npz => npz::read(file, self.asked.selected, open)?,
            _ if !self.asked.selected.is_empty() => {
                fail!(
                    InvalidInput,
                    "only tables and .npz files have names to choose from"
                )
            }
            Format::Npy => Contents::Dense(npy::read(file)?),
            Format::MatrixMarket => matrix_market::read(decoded(file), self.asked.missing)?,
        };
        let layout = Layout {
            shape: contents.shape(),
            ..Layout::default()
        };
        Ok((contents, layout))
    }
}

fn dense<S: Real>(
    rows: usize,
    cols: usize,
    fortran_order: bool,
    values: Vec<S>,
) -> Result<Dense<'static, S>> {
    if fortran_order {
        Dense::column_major(rows, cols, values)
    } else {
        Dense::row_major(rows, cols, values)
    }
}

impl Array {
    fn len(&self) -> usize {
        with_values!(&self.values, values => values.len())
    }

    fn long_axes(&self) -> usize {
        self.shape.iter().filter(|&&len| len != 1).count()
    }

    /// The rows and columns of an array with at most two axes.
    pub(super) fn sides(&self) -> Result<(usize, usize)> {
        match *self.shape() {
            [] => Ok((1, 1)),
            [rows] => Ok((rows, 1)),
            [rows, cols] => Ok((rows, cols)),
            ref shape => fail!(Shape, "it has shape {shape:?}, but a matrix has two axes"),
        }
    }
}

/// A file that reports how much is read from it.
struct Counted<'a> {
    file: File,
    progress: Option<&'a (dyn Fn(u64) + Sync)>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(32 << 20);
        let count = self.file.read(&mut buffer[..most])?;
        self.progress.inspect(|progress| progress(count as u64));
        Ok(count)
    }
}

impl io::Seek for Counted<'_> {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

debug_as!([] Reader<'_>, |this| missing_value: this.asked.missing);
