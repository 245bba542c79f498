//! Finds the rectangle of numbers, with the header above it and the labels beside it.

use std::collections::HashSet;
use std::ops::Range;

use super::cell::{Cell, GAPS, counts_from};
use super::rows::Row;
use crate::Result;
use crate::error::{ensure, fail};
use crate::io::expect::{Asked, Expect, settle};
use crate::io::number::quoted;

/// A column of these is a feature, and must not pass for labels.
const ANSWERS: [&str; 12] = [
    "yes", "no", "y", "n", "t", "f", "on", "off", "wahr", "falsch", "vrai", "faux",
];

pub(super) struct Frame<'a> {
    pub header: Option<&'a Row<'a>>,
    pub rows: Vec<&'a Row<'a>>,
    /// The columns of labels, and the columns after them.
    pub labels: Range<usize>,
    pub numbers: Range<usize>,
}

/// How many of the first `rows` are titles or headers. The last row with a number shows what data looks like.
pub(super) fn count_headings(rows: &[&Row<'_>]) -> Result<usize> {
    let Some(Row { cells: model, .. }) = rows.iter().rfind(|row| row.count(Cell::is_number) > 0)
    else {
        fail!(InvalidFile, "it holds no rows of numbers");
    };
    let numeric: Vec<usize> = (0..model.len())
        .filter(|&column| model[column].is_number())
        .collect();
    let is_incomplete =
        |row: &&&Row<'_>| numeric.iter().any(|&column| !row.cell(column).is_number());
    let is_heading = |row: &&Row<'_>| {
        let has_stray_name = numeric
            .iter()
            .take(row.cells.len())
            .any(|&column| row.cell(column).is_name());
        match (row.count(Cell::is_number), row.cells.len() == model.len()) {
            (0, as_wide) => has_stray_name || !as_wide,
            (numbers, as_wide) => has_stray_name && !as_wide && row.count(Cell::is_name) >= numbers,
        }
    };
    let lead = rows
        .iter()
        .take_while(is_incomplete)
        .take_while(|row| !row.cell(0).is_number() || is_heading(row));
    Ok(rows[..lead.count()]
        .iter()
        .rposition(is_heading)
        .map_or(0, |last| last + 1))
}

