//! Counting the attempts of a request, over all the retries and hedges that it passes.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use http::Extensions;
use tower_keel_core::protocol::NextAttempt;

/// An extension, so that it goes with every copy of the request.
#[derive(Clone)]
struct Attempts {
    made: Arc<AtomicU32>,
    /// The number of this copy.
    own: u32,
}

/// The number, counted from 1, of the request with these `extensions`: one that a layer is handed,
/// or one that it makes for the `next` attempt.
pub fn attempt_number(extensions: &mut Extensions, next: Option<NextAttempt>) -> u32 {
    let Attempts { made, own } =
        extensions.get_or_insert_with(|| Attempts { made: Arc::new(1.into()), own: 1 });
    // A first attempt that is sent anew keeps its number, though a copy may have been made since.
    if let Some(next) = next.filter(|next| next.number() > 1) {
        let step = (!next.is_in_place()).into();
        *own = made.fetch_add(step, Relaxed).saturating_add(step);
    }
    *own
}
