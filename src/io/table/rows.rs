//! Cuts text into rows of cells.

use crate::io::number;
use crate::{Error, ErrorKind, Result};

/// The text of a cell, without quotes or the spaces around it.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a>(pub &'a [u8]);

impl Cell<'_> {
    pub fn number(self, decimal_comma: bool) -> Option<f64> {
        if !decimal_comma && self.0.is_ascii() {
            return number::parse(self.0);
        }
        let text = std::str::from_utf8(self.0).ok()?.trim().replace('−', "-");
        match decimal_comma {
            true if text.contains('.') => None,
            true => number::parse(text.replace(',', ".").as_bytes()),
            false => number::parse(text.as_bytes()),
        }
    }

    /// Whether this is how spreadsheets, R or Julia leave a value out.
    pub fn is_gap(self) -> bool {
        ["", "NA", "N/A", "#N/A", "null", "missing"].iter().any(|gap| self.0.eq_ignore_ascii_case(gap.as_bytes()))
    }

    pub fn is_numeric(self) -> bool {
        self.number(false).or_else(|| self.number(true)).is_some()
    }

    /// Whether this is a name, and not a number, a mistyped number or a gap.
    pub fn is_word(self) -> bool {
        let text = String::from_utf8_lossy(self.0);
        let letters = text.chars().filter(|char| char.is_alphabetic()).count();
        let is_name = text.starts_with(char::is_alphabetic) || letters > 3 || !text.contains(char::is_numeric);
        is_name && !self.is_numeric() && !self.is_gap() && !is_spreadsheet_error(self.0)
    }
}

/// All the cells of a file, end to end.
pub(super) struct Rows {
    pub separator: u8,
    text: Vec<u8>,
    /// Where each cell starts, and where the last one ends.
    cells: Vec<usize>,
    /// Each row's line in the file, and its first cell.
    rows: Vec<(usize, usize)>,
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    /// Counted from 1, as an editor does.
    pub line: usize,
    text: &'a [u8],
    cells: &'a [usize],
}

impl<'a> Row<'a> {
    pub fn width(&self) -> usize {
        self.cells.len() - 1
    }

    /// Empty past the end.
    pub fn cell(&self, column: usize) -> Cell<'a> {
        Cell(self.cells.get(column..column + 2).map_or(&[], |ends| &self.text[ends[0]..ends[1]]))
    }

    pub fn cells(self) -> impl DoubleEndedIterator<Item = Cell<'a>> + ExactSizeIterator {
        (0..self.width()).map(move |column| self.cell(column))
    }

    /// The width without empty cells at the end.
    pub fn filled_width(&self) -> usize {
        self.cells().rposition(|cell| !cell.0.is_empty()).map_or(0, |last| last + 1)
    }
}

impl Rows {
    pub fn new(separator: u8) -> Self {
        Self { separator, text: Vec::new(), cells: vec![0], rows: Vec::new() }
    }

    pub fn push<'a>(&mut self, line: usize, cells: impl IntoIterator<Item = &'a [u8]>) {
        self.rows.push((line, self.cells.len() - 1));
        for cell in cells {
            self.text.extend_from_slice(cell);
            self.cells.push(self.text.len());
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Row<'_>> + Clone {
        (0..self.rows.len()).map(|index| {
            let ((line, first), last) =
                (self.rows[index], self.rows.get(index + 1).map_or(self.cells.len() - 1, |row| row.1));
            Row { line, text: &self.text, cells: &self.cells[first..=last] }
        })
    }
}

fn is_comment(text: &[u8]) -> bool {
    matches!(text, [b'#' | b'%', ..] | [b'/', b'/', ..]) && !is_spreadsheet_error(text)
}

fn is_spreadsheet_error(text: &[u8]) -> bool {
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
        .iter()
        .any(|error| text.starts_with(error.as_bytes()))
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The separator that most of the last lines of numbers have.
pub(super) fn separator(text: &[u8]) -> u8 {
    let has_digits = |line: &&[u8]| !is_comment(line.trim_ascii_start()) && line.iter().any(u8::is_ascii_digit);
    let mut lines: Vec<&[u8]> = text.rsplit(is_line_end).filter(has_digits).take(200).collect();
    // Titles and headers, which may hold any character, have a say only if there is nothing else.
    let is_plain = |line: &&[u8]| !line.iter().any(|byte| byte.is_ascii_alphabetic() && !b"eEdDnNaA".contains(byte));
    if lines.iter().any(is_plain) {
        lines.retain(is_plain);
    }
    let most = |test: &dyn Fn(&[u8]) -> bool| 2 * lines.iter().filter(|line| test(line)).count() >= lines.len().max(1);
    // Spaces between two digits, as in `1,5 2,5`, leave the commas to be decimal.
    let spaced = |line: &[u8]| {
        let mut gaps = line.split(|&byte| byte == b',');
        gaps.any(|cell| cell.split(|&byte| byte == b' ').filter(|word| Cell(word).is_numeric()).count() > 1)
    };
    let aligned = |line: &[u8]| line.split(|&byte| byte == b'\t').any(|cell| !cell.contains(&b',') && spaced(cell));
    match [b';', b'\t', b'|', b','].into_iter().find(|separator| most(&|line| line.contains(separator))) {
        Some(b'\t') if most(&|line| line.windows(2).any(|pair| pair == b",\t")) => b',',
        Some(b'\t') if lines.iter().any(|line| aligned(line)) => b' ',
        Some(b',') | None if lines.iter().any(|line| spaced(line)) => b' ',
        found => found.unwrap_or(b','),
    }
}

/// The rows, with blank lines as rows of no cells, and without comments.
pub(super) fn split(text: &[u8], separator: u8) -> Result<Rows> {
    let spaced = (separator == b' ')
        .then(|| text.iter().map(|&byte| if byte == b'\t' { b' ' } else { byte }).collect::<Vec<_>>());
    let text = spaced.as_deref().unwrap_or(text);
    let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text);
    let (mut rows, mut record) = (Rows::new(separator), csv::ByteRecord::new());
    let (mut line, mut position) = (1, 0);
    let breaks = |at: usize| text[at] == b'\r' || text[at] == b'\n' && (at == 0 || text[at - 1] != b'\r');
    loop {
        let more = reader.read_byte_record(&mut record);
        let more = more.map_err(|error| Error::new(ErrorKind::InvalidFile, error.to_string()))?;
        // The reader passes over blank lines, which can stand for gaps.
        let start = position + text[position..].iter().take_while(|byte| is_line_end(byte)).count();
        for _ in (position..start).filter(|&at| breaks(at)) {
            rows.push(line, []);
            line += 1;
        }
        if !more {
            return Ok(rows);
        }
        let cells = record.iter().map(<[u8]>::trim_ascii).filter(|cell| separator != b' ' || !cell.is_empty());
        if !cells.clone().next().is_some_and(is_comment) {
            rows.push(line, cells.take_while(|cell| !is_comment(cell)).map(without_quotes));
        }
        position = (reader.position().byte() as usize).max(start);
        line += (start..position).filter(|&at| breaks(at)).count();
    }
}

/// The reader keeps the quotes of a cell that has a space before them.
fn without_quotes(cell: &[u8]) -> &[u8] {
    if let [b'"', inner @ .., b'"'] = cell { inner.trim_ascii() } else { cell }
}
