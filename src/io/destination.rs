//! Where written bytes go. A file gets all of them or none, and a device or a pipe is never replaced.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempPath;

use crate::{Error, ErrorKind, Result};

/// As many symbolic links in a row as Linux follows.
const MOST_LINKS: usize = 40;

/// The temporary files that are being written. Dropping one deletes it.
static DRAFTS: Mutex<Vec<TempPath>> = Mutex::new(Vec::new());

/// What a path leads to.
#[derive(Debug, PartialEq)]
pub enum Destination {
    /// A regular file, which need not exist yet, by its name without links.
    File(PathBuf),
    /// This process's standard output, wherever that goes.
    Stdout,
    /// Its standard error.
    Stderr,
    /// A device, a pipe, or another descriptor that the process was given, such as `/dev/fd/3`.
    Stream,
}

impl Destination {
    /// Follows links one at a time, as the last may dangle, and one on the way may be a descriptor.
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut path = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            let is_folder = path.is_dir() || path.to_string_lossy().ends_with('/');
            let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), is_folder)
            else {
                return Err(io::Error::other("it names a folder"));
            };
            let folder = folder.canonicalize().map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => io::Error::other("its folder does not exist"),
                _ => error,
            })?;
            if fs::canonicalize("/dev/fd").is_ok_and(|descriptors| descriptors == folder) {
                return match name.to_str() {
                    Some("1") => Ok(Self::Stdout),
                    Some("2") => Ok(Self::Stderr),
                    _ => path.metadata().map(|_| Self::Stream),
                };
            }
            match path.symlink_metadata() {
                Ok(found) if found.is_symlink() => path = folder.join(path.read_link()?),
                Ok(found) if !found.is_file() => return Ok(Self::Stream),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => return Ok(Self::File(folder.join(name))),
            }
        }
        Err(io::Error::other("its symbolic links form a loop"))
    }

    /// Whether `path` leads to something that is written to, and not replaced.
    pub fn is_stream(path: &Path) -> bool {
        Self::of(path).is_ok_and(|destination| !matches!(destination, Self::File(_)))
    }
}

/// Lets `fill` write a temporary file. Once that is complete, it replaces the file at `path`, or is copied to the
/// stream.
pub fn write_atomically(
    path: impl AsRef<Path>,
    fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result {
    let path = path.as_ref();
    let fill = |file: &File| {
        let mut buffered = BufWriter::new(file);
        fill(&mut buffered)?;
        io::Write::flush(&mut buffered)
    };
    let write = || {
        let mut stream: Box<dyn io::Write> = match Destination::of(path)? {
            Destination::File(target) => {
                let draft = Draft::beside(&target)?;
                fill(&draft.file)?;
                return draft.replace(&target);
            }
            // Opening these again would give a second position in the file that a shell has redirected them to.
            Destination::Stdout => Box::new(io::stdout()),
            Destination::Stderr => Box::new(io::stderr()),
            Destination::Stream => Box::new(File::options().append(true).open(path)?),
        };
        // The writer of a zip archive goes back to fill in sizes, which a stream does not allow.
        let mut nameless = tempfile::tempfile()?;
        fill(&nameless)?;
        nameless.rewind()?;
        io::copy(&mut nameless, &mut stream)?;
        stream.flush()
    };
    write().map_err(|error| unwritable(path, error))
}

/// Finds out, without touching `path`, whether [`write_atomically`] could write it.
pub fn ensure_writable(path: impl AsRef<Path>) -> Result {
    let check = || match Destination::of(path.as_ref())? {
        Destination::File(target) => Draft::beside(&target).map(drop),
        // A pipe is not opened for a test, as its reader would take the closing for the end.
        _ => tempfile::tempfile().map(drop),
    };
    check().map_err(|error| unwritable(path.as_ref(), error))
}

/// Deletes the temporary files of all threads, and ends the process before another can be made.
pub fn exit_without_drafts(code: i32) -> ! {
    let mut drafts = drafts();
    drafts.clear();
    std::process::exit(code)
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    Error::new(
        ErrorKind::Io,
        format!("{}: cannot be written: {error}", path.display()),
    )
}

fn drafts() -> MutexGuard<'static, Vec<TempPath>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A temporary file that is listed in [`DRAFTS`].
struct Draft {
    file: File,
    path: PathBuf,
}

impl Draft {
    fn beside(target: &Path) -> io::Result<Self> {
        let old = target.metadata().ok();
        if old.as_ref().is_some_and(|old| old.permissions().readonly()) {
            return Err(io::Error::other("it is read-only"));
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        if old.is_none() {
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        }
        let draft = {
            let mut drafts = drafts();
            let created = builder.tempfile_in(target.parent().unwrap_or(target));
            // The error's own text names the temporary file, which means nothing to the user.
            let (file, listed) = created.map_err(|error| error.kind())?.into_parts();
            let path = listed.to_path_buf();
            drafts.push(listed);
            Self { file, path }
        };
        if let Some(old) = old {
            // Only root may give a file away, and some file systems have neither owners nor modes.
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                _ = fchown(&draft.file, None, Some(old.gid()));
                _ = fchown(&draft.file, Some(old.uid()), None);
            }
            // Set after creation, where the umask does not apply.
            _ = draft.file.set_permissions(old.permissions());
        }
        Ok(draft)
    }

    fn replace(self, target: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        drafts().retain(|listed| **listed != self.path);
    }
}
