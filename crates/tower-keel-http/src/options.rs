use std::{cell::Cell, num::NonZeroU32};

thread_local! {
    static WERE_CLONED: Cell<bool> = const { Cell::new(false) };
}

/// One request's own wishes, given as an extension of the request.
///
/// ```
/// use tower_keel::http::RetryOptions;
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
#[derive(Debug, Default)]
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
        self
    }

    /// Declares the request safe to repeat, whatever its method.
    pub fn idempotent(mut self) -> Self {
        self.idempotent = true;
        self
    }

    /// Tells whether `copy` has cloned any options.
    ///
    /// A look at the extensions of reqwest's request takes two conversions and several allocations. The
    /// request is copied anyway, and that shows for free whether it has anything to look for.
    #[cfg(feature = "reqwest")]
    pub(crate) fn are_cloned_by<T>(copy: impl FnOnce() -> T) -> (T, bool) {
        WERE_CLONED.set(false);
        (copy(), WERE_CLONED.get())
    }
}

impl Clone for RetryOptions {
    fn clone(&self) -> Self {
        WERE_CLONED.set(true);
        Self { ..*self }
    }
}
