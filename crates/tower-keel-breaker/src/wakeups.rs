//! Waking all who wait when a circuit changes.

use std::{pin::Pin, sync::Arc};

use tokio::sync::{Notify, futures::OwnedNotified};

/// Ready after the first change since it was made.
pub(crate) type Wakeup = Pin<Box<OwnedNotified>>;

#[derive(Default)]
pub(crate) struct Wakeups {
    notify: Arc<Notify>,
    /// Stands for the atomic in `Notify`, which loom can't see.
    #[cfg(keel_loom)]
    order: tower_keel_core::internal::sync::AtomicU64,
}

impl Wakeups {
    pub(crate) fn next(&self) -> Wakeup {
        self.synchronize();
        Box::pin(Arc::clone(&self.notify).notified_owned())
    }

    pub(crate) fn wake_all(&self) {
        self.synchronize();
        self.notify.notify_waiters();
    }

    fn synchronize(&self) {
        #[cfg(keel_loom)]
        self.order.fetch_add(1, tower_keel_core::internal::sync::Ordering::AcqRel);
    }
}
