//! Settings by service and method.

use std::{collections::HashMap, fmt, num::NonZeroU32, sync::Arc, time::Duration};

use http::{Request, Uri};
use tonic::body::Body;
use tower_keel_core::{ConfigError, internal::backoff::Backoff};

use crate::code::CodeSet;

/// A key for `per_key` that is the request's method, such as `shop.Orders/Create`.
pub fn method(request: &Request<Body>) -> impl fmt::Display + use<> {
    MethodKey(request.uri().clone())
}

struct MethodKey(Uri);

impl fmt::Display for MethodKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(full_name(self.0.path()))
    }
}

/// `service/method`, without the prefix that a channel's origin may put before it.
fn full_name(path: &str) -> &str {
    path.rmatch_indices('/').nth(1).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// Refuses a name that no request has, or that looks like a method's without its service.
pub(crate) fn check_name(setting: &'static str, name: &str) -> Result<(), ConfigError> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    let is_service = |service: &str| service.split('.').all(is_word);
    let bare = name.strip_prefix('/').unwrap_or(name);
    let is_valid = match bare.split_once('/') {
        Some((service, method)) => {
            is_service(service) && (method.is_empty() || is_word(method.trim_end_matches('/')))
        }
        // By custom a package is in lower case, so `shop.Orders.Get` is a method.
        None => {
            is_service(bare)
                && bare
                    .rsplit('.')
                    .nth(1)
                    .is_some_and(|package| !package.starts_with(char::is_uppercase))
        }
    };
    let allowed = r#"like "shop.Orders" or "shop.Orders/Get", or end in a slash if it is a service all the same"#;
    ConfigError::unless(is_valid, setting, name, allowed)
}

/// Values under the names `service/method`, `service` and the empty name.
#[derive(Clone, Debug)]
pub(crate) struct ByMethod<T>(HashMap<String, T>);

impl<T> ByMethod<T> {
    /// Returns the value that the name had before.
    pub(crate) fn insert(&mut self, name: &str, value: T) -> Option<T> {
        self.0.insert(name.trim_matches('/').to_owned(), value)
    }

    /// The value under the most specific name.
    pub(crate) fn find(&self, path: &str) -> Option<&T> {
        if self.0.is_empty() {
            return None;
        }
        let method = full_name(path);
        let service = method.split_once('/').map_or(method, |(service, _)| service);
        [method, service, ""].into_iter().find_map(|name| self.0.get(name))
    }
}

impl<T> Default for ByMethod<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

/// What is not set here is left to the retry's policy.
#[derive(Clone, Debug, Default)]
pub(crate) struct MethodRules {
    pub(crate) codes: CodeSet,
    pub(crate) max_attempts: Option<NonZeroU32>,
    pub(crate) backoff: Option<Arc<Backoff>>,
    pub(crate) timeout: Option<Duration>,
    /// Set for a `hedgingPolicy`, whose non-fatal codes are the `codes`.
    pub(crate) hedging_delay: Option<Duration>,
}