impl<'a> Frame<'a> {
    /// `filled` are the rows of `all` that are not blank, and the data starts at `filled[start]` or the next.
    pub fn find(
        all: &'a [Row<'a>],
        filled: &[&'a Row<'a>],
        start: usize,
        asked: &Asked<'_>,
    ) -> Result<Self> {
        let (headings, rows) = filled.split_at(start);
        let widest = rows.iter().map(|row| row.filled()).max().unwrap_or(0);
        // The header is the fullest of the last headings, as a row of groups or of units may stand beside it.
        let together = headings
            .chunk_by(|above, below| above.line + 1 == below.line)
            .next_back()
            .unwrap_or(&[]);
        let named = together
            .iter()
            .rev()
            .filter(|row| row.filled() >= widest && row.count(Cell::is_number) == 0);
        let header = named
            .max_by_key(|row| row.count(|cell| cell.text().contains(char::is_alphanumeric)))
            .copied();
        // An empty last column is a margin, unless the header or the length says that it is data.
        let full = rows[0].cells.len();
        let is_vector = rows.len() == 1 && asked.expect.len() == Some(full);
        let end = if is_vector || header.is_some_and(|row| row.filled() == full) {
            widest.max(full)
        } else {
            widest
        };
        let width = |row: &Row<'_>| row.cells.len().min(end);
        if let Some(odd) = rows.iter().find(|row| width(row) != width(rows[0])) {
            let [found, wanted] = [width(odd), width(rows[0])];
            let place = format!("row {}, column {}", odd.line, found.min(wanted) + 1);
            fail!(
                InvalidFile,
                "{place}: the row has {found} cells, but row {} has {wanted}",
                rows[0].line
            );
        }
        let indent = |row: &&Row<'_>| {
            row.cells
                .iter()
                .take_while(|cell| cell.bytes().is_empty())
                .count()
        };
        let margin = rows
            .iter()
            .chain(&header)
            .map(indent)
            .min()
            .filter(|_| rows.len() > 1)
            .unwrap_or(0);
        let mut frame = Self {
            header,
            rows: rows.to_vec(),
            labels: margin..margin,
            numbers: margin..end,
        };

        // R's `write.table` gives its index no cell in the header. One name above other numbers is rather a title.
        let short = headings
            .last()
            .filter(|row| row.cells.len() + 1 == end && row.line + 1 == rows[0].line);
        let has_label = || {
            rows[0].cell(0).is_name() || frame.has_quotes_alone() || frame.could_start_with_index()
        };
        if header.is_none()
            && short
                .is_some_and(|row| has_label() || end > 2 && row.count(Cell::is_name) + 1 == end)
        {
            frame.header = short.copied();
        } else if header.is_none() && rows.len() > 1 && frame.starts_with_header(all, asked)? {
            frame.header = Some(frame.rows.remove(0));
        }
        let names = frame.names();
        while frame.numbers.len() > 1
            && frame.starts_with_labels(names.get(frame.numbers.start), asked)?
        {
            frame.labels.end += 1;
            frame.numbers.start += 1;
        }
        if frame.has_short_header() && frame.labels.is_empty() {
            frame.header = None;
        }
        let last = rows[rows.len() - 1];
        let is_total = !frame.labels.is_empty()
            && last
                .cell(margin)
                .is_one_of(&["total", "totals", "grand total"]);
        ensure!(
            !is_total,
            InvalidFile,
            "row {}: a total is not data. Remove the row, or rename it",
            last.line
        );

        // Blank rows are gaps, if that is what a vector lacks and their places are sure.
        let top = headings
            .iter()
            .chain(&frame.header)
            .map(|row| row.line)
            .max()
            .unwrap_or(0);
        let below = &all[all.partition_point(|row| row.line <= top)..];
        if let Some(body) = asked
            .expect
            .len()
            .and_then(|len| below.get(..len))
            .filter(|body| !body.is_empty())
            && !asked.fits(frame.rows.len(), frame.numbers.len())
            && body[body.len() - 1].line >= last.line
            && (body.len() == below.len() || body[0].filled() > 0)
        {
            frame.rows = body.iter().collect();
        }
        Ok(frame)
    }

    fn has_short_header(&self) -> bool {
        self.header
            .is_some_and(|header| header.cells.len() < self.numbers.end)
    }

    /// One for each column, or none.
    pub fn names(&self) -> Vec<String> {
        let corner = self.has_short_header().then(Cell::default);
        let cells = corner
            .iter()
            .chain(self.header.iter().flat_map(|header| &header.cells));
        cells
            .take(self.numbers.end)
            .map(|cell| cell.text())
            .collect()
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = Cell<'a>> + Clone {
        self.rows.iter().map(move |row| row.cell(column))
    }

    fn could_start_with_index(&self) -> bool {
        let mut seen = HashSet::new();
        self.column(self.numbers.start).all(|cell| {
            cell.whole()
                .is_some_and(|index| index >= 0 && seen.insert(index))
        })
    }

    /// Whether the first column has quotes that no comma calls for, and another has none. So R writes its index.
    fn has_quotes_alone(&self) -> bool {
        self.column(self.numbers.start)
            .all(|cell| cell.is_quoted() && !cell.0.contains(&b','))
            && !self
                .numbers
                .clone()
                .all(|column| self.column(column).all(Cell::is_quoted))
    }

    /// Whether the first row is a header, although it holds numbers.
    fn starts_with_header(&self, all: &[Row<'_>], asked: &Asked<'_>) -> Result<bool> {
        let first = self.rows[0];
        let last = self.rows[self.rows.len() - 1];
        let has_corner = first.cell(self.numbers.start).bytes().is_empty();
        let is_beside =
            |&column: &usize| first.cell(column).bytes().is_empty() || last.cell(column).is_name();
        let columns = self.numbers.clone().skip_while(is_beside);
        let width = columns.clone().count();
        let names = columns.clone().map(|column| first.cell(column));
        let count = counts_from(names.clone());
        let is_numbered =
            count == Some(0) || matches!(count, Some(1800..2200)) && self.numbers.len() > 1;
        // pandas numbers unnamed columns, writes a point in every float, and leaves a row of NaN empty.
        let is_above_floats = names.map(Cell::whole).all(|name| name >= Some(0))
            && self.rows[1..]
                .iter()
                .flat_map(|row| &row.cells)
                .all(|cell| cell.whole().is_none())
            && asked.expect != Expect::Vector(None);
        let is_stray = |&column: &usize| {
            !first.cell(column).is_number() && !first.cell(column).is_one_of(&GAPS)
        };
        let stray = columns
            .filter(is_stray)
            .find(|&column| last.cell(column).is_number());
        if asked.header.is_some()
            || !(is_numbered || is_above_floats || has_corner || stray.is_some())
        {
            return Ok(asked.header.unwrap_or(false));
        }
        if !asked.selected.is_empty()
            || has_corner && (is_numbered || last.cell(self.numbers.start).is_name())
        {
            return Ok(true);
        }
        let written = all
            .iter()
            .filter(|row| row.line > first.line && !row.cells.is_empty())
            .count();
        let fits_as_header = asked.fits(self.rows.len() - 1, width) || asked.fits(written, width);
        // `0,1,2` above floats is a header if it can be, and a matrix with it is in doubt if it cannot.
        let is_pandas = count == Some(0) && is_above_floats && (width > 1 || !fits_as_header);
        let is_open = !is_pandas || !fits_as_header && asked.expect != Expect::Matrix;
        let fits_as_data = is_open && asked.fits(self.rows.len(), width);
        let column = stray.unwrap_or(self.numbers.start);
        let place = format!(
            "row {}, column {}: {}",
            first.line,
            column + 1,
            quoted(first.cell(column).bytes())
        );
        settle(
            fits_as_header,
            fits_as_data,
            &format!("{place} could be in a header, or in the data"),
            "header",
        )
    }

    /// Whether the first column of `numbers` holds labels instead.
    fn starts_with_labels(&self, name: Option<&String>, asked: &Asked<'_>) -> Result<bool> {
        let column = self.numbers.start;
        let cells = self.column(column);
        let name = name.map_or("-".into(), |name| name.to_lowercase());
        // pandas and readr make up a name when they read an index back.
        let is_unnamed = name.is_empty() && !self.has_short_header()
            || name.starts_with("unnamed: ")
            || name == "...1";
        let is_label = |cell: Cell<'_>| cell.is_name() && !cell.is_one_of(&ANSWERS);
        match asked.index {
            Some(stated) if self.labels.is_empty() => return Ok(stated),
            _ if asked
                .selected
                .iter()
                .any(|selected| selected.to_lowercase() == name) =>
            {
                return Ok(false);
            }
            _ if is_unnamed || name.rsplit(['_', ' ']).next() == Some("id") => return Ok(true),
            _ if self.labels.is_empty()
                && matches!(&*name, "" | "-")
                && self.has_quotes_alone() =>
            {
                return Ok(true);
            }
            _ if !cells.clone().any(Cell::is_number) => return Ok(cells.clone().any(is_label)),
            _ if !self.labels.is_empty() && name != "index" => return Ok(false),
            _ if !name.is_empty() && !self.could_start_with_index() => return Ok(false),
            _ => {}
        }
        let mut others = self
            .rows
            .iter()
            .flat_map(|row| &row.cells[column + 1..self.numbers.end]);
        let is_called_index = ["", "index", "row", "#", "date"].contains(&&*name);
        let count = counts_from(cells.clone());
        if self.has_quotes_alone() || is_called_index && matches!(count, Some(0 | 1)) {
            return Ok(true);
        }
        let rises_beside_floats =
            cells.map(Cell::whole).is_sorted() && others.all(|cell| cell.whole().is_none());
        let is_bare_index = self.header.is_none()
            && self.rows.len() > 2
            && (count == Some(0) || rises_beside_floats);
        if !is_called_index && !is_bare_index || !asked.selected.is_empty() {
            return Ok(is_called_index);
        }
        let fits_without = |labels| asked.fits(self.rows.len(), self.numbers.len() - labels);
        let doubt = format!("column {} could be an index, or data", column + 1);
        settle(
            fits_without(1),
            fits_without(0),
            &doubt,
            if self.labels.is_empty() {
                "index"
            } else {
                "select"
            },
        )
    }
}
