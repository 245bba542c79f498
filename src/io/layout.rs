//! What a reader found in a file beside the numbers.

/// How a file was read. [`Reader::layout`](super::Reader::layout) gives it. All but the shape is about text tables.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Layout {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The name of each column that was read. Empty if there is no header.
    pub column_names: Vec<String>,
    /// Each column of labels, with one for each row. An index counts as labels.
    pub row_labels: Vec<Vec<String>>,
    /// The header's line, counted from 1.
    pub header_line: Option<usize>,
    /// How many other rows above the numbers were skipped, such as titles and units.
    pub titles: usize,
    /// How many lines were comments.
    pub comments: usize,
    /// How many rows were blank, and not gaps.
    pub blank_rows: usize,
    /// How many columns were left out by [`Reader::select`](super::Reader::select).
    pub unselected: usize,
}
