use std::{
    num::NonZeroU32,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

/// Set once any options are. Until then no request can have some, which spares reqwest's
/// a look at their extensions: that takes two conversions and several allocations.
pub(crate) static IN_USE: AtomicBool = AtomicBool::new(false);

/// One request's own wishes, given as an extension of the request.
///
/// ```
/// use tower_keel_http::RetryOptions;
///
/// let once = http::Request::get("/now").extension(RetryOptions::new().max_retries(0)).body(())?;
/// let safe = http::Request::post("/search").extension(RetryOptions::new().idempotent()).body(())?;
/// # Ok::<(), http::Error>(())
/// ```
///
/// Every retry and hedge in the stack reads them.
///
/// reqwest hides its requests' extensions, so there use `attach`. With reqwest-middleware,
/// use `with_extension`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RetryOptions {
    pub(crate) max_attempts: Option<NonZeroU32>,
    pub(crate) idempotent: bool,
}

impl RetryOptions {
    /// Options that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows so many attempts after the first, in place of the policy's. 0 sends it once.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.max_attempts = Some(NonZeroU32::MIN.saturating_add(retries));
        self.in_use()
    }

    /// Declares the request safe to repeat, whatever its method.
    pub fn idempotent(mut self) -> Self {
        self.idempotent = true;
        self.in_use()
    }

    fn in_use(self) -> Self {
        IN_USE.store(true, Relaxed);
        self
    }
}
