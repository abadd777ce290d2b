//! The layers of a server.

use std::{sync::Arc, time::Duration};

use tower::Layer;
use tower_keel_core::{internal::shutdown::Shutdown, protocol::Side};

use super::{answering::Answering, optional::Optional, outermost::Outermost};
use crate::{
    ConcurrencyLayer, DeadlineLayer, NoRetrySignalLayer, StackHandle, concurrency::Concurrency,
    deadline::Deadline, handle::State, no_retry_signal::NoRetrySignal,
};

/// The layers of a server in the right order, as one layer: what [`presets::server`](crate::presets::server) returns.
/// Its clones and all its services share their state.
///
/// An error of the layers beneath it becomes a response: 504 for a timeout, such as that of Tower's `.timeout()`, 503 for
/// Tower's `load_shed`, and else 500. The error is its extension, as an `Arc<dyn Error + Send + Sync>`. In gRPC these are
/// `DEADLINE_EXCEEDED`, `UNAVAILABLE` and `INTERNAL`.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerStack<P> {
    protocol: P,
    concurrency: ConcurrencyLayer<()>,
    deadline: Option<Duration>,
    shutdown: Shutdown,
}

impl<P> ServerStack<P> {
    pub(crate) fn new(protocol: P) -> Self {
        Self {
            protocol,
            concurrency: ConcurrencyLayer::new(()),
            deadline: None,
            shutdown: Shutdown::default(),
        }
    }

    /// Uses `protocol` in every layer: `Grpc::server()`, or an `Http::server()` with settings of its own.
    pub fn protocol<Q>(self, protocol: Q) -> ServerStack<Q> {
        let Self { concurrency, deadline, shutdown, .. } = self;
        ServerStack { protocol, concurrency, deadline, shutdown }
    }

    /// Names it in logs and metrics, in place of `default`.
    pub fn name(self, name: &str) -> Self {
        self.concurrency(|it| it.name(name))
    }

    /// Ends a call that has had no response head for `limit`, as a [`DeadlineLayer`] does. One that is still in the queue
    /// by then is shed.
    pub fn deadline(self, limit: Duration) -> Self {
        Self { deadline: Some(limit), ..self }
    }

    /// Never holds or sheds requests for this `path`, such as `/health`, or for those beneath it.
    pub fn exempt(self, path: &str) -> Self {
        self.concurrency(|it| it.exempt(path))
    }

    /// Takes a request's priority from the header of this `name`, as [`ConcurrencyLayer::priority_header`] does.
    pub fn priority_header(self, name: &str) -> Self {
        self.concurrency(|it| it.priority_header(name))
    }

    /// Lets `adjust` change the overload control.
    ///
    /// ```
    /// let layer = tower_keel::presets::server().concurrency(|it| it.max_queue(500));
    /// ```
    pub fn concurrency(
        self,
        adjust: impl FnOnce(ConcurrencyLayer<()>) -> ConcurrencyLayer<()>,
    ) -> Self {
        Self { concurrency: adjust(self.concurrency), ..self }
    }

    /// The handle to its [limit](StackHandle::limits). Take it after the last setting.
    pub fn handle(&self) -> StackHandle {
        let (limits, shutdown) = (vec![self.concurrency.handle()], self.shutdown.clone());
        StackHandle(Arc::new(State { limits, shutdown, ..State::default() }))
    }
}

type Limited<S, P> = Concurrency<Outermost<Answering<S, P>>, P>;

impl<S, P: Clone> Layer<S> for ServerStack<P> {
    type Service = Outermost<NoRetrySignal<Optional<Deadline<Limited<S, P>, P>, Limited<S, P>>, P>>;

    fn layer(&self, inner: S) -> Self::Service {
        let protocol = || self.protocol.clone();
        let handler = Outermost::around_handler(Answering::new(inner));
        let limited = self.concurrency.with_protocol(protocol()).layer(handler);
        let deadline = self.deadline.map(|limit| DeadlineLayer::new(protocol(), limit));
        let signalled = NoRetrySignalLayer::new(protocol()).layer(Optional::new(deadline, limited));
        Outermost::new(signalled, &self.shutdown, Side::Server)
    }
}
