//! The memory that all the recorded bodies of the process share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tower_keel_core::internal::telemetry::BodyLimit;

static LIMIT: AtomicUsize = AtomicUsize::new(256 << 20);
static CHARGED: AtomicUsize = AtomicUsize::new(0);

/// Sets how many bytes of streamed request bodies the whole process keeps for retries and
/// hedges, over HTTP and gRPC. 256 MiB by default.
///
/// A request whose body finds no room is sent once, whole, as it is past its own
/// [`replay_limit`](crate::Http::replay_limit), and `keel_bodies_not_kept_total` counts it.
/// A body that is already in memory takes no room. Lowering the limit frees nothing that is
/// kept already.
///
/// ```
/// tower_keel::http::set_total_replay_limit(64 << 20);
/// ```
pub fn set_total_replay_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

/// A part of the total, which is given back on drop.
#[derive(Default)]
pub(super) struct Charge(usize);

impl Charge {
    pub(super) fn add(&mut self, bytes: usize) -> Result<(), BodyLimit> {
        let limit = LIMIT.load(Relaxed);
        let with_bytes = |charged: usize| charged.checked_add(bytes).filter(|&sum| sum <= limit);
        CHARGED.fetch_update(Relaxed, Relaxed, with_bytes).map_err(|_| BodyLimit::Total)?;
        self.0 += bytes;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        // Most bodies are in memory already, and need not touch what all threads share.
        if self.0 > 0 {
            CHARGED.fetch_sub(self.0, Relaxed);
        }
    }
}
