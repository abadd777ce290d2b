//! Walking the sources of an error.

use std::{any::Any, error::Error, io, iter};

/// An error that can be downcast.
pub type DynError = dyn Error + 'static;

/// An error that is known to be `Send`, to be downcast to its own type again.
pub type ErasedError = Box<dyn Any + Send + Sync>;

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
