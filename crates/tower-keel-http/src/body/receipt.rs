//! How stacked layers record a body only once.
//!
//! A hedge beneath a retry reads the retry's body through a wrapper that hides it, such as
//! reqwest's. So a tape leaves a receipt on the thread for the tape that is polling it. The
//! receipt holds only for the very same bytes, since a layer between may change the body.

use std::{cell::Cell, ptr};

use bytes::Bytes;
use tower_keel_core::internal::telemetry::BodyLimit;

use super::store::Stored;

/// What a tape did with a frame that it passed on.
pub(super) enum Receipt {
    /// The body up to the end of this frame.
    Kept(Stored),
    /// The body is past this limit, and has been counted as such.
    Refused(BodyLimit),
}

/// Holding the bytes keeps anybody from changing them, or from reusing their address.
pub(super) struct Issued(Bytes, Receipt);

#[derive(Default)]
enum Slot {
    /// No tape is polling, so a receipt would only pin memory.
    #[default]
    Closed,
    Open(Option<Issued>),
}

thread_local! {
    static SLOT: Cell<Slot> = const { Cell::new(Slot::Closed) };
}

fn swap(slot: Slot) -> Slot {
    SLOT.try_with(|current| current.replace(slot)).unwrap_or_default()
}

/// Runs `poll`, and returns the last receipt that was issued in it.
pub(super) fn collect<T>(poll: impl FnOnce() -> T) -> (T, Option<Issued>) {
    /// Puts the slot back, on a panic too.
    struct Restore(Slot);
    impl Drop for Restore {
        fn drop(&mut self) {
            swap(std::mem::take(&mut self.0));
        }
    }
    let _outer = Restore(swap(Slot::Open(None)));
    let polled = poll();
    match swap(Slot::Closed) {
        Slot::Open(issued) => (polled, issued),
        Slot::Closed => (polled, None),
    }
}

/// Leaves a receipt for `data`, if a tape is polling.
pub(super) fn issue(data: &Bytes, receipt: impl FnOnce() -> Receipt) {
    if let Slot::Open(_) = swap(Slot::Closed) {
        swap(Slot::Open(Some(Issued(data.clone(), receipt()))));
    }
}

impl Issued {
    pub(super) fn for_data(self, data: &Bytes) -> Option<Receipt> {
        ptr::eq::<[u8]>(&*self.0, &**data).then_some(self.1)
    }
}
