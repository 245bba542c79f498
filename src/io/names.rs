//! The names of columns, rows and arrays: finding one, and showing them so that they stay text.

use super::number::quoted;
use crate::Result;
use crate::error::fail;

/// The place of `wanted` among the `names` of each `what`. Its case may differ, if no name is spelled exactly so.
pub(super) fn find(wanted: &str, names: &[String], what: &str) -> Result<usize> {
    let places = |test: &dyn Fn(&str) -> bool| {
        (0..names.len())
            .filter(|&k| test(&names[k]))
            .collect::<Vec<_>>()
    };
    let mut found = places(&|name| name == wanted);
    if found.is_empty() {
        found = places(&|name| name.to_lowercase() == wanted.to_lowercase());
    }
    let wanted = quoted(wanted.as_bytes());
    match found[..] {
        [place] => Ok(place),
        [] if names.is_empty() => fail!(
            InvalidInput,
            "no {what} is named {wanted}, as no header names them"
        ),
        [] => fail!(
            InvalidInput,
            "no {what} is named {wanted}; there are {}",
            listed(names)
        ),
        [first, second, ..] => {
            fail!(
                InvalidFile,
                "{what}s {} and {} are both named {wanted}; rename one",
                first + 1,
                second + 1
            )
        }
    }
}

/// The first few `names`, harmless enough to show in a terminal.
pub fn listed(names: &[String]) -> String {
    const MOST: usize = 8;
    let shown: Vec<_> = names
        .iter()
        .take(MOST)
        .map(|name| quoted(name.as_bytes()))
        .collect();
    let rest = if names.len() > MOST {
        format!(" and {} more", names.len() - MOST)
    } else {
        String::new()
    };
    shown.join(", ") + &rest
}

/// `name` as a table can hold it. A terminal would obey its control characters, and a spreadsheet would evaluate it
/// if it began like a formula, so those are escaped and that gets an apostrophe in front.
pub fn as_text(name: &str) -> String {
    let is_formula = name.starts_with(['=', '+', '-', '@']) && name.parse::<f64>().is_err();
    let mut text = String::from(if is_formula { "'" } else { "" });
    for char in name.chars() {
        if char.is_control() {
            text.extend(char.escape_default())
        } else {
            text.push(char)
        }
    }
    text
}
