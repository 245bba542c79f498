//! Text tables, as people, spreadsheets, pandas and R save them. docs/files.md states the rules.
//! The text is cut into `rows` of `cell`s, and the header and the labels are found around the numbers (`frame`).

mod cell;
mod frame;
mod rows;

use rayon::prelude::*;

use super::expect::{Asked, Expect, settle};
use super::number::{self, quoted};
use super::{Array, Layout, names};
use crate::{Result, error::ensure, vector::zeroed};
use cell::{Cell, counts_from};
use frame::Frame;
use rows::Row;

pub(super) fn read(text: &[u8], asked: &Asked<'_>) -> Result<(Array, Layout)> {
    parse(text, rows::separator(text), asked)
}

fn parse(text: &[u8], separator: u8, asked: &Asked<'_>) -> Result<(Array, Layout)> {
    let (all, comments) = rows::split(text, separator);
    let filled: Vec<&Row<'_>> = all.iter().filter(|row| row.filled() > 0).collect();
    let (headings, body) = filled.split_at(frame::count_headings(&filled)?);
    if separator == b',' && is_one_column(headings.last().copied(), body, asked)? {
        return parse(text, b';', asked);
    }
    let frame = Frame::find(&all, &filled, headings.len(), asked)?;
    // pandas writes the label `#5` without quotes.
    let has_names = frame.labels.contains(&0) && frame.column(0).any(Cell::is_name);
    for &(line, words) in comments
        .iter()
        .filter(|(_, words)| has_names && !words.starts_with(b" "))
    {
        let cells = rows::cut(words, separator).0;
        let is_row =
            line > frame.header.map_or(0, |row| row.line) && cells.len() == body[0].cells.len();
        ensure!(
            !is_row,
            InvalidFile,
            "row {line} could be a comment, or data. Quote its label, or start it with `# `"
        );
    }
    let mut names = frame.names();
    let mut columns: Vec<usize> = frame.numbers.clone().collect();
    if !asked.selected.is_empty() {
        // `numpy.savetxt` writes its header as a comment.
        if let Some((_, words)) = comments
            .iter()
            .find(|(line, _)| names.is_empty() && line + 1 == body[0].line)
        {
            names = rows::cut(words, separator)
                .0
                .into_iter()
                .take(frame.numbers.end)
                .map(Cell::text)
                .collect();
        }
        columns = asked
            .selected
            .iter()
            .map(|name| names::find(name, &names, "column"))
            .collect::<Result<_>>()?;
    }
    let titles = headings
        .iter()
        .filter(|row| frame.header.is_none_or(|header| header.line != row.line))
        .count();
    let layout = Layout {
        shape: vec![frame.rows.len(), columns.len()],
        column_names: columns
            .iter()
            .filter_map(|&column| names.get(column).cloned())
            .collect(),
        row_labels: frame
            .labels
            .clone()
            .map(|column| frame.column(column).map(Cell::text).collect())
            .collect(),
        header_line: frame.header.map(|row| row.line),
        titles,
        blank_rows: all.len() - titles - frame.header.iter().len() - frame.rows.len(),
        comments: comments.len(),
        unselected: frame.numbers.len().saturating_sub(columns.len()),
    };
    let decimal_comma = asked
        .decimal_comma
        .map_or_else(|| has_decimal_commas(&frame, &columns, separator), Ok)?;
    let fill = |(values, row): (&mut [f64], &&Row<'_>)| {
        values
            .iter_mut()
            .zip(&columns)
            .try_for_each(|(value, &column)| {
                let found = row
                    .cell(column)
                    .value(decimal_comma, asked.missing)
                    .map(|found| *value = found);
                found.map_err(|error| error.at(format!("row {}, column {}", row.line, column + 1)))
            })
    };
    let mut values = zeroed(frame.rows.len() * columns.len())?;
    values
        .par_chunks_mut(columns.len())
        .zip(&frame.rows)
        .map(fill)
        .find_first(Result::is_err)
        .unwrap_or(Ok(()))?;
    Ok((Array::new(&layout.shape, values)?, layout))
}

/// Whether `rows`, which were cut at their commas, are one column with decimal commas.
fn is_one_column(heading: Option<&Row<'_>>, rows: &[&Row<'_>], asked: &Asked<'_>) -> Result<bool> {
    let could_be_one = |row: &&Row<'_>| match *row.cells {
        [first, Cell(end @ [b'0'..=b'9', ..])] => {
            first.whole().is_some() && !first.is_quoted() && !end.contains(&b'.')
        }
        ref cells => cells.len() == 1 && !cells[0].0.contains(&b'.'),
    };
    let could_be =
        rows.iter().all(could_be_one) && heading.is_none_or(|heading| heading.cells.len() != 2);
    let Some(cut) = rows.iter().find(|row| could_be && row.cells.len() == 2) else {
        return Ok(false);
    };
    // No program writes a whole number as `05` or `-0`.
    let is_certain = rows
        .iter()
        .any(|row| matches!(row.cell(1).0, [b'0', _, ..]) || row.cell(0).0 == b"-0");
    let is_numbered = counts_from(rows[0].cells.iter().copied()) == Some(0);
    let has_header = |cols| is_numbered && rows[0].cells.len() == cols;
    let has_name = has_header(1) || heading.is_some_and(|heading| heading.line + 1 == rows[0].line);
    if asked.decimal_comma.is_some() || is_certain || asked.expect == Expect::Matrix && !has_name {
        return Ok(asked.decimal_comma.unwrap_or(is_certain));
    }
    let fits =
        |cols| asked.fits(rows.len(), cols) || has_header(cols) && asked.fits(rows.len() - 1, cols);
    let has_index =
        rows.len() > 1 && matches!(counts_from(rows.iter().map(|row| row.cell(0))), Some(0 | 1));
    let place = format!(
        "row {}: {}",
        cut.line,
        quoted(&[cut.cell(0).0, cut.cell(1).0].join(&b','))
    );
    let doubt = format!("{place} could be two columns, or one with a decimal comma");
    settle(fits(1), fits(2) || has_index, &doubt, "decimal_comma")
}

/// Whether the commas inside the cells of `columns` are decimal.
fn has_decimal_commas(frame: &Frame<'_>, columns: &[usize], separator: u8) -> Result<bool> {
    let cells = frame
        .rows
        .iter()
        .flat_map(|row| columns.iter().map(|&column| (row.line, row.cell(column))));
    let mut with_comma = cells
        .filter(|(_, cell)| cell.0.contains(&b',') && cell.is_number())
        .peekable();
    let Some(&(line, first)) = with_comma.peek() else {
        return Ok(false);
    };
    let could_group = separator != b';'
        && with_comma.all(|(_, cell)| number::could_group_thousands(cell.bytes()));
    let doubt = format!(
        "row {line}: the comma in {} could be decimal, or group thousands",
        quoted(first.bytes())
    );
    settle(true, could_group, &doubt, "decimal_comma")
}
