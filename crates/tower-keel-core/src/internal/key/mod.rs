//! From a request to the key of its state.

mod text;

use std::{fmt, sync::Arc};

pub use text::{Key, KeyKind};

use crate::{
    key::{Balanced, PerHost, PerKey, Unkeyed, WithCost},
    protocol::Target,
};

/// Gives the key of a request.
pub trait KeyOf<Req> {
    fn keying(&self) -> Keying {
        Keying::ByRequest
    }

    /// `None` stands for the state that all requests without a key share.
    fn key_of(&self, _: &Req) -> Option<Key> {
        None
    }

    /// Whether a budget is to keep a balance for each backend that a retry in its stack tells it of.
    fn follows_backend(&self) -> bool {
        false
    }

    /// The member of a failover that the layer is for.
    fn member(&self) -> Option<&MemberId> {
        None
    }

    fn cost_of(&self, _: &Req) -> u64 {
        1
    }
}

/// What is known of a layer's keys before there is a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keying {
    /// A budget or a breaker that a config file has turned off.
    Off,
    Single,
    /// A single circuit, of one replica behind a balancer.
    Balanced,
    ByRequest,
}

/// What is known of a failover's member when its layers are stacked.
#[derive(Clone, Debug)]
pub struct MemberId {
    pub name: Arc<str>,
    /// Its endpoint removes the callers' credentials, so its server has one limit for them all.
    pub drops_credentials: bool,
}

impl<Req> KeyOf<Req> for Unkeyed {
    fn follows_backend(&self) -> bool {
        true
    }

    fn keying(&self) -> Keying {
        Keying::Single
    }
}

impl<Req> KeyOf<Req> for Balanced {
    fn keying(&self) -> Keying {
        Keying::Balanced
    }
}

impl<Req, P: Target<Req>> KeyOf<Req> for PerHost<P> {
    fn key_of(&self, request: &Req) -> Option<Key> {
        const {
            assert!(
                P::HAS_HOSTS,
                "this protocol can't tell the host of a request: leave `per_host` out, or use `per_key`"
            );
        }
        self.0.host(request).map(Key::of_host)
    }
}

impl<Req, K: KeyOf<Req>, F: Fn(&Req) -> u64> KeyOf<Req> for WithCost<K, F> {
    fn key_of(&self, request: &Req) -> Option<Key> {
        self.0.key_of(request)
    }

    fn cost_of(&self, request: &Req) -> u64 {
        (self.1)(request)
    }
}

impl<Req, K: fmt::Display, F: Fn(&Req) -> K> KeyOf<Req> for PerKey<F> {
    fn key_of(&self, request: &Req) -> Option<Key> {
        Some(Key::of((self.0)(request), KeyKind::Custom))
    }
}
