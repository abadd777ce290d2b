//! From a request to its key.

mod text;

use std::fmt::{self, Write};

pub use text::Key;

use crate::{
    key::{PerHost, PerKey, Unkeyed},
    protocol::RequestHost,
};

/// Gives the key of a request.
#[doc(hidden)]
pub trait KeyOf<Req> {
    const KIND: KeyKind;

    fn key_of(&self, request: &Req) -> Option<Key>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    None,
    Host,
    /// It could be a credential, so it is never logged.
    Custom,
}

impl<Req> KeyOf<Req> for Unkeyed {
    const KIND: KeyKind = KeyKind::None;

    fn key_of(&self, _: &Req) -> Option<Key> {
        None
    }
}

impl<Req, P: RequestHost<Req>> KeyOf<Req> for PerHost<P> {
    const KIND: KeyKind = KeyKind::Host;

    fn key_of(&self, request: &Req) -> Option<Key> {
        let host = self.0.host(request)?;
        Some(Key::written_by(|text| {
            text.push_str(host.scheme);
            text.push_str("://");
            text.push_str(host.name);
            text.make_ascii_lowercase();
            if let Some(port) = host.port {
                _ = write!(text, ":{port}");
            }
        }))
    }
}

impl<Req, K: fmt::Display, F: Fn(&Req) -> K> KeyOf<Req> for PerKey<F> {
    const KIND: KeyKind = KeyKind::Custom;

    fn key_of(&self, request: &Req) -> Option<Key> {
        Some(Key::of((self.0)(request)))
    }
}
