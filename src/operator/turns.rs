//! Lets threads take turns at one state, without the deadlocks that a lock has under rayon.
//!
//! A rayon worker that waits inside the user's closure runs other jobs of its pool meanwhile. If
//! such a job wants the same state, it sits on top of the very work that it waits for: on the
//! holder's own stack, or on that of a worker which runs a part of the closure. It can never be
//! served, as the closure must run on its calling thread. So a worker first runs the jobs that it
//! has queued itself, which leaves few to be picked up in that way, and a job that is stuck all the
//! same gets an error.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::Result;
use crate::error::fail;

/// How often a waiting worker looks at the holder.
const POLL: Duration = Duration::from_millis(50);
/// Queued jobs run on top of the waiting one, so the stack limits their number.
const MOST_NESTED: usize = 16;

#[derive(Default)]
pub(super) struct Turns {
    ledger: Mutex<Ledger>,
    released: Condvar,
}

#[derive(Default)]
struct Ledger {
    holder: Option<Holder>,
    /// The longest turn that has ended.
    longest: Option<Duration>,
}

struct Holder {
    thread: ThreadId,
    since: Instant,
    /// Once a worker has asked: whether the holder was found waiting inside rayon.
    waits_in_rayon: Option<Arc<AtomicBool>>,
}

/// The right to the state, until it is dropped.
pub(super) struct Turn<'a>(&'a Turns);

impl Turns {
    pub fn take(&self) -> Result<Turn<'_>> {
        let me = thread::current().id();
        let is_worker = rayon::current_thread_index().is_some();
        let mut may_have_jobs = is_worker;
        let mut ledger = self.ledger();
        loop {
            let longest = ledger.longest;
            let Some(holder) = &mut ledger.holder else {
                ledger.holder = Some(Holder {
                    thread: me,
                    since: Instant::now(),
                    waits_in_rayon: None,
                });
                return Ok(Turn(self));
            };
            if holder.thread == me || is_worker && holder.is_stuck(longest) {
                fail!(
                    Unsupported,
                    "a `Stateful` operator was called from within one of its own products, as happens when its closure \
                     uses rayon and so do the tasks that share it. Give each task its own, or use `solve_many`"
                );
            }
            if may_have_jobs {
                drop(ledger);
                may_have_jobs = run_a_queued_job();
                ledger = self.ledger();
            } else {
                ledger = self
                    .released
                    .wait_timeout(ledger, POLL)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0;
            }
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Holder {
    /// Whether this turn may be waiting for the worker that asks.
    ///
    /// No thread can see what lies lower on its own stack, so this goes by time, against the `longest`
    /// turn so far. A holder that runs a broadcast job is waiting inside rayon, and gets little
    /// patience. Any other is most likely at work.
    fn is_stuck(&mut self, longest: Option<Duration>) -> bool {
        let held = self.since.elapsed();
        if held < POLL {
            return false;
        }
        let thread = self.thread;
        let waits_in_rayon = self.waits_in_rayon.get_or_insert_with(|| {
            let flag = Arc::new(AtomicBool::new(false));
            let answer = flag.clone();
            rayon::spawn_broadcast(move |_| {
                _ = answer.fetch_or(thread::current().id() == thread, Ordering::Relaxed)
            });
            flag
        });
        if waits_in_rayon.load(Ordering::Relaxed) {
            return held > Duration::from_secs(1).max(4 * longest.unwrap_or_default());
        }
        longest.is_some_and(|longest| held > Duration::from_secs(60).max(100 * longest))
    }
}

/// Runs one job from this worker's own queue. Returns whether there was one.
fn run_a_queued_job() -> bool {
    thread_local! {
        static NESTED: Cell<usize> = const { Cell::new(0) };
    }
    let nested = NESTED.get();
    if nested == MOST_NESTED {
        return false;
    }
    // Rayon catches a job's panic, so the count is always restored.
    NESTED.set(nested + 1);
    let has_run = rayon::yield_local() == Some(rayon::Yield::Executed);
    NESTED.set(nested);
    has_run
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut ledger = self.0.ledger();
        let held = ledger.holder.take().map(|holder| holder.since.elapsed());
        ledger.longest = ledger.longest.max(held);
        self.0.released.notify_one();
    }
}
