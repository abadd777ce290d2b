//! The key of a circuit for each route.

use std::sync::Arc;

use tower_keel_core::internal::{
    key::{Key, KeyKind, KeyOf},
    protocol::Locate,
};

/// The key of `K`, and after it the request's route.
#[derive(Clone)]
pub(super) struct WithRoute<K, P> {
    pub(super) key: K,
    /// `None` if routes share their circuit.
    pub(super) protocol: Option<P>,
    /// The file's route that the request is under.
    pub(super) listed: Option<Arc<str>>,
}

impl<Req, K: KeyOf<Req>, P: Locate<Req>> KeyOf<Req> for WithRoute<K, P> {
    const KIND: KeyKind = K::KIND;

    fn key_of(&self, request: &Req) -> Option<Key> {
        let key = self.key.key_of(request);
        let route = self
            .protocol
            .as_ref()
            .and_then(|protocol| protocol.route(request, self.listed.as_deref()));
        let Some(route) = route else { return key };
        let route = if route.is_empty() { "/" } else { &route };
        let separator = if K::KIND == KeyKind::Member { "?" } else { "" };
        Some(Key::of(format_args!("{}{separator}{route}", key.as_ref().map_or("", Key::as_str))))
    }
}
