//! The sparse arrays that `scipy.sparse.save_npz` writes.
//!
//! One thread reads the values while another reads their positions. A sorted CSR or CSC matrix is then used as it
//! stands, and anything else is listed entry by entry.

use std::io::{Read, Seek};
use std::ops::Range;

use rayon::prelude::*;
use sprs::CsMatI;

use super::contents::{Contents, SparseEntries};
use super::npz::Archive;
use super::{Values, limits, npy, number, unreadable};
use crate::Result;
use crate::error::{ensure, fail};
use crate::operator::{Piece, Shape, Triplets};
use crate::vector::{Real, first_not_finite, zeroed};

/// Entries that one thread lists at a time.
const PIECE: usize = 1 << 20;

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
pub(super) fn read<R: Read + Seek + Send>(mut archive: Archive<R>, mut twin: Archive<R>) -> Result<Contents> {
    let (shape, one_axis) = match archive.numbers("shape")?[..] {
        [rows, cols] => (Shape::new(rows as usize, cols as usize), false),
        [len] => (Shape::new(len as usize, 1), true),
        ref sides => fail!(InvalidFile, "the sparse array has {} axes; reshape it to one or two", sides.len()),
    };
    let (data, positions) = rayon::join(|| archive.array("data"), || Positions::read(&mut twin, one_axis));
    let (data, positions) = (data?, positions?);
    let sides = data.shape().to_vec();
    match data.into_values() {
        Values::F32(values) => positions.with_values(shape, values, &sides).map(Contents::SparseF32),
        Values::F64(values) => positions.with_values(shape, values, &sides).map(Contents::Sparse),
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
    ensure!(matching, InvalidFile, "its index arrays do not match its data; save the matrix again");
    Ok(())
}

impl Positions {
    /// SciPy stores an array with `one_axis` as a row. Here it becomes a column, as a dense one does.
    fn read(archive: &mut Archive<impl Read + Seek>, one_axis: bool) -> Result<Self> {
        let indices = |archive: &mut Archive<_>, name| archive.member(name, |file| npy::indices(file));
        Ok(match &archive.member("format", format_name)?[..] {
            b"coo" if one_axis => {
                let rows = indices(archive, if archive.has("coords") { "coords" } else { "col" })?;
                Self::Coo { columns: vec![0; rows.len()], rows }
            }
            b"coo" if archive.has("coords") => {
                let mut rows = indices(archive, "coords")?;
                Self::Coo { columns: rows.split_off(rows.len() / 2), rows }
            }
            b"coo" => Self::Coo { rows: indices(archive, "row")?, columns: indices(archive, "col")? },
            b"dia" => Self::Dia { offsets: archive.numbers("offsets")? },
            format @ (b"csr" | b"csc" | b"bsr") => Self::Lines {
                by_column: format == b"csc" || one_axis,
                starts: archive.numbers("indptr")?.into_iter().map(|start| start as usize).collect(),
                indices: indices(archive, "indices")?,
            },
            format => fail!(InvalidFile, "the sparse format {} is unknown; save it as CSR", number::quoted(format)),
        })
    }

    /// `values` is the array `data`, whose shape is `sides`.
    fn with_values<S: Real>(self, shape: Shape, values: Vec<S>, sides: &[usize]) -> Result<SparseEntries<S>> {
        limits::ensure_sparse_fits(shape, values.len() as f64)?;
        match self {
            Self::Coo { rows, columns } => {
                ensure_matching(rows.len() == values.len() && columns.len() == values.len())?;
                listed(shape, &values, |stored| stored.map(|k| Some((rows[k] as usize, columns[k] as usize))))
            }
            Self::Dia { offsets } => {
                ensure_matching(sides.len() == 2 && sides[0] == offsets.len())?;
                // A diagonal is padded at the ends that lie outside the matrix.
                let position = |k: usize| {
                    let j = k % sides[1];
                    let i = j as f64 - offsets[k / sides[1]];
                    (j < shape.cols && (0.0..shape.rows as f64).contains(&i)).then_some((i as usize, j))
                };
                listed(shape, &values, |stored| stored.map(position))
            }
            Self::Lines { by_column, starts, indices } => {
                let block = if let &[_, height, width] = sides { Shape::new(height, width) } else { Shape::new(1, 1) };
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
    let lines = if by_column { shape.cols } else { shape.rows / block.rows.max(1) };
    let area = block.rows * block.cols;
    ensure_matching(starts.len() == lines + 1 && starts.is_sorted() && starts[0] == 0)?;
    ensure_matching(starts[lines] <= indices.len() && indices.len().checked_mul(area) == Some(values.len()))?;
    if area == 1 && first_not_finite(&values).is_none() {
        let checked = if by_column { CsMatI::try_new_csc } else { CsMatI::try_new };
        // sprs hands the arrays back if a line's indices are unsorted, repeated or outside the shape.
        (starts, indices, values, _) = match checked((shape.rows, shape.cols), starts, indices, values) {
            Ok(matrix) => return Ok(SparseEntries::Compressed(matrix)),
            Err(arrays) => arrays,
        };
    }
    let (starts, indices) = (&starts, &indices);
    listed(shape, &values[..starts[lines] * area], |stored| {
        let mut line = starts.partition_point(|&start| start * area <= stored.start) - 1;
        stored.map(move |k| {
            // CSR and CSC are spared the divisions.
            let (k, down, across) =
                if area == 1 { (k, 0, 0) } else { (k / area, k % area / block.cols, k % block.cols) };
            while starts[line + 1] <= k {
                line += 1;
            }
            let outer = line * block.rows + down;
            let inner = indices[k] as usize * block.cols + across;
            Some(if by_column { (inner, outer) } else { (outer, inner) })
        })
    })
}

/// `positions` gives the row and column of each of a range of `values`, or `None` for padding.
fn listed<S: Real, P: Iterator<Item = Option<(usize, usize)>>>(
    shape: Shape,
    values: &[S],
    positions: impl Fn(Range<usize>) -> P + Sync,
) -> Result<SparseEntries<S>> {
    let piece = |(number, values): (usize, &[S])| {
        let first = number * PIECE;
        let mut entries = zeroed::<(u32, u32, S)>(values.len())?;
        entries.clear();
        for (position, &value) in positions(first..first + values.len()).zip(values) {
            let Some((i, j)) = position else { continue };
            let inside = i < shape.rows && j < shape.cols;
            ensure!(inside, InvalidFile, "the entry at row {i}, column {j} is outside the declared {shape}");
            if !value.is_finite() {
                return number::refuse(&format!("{value}, at row {i} and column {j},"));
            }
            entries.push((i as u32, j as u32, value));
        }
        Ok(Piece::new(entries))
    };
    // Collected in two steps, so that the fault that is reported is the first.
    let pieces: Vec<Result<_>> = values.par_chunks(PIECE).enumerate().map(piece).collect();
    Ok(SparseEntries::Listed(Triplets { shape, pieces: pieces.into_iter().collect::<Result<_>>()? }))
}
