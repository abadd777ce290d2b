//! The layers of a server.

use std::{sync::Arc, time::Duration};

use tower::Layer;

use super::optional::Optional;
use crate::{
    ConcurrencyLayer, DeadlineLayer, NoRetrySignalLayer, StackHandle, concurrency::Concurrency,
    deadline::Deadline, handle::State, no_retry_signal::NoRetrySignal,
};

/// The layers of a server in the right order, as one layer: what [`presets::server`](crate::presets::server) returns.
/// Its clones and all its services share their state.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerStack<P> {
    protocol: P,
    concurrency: ConcurrencyLayer<()>,
    deadline: Option<Duration>,
}

impl<P> ServerStack<P> {
    pub(crate) fn new(protocol: P) -> Self {
        Self { protocol, concurrency: ConcurrencyLayer::new(()), deadline: None }
    }

    /// Uses `protocol` in every layer: `Grpc::server()`, or an `Http::server()` with settings of its own.
    pub fn protocol<Q>(self, protocol: Q) -> ServerStack<Q> {
        ServerStack { protocol, concurrency: self.concurrency, deadline: self.deadline }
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
    /// let layer = tower_keel::presets::server().concurrency(|it| it.name("api").max_queue(500));
    /// ```
    pub fn concurrency(
        self,
        adjust: impl FnOnce(ConcurrencyLayer<()>) -> ConcurrencyLayer<()>,
    ) -> Self {
        Self { concurrency: adjust(self.concurrency), ..self }
    }

    /// The handle to its [limit](StackHandle::limits). Take it after the last setting.
    pub fn handle(&self) -> StackHandle {
        StackHandle(Arc::new(State { limits: vec![self.concurrency.handle()], ..State::default() }))
    }
}

impl<S, P: Clone> Layer<S> for ServerStack<P> {
    type Service = NoRetrySignal<Optional<Deadline<Concurrency<S, P>, P>, Concurrency<S, P>>, P>;

    fn layer(&self, inner: S) -> Self::Service {
        let protocol = || self.protocol.clone();
        let limited = self.concurrency.with_protocol(protocol()).layer(inner);
        let deadline = self.deadline.map(|limit| DeadlineLayer::new(protocol(), limit));
        NoRetrySignalLayer::new(protocol()).layer(Optional::new(deadline, limited))
    }
}
