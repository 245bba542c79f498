//! What one cell holds.

use crate::Result;
use crate::error::fail;
use crate::io::number::{self, quoted};

/// How spreadsheets, R and Julia leave a value out.
pub(super) const GAPS: [&str; 6] = ["", "NA", "N/A", "#N/A", "null", "missing"];
/// What spreadsheets show for a formula that failed.
pub(super) const ERRORS: [&str; 7] = [
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!",
];

/// A cell's bytes in the file, with its quotes.
#[derive(Clone, Copy, Default)]
pub(super) struct Cell<'a>(pub &'a [u8]);

impl<'a> Cell<'a> {
    pub fn is_quoted(self) -> bool {
        matches!(self.0, [b'"', .., b'"'])
    }

    pub fn bytes(self) -> &'a [u8] {
        if self.is_quoted() {
            self.0[1..self.0.len() - 1].trim_ascii()
        } else {
            self.0
        }
    }

    /// CSV doubles a quote inside quotes, and R's `write.table` puts a backslash before it.
    pub fn text(self) -> String {
        String::from_utf8_lossy(self.bytes())
            .trim()
            .replace("\\\"", "\"\"")
            .replace("\"\"", "\"")
    }

    pub fn is_one_of(self, words: &[&str]) -> bool {
        words
            .iter()
            .any(|word| self.bytes().eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn is_number(self) -> bool {
        number::parse_typed(self.bytes(), self.0.contains(&b',')).is_some()
    }

    /// The value of a whole number that is written without a point.
    pub fn whole(self) -> Option<i64> {
        str::from_utf8(self.bytes()).ok()?.parse().ok()
    }

    /// Whether this is a name or a date, and not what may have been meant as a number, such as `5 kg` or `1/2`.
    pub fn is_name(self) -> bool {
        let text = self.text();
        let is_word = text.starts_with(char::is_alphabetic) || !text.contains(char::is_numeric);
        (is_word || is_date(&text))
            && !self.is_number()
            && !self.is_one_of(&GAPS)
            && !self.is_one_of(&ERRORS)
    }

    pub fn value(self, decimal_comma: bool, missing: Option<f64>) -> Result<f64> {
        let text = self.bytes();
        let gap = || missing.filter(|_| self.is_one_of(&GAPS));
        let remedy = match number::parse_typed(text, decimal_comma).or_else(gap) {
            Some(value) if number::is_allowed(value, missing) => return Ok(value),
            None if text.is_empty() => fail!(
                InvalidFile,
                "the cell is empty. Fill it, or declare gaps as missing"
            ),
            None if self.is_name() => "Mend it, or name the columns to read with `Reader::select`",
            None if self.is_number() && decimal_comma => {
                "Other cells have a decimal comma; group no digits"
            }
            None if !self.is_one_of(&GAPS) => {
                "Remove units and digit groups, or choose columns with `Reader::select`"
            }
            _ => return number::refuse(&quoted(text)),
        };
        fail!(InvalidFile, "{} is not a number. {remedy}", quoted(text))
    }
}

/// The first of `cells`, if they are whole numbers that count up by one.
pub(super) fn counts_from<'a>(mut cells: impl Iterator<Item = Cell<'a>>) -> Option<i64> {
    let first = cells.next()?.whole()?;
    cells
        .zip(1..)
        .all(|(cell, step)| cell.whole() == Some(first.saturating_add(step)))
        .then_some(first)
}

/// Whether `text` is like `2020-01`, `12:30` or `2020Q1`, or has three parts like `1/2/2020` or `1 Jan 2020`.
fn is_date(text: &str) -> bool {
    let has_joint = text
        .as_bytes()
        .windows(3)
        .any(|three| matches!(three, [b'0'..=b'9', b'-' | b':' | b'Q', _]));
    let is_month = |part: &str| part.len() < 3 || part.starts_with(char::is_alphabetic);
    let is_day = |parts: Vec<&str>| {
        parts.len() == 3 && is_month(parts[1]) && parts[2].starts_with(char::is_numeric)
    };
    has_joint
        || ['/', '.', ' ']
            .iter()
            .any(|&mark| is_day(text.split(mark).collect()))
}
