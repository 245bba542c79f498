//! The speed of memory, and its peak use on Linux.

use std::hint::black_box;
use std::time::Instant;

use rayon::prelude::*;

/// The time that all cores take to read these once.
pub fn seconds_to_read(arrays: &[&[u32]]) -> f64 {
    let sum =
        |words: &[u32]| pulp::Arch::new().dispatch(|| words.iter().fold(0, |sum, word| sum ^ word));
    let pass = |_| {
        let began = Instant::now();
        arrays.iter().for_each(|array| {
            _ = black_box(
                array
                    .par_chunks(1 << 18)
                    .map(sum)
                    .reduce(|| 0, |a, b| a ^ b),
            )
        });
        began.elapsed().as_secs_f64()
    };
    (0..3).map(pass).fold(f64::INFINITY, f64::min)
}

/// The resident memory at the start.
pub struct Memory(f64);

impl Memory {
    pub fn start() -> Self {
        // This resets the peak.
        _ = std::fs::write("/proc/self/clear_refs", "5");
        Self(Self(0.0).peak())
    }

    pub fn peak(&self) -> f64 {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let kibibytes = status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()
        });
        1024.0 * kibibytes.unwrap_or(0.0) - self.0
    }
}
