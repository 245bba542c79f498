//! Cuts a stream of text into blocks of whole lines.

use std::io::Read;

use crate::Result;
use crate::error::fail;
use crate::io::text::is_line_end;
use crate::io::unreadable;

/// Also the longest line.
const BLOCK: usize = 1 << 20;

pub(super) struct Blocks<R> {
    text: R,
    /// The start of a line that the last block cut off.
    carried: Vec<u8>,
}

impl<R: Read> Blocks<R> {
    pub fn new(text: R) -> Self {
        Self {
            text,
            carried: Vec::new(),
        }
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        let mut block = vec![0; self.carried.len() + BLOCK];
        let mut filled = self.carried.len();
        block[..filled].copy_from_slice(&std::mem::take(&mut self.carried));
        while filled < block.len() {
            match self.text.read(&mut block[filled..]).map_err(unreadable)? {
                0 => {
                    block.truncate(filled);
                    return Ok(block);
                }
                count => filled += count,
            }
        }
        // A CR in the last byte may have its LF in the next block.
        let whole = block.strip_suffix(b"\r").unwrap_or(&block);
        let Some(last) = whole.iter().rposition(|&byte| is_line_end(byte)) else {
            fail!(
                InvalidFile,
                "a line is longer than {BLOCK} bytes; this is not a Matrix Market file"
            );
        };
        self.carried = block.split_off(last + 1);
        Ok(block)
    }
}

impl<R: Read> Iterator for Blocks<R> {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.read()).filter(|block| !block.as_ref().is_ok_and(Vec::is_empty))
    }
}

/// The words of a line.
pub(super) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

pub(super) fn is_blank_or_comment(line: &[u8]) -> bool {
    matches!(line.trim_ascii_start(), [] | [b'%', ..])
}
