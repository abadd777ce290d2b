//! An attempt's span, with the fields of OpenTelemetry's HTTP client spans.
//!
//! `url.full` is left out, since a path or a query may hold a credential.

#![cfg_attr(not(feature = "tracing"), allow(unused))]

#[cfg(feature = "tracing")]
use tracing::{Level, Span, field::Empty, level_filters::LevelFilter};

use super::{printable, printable_member};
use crate::{Cause, internal::protocol::Operation, protocol::Host};

const TARGET: &str = "tower_keel::attempt";
/// Any other is text from a request, which OpenTelemetry has instrumentation hide.
const METHODS: [&str; 10] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"];

#[derive(Clone, Debug)]
pub struct AttemptSpan {
    #[cfg(feature = "tracing")]
    span: Span,
    pub resend_count: u32,
}

impl AttemptSpan {
    /// One load, which spares a program that traces nothing all the rest.
    #[inline(always)]
    pub fn may_be_wanted() -> bool {
        #[cfg(feature = "tracing")]
        return LevelFilter::current() >= Level::INFO;
        #[cfg(not(feature = "tracing"))]
        false
    }

    /// `None` if nobody wants it. Only the attempt of an HTTP client has an `operation`.
    pub fn new(operation: Option<Operation<'_>>, resend_count: u32) -> Option<Box<Self>> {
        let method = operation.map(|it| it.method);
        let rpc = || Some(printable(operation?.rpc?.trim_start_matches('/')));
        let known_or = |other| method.map(|it| if METHODS.contains(&it) { it } else { other });
        #[cfg(feature = "tracing")]
        {
            let span = tracing::info_span!(
                target: TARGET,
                "attempt",
                otel.kind = method.map(|_| "client"),
                otel.name = rpc().as_deref().or(known_or("HTTP")),
                http.request.method = known_or("_OTHER"),
                http.request.resend_count = (resend_count > 0).then_some(i64::from(resend_count)),
                member = Empty,
                url.scheme = Empty,
                server.address = Empty,
                server.port = Empty,
                http.response.status_code = Empty,
                "error.type" = Empty,
                otel.status_code = Empty,
            );
            (!span.is_disabled()).then(|| Box::new(Self { span, resend_count }))
        }
        #[cfg(not(feature = "tracing"))]
        None
    }

    /// The one that is current, for a layer that knows better than the sender where the attempt goes.
    pub fn current() -> Option<Self> {
        #[cfg(feature = "tracing")]
        return Some(Self { span: Span::current(), resend_count: 0 })
            .filter(|it| it.span.metadata().is_some_and(|it| it.target() == TARGET));
        #[cfg(not(feature = "tracing"))]
        None
    }

    /// It is current until the result is dropped.
    pub fn enter(&self) -> impl Sized {
        #[cfg(feature = "tracing")]
        return self.span.enter();
        #[cfg(not(feature = "tracing"))]
        self
    }

    pub fn record_member(&self, member: &str) {
        #[cfg(feature = "tracing")]
        self.span.record("member", printable_member(member));
    }

    /// Takes what it needs of `host`, and returns the action that records it.
    pub fn server(host: Host<'_>) -> impl FnOnce(&Self) + use<> {
        let (scheme, (name, port)) = (printable(host.scheme), host.address());
        move |this| {
            #[cfg(feature = "tracing")]
            (this.span.record("url.scheme", scheme))
                .record("server.address", printable(name.trim_matches(['[', ']'])))
                .record("server.port", i64::from(port));
        }
    }

    pub fn end(self, cause: Cause, has_failed: bool) {
        let status = cause.code().filter(|_| cause.label() == "status");
        let error = || status.map_or_else(|| cause.to_string(), |status| status.to_string());
        #[cfg(feature = "tracing")]
        (self.span.record("http.response.status_code", status.map(i64::from)))
            .record("error.type", has_failed.then(error))
            .record("otel.status_code", has_failed.then_some("error"));
    }
}
