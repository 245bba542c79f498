//! Text tables, as people and spreadsheets save them.
//!
//! The text is cut into cells (`rows`), the numbers are found among titles, headers and row labels
//! (`frame`), and commas are told apart (`commas`). Where two readings fit, that is an error.

mod commas;
mod frame;
mod rows;

use std::io::Read;

use rayon::prelude::*;

use super::number::{self, quoted};
use super::{Array, limits, unreadable};
use crate::Result;
use crate::error::{ensure, fail};
use frame::Frame;
use rows::{Cell, Row};

/// What the caller knows of the table, which settles some doubts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expect {
    Vector(Option<usize>),
    Columns(usize),
    Matrix,
}

impl Expect {
    fn len(self) -> Option<usize> {
        match self {
            Self::Vector(len) => len,
            Self::Columns(len) => Some(len),
            Self::Matrix => None,
        }
    }
}

/// Text is read in steps of this many bytes, each of which must leave room for its numbers.
const STEP: u64 = 1 << 26;

pub(super) fn read(mut file: impl Read, missing: Option<f64>, expect: Expect) -> Result<Array> {
    let mut text = Vec::new();
    while file.by_ref().take(STEP).read_to_end(&mut text).map_err(unreadable)? > 0 {
        limits::ensure_fits("the table", 3.0 * text.len() as f64)?;
    }
    ensure!(!text.contains(&0), InvalidFile, "it is not text. Save it as UTF-8, or give it its true extension");
    let mut rows = rows::split(&text, rows::separator(&text))?;
    drop(text);
    commas::join_decimals(&mut rows, expect)?;
    let frame = Frame::find(&rows, expect, missing.is_some())?;
    let decimal_comma = commas::are_decimal(&frame, rows.separator)?;

    let mut values = vec![0.0; frame.rows.len() * frame.width];
    let fill = |(values, row): (&mut [f64], &Row<'_>)| {
        values.iter_mut().enumerate().try_for_each(|(k, value)| {
            let column = frame.first_column + k;
            let place = |error: crate::Error| error.at(format!("row {}, column {}", row.line, column + 1));
            cell_value(row.cell(column), decimal_comma, missing).map(|found| *value = found).map_err(place)
        })
    };
    values.par_chunks_mut(frame.width).zip(&frame.rows).map(fill).find_first(Result::is_err).unwrap_or(Ok(()))?;
    Array::new(&[frame.rows.len(), frame.width], values)
}

fn cell_value(cell: Cell<'_>, decimal_comma: bool, missing: Option<f64>) -> Result<f64> {
    match (cell.number(decimal_comma), missing) {
        (Some(value), _) if number::is_allowed(value, missing) => Ok(value),
        (Some(_), _) => number::refuse(&quoted(cell.0)),
        (None, Some(marker)) if cell.is_gap() => Ok(marker),
        (None, None) if cell.0.is_empty() => {
            fail!(InvalidFile, "the cell is empty. Fill it, or declare gaps as missing")
        }
        (None, None) if cell.is_gap() => number::refuse(&quoted(cell.0)),
        (None, _) if decimal_comma && cell.number(false).is_some() => {
            fail!(
                InvalidFile,
                "{} has a point, and other cells have a decimal comma. Remove thousands separators",
                quoted(cell.0)
            )
        }
        (None, _) => {
            fail!(InvalidFile, "{} is not a number. Remove units, thousands separators and notes", quoted(cell.0))
        }
    }
}
