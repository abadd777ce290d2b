//! From a request to its key.

mod text;

use std::{
    fmt::{self, Write},
    sync::Arc,
};

pub use text::Key;

use crate::{
    internal::scope::Credentials,
    key::{Balanced, PerHost, PerKey, Unkeyed, WithCost},
    protocol::{Host, RequestHost},
};

/// Gives the key of a request.
#[doc(hidden)]
pub trait KeyOf<Req> {
    const KIND: KeyKind;
    /// The breaker is one replica's, behind a balancer.
    const IS_BALANCED: bool = false;

    fn key_of(&self, request: &Req) -> Option<Key>;

    /// The finer key of a cooldown's `per_model`.
    fn model_key_of(&self, request: &Req, _: Credentials) -> Option<Key> {
        self.key_of(request)
    }

    /// What that has besides the host: the path, the model, and after a `?` a digest of the credential.
    fn write_model_key(&self, _: &Req, _: &mut String) {}

    fn cost_of(&self, _: &Req) -> u64 {
        1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    None,
    Host,
    /// A host, and then text of the request's, which shows only on request.
    Model,
    /// The name of a failover's member, which always shows. Any more comes after a `?`.
    Member,
    /// It could be a credential, so it is never logged.
    Custom,
}

impl<Req> KeyOf<Req> for Unkeyed {
    const KIND: KeyKind = KeyKind::None;

    fn key_of(&self, _: &Req) -> Option<Key> {
        None
    }
}

impl<Req> KeyOf<Req> for Balanced {
    const KIND: KeyKind = KeyKind::None;
    const IS_BALANCED: bool = true;

    fn key_of(&self, _: &Req) -> Option<Key> {
        None
    }
}

/// The key of one member of a failover. `K` can divide it further by model.
#[derive(Clone, Debug)]
pub struct OfMember<K>(pub Arc<str>, pub K);

impl<Req, K: KeyOf<Req>> KeyOf<Req> for OfMember<K> {
    const KIND: KeyKind = KeyKind::Member;

    fn key_of(&self, _: &Req) -> Option<Key> {
        Some(Key::of(&self.0))
    }

    /// The member's name stands for the host, whichever the request names.
    fn model_key_of(&self, request: &Req, credentials: Credentials) -> Option<Key> {
        Some(Key::written_by(|text| {
            text.extend([&self.0, "?"]);
            self.1.write_model_key(request, text);
            if let (Credentials::Removed, Some(digest)) = (credentials, text.rfind('?')) {
                text.truncate(digest);
            }
        }))
    }
}

impl<Req, P: RequestHost<Req>> KeyOf<Req> for PerHost<P> {
    const KIND: KeyKind = KeyKind::Host;

    fn key_of(&self, request: &Req) -> Option<Key> {
        let host = self.0.host(request)?;
        Some(Key::written_by(|text| write_host(text, host)))
    }

    fn model_key_of(&self, request: &Req, _: Credentials) -> Option<Key> {
        Some(Key::written_by(|text| {
            self.0.host(request).inspect(|&host| write_host(text, host));
            self.write_model_key(request, text);
        }))
    }

    fn write_model_key(&self, request: &Req, key: &mut String) {
        self.0.write_model_key(request, key);
    }
}

#[inline]
fn write_host(text: &mut String, host: Host<'_>) {
    text.push_str(host.scheme);
    text.push_str("://");
    text.push_str(host.name);
    text.make_ascii_lowercase();
    if let Some(port) = host.port {
        _ = write!(text, ":{port}");
    }
}

impl<Req, K: KeyOf<Req>, F: Fn(&Req) -> u64> KeyOf<Req> for WithCost<K, F> {
    const KIND: KeyKind = K::KIND;

    fn key_of(&self, request: &Req) -> Option<Key> {
        self.0.key_of(request)
    }

    fn model_key_of(&self, request: &Req, credentials: Credentials) -> Option<Key> {
        self.0.model_key_of(request, credentials)
    }

    fn cost_of(&self, request: &Req) -> u64 {
        (self.1)(request)
    }
}

impl<Req, K: fmt::Display, F: Fn(&Req) -> K> KeyOf<Req> for PerKey<F> {
    const KIND: KeyKind = KeyKind::Custom;

    fn key_of(&self, request: &Req) -> Option<Key> {
        Some(Key::of((self.0)(request)))
    }
}
