//! How a call's steps and its summary get out when no outcome can carry them.

use std::mem;

use super::context::{on_exit, with};
use crate::{Summary, internal::timeline::Timeline};

/// Runs `drop_call`, and also returns the steps that the layers in it have [left](leave_steps).
pub fn cut_off<R>(drop_call: impl FnOnce() -> R) -> (R, Timeline) {
    let mut outer = with(|context| {
        context.summary = None;
        context.left_steps.replace(Box::default())
    });
    let _restore = on_exit(move |context| context.left_steps = outer.take());
    (drop_call(), take_steps())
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
