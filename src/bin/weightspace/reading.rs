//! Reads one input with the options that apply to it, and tells the user what was read.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use weightspace::ErrorKind;
use weightspace::io::{self, Layout, Reader};

use crate::arguments::Arguments;
use crate::progress::Bar;
use crate::source::Source;
use crate::{Failure, Result, outputs};

/// Two opposite options, which stand for one setting of [`Reader`]. Each holds its files, or none for every table.
struct Choice<'a> {
    setting: &'static str,
    yes: (&'static str, &'a Option<Vec<PathBuf>>),
    no: (&'static str, &'a Option<Vec<PathBuf>>),
    apply: fn(Reader<'a>, bool) -> Reader<'a>,
}

fn choices(arguments: &Arguments) -> [Choice<'_>; 3] {
    [
        Choice {
            setting: "`Reader::header`",
            yes: ("--header", &arguments.header),
            no: ("--no-header", &arguments.no_header),
            apply: Reader::header,
        },
        Choice {
            setting: "`Reader::index`",
            yes: ("--index", &arguments.index),
            no: ("--no-index", &arguments.no_index),
            apply: Reader::index,
        },
        Choice {
            setting: "`Reader::decimal_comma`",
            yes: ("--decimal-comma", &arguments.decimal_comma),
            no: ("--decimal-point", &arguments.decimal_point),
            apply: Reader::decimal_comma,
        },
    ]
}

impl Choice<'_> {
    /// An option that names the file outranks one for every table.
    fn answer(&self, path: &Path) -> Result<Option<bool>> {
        let rank = |files: &Option<Vec<PathBuf>>| match files.as_deref() {
            Some([]) => 1,
            Some(files)
                if files
                    .iter()
                    .any(|file| outputs::identity(file) == outputs::identity(path)) =>
            {
                2
            }
            _ => 0,
        };
        match (rank(self.yes.1), rank(self.no.1)) {
            (0, 0) => Ok(None),
            (yes, no) if yes != no => Ok(Some(yes > no)),
            _ => Err(Failure::BadInput(format!(
                "{} and {} both apply to {}",
                self.yes.0,
                self.no.0,
                path.display()
            ))),
        }
    }
}

/// Refuses an option about a file that is not read, as its name is likely mistyped.
pub fn check(arguments: &Arguments) -> Result {
    let inputs: Vec<_> = arguments
        .input_files()
        .iter()
        .map(|(_, source)| outputs::identity(&source.path))
        .collect();
    for (option, files) in choices(arguments)
        .iter()
        .flat_map(|choice| [choice.yes, choice.no])
    {
        if let Some(file) = files
            .iter()
            .flatten()
            .find(|file| !inputs.contains(&outputs::identity(file)))
        {
            return Err(Failure::BadInput(format!(
                "{option} {}: no input is read from that file",
                file.display()
            )));
        }
    }
    Ok(())
}

pub fn has_stated_index(arguments: &Arguments, path: &Path) -> Result<bool> {
    let [_, index, _] = choices(arguments);
    Ok(index.answer(path)?.is_some())
}

/// A reader with the options that apply to `source`.
pub fn reader<'a>(arguments: &'a Arguments, source: &'a Source) -> Result<Reader<'a>> {
    let mut reader = Reader::new().select(&source.names);
    for choice in choices(arguments) {
        if let Some(answer) = choice.answer(&source.path)? {
            reader = (choice.apply)(reader, answer);
        }
    }
    Ok(reader)
}

pub fn with_gaps<'a>(arguments: &Arguments, reader: Reader<'a>) -> Reader<'a> {
    arguments
        .missing
        .map_or(reader, |marker| reader.missing_value(marker))
}

/// Runs `read`, and keeps the layout that it finds.
pub fn with_layout<T>(
    reader: Reader<'_>,
    read: impl FnOnce(Reader<'_>) -> weightspace::Result<T>,
) -> weightspace::Result<(T, Layout)> {
    let layout = Mutex::new(Layout::default());
    let contents =
        read(reader.layout(&|found| _ = layout.lock().map(|mut layout| *layout = found)))?;
    Ok((contents, layout.into_inner().unwrap_or_default()))
}

/// Runs `read` with a progress bar, and prints what it found.
pub fn read<T>(
    arguments: &Arguments,
    option: &str,
    source: &Source,
    read: impl FnOnce(Reader<'_>, &Path) -> weightspace::Result<T>,
) -> Result<(T, Layout)> {
    let bar = Bar::for_file(&source.path, arguments.quiet);
    let progress = |bytes| bar.read(bytes);
    let outcome = with_layout(reader(arguments, source)?.progress(&progress), |reader| {
        read(reader, &source.path)
    });
    drop(bar);
    let (contents, layout) =
        outcome.map_err(|error| in_terms_of_options(arguments, option, &source.path, &error))?;
    outputs::tell(
        arguments,
        format!("read    {option} {source}: {}", account(&layout)),
    );
    Ok((contents, layout))
}

/// The library's message, with the option that it is about and the options that would mend it.
fn in_terms_of_options(
    arguments: &Arguments,
    option: &str,
    path: &Path,
    error: &weightspace::Error,
) -> Failure {
    let path = path.display();
    let mut message = error
        .to_string()
        .replace("`Reader::select`", &format!("{option} '{path}:NAME'"));
    for Choice {
        setting, yes, no, ..
    } in choices(arguments)
    {
        message = message.replace(setting, &format!("{} {path} or {} {path}", yes.0, no.0));
    }
    if message.ends_with("as missing") && matches!(option, "--data" | "--ensemble") {
        message += " with --missing";
    } else if error.kind() == ErrorKind::Shape && !message.ends_with("axes") {
        message += ", to fit --forward";
    }
    Failure::BadInput(format!("{option} {message}"))
}

/// Such as "4 × 2, named `a`, `b`; skipped the header in row 1, 1 column of labels".
fn account(layout: &Layout) -> String {
    let sides: Vec<_> = layout.shape.iter().map(usize::to_string).collect();
    let mut account = if sides.is_empty() {
        "1".into()
    } else {
        sides.join(" × ")
    };
    if !layout.column_names.is_empty() {
        account += &format!(", named {}", io::listed(&layout.column_names));
    }
    let counts = [
        (layout.row_labels.len(), "column", " of labels"),
        (layout.unselected, "other column", ""),
        (layout.titles, "row", " of titles"),
        (layout.comments, "comment", ""),
        (layout.blank_rows, "blank row", ""),
    ];
    let mut skipped = Vec::from_iter(
        layout
            .header_line
            .map(|line| format!("the header in row {line}")),
    );
    for (count, noun, rest) in counts.into_iter().filter(|(count, ..)| *count > 0) {
        skipped.push(format!(
            "{count} {noun}{}{rest}",
            if count > 1 { "s" } else { "" }
        ));
    }
    if skipped.is_empty() {
        account
    } else {
        format!("{account}; skipped {}", skipped.join(", "))
    }
}
