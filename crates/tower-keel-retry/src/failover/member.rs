use std::fmt;

/// One of the backends of a [`Failover`](crate::Failover): a name, a priority and a service.
#[derive(Clone)]
#[must_use]
pub struct Member<S> {
    pub(super) name: String,
    pub(super) priority: u32,
    pub(super) service: S,
}

impl<S> Member<S> {
    /// A member of the first priority. The `name` takes 1 to 63 bytes. It shows in logs and
    /// metrics, so keep credentials out of it.
    pub fn new(name: impl Into<String>, service: S) -> Self {
        Self { name: name.into(), priority: 0, service }
    }

    /// Uses it only when no member with a lower number can answer. 0 by default.
    pub fn priority(self, priority: u32) -> Self {
        Self { priority, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    #[doc(hidden)]
    pub fn wrap<T>(self, wrap: impl FnOnce(&str, S) -> T) -> Member<T> {
        Member { service: wrap(&self.name, self.service), name: self.name, priority: self.priority }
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
