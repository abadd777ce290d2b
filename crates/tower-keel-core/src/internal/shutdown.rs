//! The signal that a stack is shutting down.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll},
};

use tokio::sync::{Notify, futures::OwnedNotified};

#[derive(Clone, Debug, Default)]
pub struct Shutdown(Arc<Signal>);

#[derive(Debug, Default)]
struct Signal {
    has_begun: AtomicBool,
    waiters: Arc<Notify>,
}

impl Shutdown {
    pub fn begin(&self) {
        self.0.has_begun.store(true, SeqCst);
        self.0.waiters.notify_waiters();
    }

    pub fn has_begun(&self) -> bool {
        self.0.has_begun.load(SeqCst)
    }

    /// Ready once it has begun.
    pub async fn begun(&self) {
        let mut listener = Listener::default();
        poll_fn(|cx| if listener.has_begun(self, cx) { Poll::Ready(()) } else { Poll::Pending })
            .await;
    }
}

/// Wakes a call that waits when a shutdown begins.
#[derive(Debug, Default)]
pub struct Listener(Option<Pin<Box<OwnedNotified>>>);

/// A clone is for another task.
impl Clone for Listener {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Listener {
    /// Whether the stack that is being polled is shutting down. If not, the task is woken once it is.
    pub fn is_shutting_down(&mut self, cx: &mut Context<'_>) -> bool {
        super::scope::shutdown().is_some_and(|shutdown| self.has_begun(&shutdown, cx))
    }

    pub fn has_begun(&mut self, shutdown: &Shutdown, cx: &mut Context<'_>) -> bool {
        // Made before the flag is read, so that it misses no notice.
        let notice = self
            .0
            .get_or_insert_with(|| Box::pin(Arc::clone(&shutdown.0.waiters).notified_owned()));
        shutdown.has_begun() || notice.as_mut().poll(cx).is_ready()
    }
}
