//! The feature `cuda`. Without a GPU each test says that it was skipped, or fails if
//! `WEIGHTSPACE_REQUIRE_GPU` is set.

mod cases;
#[cfg(feature = "cli")]
mod command_line;
mod differential;
mod failures;
mod matrices;
#[cfg(feature = "cli")]
#[allow(dead_code, reason = "the host's suite uses the rest")]
#[path = "../suite/session.rs"]
mod session;
mod solves;
#[allow(dead_code, unused_imports, reason = "the host's suite uses the rest")]
#[path = "../suite/support/mod.rs"]
mod support;
mod vectors;

use std::io::Write;
use std::sync::{Mutex, PoisonError};

use weightspace::cuda::Device;

/// Tests take turns, since some count the device's synchronisations or fill its memory.
fn on_gpu(test: impl FnOnce(Device)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    match Device::new(0) {
        Ok(gpu) => test(gpu),
        Err(error) => {
            assert!(
                std::env::var_os("WEIGHTSPACE_REQUIRE_GPU").is_none(),
                "{error}"
            );
            let thread = std::thread::current();
            let line = format!("SKIPPED {}: {error}\n", thread.name().unwrap_or("a test"));
            // The harness hides what `eprintln` writes in a test that passes.
            std::io::stderr().write_all(line.as_bytes()).unwrap();
        }
    }
}
