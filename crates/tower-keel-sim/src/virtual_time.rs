use std::{panic, thread};

use tokio::{runtime, task::LocalSet};
use tower_keel_core::internal::random::seed_this_thread;

/// Runs on a paused clock, and on a thread of its own, so that it can be started from inside another runtime.
pub(crate) fn in_virtual_time<R: Send>(seed: u64, run: impl AsyncFnOnce() -> R + Send) -> R {
    let run = move || {
        seed_this_thread(seed);
        let runtime =
            runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        LocalSet::new().block_on(&runtime.expect("a runtime with no I/O opens nothing"), run())
    };
    thread::scope(|threads| {
        threads.spawn(run).join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
