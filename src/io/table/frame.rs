//! Finds the rectangle of numbers among titles, headers, row labels and empty margins.

use super::Expect;
use super::rows::{Cell, Row, Rows};
use crate::Result;
use crate::error::{ensure, fail};

pub(super) struct Frame<'a> {
    pub rows: Vec<Row<'a>>,
    pub first_column: usize,
    pub width: usize,
}

/// The row that names the columns, and the rows after it, blank ones included.
pub(super) fn header_and_body(rows: &Rows) -> (Option<Row<'_>>, Vec<Row<'_>>) {
    let filled = || rows.iter().filter(|row| row.filled_width() > 0);
    let is_labelled = |row: &Row<'_>| row.cell(0).is_word() && row.cells().any(Cell::is_numeric);
    let labelled =
        filled().next_back().filter(is_labelled).is_some() && filled().rev().take(3).filter(is_labelled).count() > 1;
    let width = filled().next_back().map_or(0, |row| row.filled_width());
    let is_title = |row: &Row<'_>| {
        let cells = || row.cells().skip(labelled.into());
        let (words, numbers) =
            (cells().filter(|cell| cell.is_word()).count(), cells().filter(|cell| cell.is_numeric()).count());
        // A row of numbers with one slip must not pass for a title.
        let slipped =
            row.filled_width() == width && numbers + usize::from(row.cell(labelled.into()).is_numeric()) > words;
        words > 0 && !slipped || labelled && (numbers == 0 || row.cell(0).0.is_empty())
    };
    let header = filled().take_while(is_title).last();
    (header, rows.iter().filter(|row| header.is_none_or(|header| row.line > header.line)).collect())
}

/// Whether the cells count up in whole numbers from 0 or 1.
pub(super) fn counts_up<'a>(cells: impl Iterator<Item = Cell<'a>> + Clone) -> bool {
    (0..2)
        .any(|first| cells.clone().zip(first..).all(|(cell, count): (_, usize)| cell.0 == count.to_string().as_bytes()))
}

impl<'a> Frame<'a> {
    pub fn find(all: &'a Rows, expect: Expect, gaps_allowed: bool) -> Result<Self> {
        let (mut header, mut body) = header_and_body(all);
        let filled = |body: &[Row<'a>]| body.iter().filter(|row| row.filled_width() > 0).copied().collect::<Vec<_>>();
        let mut rows = filled(&body);
        ensure!(!rows.is_empty(), InvalidFile, "it holds no rows of numbers");
        if has_numbered_columns(&rows, expect) {
            header = Some(rows.remove(0));
            body.retain(|row| row.line >= rows[0].line || row.line > header.map_or(0, |header| header.line));
        }

        let widest = rows.iter().map(Row::filled_width).max().unwrap_or(0);
        let named = header.map_or(0, |header| header.filled_width());
        let end = match rows[0].width() {
            // An empty last column is a margin, unless the header or the length says that it is data.
            full if full > widest && (named == full || rows.len() == 1 && expect.len() == Some(full)) => full,
            _ => widest,
        };
        if let Some(short) = rows.iter().find(|row| row.width() < end) {
            let long = rows.iter().find(|row| row.width() >= end).unwrap_or(short);
            let (odd, usual) = if short.line > long.line { (short, long) } else { (long, short) };
            let (line, found, column) = (odd.line, odd.width().min(end), short.width() + 1);
            let (other, wanted) = (usual.line, usual.width().min(end));
            fail!(InvalidFile, "row {line}, column {column}: the row has {found} cells, but row {other} has {wanted}");
        }

        let is_margin = |&column: &usize| rows.iter().chain(&header).all(|row| row.cell(column).0.is_empty());
        let margin = if rows.len() > 1 || header.is_some() { (0..end).take_while(is_margin).count() } else { 0 };
        let first_column = margin + usize::from(end - margin > 1 && holds_labels(&rows, header, margin, end));
        if let Some(len) = expect.len().filter(|&len| rows.len() < len && rows.len() * (end - first_column) != len) {
            // Blank rows are gaps, if that is what the length lacks.
            if body.len() >= len && filled(&body[..len]).len() == rows.len() {
                let (blank, spare) = (body.iter().find(|row| row.filled_width() == 0), body.len() - len);
                let line = blank.map_or(0, |row| row.line);
                ensure!(
                    gaps_allowed,
                    InvalidFile,
                    "row {line}, column 1: the row is empty. Fill it, or declare gaps as missing"
                );
                ensure!(
                    spare == 0 || body[0].filled_width() > 0,
                    InvalidFile,
                    "row {line}: blank rows stand before and after the numbers, so the gaps have no sure place. Write the marker in them"
                );
                rows = body[..len].to_vec();
            }
        }
        Ok(Self { rows, first_column, width: end - first_column })
    }
}

/// Whether the first row is the `0,1,2` that pandas writes above unnamed columns.
fn has_numbered_columns(rows: &[Row<'_>], expect: Expect) -> bool {
    let [first, rest @ ..] = rows else { return false };
    let indexed = first.cell(0).0.is_empty();
    let skipped = usize::from(indexed);
    if rest.is_empty()
        || first.cell(skipped).0 != b"0"
        || !counts_up((skipped..first.width()).map(|column| first.cell(column)))
    {
        return false;
    }
    let has_point = |cell: Cell<'_>| cell.0.contains(&b'.') || cell.0.contains(&b'e') || cell.0.is_empty();
    match expect.len() {
        _ if indexed => counts_up(rest.iter().map(|row| row.cell(0))),
        Some(len) => rest.len() == len || rest.len() == 1 && first.width() == len,
        None => first.width() > 1 && rest.iter().all(|row| row.cells().all(has_point)),
    }
}

/// Whether `column` names or numbers the rows.
fn holds_labels(rows: &[Row<'_>], header: Option<Row<'_>>, column: usize, end: usize) -> bool {
    let cells = rows.iter().map(|row| row.cell(column));
    let called_index = header.is_some_and(|header| {
        let names = ["", "index", "id", "row", "unnamed: 0"];
        // R leaves the name of its row labels out.
        header.width() + 1 == end
            || names.iter().any(|name| header.cell(column).0.eq_ignore_ascii_case(name.as_bytes()))
    });
    rows.len() > 1 && cells.clone().all(Cell::is_word) || called_index && counts_up(cells)
}
