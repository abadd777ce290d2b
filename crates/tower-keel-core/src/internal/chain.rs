//! Looking into errors of any type.
//!
//! A bound of `E: Error` would shut out `BoxError`, and one impl for each would
//! conflict. So protocols take any `E: 'static` and ask `Any` what it is.

use std::{any::Any, error::Error, io, iter, sync::Arc};

use tower::load_shed::error::Overloaded;

use crate::{
    BoxError, DeadlineExceeded, Rejected, RetryError, Verdict,
    internal::protocol::{Reach, Timing},
};

/// An error that can be downcast.
pub type DynError = dyn Error + 'static;

/// An error that is known to be `Send`, to be downcast to its own type again.
pub type ErasedError = Box<dyn Any + Send + Sync>;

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

/// Erases `error` if it is an `E`, or else gives it back.
pub fn erase_as<E: Send + Sync + 'static, Err: 'static>(error: Err) -> Result<ErasedError, Err> {
    cast::<Err, E>(error).map(|error| Box::new(error) as _)
}

/// The same for the types that this crate knows.
pub fn erase<Err: 'static>(error: Err) -> Result<ErasedError, Err> {
    erase_as::<BoxError, _>(error)
        .or_else(erase_as::<io::Error, _>)
        .or_else(erase_as::<anyhow::Error, _>)
}

/// `value` as a `To` if that is its type, or else as it was.
pub fn cast<From: 'static, To: 'static>(value: From) -> Result<To, From> {
    let mut place = Some(value);
    match <dyn Any>::downcast_mut::<Option<To>>(&mut place).and_then(Option::take) {
        Some(same) => Ok(same),
        None => Err(place.expect("only a cast takes it")),
    }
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
