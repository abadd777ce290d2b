//! How a layer divides its state among requests.
//!
//! These types appear in a layer's signature after `per_host` or `per_key`.

mod text;

use std::fmt::{self, Write};

#[doc(hidden)]
pub use text::Key;

use crate::protocol::RequestHost;

/// Gives the key of a request.
#[doc(hidden)]
pub trait KeyOf<Req> {
    const KIND: KeyKind;

    fn key_of(&self, request: &Req) -> Option<Key>;
}

#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    None,
    Host,
    /// It could be a credential, so it is never logged.
    Custom,
}

/// All requests share one state.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Unkeyed;

impl<Req> KeyOf<Req> for Unkeyed {
    const KIND: KeyKind = KeyKind::None;

    fn key_of(&self, _: &Req) -> Option<Key> {
        None
    }
}

/// One state for each scheme, host and port.
///
/// The key is in lower case and leaves out a default port: `https://example.com`,
/// `http://127.0.0.1:8080`.
#[derive(Clone, Copy, Debug)]
pub struct PerHost<P>(#[doc(hidden)] pub P);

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

/// One state for each result of a function, told apart by how they are displayed.
///
/// A key of over 256 bytes is kept, and shown, as its start and a hash.
#[derive(Clone, Copy)]
pub struct PerKey<F>(#[doc(hidden)] pub F);

impl<Req, K: fmt::Display, F: Fn(&Req) -> K> KeyOf<Req> for PerKey<F> {
    const KIND: KeyKind = KeyKind::Custom;

    fn key_of(&self, request: &Req) -> Option<Key> {
        Some(Key::of((self.0)(request)))
    }
}

impl<F> fmt::Debug for PerKey<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerKey").finish_non_exhaustive()
    }
}
