//! Hearing how a response ends, after its head has gone to the caller.

use std::fmt;

use crate::{Verdict, internal::timing::Timing};

/// A layer that waits to hear how a response ends. See [`Classify::on_end`](super::Classify::on_end).
///
/// Dropping it tells the layer that the verdict on the head stands.
pub struct EndListener {
    head: Verdict,
    listener: Option<Box<dyn FnOnce(Verdict) + Send>>,
}

impl EndListener {
    /// Calls `listener` with the verdict on the end of a response whose `head` was judged so.
    pub fn new(head: Verdict, listener: impl FnOnce(Verdict) + Send + 'static) -> Self {
        Self { head, listener: Some(Box::new(listener)) }
    }

    /// The verdict on the head.
    pub fn head(&self) -> Verdict {
        self.head
    }

    /// Tells the layer how the response has ended.
    pub fn tell(mut self, verdict: Verdict) {
        self.listener.take().into_iter().for_each(|listener| listener(verdict));
    }
}

impl Drop for EndListener {
    fn drop(&mut self) {
        // A second panic, from a hook, would abort the process.
        if let Some(listener) = self.listener.take().filter(|_| !std::thread::panicking()) {
            listener(self.head.with_timing(Timing::Backoff));
        }
    }
}

impl fmt::Debug for EndListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndListener").finish_non_exhaustive()
    }
}
