//! Files, by their extension: Matrix Market (`.mtx`, `.mtx.gz`), NumPy (`.npy`), SciPy's sparse
//! `.npz`, and text tables (`.csv`, `.tsv`, `.txt`, `.dat`). Needs the feature `io`.
//!
//! A file gives the numbers that its author meant, or an error that names the file, the place and
//! the cause. Writing is atomic, and loses no digits.
//!
//! ```
//! use weightspace::io::{Array, Reader};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("y.csv");
//! Array::from(vec![0.1, 2.0, 4.0]).write(&path)?;
//! assert_eq!(Reader::new().vector(&path)?, [0.1, 2.0, 4.0]);
//! # Ok::<(), weightspace::Error>(())
//! ```

mod archive;
mod array;
mod contents;
mod coordinates;
mod destination;
mod expect;
mod format;
mod layout;
mod limits;
mod matrix_market;
mod names;
mod npy;
mod npz;
mod number;
mod output;
mod reader;
mod scipy;
mod state;
mod table;
mod text;

pub use array::{Array, Values};
pub use layout::Layout;
pub use reader::{Reader, StoredMatrix};
pub use state::{read_state, write_state};
// For the program `weightspace`, which is a crate of its own. They may change in any release.
#[doc(hidden)]
pub use {
    destination::{Destination, ensure_writable, exit_without_drafts, write_atomically},
    format::is_table,
    limits::ensure_fits,
    names::{as_text, listed},
};

use crate::{Error, ErrorKind};

/// The error for a failed read. Decoders report damaged contents through the same type.
fn unreadable(error: std::io::Error) -> Error {
    use std::io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    match error.kind() {
        UnexpectedEof => Error::new(
            ErrorKind::InvalidFile,
            "the file is cut short; copy or save it again",
        ),
        InvalidData | InvalidInput => Error::new(
            ErrorKind::InvalidFile,
            format!("damaged, or not in the format of its extension: {error}"),
        ),
        _ => Error::new(ErrorKind::Io, format!("cannot be read: {error}")),
    }
}
