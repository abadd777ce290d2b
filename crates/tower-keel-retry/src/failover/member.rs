use std::{fmt, sync::Arc};

/// One of the backends of a [`Failover`](crate::Failover): a name, a priority and a service.
#[derive(Clone)]
#[must_use]
pub struct Member<S> {
    pub(super) name: Arc<str>,
    /// Tells it from an earlier member of its name that was another backend.
    pub(super) address: u64,
    pub(super) priority: u32,
    pub(super) replica_of: Option<Arc<str>>,
    pub(super) service: S,
}

impl<S> Member<S> {
    /// A member of the first priority. The `name` shows in logs and metrics,
    /// so keep credentials out of it.
    pub fn new(name: impl Into<String>, service: S) -> Self {
        Self { name: name.into().into(), address: 0, priority: 0, replica_of: None, service }
    }

    /// Uses it only when no member with a lower number can answer. 0 by default.
    pub fn priority(self, priority: u32) -> Self {
        Self { priority, ..self }
    }

    /// Declares that it shares its record of idempotency keys with the other members that name this
    /// `service`. A write with a key may then move among them, even if one may have processed it.
    pub fn replica_of(self, service: &str) -> Self {
        Self { replica_of: Some(service.into()), ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same member, with the service that `wrap` makes of its name and its present one.
    pub fn map<T>(self, wrap: impl FnOnce(&str, S) -> T) -> Member<T> {
        let Self { name, address, priority, replica_of, service } = self;
        Member { service: wrap(&name, service), name, address, priority, replica_of }
    }

    /// A member keeps the state of an earlier one only if this `digest` of its address and its key is the same too.
    #[doc(hidden)]
    pub fn at_address(self, digest: u64) -> Self {
        Self { address: digest, ..self }
    }

    #[doc(hidden)]
    pub fn id(&self) -> (Arc<str>, u64) {
        (Arc::clone(&self.name), self.address)
    }
}

// The service may hold credentials.
impl<S> fmt::Debug for Member<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("name", &self.name)
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}
