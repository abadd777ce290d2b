//! The thread-local.

use std::{
    cell::RefCell,
    mem::{self, ManuallyDrop},
};

use super::{
    Credentials,
    layers::{Caller, Layers},
};
use crate::internal::{route::MemberName, time::Instant};

/// All that the layers know of each other.
#[derive(Debug, Default)]
pub struct Frame {
    pub(super) layers: Layers,
    /// Of any service that is called now.
    pub(super) caller: Caller,
    pub(super) limits: Limits,
    pub(super) discarding: bool,
    pub(super) gave_up: bool,
    /// A deadline has been imposed since this was last cleared.
    pub(super) saw_expiry: bool,
    /// Beneath a hedge, the members of a failover that its attempts have been sent to.
    pub(super) asked: Option<Vec<MemberName>>,
    pub(super) credentials: Credentials,
}

/// The limits in time of a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// No wait may end after this.
    pub deadline: Option<Instant>,
    /// The call is cut off at this. The deadline is never later.
    pub expiry: Option<Instant>,
}

thread_local! {
    // With no destructor, a look at it is a plain load. `CLEANER` frees what it holds.
    static FRAME: ManuallyDrop<RefCell<Frame>> = const {
        ManuallyDrop::new(RefCell::new(Frame {
            layers: Layers::EMPTY,
            caller: Caller::Unknown,
            limits: Limits { deadline: None, expiry: None },
            discarding: false,
            gave_up: false,
            saw_expiry: false,
            asked: None,
            credentials: Credentials::Sent,
        }))
    };
    static CLEANER: Cleaner = const { Cleaner };
}

struct Cleaner;

impl Drop for Cleaner {
    fn drop(&mut self) {
        with(mem::take);
    }
}

/// Has the frame freed when this thread ends.
pub(super) fn clean_up_later() {
    _ = CLEANER.try_with(|_| ());
}

/// Runs `action` on this thread's frame. It is skipped for a call that a metrics recorder makes
/// from within another `action`.
#[inline(always)]
pub(super) fn with<R: Default>(action: impl FnOnce(&mut Frame) -> R) -> R {
    let run = |frame: &ManuallyDrop<RefCell<Frame>>| {
        frame.try_borrow_mut().map(|mut frame| action(&mut frame)).unwrap_or_default()
    };
    FRAME.try_with(run).unwrap_or_default()
}

/// Runs `undo` on the frame when the result is dropped, as a panic does too.
#[inline(always)]
pub(super) fn on_exit(undo: impl FnMut(&mut Frame)) -> impl Sized {
    struct OnExit<F: FnMut(&mut Frame)>(F);
    impl<F: FnMut(&mut Frame)> Drop for OnExit<F> {
        #[inline(always)]
        fn drop(&mut self) {
            with(|frame| self.0(frame));
        }
    }
    OnExit(undo)
}

impl Frame {
    /// Runs `action` with this frame in place of the thread's.
    pub fn stand_in<R>(&mut self, action: impl FnOnce() -> R) -> R {
        with(|frame| mem::swap(frame, self));
        let _restore = on_exit(|frame| mem::swap(frame, self));
        action()
    }
}

/// Runs `action` so that its calls and the one under way don't see each other.
pub fn set_aside<R>(action: impl FnOnce() -> R) -> R {
    Frame::default().stand_in(action)
}
