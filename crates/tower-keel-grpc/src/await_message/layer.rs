use std::{sync::Arc, time::Duration};

use tower_keel_core::ConfigError;

use crate::methods::{ByMethod, check_name};

/// Holds the headers of a unary call back until its message or its trailers come, so that a failure
/// after the headers is retried like any other.
///
/// Stack it right around the `Channel`. **Name only unary methods**: a client that streams may wait for
/// the headers before it sends, and would then stall until [`max_wait`](Self::max_wait). This departs
/// from gRPC's own rule, by which headers commit a call, so the handler may have begun its work.
///
/// ```
/// use tower_keel::grpc::AwaitMessageLayer;
///
/// let layer = AwaitMessageLayer::new(["shop.Orders/Get", "shop.Prices"])?;
/// # Ok::<(), tower_keel::ConfigError>(())
/// ```
///
/// The error type becomes `BoxError`.
#[derive(Clone, Debug)]
#[must_use]
pub struct AwaitMessageLayer {
    pub(super) methods: Arc<ByMethod<()>>,
    pub(super) max_wait: Duration,
}

impl AwaitMessageLayer {
    /// For these services (`shop.Orders`) and methods (`shop.Orders/Get`). The empty name is all.
    ///
    /// # Errors
    ///
    /// If a name looks like one that [can never match](crate::Grpc::idempotent).
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, ConfigError> {
        let mut methods = ByMethod::default();
        for name in names {
            if !name.as_ref().is_empty() {
                check_name("names", name.as_ref())?;
            }
            methods.insert(name.as_ref(), ());
        }
        Ok(Self { methods: Arc::new(methods), max_wait: Duration::from_secs(60) })
    }

    /// After this long the headers are passed on, and the call is committed. 60 s by default.
    pub fn max_wait(self, limit: Duration) -> Self {
        Self { max_wait: limit, ..self }
    }
}
