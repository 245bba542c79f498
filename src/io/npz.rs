//! Zip archives of `.npy` files: what `scipy.sparse.save_npz` writes, or one dense array.

use std::io::{Read, Seek};

use zip::ZipArchive;
use zip::result::ZipError;

use super::array::Contents;
use super::{Array, Values, limits, npy, number, unreadable};
use crate::error::{ensure, fail};
use crate::operator::{Piece, Shape, Triplets};
use crate::vector::Real;
use crate::{Error, ErrorKind, Result};

/// Entries in one piece of the triplets.
const PIECE: usize = 1 << 20;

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

    fn member(&mut self, name: &str) -> Result<impl Read> {
        ensure!(self.has(name), InvalidFile, "the archive lacks the array `{name}`");
        self.0.by_name(&format!("{name}.npy")).map_err(damaged)
    }

    pub fn array(&mut self, name: &str) -> Result<Array> {
        let mut member = self.member(name)?;
        let array = npy::read(&mut member).map_err(|error| error.at(format!("array `{name}`")))?;
        // The checksum is verified at the end.
        std::io::copy(&mut member, &mut std::io::sink()).map_err(unreadable)?;
        Ok(array)
    }

    pub fn numbers(&mut self, name: &str) -> Result<Vec<f64>> {
        Ok(self.array(name)?.into_values().into_f64())
    }

    fn layout(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.member("format")?.take(1024).read_to_end(&mut bytes).map_err(unreadable)?;
        let mut text = &bytes[..];
        npy::header(&mut text)?;
        // Bytes in some versions of SciPy, and UTF-32 in others.
        Ok(text.iter().copied().filter(|&byte| byte != 0).collect())
    }
}

pub(super) fn read(file: impl Read + Seek) -> Result<Contents> {
    let mut archive = Archive::open(file)?;
    if !archive.has("format") {
        let names: Vec<String> = archive.0.file_names().flatten().map(|name| name.replace(".npy", "")).collect();
        let [name] = &names[..] else {
            fail!(
                InvalidFile,
                "it holds the arrays {:?}; save one alone, or a sparse matrix",
                &names[..names.len().min(8)]
            );
        };
        return archive.array(name).map(Contents::Dense);
    }
    let data = archive.array("data")?;
    let sides = data.shape().to_vec();
    match data.into_values() {
        Values::F32(values) => triplets(&mut archive, &values, &sides).map(Contents::SparseF32),
        Values::F64(values) => triplets(&mut archive, &values, &sides).map(Contents::Sparse),
    }
}

/// `values` is the array `data`, whose shape is `sides`.
fn triplets<S: Real>(archive: &mut Archive<impl Read + Seek>, values: &[S], sides: &[usize]) -> Result<Triplets<S>> {
    let [rows, cols] = archive.numbers("shape")?[..] else { fail!(InvalidFile, "the sparse array must have two axes") };
    let shape = Shape::new(rows as usize, cols as usize);
    limits::ensure_sparse_fits(shape, values.len() as f64)?;
    let (mut pieces, mut entries) = (Vec::new(), Vec::new());
    let mut add = |i: f64, j: f64, value: S| {
        let inside = (0.0..shape.rows as f64).contains(&i) && (0.0..shape.cols as f64).contains(&j);
        ensure!(inside, InvalidFile, "the entry at row {i}, column {j} is outside the declared {shape}");
        if !value.is_finite() {
            return number::refuse(&format!("{value}, at row {i} and column {j},"));
        }
        entries.push((i as u32, j as u32, value));
        if entries.len() == PIECE {
            pieces.push(Piece::new(std::mem::replace(&mut entries, Vec::with_capacity(PIECE))));
        }
        Ok(())
    };
    let agree = |agrees: bool| {
        ensure!(agrees, InvalidFile, "its index arrays do not match its data; save the matrix again");
        Ok(())
    };
    match (&archive.layout()?[..], sides) {
        (b"coo", _) => {
            let indices = if archive.has("coords") {
                archive.numbers("coords")?
            } else {
                [archive.numbers("row")?, archive.numbers("col")?].concat()
            };
            agree(indices.len() == 2 * values.len())?;
            values.iter().enumerate().try_for_each(|(k, &value)| add(indices[k], indices[values.len() + k], value))?;
        }
        (b"dia", &[count, len]) => {
            let offsets = archive.numbers("offsets")?;
            agree(offsets.len() == count)?;
            for (k, &value) in values.iter().enumerate() {
                let (j, offset) = ((k % len) as f64, offsets[k / len]);
                if j < cols && (0.0..rows).contains(&(j - offset)) {
                    add(j - offset, j, value)?;
                }
            }
        }
        (layout @ (b"csr" | b"csc" | b"bsr"), _) => {
            let (height, width) = if let &[_, height, width] = sides { (height, width) } else { (1, 1) };
            let (starts, indices) = (archive.numbers("indptr")?, archive.numbers("indices")?);
            let lines = if layout == b"csc" { shape.cols } else { shape.rows / height.max(1) };
            agree(starts.len() == lines + 1 && starts.is_sorted() && starts[0] == 0.0)?;
            agree(
                starts[lines] <= indices.len() as f64
                    && indices.len().checked_mul(height * width) == Some(values.len()),
            )?;
            for line in 0..lines {
                for k in starts[line] as usize..starts[line + 1] as usize {
                    for (within, &value) in values[k * height * width..][..height * width].iter().enumerate() {
                        let (down, across) =
                            if height * width == 1 { (0, 0) } else { (within / width, within % width) };
                        let (i, j) = ((line * height + down) as f64, indices[k] * width as f64 + across as f64);
                        if layout == b"csc" { add(j, i, value) } else { add(i, j, value) }?;
                    }
                }
            }
        }
        (layout, _) => fail!(InvalidFile, "the sparse format {} is unknown; save it as CSR", number::quoted(layout)),
    }
    pieces.push(Piece::new(entries));
    Ok(Triplets { shape, pieces })
}
