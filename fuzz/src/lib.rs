//! What the fuzz targets share.

use std::io::Write;

use tempfile::NamedTempFile;
use weightspace::Result;

/// A temporary file, as the readers take paths.
pub fn file_with(extension: &str, contents: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(extension).unwrap();
    file.write_all(contents).unwrap();
    file
}

/// What was read, if anything. A refusal must name the file, and be safe to print.
pub fn accepted<T>(outcome: Result<T>, file: &NamedTempFile) -> Option<T> {
    if let Err(error) = &outcome {
        let message = error.to_string();
        assert!(
            message.starts_with(file.path().to_str().unwrap()),
            "{message:?}"
        );
        assert!(!message.contains(char::is_control), "{message:?}");
    }
    outcome.ok()
}
