//! Any bytes give an error, or a table that can be written with its labels and read back.

#![no_main]

use std::sync::OnceLock;

use weightspace::io::Reader;
use weightspace_fuzz::{accepted, file_with};

/// A reader with the settings that the digits of `choice` pick.
fn reader(mut choice: usize, names: &[String]) -> Reader<'_> {
    let mut pick = |among: usize| {
        let picked = choice % among;
        choice /= among;
        picked
    };
    let mut reader = Reader::new().select(&names[..pick(6).saturating_sub(3)]);
    for set in [Reader::header, Reader::index, Reader::decimal_comma] {
        if let answer @ 0..2 = pick(5) {
            reader = set(reader, answer == 1);
        }
    }
    if pick(2) == 1 {
        reader.missing_value(-99.0)
    } else {
        reader
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The settings come from a hash, so that a plain table can serve as a seed.
    let hash = bytes.iter().fold(0usize, |hash, &byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    let names = ["dose".into(), "a".into()];
    let file = file_with(".csv", bytes);
    for reader in [Reader::new(), reader(hash, &names)] {
        let len = hash % 7;
        accepted(reader.vector(&file), &file);
        assert!(accepted(reader.field(&file, len), &file).is_none_or(|field| field.len() == len));
        assert!(
            accepted(reader.columns(&file, len), &file)
                .iter()
                .flatten()
                .all(|column| column.len() == len)
        );

        let layout = OnceLock::new();
        let keep = |found| layout.set(found).unwrap();
        let Some(array) = accepted(reader.layout(&keep).array(&file), &file) else {
            continue;
        };
        let layout = layout.get().unwrap();
        assert_eq!(array.shape(), layout.shape);
        let values = array.clone().into_values();
        assert!(
            values
                .clone()
                .into_f64()
                .iter()
                .all(|value| value.is_finite())
        );

        // The program's outputs have names like these whenever they have labels.
        let header: Vec<_> = (0..layout.shape[1])
            .map(|column| format!("u_{column}"))
            .collect();
        let copy = file_with([".csv", ".tsv", ".txt"][hash % 3], b"");
        array
            .write_labelled(&copy, &layout.row_labels, &header)
            .unwrap();
        assert_eq!(Reader::new().array(&copy).unwrap().into_values(), values);
    }
});
