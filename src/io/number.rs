//! Numbers in text, and which of them a file may hold.

use crate::Result;
use crate::error::fail;
use crate::vector::{Real, is_marker};

/// A number as programs print it, with Fortran's exponent `D` too. It may be NaN or infinite.
#[inline]
pub(super) fn parse(text: &[u8]) -> Option<f64> {
    fast_float2::parse(text).ok().or_else(|| {
        let exponent = text
            .iter()
            .position(|byte| byte.eq_ignore_ascii_case(&b'd'))?;
        fast_float2::parse([&text[..exponent], b"e", &text[exponent + 1..]].concat()).ok()
    })
}

/// A number as tables hold it: also with the typographic minus, or as True or False.
pub(super) fn parse_typed(text: &[u8], decimal_comma: bool) -> Option<f64> {
    if decimal_comma && text.contains(&b'.') {
        return None;
    }
    parse(text).or_else(
        || match &*str::from_utf8(text).ok()?.trim().to_ascii_lowercase() {
            "true" => Some(1.0),
            "false" => Some(0.0),
            text => parse(
                text.replace('−', "-")
                    .replace(',', if decimal_comma { "." } else { "," })
                    .as_bytes(),
            ),
        },
    )
}

/// Whether the comma of a number stands as in `12,345`.
pub(super) fn could_group_thousands(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    matches!(digits, [b'1'..=b'9', .., b',', _, _, _]) && digits.len() <= 7
}

/// A piece of a file, short and harmless enough to show in a message.
pub(super) fn quoted(text: &[u8]) -> String {
    let shown: String = String::from_utf8_lossy(&text[..text.len().min(40)])
        .escape_debug()
        .collect();
    format!("`{shown}{}`", if text.len() > 40 { "…" } else { "" })
}

/// Whether `value` is finite or the `missing` marker, in the precision that it is stored in.
#[inline]
pub(super) fn is_allowed<T: Real>(value: T, missing: Option<f64>) -> bool {
    value.is_finite() || missing.is_some_and(|marker| is_marker(value, T::of(marker)))
}

/// The error for a value that is not allowed.
pub(super) fn refuse<T>(shown: &str) -> Result<T> {
    fail!(
        NotFinite,
        "{shown} is not a finite number. Only data and ensembles can have gaps, if declared as missing"
    )
}
