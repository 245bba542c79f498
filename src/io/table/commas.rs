//! A comma can separate cells, mark decimals or group thousands. This decides which, or says that
//! it cannot be known.

use super::Expect;
use super::frame::{Frame, counts_up, header_and_body};
use super::rows::{Row, Rows};
use crate::Result;
use crate::error::ensure;
use crate::io::number::quoted;

fn is_whole(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
}

/// Turns one column with decimal commas, which was cut into two, back into one.
pub(super) fn join_decimals(rows: &mut Rows, expect: Expect) -> Result {
    let (header, mut body) = header_and_body(rows);
    body.retain(|row| row.width() > 0);
    let fraction =
        |row: &Row<'_>| row.cell(1).0.first().is_some_and(u8::is_ascii_digit) && !row.cell(1).0.contains(&b'.');
    let could_be_one = |row: &Row<'_>| {
        row.width() == 1 && !row.cell(0).0.contains(&b'.')
            || row.width() == 2 && is_whole(row.cell(0).0) && fraction(row)
    };
    let Some(split) = body.iter().find(|row| row.width() == 2) else { return Ok(()) };
    if rows.separator != b',' || !body.iter().all(could_be_one) || header.is_some_and(|header| header.width() == 2) {
        return Ok(());
    }
    // No program writes a whole number as `05` or `-0`.
    let only_decimal = |row: &Row<'_>| matches!(row.cell(1).0, [b'0', _, ..]) || row.cell(0).0 == b"-0";
    let certain = body.iter().any(only_decimal);
    let decimal = match expect {
        _ if certain => true,
        Expect::Matrix => false,
        _ if body.len() == 1 => expect.len() == Some(1) && expect != Expect::Columns(1),
        _ => {
            let ragged = body.iter().any(|row| row.width() == 1);
            let one_column = matches!(expect, Expect::Vector(_)) && expect.len() != Some(2 * body.len());
            ensure!(
                one_column && (ragged || !counts_up(body.iter().map(|row| row.cell(0)))),
                InvalidFile,
                "row {}: {} could be two columns, or one with a decimal comma. Write the numbers with decimal points, \
                 or name the two columns in a header",
                split.line,
                quoted(&[split.cell(0).0, split.cell(1).0].join(&b','))
            );
            true
        }
    };
    if decimal {
        let mut joined = Rows::new(b',');
        for row in rows.iter() {
            joined.push(row.line, [&row.cells().map(|cell| cell.0).collect::<Vec<_>>().join(&b',')[..]]);
        }
        *rows = joined;
    }
    Ok(())
}

/// Whether the commas inside cells are decimal.
pub(super) fn are_decimal(frame: &Frame<'_>, separator: u8) -> Result<bool> {
    let cells = || frame.rows.iter().flat_map(|row| row.cells().skip(frame.first_column).map(|cell| (row.line, cell)));
    let mut with_comma = cells().filter(|(_, cell)| cell.0.contains(&b',') && cell.is_numeric()).peekable();
    let Some(&(line, first)) = with_comma.peek() else { return Ok(false) };
    let groups_thousands = |text: &[u8]| {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        matches!(digits, [b'1'..=b'9', .., b',', _, _, _]) && digits.len() <= 7
    };
    ensure!(
        separator == b';' || !with_comma.all(|(_, cell)| groups_thousands(cell.0)),
        InvalidFile,
        "row {line}: the comma in {} could be decimal, or group thousands. Use decimal points and no grouping",
        quoted(first.0)
    );
    Ok(true)
}
