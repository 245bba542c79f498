//! Whether MPI may be called, here and now. A call that it does not allow is undefined behaviour.

#![allow(unsafe_code, reason = "one query that the `mpi` crate does not wrap")]

use mpi::Threading;
use mpi::environment::{is_finalized, is_initialized, threading_support};

use crate::Result;
use crate::error::ensure;

/// Not collective. The queries are local, and the first two are allowed at any time.
pub(super) fn ensure_callable() -> Result {
    ensure!(
        is_initialized(),
        Unsupported,
        "MPI has not been started; call `initialize_with_threading` first"
    );
    ensure!(
        !is_finalized(),
        Unsupported,
        "MPI has ended; keep the `Universe` alive for as long as a split problem or operator is used"
    );
    let level = threading_support();
    ensure!(
        level >= Threading::Funneled,
        Unsupported,
        "MPI was started with `Single` threading, but the library runs threads beside it; \
         start it with `initialize_with_threading(Threading::Funneled)`"
    );
    ensure!(
        level > Threading::Funneled || is_main_thread(),
        Unsupported,
        "with `Funneled` threading only the thread that started MPI may call it; work on that thread, or ask for `Multiple`"
    );
    Ok(())
}

fn is_main_thread() -> bool {
    let mut flag = 0;
    // SAFETY: MPI is running, any thread may ask, and `flag` is a valid place for the answer.
    unsafe { mpi::ffi::MPI_Is_thread_main(&raw mut flag) };
    flag != 0
}
