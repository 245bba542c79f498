//! The shape that the caller needs, which settles a table's doubts if only one reading has it.

use crate::Result;
use crate::error::ensure;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Expect {
    #[default]
    Matrix,
    /// A row or a column; or, if its length is known, a grid too.
    Vector(Option<usize>),
    /// Any number of vectors of this length.
    Columns(usize),
}

impl Expect {
    pub fn len(self) -> Option<usize> {
        match self {
            Self::Matrix => None,
            Self::Vector(len) => len,
            Self::Columns(len) => Some(len),
        }
    }
}

/// What the caller has said of a file, through the methods of `Reader` with these names.
#[derive(Clone, Copy, Default)]
pub(super) struct Asked<'a> {
    pub missing: Option<f64>,
    pub selected: &'a [String],
    pub header: Option<bool>,
    pub index: Option<bool>,
    pub decimal_comma: Option<bool>,
    pub rows: Option<usize>,
    pub expect: Expect,
}

impl Asked<'_> {
    /// Whether a table of this shape could be what the caller needs.
    pub(super) fn fits(&self, rows: usize, cols: usize) -> bool {
        match self.expect {
            Expect::Matrix => self.rows.is_none_or(|needed| rows == needed),
            Expect::Vector(None) => rows == 1 || cols == 1,
            Expect::Vector(Some(len)) => rows * cols == len,
            Expect::Columns(len) => rows == len || rows * cols == len,
        }
    }
}

/// Whether the first of two readings holds. Unless just one of them fits, the error names both, which `doubt` does,
/// and the `setting` of `Reader` that chooses.
pub(super) fn settle(
    first_fits: bool,
    second_fits: bool,
    doubt: &str,
    setting: &str,
) -> Result<bool> {
    ensure!(
        first_fits != second_fits,
        InvalidFile,
        "{doubt}. Say which with `Reader::{setting}`"
    );
    Ok(first_fits)
}
