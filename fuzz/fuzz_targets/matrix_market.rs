//! Any bytes give an error, or a matrix whose operator and dense array agree.

#![no_main]

use weightspace::LinearOperator;
use weightspace::io::Reader;
use weightspace_fuzz::{accepted, file_with};

/// Sizes in this range may be valid, and would spend the run on filling memory. Larger ones must be refused at once.
const SLOW_SIZES: std::ops::Range<f64> = 300.0..1e12;

fn declares_slow_size(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes).replace(['d', 'D'], "e");
    let sizes = text
        .split(['\n', '\r'])
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.contains('%'));
    let mut sizes = sizes.unwrap_or_default().split_whitespace();
    sizes.any(|size| size.parse().is_ok_and(|size| SLOW_SIZES.contains(&size)))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if declares_slow_size(bytes) {
        return;
    }
    let file = file_with(".mtx", bytes);
    let matrix = accepted(Reader::new().matrix(&file), &file);
    let Some(array) = accepted(Reader::new().array(&file), &file) else {
        return;
    };
    let matrix = matrix.expect("what is an array is a matrix too");
    let shape = matrix.shape();
    assert_eq!(array.shape(), [shape.rows, shape.cols]);
    if shape.cols > 0 {
        let mut last_unit = vec![0.0; shape.cols];
        last_unit[shape.cols - 1] = 1.0;
        let mut last_column = vec![0.0; shape.rows];
        matrix.apply(&last_unit, &mut last_column).unwrap();
        // Repeats may be summed in another order, so the two differ by rounding in the largest value of the file.
        let words = String::from_utf8_lossy(bytes).replace(['d', 'D'], "e");
        let words = words
            .split_whitespace()
            .filter_map(|word| word.parse::<f64>().ok());
        let largest = words.fold(1.0, |largest, value| value.abs().max(largest));
        for (row, found) in array
            .into_values()
            .into_f64()
            .chunks(shape.cols)
            .zip(last_column)
        {
            assert!(
                (row[shape.cols - 1] - found).abs() <= 1e-12 * largest,
                "{row:?} ends in {found}"
            );
        }
    }
});
