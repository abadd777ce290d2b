//! Handing an attempt's request to the service, within its span.

use tower_keel_core::{
    internal::{
        scope::{self, Caller, Sign, Watch},
        telemetry::AttemptSpan,
    },
    protocol::Replay,
};
use tower_service::Service;

use super::{Attempt, Sender};

impl<P, Saved> Sender<P, Saved> {
    /// Tells the server how much time is left, and hands `request` to a `service` that is ready.
    #[inline(always)]
    pub(crate) fn send<S: Service<Req>, Req, Res>(
        &self,
        attempt: &mut Attempt,
        member: Option<&str>,
        service: &mut S,
        request: Req,
    ) -> S::Future
    where
        P: Replay<Req, Res>,
    {
        if attempt.rest.is_some() || AttemptSpan::may_be_wanted() {
            let operation = self.protocol().operation(&request);
            // A server's handler that will not be repeated is no attempt to speak of.
            if attempt.rest.is_some() || operation.is_some() || self.has_saved() {
                attempt.begin(operation);
            }
        }
        let Some(span) = attempt.take_span() else { return self.hand_down(service, request) };
        member.inspect(|member| span.record_member(member));
        // The host of a request to a failover says nothing of where its member sends it.
        let server =
            self.protocol().backend(&request).filter(|_| member.is_none()).map(AttemptSpan::server);
        attempt.lend(span, server, || self.hand_down(service, request))
    }

    #[inline(always)]
    fn hand_down<S: Service<Req>, Req, Res>(&self, service: &mut S, mut request: Req) -> S::Future
    where
        P: Replay<Req, Res>,
    {
        let _times = self.impose_times();
        if let Some(time_left) = scope::time_left() {
            self.protocol().pass_on_deadline(&mut request, time_left);
        }
        scope::set_backend(self.protocol().backend(&request));
        let _caller = Caller::Layer.enter();
        service.call(request)
    }
}

impl Attempt {
    /// Runs `hand_down` within the `span`, which a sender beneath may take over. If none does, the `server` is recorded
    /// in it, unless an endpoint has recorded its own.
    #[inline(never)]
    fn lend<F>(
        &mut self,
        span: Box<AttemptSpan>,
        server: Option<impl FnOnce(&AttemptSpan)>,
        hand_down: impl FnOnce() -> F,
    ) -> F {
        let (current, watch) = (span.clone(), Watch::begin());
        let (_entered, outer) = (current.enter(), scope::swap_span(Some(span)));
        let future = hand_down();
        self.trace().span = scope::swap_span(outer);
        if let Some((record, span)) = server.zip(self.span())
            && !watch.seen().has(Sign::NamedServer)
        {
            record(span);
        }
        future
    }
}
