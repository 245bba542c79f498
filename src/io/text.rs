//! Text and its lines, which may end in LF, CR or CRLF.

use std::io::Read;

use super::{limits, unreadable};
use crate::Result;
use crate::error::ensure;

/// Text is read in steps of this many bytes, so that too much of it is refused early.
const STEP: u64 = 1 << 26;

/// All the text of a table, if there is memory for its cells too.
pub(super) fn read_whole(mut file: impl Read) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let mut needed = 0;
    while let added @ 1.. = file
        .by_ref()
        .take(STEP)
        .read_to_end(&mut text)
        .map_err(unreadable)?
    {
        let new = &text[text.len() - added..];
        ensure!(
            !new.contains(&0),
            InvalidFile,
            "it is not text. Save it as UTF-8, or give it its true extension"
        );
        let cells = new
            .windows(2)
            .filter(|pair| pair[0] != b' ' && b",;|\t ".contains(&pair[1]))
            .count();
        let lines = new.iter().filter(|&&byte| is_line_end(byte)).count();
        needed += added + 24 * cells + 80 * lines;
        limits::ensure_fits("the table", needed as f64)?;
    }
    Ok(text)
}

#[inline]
pub(super) fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

/// The first line of `text` without its LF, CR or CRLF, and the rest.
#[inline]
pub(super) fn split_line(text: &[u8]) -> (&[u8], &[u8]) {
    let (line, rest) = text.split_at(
        text.iter()
            .position(|&byte| is_line_end(byte))
            .unwrap_or(text.len()),
    );
    match rest {
        [b'\r', b'\n', rest @ ..] | [_, rest @ ..] => (line, rest),
        [] => (line, rest),
    }
}
