//! Counting the attempts of a request, over all the retries and hedges that it passes.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use http::Extensions;
use tower_keel_core::protocol::NextAttempt;

/// An extension, so that every copy of the request shares it.
#[derive(Clone)]
struct Attempts(Arc<AtomicU32>);

/// The number, counted from 1, of the request with these `extensions`: one that a layer is handed,
/// or one that it makes for the `next` attempt.
pub fn attempt_number(extensions: &mut Extensions, next: Option<NextAttempt>) -> u32 {
    let Attempts(count) = extensions.get_or_insert_with(|| Attempts(Arc::new(1.into())));
    let step = next.is_some_and(|next| !next.is_in_place()).into();
    count.fetch_add(step, Relaxed).saturating_add(step)
}
