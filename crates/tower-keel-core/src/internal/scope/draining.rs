//! The shutdown that flows down.

use std::mem;

use super::context::{on_exit, with};
use crate::internal::shutdown::Shutdown;

/// Polls `beneath` under this `shutdown` and no other, and forgets any summary that an earlier call has left.
#[inline(always)]
pub fn under_shutdown<R>(shutdown: &mut Option<Shutdown>, beneath: impl FnOnce() -> R) -> R {
    with(|context| {
        context.summary = None;
        mem::swap(&mut context.shutdown, shutdown);
    });
    let _restore = on_exit(|context| mem::swap(&mut context.shutdown, shutdown));
    beneath()
}

/// That of the stack that is being polled.
pub fn shutdown() -> Option<Shutdown> {
    with(|context| context.shutdown.clone())
}

pub fn is_shutting_down() -> bool {
    with(|context| context.shutdown.as_ref().is_some_and(Shutdown::has_begun))
}
