//! Looking into errors of any type.
//!
//! A bound of `E: Error` would shut out `BoxError`, and one impl for each would
//! conflict. So protocols take any `E: 'static` and ask `Any` what it is.

use std::{any::Any, error::Error, io, iter, sync::Arc};

use tower::load_shed::error::Overloaded;

use crate::{
    BoxError, DeadlineExceeded, Rejected, RetryError, Verdict, internal::protocol::Timing,
};

/// An error that can be downcast.
pub type DynError = dyn Error + 'static;

/// An error of any type, and the same as an `Error` if its protocol knows it for one.
#[derive(Clone, Copy, Debug)]
pub struct Exposed<'e> {
    pub value: &'e dyn Any,
    pub error: Option<&'e DynError>,
}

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
    view_as::<io::Error>(value)
        .or_else(|| view_as::<Rejected>(value))
        .or_else(|| view_as::<RetryError>(value))
        .or_else(|| view_as::<tokio::time::error::Elapsed>(value))
        .or_else(|| view_as::<tower::timeout::error::Elapsed>(value))
        .or_else(|| view_as::<Overloaded>(value))
}

/// `error` and its sources, outermost first.
pub fn links(error: &DynError) -> impl Iterator<Item = &DynError> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // `io::Error::source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|wrapped| wrapped as _),
        None => error.source(),
    })
}

/// The outermost `E` among `error` and its sources.
pub fn find<E: Error + 'static>(error: &DynError) -> Option<&E> {
    links(error).find_map(|link| link.downcast_ref())
}

/// The verdict on `error` if it is one of our own rejections.
pub fn refusal(error: &DynError) -> Option<Verdict> {
    Rejected::find(error).map(Verdict::refused)
}

/// The verdict on `error` if Tower's `load_shed` made it, before the backend was asked.
pub fn shed(error: &DynError) -> Option<Verdict> {
    find::<Overloaded>(error)
        .map(|_| Verdict::local().with_cause("overloaded").with_timing(Timing::Refused))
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
