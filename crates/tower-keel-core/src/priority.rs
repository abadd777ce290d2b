use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;

use crate::internal::scope;

/// Which calls go first where calls wait, and which are shed last.
///
/// A call has the priority of its request's extension, or else that of the [scope](Self::scope) that it is made in.
/// A `ConcurrencyLayer` makes a request's priority the scope of its handler, so the handler's clients inherit it.
///
/// ```
/// use tower_keel::Priority;
///
/// # async fn summarise_the_archive() {}
/// # async fn example() {
/// Priority::Low.scope(summarise_the_archive()).await;
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Goes when no other call waits.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Goes ahead of all others.
    High,
}

impl Priority {
    /// Lowest first.
    pub const ALL: [Self; 3] = [Self::Low, Self::Normal, Self::High];

    /// Gives this priority to all calls that `future` makes, unless a request has its own.
    ///
    /// A spawned task has no scope until it is given one: `spawn(Priority::current().scope(task))`. Make the
    /// call inside `future`, with `oneshot` or in an `async` block.
    pub fn scope<F: IntoFuture>(self, future: F) -> impl Future<Output = F::Output> {
        Scoped { inner: future.into_future(), priority: self }
    }

    /// That of the innermost scope.
    pub fn current() -> Self {
        scope::priority()
    }

    /// `low`, `normal` or `high`.
    pub fn as_str(self) -> &'static str {
        ["low", "normal", "high"][self as usize]
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

pin_project! {
    struct Scoped<F> {
        #[pin]
        inner: F,
        priority: Priority,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        scope::with_priority(*this.priority, || this.inner.poll(cx))
    }
}
