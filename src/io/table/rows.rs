//! Cuts text into rows of cells. A CSV parser would hide what the rules need: quotes, comments and blank lines.

use super::cell::{Cell, ERRORS};
use crate::io::text::{is_line_end, split_line};

pub(super) struct Row<'a> {
    /// Counted from 1, as an editor does.
    pub line: usize,
    pub cells: Box<[Cell<'a>]>,
}

impl<'a> Row<'a> {
    /// Empty past the end.
    pub fn cell(&self, column: usize) -> Cell<'a> {
        self.cells.get(column).copied().unwrap_or_default()
    }

    /// The width without empty cells at the end.
    pub fn filled(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.bytes().is_empty())
            .map_or(0, |last| last + 1)
    }

    pub fn count(&self, test: fn(Cell<'a>) -> bool) -> usize {
        self.cells.iter().filter(|&&cell| test(cell)).count()
    }
}

/// `#,` is not one, but the head of a column that numbers the rows.
fn is_comment(text: &[u8]) -> bool {
    matches!(text, [b'#' | b'%', ..] | [b'/', b'/', ..])
        && !matches!(text, [b'#', b',' | b';', ..])
        && !ERRORS
            .iter()
            .any(|error| text.starts_with(error.as_bytes()))
}

/// The cells of the first row of `text`, and what follows them. A comment can start a line, or follow a number.
pub(super) fn cut(mut text: &[u8], separator: u8) -> (Vec<Cell<'_>>, &[u8]) {
    let is_space = |byte: u8| byte == b' ' || byte == b'\t' && separator != b'\t';
    let separates = |byte: u8| byte == separator || separator == b' ' && is_space(byte);
    let mut cells: Vec<Cell<'_>> = Vec::new();
    loop {
        text = &text[text.iter().take_while(|&&byte| is_space(byte)).count()..];
        let is_over = text.first().is_none_or(|&byte| is_line_end(byte))
            && (cells.is_empty() || separator == b' ');
        if is_over || is_comment(text) && cells.last().is_none_or(|cell| cell.is_number()) {
            return (cells, text);
        }
        let mut in_quotes = false;
        let ends_cell = |&byte: &u8| {
            in_quotes ^= byte == b'"' && text[0] == b'"';
            !in_quotes && (separates(byte) || is_line_end(byte))
        };
        let len = text.iter().position(ends_cell).unwrap_or(text.len());
        cells.push(Cell(text[..len].trim_ascii_end()));
        match text.get(len) {
            Some(&byte) if separates(byte) => text = &text[len + 1..],
            _ => return (cells, &text[len..]),
        }
    }
}

/// The rows, with a blank line as a row of no cells, and the comments with their lines.
pub(super) fn split(mut text: &[u8], separator: u8) -> (Vec<Row<'_>>, Vec<(usize, &[u8])>) {
    let mut rows = Vec::new();
    let mut comments = Vec::new();
    let mut line = 1;
    while !text.is_empty() {
        let (cells, rest) = cut(text, separator);
        let (comment, next) = split_line(rest);
        match comment {
            [_, words @ ..] if cells.is_empty() => comments.push((line, words)),
            _ => rows.push(Row {
                line,
                cells: cells.into(),
            }),
        }
        line += 1 + text[..text.len() - rest.len()]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        text = next;
    }
    (rows, comments)
}

/// The first separator that cuts the last lines and leaves no cell half cut. Titles may hold any character.
pub(super) fn separator(text: &[u8]) -> u8 {
    let lines = text
        .rsplit(|&byte| is_line_end(byte))
        .filter(|line| !cut(line, b' ').0.is_empty())
        .take(50);
    let are_numbers =
        |cells: &Vec<Cell<'_>>| cells.len() > 1 && cells.iter().all(|cell| cell.is_number());
    // Such as `"a" 1` from `"a" 1,5`, `1,` from `1, 2`, and `5 2` from `1,5 2,5`.
    let is_half_cut = |cell: &Cell<'_>| match cell.0 {
        [b'"', rest @ ..] => !cell.is_quoted() && rest.contains(&b'"'),
        [.., b'0'..=b'9', b','] => true,
        text => !text.contains(&b',') && are_numbers(&cut(text, b' ').0),
    };
    let parts: Vec<_> = lines
        .clone()
        .next()
        .unwrap_or_default()
        .split(|&byte| byte == b'"')
        .collect();
    let is_only_quoted =
        |byte| parts.len() % 2 == 1 && !parts.iter().step_by(2).any(|part| part.contains(&byte));
    let fits = |&separator: &u8| {
        let rows: Vec<_> = lines.clone().map(|line| cut(line, separator).0).collect();
        let cuts_last =
            rows.first().is_some_and(|last| last.len() > 1) && !is_only_quoted(separator);
        (cuts_last || rows.iter().any(are_numbers))
            && (separator == b';' || !rows.iter().flatten().any(is_half_cut))
    };
    [b';', b'\t', b'|', b',', b' ']
        .into_iter()
        .find(fits)
        .unwrap_or(b',')
}
