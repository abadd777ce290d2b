use std::{
    fmt, mem,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tower_keel_core::internal::{
    sync::{Mutex, lock},
    time::Instant,
};
use tower_service::Service;

use crate::{Fault, Step, StepFuture};

/// A service that follows a script, whatever the request, and records when each
/// attempt came. Clones share the script and the record.
///
/// ```
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_keel::{AnyError, RetryLayer};
/// use tower_keel_sim::Scripted;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let backend = Scripted::failing(2);
/// let client = ServiceBuilder::new().layer(RetryLayer::new(AnyError)).service(backend.clone());
///
/// assert!(client.oneshot("request").await.is_ok());
/// assert_eq!(backend.attempts(), 3);
/// # }
/// ```
///
/// # Panics
///
/// When it is called without `poll_ready` on that very instance. Real services, such
/// as `Buffer`, do so too, and `service_fn` hides the mistake.
pub struct Scripted<T = (), E = Fault> {
    script: Arc<dyn Fn(usize) -> Step<T, E> + Send + Sync>,
    created: Instant,
    arrivals: Arc<Mutex<Vec<Duration>>>,
    ready: bool,
}

impl Scripted {
    /// Fails so many `times` with a [`Fault`], then succeeds.
    pub fn failing(times: usize) -> Self {
        Self::from_fn(move |number| if number <= times { Step::err(Fault) } else { Step::ok(()) })
    }
}

impl<T, E> Scripted<T, E> {
    /// Plays `steps` in order, then the last one for ever. With no steps it hangs.
    pub fn new(steps: impl IntoIterator<Item = Step<T, E>>) -> Self
    where
        Step<T, E>: Clone + Send + Sync + 'static,
    {
        let steps: Vec<_> = steps.into_iter().collect();
        Self::from_fn(move |number| {
            steps.get(number - 1).or(steps.last()).cloned().unwrap_or_else(Step::hang)
        })
    }

    /// Plays `script(n)` for the nth attempt, counted from 1.
    pub fn from_fn(script: impl Fn(usize) -> Step<T, E> + Send + Sync + 'static) -> Self {
        Self {
            script: Arc::new(script),
            created: Instant::now(),
            arrivals: Arc::default(),
            ready: false,
        }
    }

    /// How many attempts have come.
    pub fn attempts(&self) -> usize {
        lock(&self.arrivals).len()
    }

    /// When each attempt came, measured from the making of the service.
    pub fn arrivals(&self) -> Vec<Duration> {
        lock(&self.arrivals).clone()
    }

    /// The times between one attempt and the next.
    pub fn gaps(&self) -> Vec<Duration> {
        lock(&self.arrivals).windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}

impl<Req, T, E> Service<Req> for Scripted<T, E> {
    type Response = T;
    type Error = E;
    type Future = StepFuture<T, E>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        self.ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Req) -> Self::Future {
        assert!(mem::take(&mut self.ready), "called without `poll_ready` on this instance");
        let number = {
            let mut arrivals = lock(&self.arrivals);
            arrivals.push(self.created.elapsed());
            arrivals.len()
        };
        (self.script)(number).into_future()
    }
}

impl<T, E> Clone for Scripted<T, E> {
    fn clone(&self) -> Self {
        let (script, arrivals) = (Arc::clone(&self.script), Arc::clone(&self.arrivals));
        Self { script, created: self.created, arrivals, ready: false }
    }
}

impl<T, E> fmt::Debug for Scripted<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scripted").field("attempts", &self.attempts()).finish_non_exhaustive()
    }
}
