//! The sparse arrays that `scipy.sparse.save_npz` writes.
//!
//! One thread reads the values while another reads their positions. A COO matrix, or a sorted CSR or CSC one, is then
//! used as it stands. Anything else is given a row and a column for each value.

use std::io::{Read, Seek};

use sprs::CsMatI;

use super::archive::Archive;
use super::contents::{Contents, SparseEntries};
use super::coordinates::Coordinates;
use super::{Values, limits, npy, number, unreadable};
use crate::Result;
use crate::error::{ensure, fail};
use crate::operator::Shape;
use crate::vector::{Real, first_not_finite, zeroed};

/// Where the values stand in the matrix.
enum Positions {
    Coo {
        rows: Vec<u32>,
        columns: Vec<u32>,
    },
    Dia {
        offsets: Vec<f64>,
    },
    /// CSR, CSC or BSR. A line is a row, a column or a row of blocks.
    Lines {
        by_column: bool,
        starts: Vec<usize>,
        indices: Vec<u32>,
    },
}

/// Takes the same archive twice, once for each thread.
pub(super) fn read<R: Read + Seek + Send>(
    mut archive: Archive<R>,
    mut twin: Archive<R>,
) -> Result<Contents> {
    let (shape, one_axis) = match archive.numbers("shape")?[..] {
        [rows, cols] => (Shape::new(rows as usize, cols as usize), false),
        [len] => (Shape::new(len as usize, 1), true),
        ref sides => fail!(
            InvalidFile,
            "the sparse array has {} axes; reshape it to one or two",
            sides.len()
        ),
    };
    let (data, positions) = rayon::join(
        || archive.array("data"),
        || Positions::read(&mut twin, one_axis),
    );
    let data = data?;
    let positions = positions?;
    let sides = data.shape().to_vec();
    match data.into_values() {
        Values::F32(values) => positions
            .with_values(shape, values, &sides)
            .map(Contents::SparseF32),
        Values::F64(values) => positions
            .with_values(shape, values, &sides)
            .map(Contents::Sparse),
    }
}

/// The text of the array `format`, which is bytes in some versions of SciPy and UTF-32 in others.
fn format_name(file: &mut dyn Read) -> Result<Vec<u8>> {
    npy::header(&mut *file)?;
    let mut text = Vec::new();
    file.take(64).read_to_end(&mut text).map_err(unreadable)?;
    text.retain(|&byte| byte != 0);
    Ok(text)
}

fn ensure_matching(matching: bool) -> Result {
    ensure!(
        matching,
        InvalidFile,
        "its index arrays do not match its data; save the matrix again"
    );
    Ok(())
}

impl Positions {
    /// SciPy stores an array with `one_axis` as a row. Here it becomes a column, as a dense one does.
    fn read(archive: &mut Archive<impl Read + Seek>, one_axis: bool) -> Result<Self> {
        let indices =
            |archive: &mut Archive<_>, name| archive.member(name, |file| npy::indices(file));
        Ok(match &archive.member("format", format_name)?[..] {
            b"coo" if one_axis => {
                let rows = indices(
                    archive,
                    if archive.has("coords") {
                        "coords"
                    } else {
                        "col"
                    },
                )?;
                Self::Coo {
                    columns: vec![0; rows.len()],
                    rows,
                }
            }
            b"coo" if archive.has("coords") => {
                let mut rows = indices(archive, "coords")?;
                Self::Coo {
                    columns: rows.split_off(rows.len() / 2),
                    rows,
                }
            }
            b"coo" => Self::Coo {
                rows: indices(archive, "row")?,
                columns: indices(archive, "col")?,
            },
            b"dia" => Self::Dia {
                offsets: archive.numbers("offsets")?,
            },
            format @ (b"csr" | b"csc" | b"bsr") => Self::Lines {
                by_column: format == b"csc" || one_axis,
                starts: archive
                    .numbers("indptr")?
                    .into_iter()
                    .map(|start| start as usize)
                    .collect(),
                indices: indices(archive, "indices")?,
            },
            format => fail!(
                InvalidFile,
                "the sparse format {} is unknown; save it as CSR",
                number::quoted(format)
            ),
        })
    }

