//! What one cell holds.

use crate::Result;
use crate::error::fail;
use crate::io::number::{self, quoted};

/// How spreadsheets, R and Julia leave a value out.
const GAPS: [&str; 6] = ["", "NA", "N/A", "#N/A", "null", "missing"];
pub(super) const SPREADSHEET_ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

/// A cell's bytes in the file, with its quotes.
#[derive(Clone, Copy, Default)]
pub(super) struct Cell<'a>(pub &'a [u8]);

impl<'a> Cell<'a> {
    pub fn is_quoted(self) -> bool {
        matches!(self.0, [b'"', .., b'"'])
    }

    pub fn bytes(self) -> &'a [u8] {
        if self.is_quoted() { self.0[1..self.0.len() - 1].trim_ascii() } else { self.0 }
    }

    /// CSV doubles a quote inside quotes, and R's `write.table` puts a backslash before it.
    pub fn text(self) -> String {
        String::from_utf8_lossy(self.bytes()).trim().replace("\\\"", "\"\"").replace("\"\"", "\"")
    }

    pub fn is_one_of(self, words: &[&str]) -> bool {
        words.iter().any(|word| self.bytes().eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn is_number(self) -> bool {
        number::parse_typed(self.bytes(), self.0.contains(&b',')).is_some()
    }

    /// The value of a whole number that is written without a point.
    pub fn whole(self) -> Option<i64> {
        str::from_utf8(self.bytes()).ok()?.parse().ok()
    }

    pub fn is_gap(self) -> bool {
        self.is_one_of(&GAPS)
    }

    /// Whether this is a name or a date, and not what may have been meant as a number, such as `5 kg` or `1/2`.
    pub fn is_name(self) -> bool {
        !self.is_number() && !self.is_gap() && !self.is_one_of(&SPREADSHEET_ERRORS) && is_word_or_date(&self.text())
    }

    pub fn value(self, decimal_comma: bool, missing: Option<f64>) -> Result<f64> {
        let remedy =
            match number::parse_typed(self.bytes(), decimal_comma).or_else(|| missing.filter(|_| self.is_gap())) {
                Some(value) if number::is_allowed(value, missing) => return Ok(value),
                None if self.bytes().is_empty() => {
                    fail!(InvalidFile, "the cell is empty. Fill it, or declare gaps as missing")
                }
                None if self.is_name() => "Mend it, or name the columns to read with `Reader::select`",
                None if self.is_number() && decimal_comma => {
                    "Other cells have a decimal comma: remove thousands separators"
                }
                None if !self.is_gap() => "Remove units, thousands separators and notes",
                _ => return number::refuse(&quoted(self.bytes())),
            };
        fail!(InvalidFile, "{} is not a number. {remedy}", quoted(self.bytes()))
    }
}

/// The first of `cells`, if they are whole numbers that count up by one.
pub(super) fn counts_from<'a>(mut cells: impl Iterator<Item = Cell<'a>>) -> Option<i64> {
    let first = cells.next()?.whole()?;
    cells
        .zip(1..)
        .all(|(cell, step)| cell.whole().is_some_and(|next| next.wrapping_sub(first) == step))
        .then_some(first)
}

fn is_word_or_date(text: &str) -> bool {
    // As in `2020-01`, `12:30` and `2020Q1`; and in `1/2/2020`, `1.2.2020` and `1 Jan 2020`.
    let is_joint = |three: &[u8]| matches!(three, [b'0'..=b'9', b'-' | b':' | b'Q', _]);
    let is_month = |part: &str| part.len() < 3 || part.starts_with(char::is_alphabetic);
    let is_day = |mark| matches!(text.split(mark).collect::<Vec<_>>()[..], [_, month, year] if is_month(month) && year.starts_with(char::is_numeric));
    let is_date = text.as_bytes().windows(3).any(is_joint) || ['/', '.', ' '].into_iter().any(is_day);
    text.starts_with(char::is_alphabetic) || !text.contains(char::is_numeric) || is_date
}
