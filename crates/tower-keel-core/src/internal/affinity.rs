//! Keeping a request with the member of a failover that may have processed it.

use std::sync::Arc;

use super::sync::{Mutex, lock};

/// The claims on one request. It travels in the request and its copies, so it holds for later passes
/// whatever lies between the retry and the failover.
#[derive(Clone, Debug, Default)]
pub struct Affinity(Arc<Mutex<Vec<Claim>>>);

/// A member has, or may have, the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Tells nested failovers apart.
    pub failover: usize,
    /// Its name, and a digest of its address.
    pub member: (Arc<str>, u64),
    /// The service whose replicas may have the request too.
    pub service: Option<Arc<str>>,
}

impl Affinity {
    /// Whether the member of `wanted` may be sent the request.
    pub fn allows(&self, wanted: &Claim) -> bool {
        lock(&self.0).iter().filter(|held| held.failover == wanted.failover).all(|held| {
            held.member == wanted.member || held.service.is_some() && held.service == wanted.service
        })
    }

    pub fn add(&self, claim: Claim) {
        lock(&self.0).push(claim);
    }

    /// Takes back one `claim`. That of an earlier attempt stays.
    pub fn withdraw(&self, claim: &Claim) {
        let mut claims = lock(&self.0);
        claims.iter().position(|held| held == claim).map(|at| claims.swap_remove(at));
    }
}