    /// `values` is the array `data`, whose shape is `sides`.
    fn with_values<S: Real>(
        self,
        shape: Shape,
        values: Vec<S>,
        sides: &[usize],
    ) -> Result<SparseEntries<S>> {
        limits::ensure_sparse_fits(shape, values.len() as f64)?;
        match self {
            Self::Coo { rows, columns } => {
                ensure_matching(rows.len() == values.len() && columns.len() == values.len())?;
                Coordinates::new(shape, rows, columns, values).map(SparseEntries::Coordinates)
            }
            Self::Dia { offsets } => {
                ensure_matching(sides.len() == 2 && sides[0] == offsets.len())?;
                diagonals(shape, &offsets, &values)
            }
            Self::Lines {
                by_column,
                starts,
                indices,
            } => {
                let block = if let &[_, height, width] = sides {
                    Shape::new(height, width)
                } else {
                    Shape::new(1, 1)
                };
                compressed(shape, block, by_column, starts, indices, values)
            }
        }
    }
}

/// A matrix whose line `l` holds the blocks `starts[l]..starts[l + 1]`. CSR and CSC have blocks of 1 × 1.
fn compressed<S: Real>(
    shape: Shape,
    block: Shape,
    by_column: bool,
    mut starts: Vec<usize>,
    mut indices: Vec<u32>,
    mut values: Vec<S>,
) -> Result<SparseEntries<S>> {
    let lines = if by_column {
        shape.cols
    } else {
        shape.rows / block.rows.max(1)
    };
    let area = block.rows * block.cols;
    ensure_matching(starts.len() == lines + 1 && starts.is_sorted() && starts[0] == 0)?;
    ensure_matching(
        starts[lines] <= indices.len() && indices.len().checked_mul(area) == Some(values.len()),
    )?;
    if area == 1 && first_not_finite(&values).is_none() {
        let checked = if by_column {
            CsMatI::try_new_csc
        } else {
            CsMatI::try_new
        };
        // sprs hands the arrays back if a line's indices are unsorted, repeated or outside the shape.
        (starts, indices, values, _) =
            match checked((shape.rows, shape.cols), starts, indices, values) {
                Ok(matrix) => return Ok(SparseEntries::Compressed(matrix)),
                Err(arrays) => arrays,
            };
    }
    values.truncate(starts[lines] * area);
    indices.truncate(starts[lines].min(values.len()));
    let mut outer = zeroed::<u32>(values.len())?;
    for (line, ends) in starts.windows(2).enumerate() {
        outer[ends[0] * area..ends[1] * area].fill((line * block.rows) as u32);
    }
    if area != 1 && !values.is_empty() {
        let within = || {
            (0..block.rows as u32)
                .flat_map(|down| (0..block.cols as u32).map(move |across| (down, across)))
        };
        outer
            .iter_mut()
            .zip(within().cycle())
            .for_each(|(row, (down, _))| *row += down);
        let columns = |&index: &u32| {
            within().map(move |(_, across)| {
                index
                    .saturating_mul(block.cols as u32)
                    .saturating_add(across)
            })
        };
        indices = indices.iter().flat_map(columns).collect();
    }
    let (rows, columns) = if by_column {
        (indices, outer)
    } else {
        (outer, indices)
    };
    Coordinates::new(shape, rows, columns, values).map(SparseEntries::Coordinates)
}

/// Each diagonal is stored by its columns, and is padded where it lies outside the matrix.
fn diagonals<S: Real>(shape: Shape, offsets: &[f64], stored: &[S]) -> Result<SparseEntries<S>> {
    let len = stored.len() / offsets.len().max(1);
    let mut rows = Vec::new();
    let mut columns = Vec::new();
    let mut values = Vec::new();
    for (diagonal, &offset) in stored.chunks(len.max(1)).zip(offsets) {
        let offset = offset as i64;
        let in_range = |column: i64| column.clamp(0, len.min(shape.cols) as i64) as usize;
        let inside = in_range(offset)..in_range(offset.saturating_add(shape.rows as i64));
        rows.extend(inside.clone().map(|column| (column as i64 - offset) as u32));
        columns.extend(inside.clone().map(|column| column as u32));
        values.extend_from_slice(&diagonal[inside]);
    }
    Coordinates::new(shape, rows, columns, values).map(SparseEntries::Coordinates)
}
