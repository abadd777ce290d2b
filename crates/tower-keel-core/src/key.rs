//! How a layer divides its state among requests.
//!
//! These types appear in a layer's signature after `per_host`, `per_key` and the like.

use std::fmt;

/// No key was chosen. A breaker then has one circuit. A budget and a cooldown keep their state for each host, if
/// the protocol tells hosts.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Unkeyed;

/// One circuit, whose service is not ready while it is open.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Balanced;

/// One state for each scheme, host and port.
///
/// The key is in lower case and leaves out a default port: `https://example.com`,
/// `http://127.0.0.1:8080`.
#[derive(Clone, Copy, Debug)]
pub struct PerHost<P>(pub P);

/// One state for each result of a function, told apart by how they are displayed.
///
/// A key of over 256 bytes is kept, and shown, as its start and a hash.
#[derive(Clone, Copy)]
pub struct PerKey<F>(pub F);

impl<F> fmt::Debug for PerKey<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerKey").finish_non_exhaustive()
    }
}

/// The keys of `K`, and a function that tells what each request costs of a cooldown's rate.
#[derive(Clone, Copy)]
pub struct WithCost<K, F>(pub K, pub F);

impl<K: fmt::Debug, F> fmt::Debug for WithCost<K, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WithCost").field(&self.0).finish_non_exhaustive()
    }
}
