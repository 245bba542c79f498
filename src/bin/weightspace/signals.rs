//! Ctrl-C, SIGTERM and SIGHUP. During the solve they ask it to stop, so that its state is saved. At other times they
//! end the program.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use weightspace::io::exit_without_drafts;

const EXIT_CODE: i32 = 130;
/// Signals this close together are one request: `timeout` signals both the program and its process group.
const ECHO: Duration = Duration::from_millis(250);

static DEFERRED: AtomicBool = AtomicBool::new(false);
static RECEIVED: AtomicBool = AtomicBool::new(false);

pub fn listen() -> Result<(), ctrlc::Error> {
    let mut first = None;
    let handler = move || {
        RECEIVED.store(true, SeqCst);
        let is_repeated = first.get_or_insert_with(Instant::now).elapsed() > ECHO;
        if is_repeated || !DEFERRED.load(SeqCst) {
            exit_without_drafts(EXIT_CODE);
        }
    };
    // ctrlc takes SIGHUP even if `nohup` has set it to be ignored.
    let under_nohup = ignore_hangups();
    ctrlc::set_handler(handler)?;
    if under_nohup {
        ignore_hangups();
    }
    Ok(())
}

/// Returns whether SIGHUP was ignored already.
#[cfg(unix)]
#[allow(unsafe_code, reason = "a system call that the standard library lacks")]
fn ignore_hangups() -> bool {
    // SAFETY: `SIG_IGN` installs no code to run.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) == libc::SIG_IGN }
}

#[cfg(not(unix))]
fn ignore_hangups() -> bool {
    false
}

/// From now on a first signal is only noted, for the solve to see through [`received`].
pub fn defer() {
    DEFERRED.store(true, SeqCst);
}

pub fn received() -> bool {
    RECEIVED.load(SeqCst)
}

/// Lets signals end the program again, including one that came too late to stop the solve.
pub fn resume() {
    DEFERRED.store(false, SeqCst);
    if received() {
        exit_without_drafts(EXIT_CODE);
    }
}
