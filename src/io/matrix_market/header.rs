//! The banner and the line of sizes.

use std::io::Read;

use super::blocks::{Blocks, is_blank_or_comment, words};
use crate::Result;
use crate::error::{ensure, fail};
use crate::io::limits;
use crate::io::number::{parse, quoted};
use crate::io::text::split_line;
use crate::operator::Shape;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
}

pub(super) struct Header {
    pub sparse: bool,
    pub pattern: bool,
    pub symmetry: Symmetry,
    pub shape: Shape,
    /// The number of entries that the file must list.
    pub entries: usize,
    /// The lines that the header takes.
    pub lines: usize,
}

impl Header {
    /// The header, and what is left of the block that it ends in.
    pub fn read(blocks: &mut Blocks<impl Read>) -> Result<(Self, Vec<u8>)> {
        let mut banner = None;
        let mut lines = 0;
        for block in blocks {
            let block = block?;
            let mut rest = &block[..];
            while !rest.is_empty() {
                let line;
                (line, rest) = split_line(rest);
                lines += 1;
                let at_line = |error: crate::Error| error.at(format!("line {lines}"));
                match banner.take() {
                    None if line.trim_ascii().is_empty() => {}
                    None => banner = Some(Self::of_banner(line).map_err(at_line)?),
                    Some(header) if is_blank_or_comment(line) => banner = Some(header),
                    Some(header) => {
                        return Ok((
                            Self {
                                lines,
                                ..header.sized(line).map_err(at_line)?
                            },
                            rest.to_vec(),
                        ));
                    }
                }
            }
        }
        ensure!(banner.is_some(), InvalidFile, "the file is empty");
        fail!(
            InvalidFile,
            "line {lines}: the file ends before its line of sizes"
        )
    }

    fn of_banner(line: &[u8]) -> Result<Self> {
        let lower = line.to_ascii_lowercase();
        let words: Vec<&[u8]> = words(&lower).collect();
        let [
            b"%%matrixmarket" | b"%matrixmarket",
            b"matrix",
            layout,
            field,
            symmetry,
        ] = words[..]
        else {
            fail!(
                InvalidFile,
                "{} is not a banner like `%%MatrixMarket matrix coordinate real general`",
                quoted(line)
            );
        };
        let sparse = match layout {
            b"coordinate" => true,
            b"array" => false,
            _ => fail!(
                InvalidFile,
                "the format {} is neither `coordinate` nor `array`",
                quoted(layout)
            ),
        };
        let pattern = match field {
            b"real" | b"double" | b"integer" | b"unsigned-integer" => false,
            b"pattern" if sparse => true,
            b"complex" => fail!(
                InvalidFile,
                "it holds complex numbers; save the real and imaginary parts as reals"
            ),
            _ => fail!(
                InvalidFile,
                "the field {} is not `real`, `integer` or a sparse `pattern`",
                quoted(field)
            ),
        };
        let symmetry = match symmetry {
            b"general" => Symmetry::General,
            b"symmetric" | b"hermitian" => Symmetry::Symmetric,
            b"skew-symmetric" => Symmetry::Skew,
            _ => fail!(
                InvalidFile,
                "the symmetry {} is not `general`, `symmetric` or `skew-symmetric`",
                quoted(symmetry)
            ),
        };
        Ok(Self {
            sparse,
            pattern,
            symmetry,
            shape: Shape::new(0, 0),
            entries: 0,
            lines: 0,
        })
    }

    fn sized(self, line: &[u8]) -> Result<Self> {
        let size = |word| {
            parse(word)
                .filter(|size| *size >= 0.0 && size.fract() == 0.0)
                .map(|size| size as usize)
        };
        let (shape, listed) = match (
            words(line).map(size).collect::<Option<Vec<_>>>().as_deref(),
            self.sparse,
        ) {
            (Some(&[rows, cols, entries]), true) => (Shape::new(rows, cols), Some(entries)),
            (Some(&[rows, cols]), false) => (Shape::new(rows, cols), None),
            (_, true) => fail!(
                InvalidFile,
                "{} is not the numbers of rows, columns and entries",
                quoted(line)
            ),
            (_, false) => fail!(
                InvalidFile,
                "{} is not the numbers of rows and columns",
                quoted(line)
            ),
        };
        let general = self.symmetry == Symmetry::General;
        ensure!(
            general || shape.rows == shape.cols,
            InvalidFile,
            "a {shape} matrix cannot be symmetric"
        );
        match listed {
            Some(entries) => {
                limits::ensure_sparse_fits(shape, entries as f64 * if general { 1.0 } else { 2.0 })?
            }
            None => {
                let bytes = 12.0 * shape.rows.max(1) as f64 * shape.cols.max(1) as f64;
                limits::ensure_fits(format_args!("a dense {shape} matrix"), bytes)?;
            }
        }
        let entries = listed.unwrap_or_else(|| match self.symmetry {
            Symmetry::General => shape.rows * shape.cols,
            Symmetry::Symmetric => shape.rows * (shape.rows + 1) / 2,
            Symmetry::Skew => shape.rows * shape.rows.saturating_sub(1) / 2,
        });
        Ok(Self {
            shape,
            entries,
            ..self
        })
    }
}
