//! Looking into errors of any type.
//!
//! A bound of `E: Error` would shut out `BoxError`, and one impl for each would
//! conflict. So protocols take any `E: 'static` and ask `Any` what it is.

use std::{any::Any, error::Error, io, sync::Arc};

use tower::load_shed::error::Overloaded;

pub use super::sources::{DynError, ErasedError, find, links};
use crate::{
    BoxError, DeadlineExceeded, Rejected, RetryError, Verdict,
    internal::timing::{Reach, Timing},
};

/// `value` as an error, if it is of the type `E`.
pub fn view_as<E: Error + 'static>(value: &dyn Any) -> Option<&DynError> {
    value.downcast_ref::<E>().map(|error| error as _)
}

/// `value` as an error, if it is boxed or of a type that this crate knows.
pub fn view(value: &dyn Any) -> Option<&DynError> {
    if let Some(boxed) = value.downcast_ref::<BoxError>() {
        return Some(&**boxed);
    }
    if let Some(boxed) = value.downcast_ref::<Box<dyn Error>>() {
        return Some(&**boxed);
    }
    if let Some(shared) = value.downcast_ref::<Arc<dyn Error + Send + Sync>>() {
        return Some(&**shared);
    }
    if let Some(report) = value.downcast_ref::<anyhow::Error>() {
        // One that was made from a box hides the type in it from its sources.
        return Some(report.downcast_ref::<BoxError>().map_or(&**report, |boxed| &**boxed));
    }
    view_as::<io::Error>(value)
        .or_else(|| view_as::<Rejected>(value))
        .or_else(|| view_as::<RetryError>(value))
        .or_else(|| view_as::<tokio::time::error::Elapsed>(value))
        .or_else(|| view_as::<tower::timeout::error::Elapsed>(value))
        .or_else(|| view_as::<Overloaded>(value))
}

/// `error.into()`, except that anyhow's own box, which hides the type of its error, is left behind.
pub fn boxed<E: Into<BoxError> + 'static>(error: E) -> BoxError {
    cast::<E, anyhow::Error>(error)
        .map_or_else(Into::into, anyhow::Error::reallocate_into_boxed_dyn_error_without_backtrace)
}

/// Takes the error out of `slot`, if that is an `Option<E>`.
pub fn erase_as<E: Send + Sync + 'static>(slot: &mut dyn Any) -> Option<ErasedError> {
    Some(Box::new(slot.downcast_mut::<Option<E>>()?.take()?))
}

/// The same for the types that this crate knows.
pub fn erase(slot: &mut dyn Any) -> Option<ErasedError> {
    erase_as::<BoxError>(slot)
        .or_else(|| erase_as::<io::Error>(slot))
        .or_else(|| erase_as::<anyhow::Error>(slot))
}

/// `value` as a `To` if that is its type, or else as it was.
pub fn cast<From: 'static, To: 'static>(value: From) -> Result<To, From> {
    let mut place = Some(value);
    match <dyn Any>::downcast_mut::<Option<To>>(&mut place).and_then(Option::take) {
        Some(same) => Ok(same),
        None => Err(place.expect("only a cast takes it")),
    }
}

/// The verdict on `error` if it is one of our own rejections.
pub fn refusal(error: &DynError) -> Option<Verdict> {
    Rejected::find(error).map(Verdict::refused)
}

/// The verdict on `error` if Tower's `load_shed` made it, before the backend was asked.
pub fn shed(error: &DynError) -> Option<Verdict> {
    let shed = Verdict::local().with_cause("overloaded").with_timing(Timing::Refused);
    find::<Overloaded>(error).map(|_| shed.with_reach(Reach::Unprocessed))
}

/// The verdict on `error` if it comes from our deadline, or Tower's or tokio's timeout.
pub fn timeout(error: &DynError) -> Option<Verdict> {
    links(error)
        .any(|link| {
            link.is::<DeadlineExceeded>()
                || link.is::<tower::timeout::error::Elapsed>()
                || link.is::<tokio::time::error::Elapsed>()
        })
        .then(Verdict::timeout)
}
