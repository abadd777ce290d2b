//! How a call's story gets out when no outcome can carry it, and how a shutdown gets in.

use std::mem;

use super::context::{on_exit, with};
use crate::{
    Summary,
    internal::{shutdown::Shutdown, timeline::Timeline},
};

/// Runs `drop_call`, and returns the steps that the layers in it have [left](leave_steps).
pub fn cut_off(drop_call: impl FnOnce()) -> Timeline {
    let mut outer = with(|context| {
        context.summary = None;
        context.left_steps.replace(Box::default())
    });
    let _restore = on_exit(move |context| context.left_steps = outer.take());
    drop_call();
    take_steps()
}

/// Tells the steps of a layer that is being dropped, if anybody wants them.
pub fn leave_steps(steps: impl FnOnce() -> Timeline) {
    if with(|context| context.left_steps.is_some()) {
        let steps = steps();
        with(|context| context.left_steps.as_mut().map(|left| left.append(steps)));
    }
}

/// Those that have been left so far.
pub fn take_steps() -> Timeline {
    with(|context| context.left_steps.as_deref_mut().map(mem::take).unwrap_or_default())
}

/// A retry leaves the summary of a failed call for the deadline or the stack above, which puts it in the error.
pub fn leave_summary(summary: &Summary) {
    with(|context| context.summary = Some(Box::new(summary.clone())));
}

#[inline]
pub fn take_summary() -> Option<Box<Summary>> {
    with(|context| context.summary.take())
}

/// The same, but only while a call is being [cut off](cut_off).
pub fn summary_of_dropped_call() -> Option<Box<Summary>> {
    with(|context| context.summary.take_if(|_| context.left_steps.is_some()))
}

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
