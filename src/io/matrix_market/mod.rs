//! Matrix Market. The text streams in as blocks of whole lines, which threads parse side by side.

mod blocks;
mod body;
mod header;

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rayon::prelude::*;

use super::contents::{Contents, SparseEntries};
use super::{Array, Values};
use crate::Result;
use crate::error::{ensure, fail};
use crate::matrix::{Piece, Triplets};
use crate::vector::zeroed;
use blocks::Blocks;
use body::Parsed;
use header::{Header, Symmetry};

pub(super) fn read(text: impl Read + Send, missing: Option<f64>) -> Result<Contents> {
    let mut blocks = Blocks::new(text);
    let (header, first) = Header::read(&mut blocks)?;
    let failed = AtomicBool::new(false);
    let found = AtomicUsize::new(0);
    let goes_on =
        |_: &_| !failed.load(Ordering::Relaxed) && found.load(Ordering::Relaxed) <= header.entries;
    let parse = |(index, block): (usize, Result<Vec<u8>>)| {
        let parsed = block.map(|block| Parsed::new(&block, &header, missing));
        found.fetch_add(
            parsed.as_ref().map_or(0, |parsed| parsed.count),
            Ordering::Relaxed,
        );
        failed.fetch_or(
            parsed
                .as_ref()
                .map_or(true, |parsed| parsed.fault.is_some()),
            Ordering::Relaxed,
        );
        (index, parsed)
    };
    let blocks = std::iter::once(Ok(first))
        .chain(blocks)
        .take_while(goes_on)
        .enumerate();
    let mut parts: Vec<_> = blocks.par_bridge().map(parse).collect();
    parts.sort_by_key(|part| part.0);
    let parts = in_order(parts.into_iter().map(|part| part.1), &header)?;
    if header.sparse {
        let pieces = parts
            .into_par_iter()
            .map(|part| Piece::new(part.entries))
            .collect();
        return Ok(Contents::Sparse(SparseEntries::Listed(Triplets {
            shape: header.shape,
            pieces,
        })));
    }
    dense(parts.into_iter().flat_map(|part| part.values), &header).map(Contents::Dense)
}

/// Applies the rules that span blocks, and gives each fault its line in the file.
fn in_order(parts: impl Iterator<Item = Result<Parsed>>, header: &Header) -> Result<Vec<Parsed>> {
    let mut checked = Vec::new();
    let mut lines = header.lines;
    let mut count = 0;
    let mut triangles = [None; 2];
    let declared = header.entries;
    for part in parts {
        let mut part = part.map_err(|error| error.at(format!("after line {lines}")))?;
        if count + part.count > declared {
            let line = lines + part.line_of(declared - count);
            fail!(
                InvalidFile,
                "line {line}: more entries than the {declared} that line {} declares",
                header.lines
            );
        }
        if let Some(fault) = part.fault.take() {
            return Err(fault.at(format!("line {}", lines + part.lines)));
        }
        triangles =
            [0, 1].map(|side| triangles[side].or(part.triangles[side].map(|line| lines + line)));
        if let [Some(lower), Some(upper)] = triangles {
            fail!(
                InvalidFile,
                "line {}: a symmetric file stores one triangle, but line {lower} is below the diagonal and line {upper} \
                 above it. If it holds both triangles, write `general` in its first line",
                lower.max(upper)
            );
        }
        lines += part.lines;
        count += part.count;
        checked.push(part);
    }
    ensure!(
        count == declared,
        InvalidFile,
        "line {lines}: the file ends after {count} of its {declared} entries"
    );
    Ok(checked)
}

fn dense(mut stored: impl Iterator<Item = f64>, header: &Header) -> Result<Array> {
    let rows = header.shape.rows;
    let cols = header.shape.cols;
    let mut values = zeroed::<f64>(rows * cols)?;
    if header.symmetry == Symmetry::General {
        values
            .iter_mut()
            .zip(stored)
            .for_each(|(value, stored)| *value = stored);
    } else {
        let skew = header.symmetry == Symmetry::Skew;
        for j in 0..cols {
            for (i, value) in (j + usize::from(skew)..rows).zip(&mut stored) {
                values[j * rows + i] = value;
                values[i * rows + j] = if skew { -value } else { value };
            }
        }
    }
    Ok(Array {
        shape: vec![rows, cols],
        fortran_order: true,
        values: Values::F64(values),
    })
}

/// Writes `values`, column after column.
pub(super) fn write(
    rows: usize,
    cols: usize,
    values: &[f64],
    file: &mut dyn Write,
) -> io::Result<()> {
    writeln!(
        file,
        "%%MatrixMarket matrix array real general\n{rows} {cols}"
    )?;
    values
        .iter()
        .try_for_each(|value| writeln!(file, "{value:?}"))
}
