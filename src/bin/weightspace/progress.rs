//! Progress bars, which appear only on a terminal and only once a wait has become long.

use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(500);
/// The length of a bar that shows a share.
const STEPS: u64 = 1000;

pub struct Bar {
    bar: ProgressBar,
    quiet: bool,
}

impl Bar {
    fn new(len: u64, template: &str, quiet: bool) -> Self {
        let bar = ProgressBar::with_draw_target(Some(len), ProgressDrawTarget::hidden())
            .with_finish(ProgressFinish::AndClear);
        Self {
            bar: bar.with_style(
                ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_bar()),
            ),
            quiet,
        }
    }

    pub fn for_file(path: &Path, quiet: bool) -> Self {
        let len = path.metadata().map_or(0, |file| file.len());
        let new = Self::new(len, "reading {msg} {wide_bar} {bytes}/{total_bytes}", quiet);
        new.bar
            .set_message(path.display().to_string().escape_debug().to_string());
        new
    }

    pub fn for_solve(quiet: bool) -> Self {
        Self::new(STEPS, "solving {wide_bar} {msg} {elapsed}", quiet)
    }

    pub fn read(&self, bytes: u64) {
        self.bar.inc(bytes);
        self.reveal();
    }

    /// The bar shows how many of the wanted digits the answer has.
    pub fn iterated(&self, iteration: usize, error: f64, tolerance: f64) {
        if self.reveal() {
            self.bar
                .set_message(format!("iteration {iteration}, error {error:.1e}"));
            self.bar.set_position(
                (error.ln() / tolerance.ln() * STEPS as f64).min(STEPS as f64) as u64,
            );
        }
    }

    fn reveal(&self) -> bool {
        let due = !self.quiet && self.bar.elapsed() > PATIENCE;
        if due && self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        due
    }
}
