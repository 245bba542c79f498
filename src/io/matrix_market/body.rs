//! The entries in one block of lines.

use super::blocks::{is_blank_or_comment, words};
use super::header::{Header, Symmetry};
use crate::error::{ensure, fail};
use crate::io::number::{self, quoted};
use crate::io::text::{is_line_end, split_line};
use crate::{Error, Result};

/// Lines count from 1 at the start of the block.
#[derive(Default)]
pub(super) struct Parsed {
    /// Of a sparse file, mirrored if it is symmetric.
    pub entries: Vec<(u32, u32, f64)>,
    /// Of a dense file.
    pub values: Vec<f64>,
    /// The entries that were listed.
    pub count: usize,
    /// The lines that were read, the last of which has the fault if there is one.
    pub lines: usize,
    pub fault: Option<Error>,
    /// The first line below the diagonal of a symmetric file, and the first above it.
    pub triangles: [Option<usize>; 2],
    /// For each line without an entry, the entries before it.
    skipped: Vec<usize>,
}

/// Row and column from 1, which a dense file leaves at 0, and the value.
type Entry = (usize, usize, f64);

impl Parsed {
    pub fn new(mut text: &[u8], header: &Header, missing: Option<f64>) -> Self {
        let mut parsed = Self::default();
        while !text.is_empty() && parsed.fault.is_none() {
            parsed.lines += 1;
            let entry = if let Some((entry, rest)) = plain_entry(text, header) {
                text = rest;
                Ok(entry)
            } else {
                let line;
                (line, text) = split_line(text);
                if is_blank_or_comment(line) {
                    parsed.skipped.push(parsed.count);
                    continue;
                }
                any_entry(line, header, missing)
            };
            parsed.fault = entry.and_then(|entry| parsed.add(entry, header)).err();
        }
        parsed.entries.shrink_to_fit();
        parsed.values.shrink_to_fit();
        parsed
    }

    /// The line of the entry that has `before` entries before it.
    pub fn line_of(&self, before: usize) -> usize {
        before + 1 + self.skipped.partition_point(|&count| count <= before)
    }

    #[inline]
    fn add(&mut self, (i, j, value): Entry, header: &Header) -> Result {
        if header.sparse {
            let shape = header.shape;
            ensure!(
                i > 0 && j > 0,
                InvalidFile,
                "an index is 0, but Matrix Market counts from 1"
            );
            ensure!(
                i <= shape.rows,
                InvalidFile,
                "row {i} is outside the declared {shape}"
            );
            ensure!(
                j <= shape.cols,
                InvalidFile,
                "column {j} is outside the declared {shape}"
            );
            let row = (i - 1) as u32;
            let column = (j - 1) as u32;
            self.entries.push((row, column, value));
            let skew = header.symmetry == Symmetry::Skew;
            if header.symmetry != Symmetry::General && i != j {
                self.triangles[usize::from(i < j)].get_or_insert(self.lines);
                self.entries
                    .push((column, row, if skew { -value } else { value }));
            }
        } else {
            self.values.push(value);
        }
        self.count += 1;
        Ok(())
    }
}

/// An entry as programs write it, and the text after its line. This is the hot loop.
#[inline]
fn plain_entry<'a>(text: &'a [u8], header: &Header) -> Option<(Entry, &'a [u8])> {
    #[inline]
    fn after_spaces(text: &[u8]) -> &[u8] {
        &text[text
            .iter()
            .take_while(|&&byte| byte == b' ' || byte == b'\t')
            .count()..]
    }
    #[inline]
    fn index(text: &[u8]) -> Option<(usize, &[u8])> {
        let mut value = 0;
        let mut digits = 0;
        while let Some(digit @ 0..10) = text
            .get(digits)
            .map(|byte| byte.wrapping_sub(b'0'))
            .filter(|_| digits < 18)
        {
            value = 10 * value + usize::from(digit);
            digits += 1;
        }
        (digits > 0 && text.get(digits)?.is_ascii_whitespace())
            .then(|| (value, after_spaces(&text[digits..])))
    }
    let mut entry = (0, 0, 1.0);
    let mut text = after_spaces(text);
    if header.sparse {
        (entry.0, text) = index(text)?;
        (entry.1, text) = index(text)?;
    }
    if !header.pattern {
        let (value, len) = fast_float2::parse_partial::<f64, _>(text).ok()?;
        entry.2 = value;
        text = after_spaces(&text[len..]);
    }
    (entry.2.is_finite() && is_line_end(*text.first()?)).then(|| (entry, split_line(text).1))
}

/// An entry in any spelling, or what is wrong with it.
#[cold]
fn any_entry(line: &[u8], header: &Header, missing: Option<f64>) -> Result<Entry> {
    let index = |word: &[u8]| match number::parse(word) {
        Some(index) if index >= 0.0 && index.fract() == 0.0 => Ok(index as usize),
        _ => fail!(
            InvalidFile,
            "{} is not an index, which is a whole number from 1",
            quoted(word)
        ),
    };
    let value = |word: &[u8]| match number::parse(word) {
        Some(value) if number::is_allowed(value, missing) => Ok(value),
        Some(_) => number::refuse(&quoted(word)),
        None if word.contains(&b',') => fail!(
            InvalidFile,
            "{} is not a number; use a decimal point",
            quoted(word)
        ),
        None => fail!(InvalidFile, "{} is not a number", quoted(word)),
    };
    let words: Vec<&[u8]> = words(line)
        .take_while(|word| !word.starts_with(b"%"))
        .take(4)
        .collect();
    match (&words[..], header.sparse, header.pattern) {
        (&[i, j, word], true, false) => Ok((index(i)?, index(j)?, value(word)?)),
        (&[i, j], true, true) => Ok((index(i)?, index(j)?, 1.0)),
        (&[word], false, _) => Ok((0, 0, value(word)?)),
        (_, true, false) => fail!(
            InvalidFile,
            "{} is not a row, a column and a value",
            quoted(line)
        ),
        (_, true, true) => fail!(
            InvalidFile,
            "{} is not a row and a column, as `pattern` declares",
            quoted(line)
        ),
        (_, false, _) => fail!(
            InvalidFile,
            "{} is not one value, as `array` declares",
            quoted(line)
        ),
    }
}
