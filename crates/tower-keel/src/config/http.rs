//! `[http]`, `[buffer]`, `[resume]`, and the preset for LLM APIs.

use std::{any::Any, future::ready, sync::LazyLock, time::Duration};

use bytes::Bytes;
use http::{HeaderName, Request, Response, StatusCode};
use http_body_util::{Empty, Full, combinators::BoxBody};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService as Boxed};

use super::{
    specific::change_if,
    table::{Invalid, Table},
    values::{self, duration, flag, limit, size},
};
use crate::{
    BoxError, RetryPolicy,
    box_client::BoxFuture,
    http::{
        BufferResponseLayer, Client, CloneBodies, Http, ReplayBody, ResumeLayer, Server,
        internal::{Incoming, into_incoming},
    },
};

/// What `presets::llm()` is. A test holds the two together.
pub(super) static LLM_PRESET: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "retry": { "preset": "standard", "max_hint": "120s" },
        "budget": { "success_earns_retry": true },
        "cooldown": { "per_model": true, "learn_rate": true, "max_wait": "10m" },
        "http": { "llm": true },
        "buffer": { "limit": "1 MiB", "only": [429], "event_streams": "3s" },
    })
});

/// What is set here is added to the protocol that the program gives.
#[derive(Clone, Debug)]
pub(super) struct HttpSection {
    llm: Option<bool>,
    retry_statuses: Option<Vec<StatusCode>>,
    also_retry: Vec<StatusCode>,
    repeat_any_method: Option<bool>,
    generate_idempotency_keys: bool,
    attempt_header: Option<HeaderName>,
    deadline_header: Option<HeaderName>,
    replay_limit: Option<usize>,
}

impl HttpSection {
    pub(super) fn read(table: &mut Table) -> Result<Self, Invalid> {
        let section = Self {
            llm: table.get("llm", flag)?,
            retry_statuses: table.get("retry_statuses", statuses)?,
            also_retry: table.get("also_retry", statuses)?.unwrap_or_default(),
            repeat_any_method: table.get("repeat_any_method", flag)?,
            generate_idempotency_keys: table
                .get("generate_idempotency_keys", flag)?
                .unwrap_or(false),
            attempt_header: table.get("attempt_header", header)?,
            deadline_header: table.get("deadline_header", header)?,
            replay_limit: table.get("replay_limit", size)?,
        };
        table.finish().map(|()| section)
    }

    /// Returns whether `protocol` is an `Http`.
    pub(super) fn apply(&self, protocol: &mut dyn Any) -> bool {
        change_if(protocol, |it: Http| self.applied(it))
            || change_if(protocol, |it: Http<Server>| self.applied(it))
            || change_if(protocol, |it: Http<Client, CloneBodies>| self.applied(it))
            || change_if(protocol, |it: Http<Server, CloneBodies>| self.applied(it))
    }

    fn applied<S, B>(&self, mut http: Http<S, B>) -> Http<S, B> {
        http = self.llm.into_iter().fold(http, Http::with_llm);
        if self.generate_idempotency_keys {
            http = http.generate_idempotency_keys();
        }
        http = self.repeat_any_method.into_iter().fold(http, Http::with_any_method);
        http = self.retry_statuses.iter().cloned().fold(http, Http::retry_statuses);
        http = self.also_retry.iter().copied().fold(http, Http::also_retry);
        http = self.attempt_header.iter().cloned().fold(http, Http::attempt_header);
        http = self.deadline_header.iter().cloned().fold(http, Http::deadline_header);
        self.replay_limit.into_iter().fold(http, Http::replay_limit)
    }
}

fn statuses(value: &Value) -> Result<Vec<StatusCode>, &'static str> {
    let status = |value: &Value| {
        StatusCode::from_u16(values::count(value).ok().filter(|&code| code < 600)?).ok()
    };
    values::list(value, status).ok_or("a list of statuses from 100 to 599, such as [502, 503]")
}

fn header(value: &Value) -> Result<HeaderName, &'static str> {
    value
        .as_str()
        .and_then(|name| name.trim().parse().ok())
        .ok_or(r#"the name of a header, such as "x-attempt""#)
}

pub(super) fn read_buffer(table: &mut Table) -> Result<BufferResponseLayer, Invalid> {
    let mut layer = BufferResponseLayer::new(table.require("limit", size)?);
    if let Some(only) = table.get("only", statuses)? {
        layer = layer.only(move |status| only.contains(&status));
    }
    layer = table.set(layer, "error_wait", duration, BufferResponseLayer::error_wait)?;
    layer = table.set(layer, "event_streams", duration, BufferResponseLayer::event_streams)?;
    layer =
        table.set(layer, "first_output_within", limit, BufferResponseLayer::first_output_within)?;
    layer = table.set(layer, "max_silence", limit, BufferResponseLayer::max_silence)?;
    table.finish().map(|()| layer)
}

pub(super) fn read_resume(table: &mut Table) -> Result<Option<Duration>, Invalid> {
    let max_silence = table.get("max_silence", limit)?;
    table.finish().map(|()| max_silence)
}

/// Puts `layer` around `service`, if that leaves its types as they are. Returns whether it does.
pub(super) fn buffer<Req: 'static, Res: Send + 'static, Err: 'static>(
    layer: &BufferResponseLayer,
    service: &mut Boxed<Req, Res, Err>,
) -> bool {
    type Reader<Res> = fn(&BufferResponseLayer, Res) -> BoxFuture<Res>;
    let readers: &[&dyn Any] = &[
        &((|layer, it| match layer.ignores(it.status(), it.headers()) {
            true => Box::pin(pass(it)),
            false => Box::pin(layer.layer(service_fn(pass)).and_then(into_incoming).oneshot(it)),
        }) as Reader<Response<Incoming>>),
        #[cfg(feature = "reqwest")]
        &((|layer, it| Box::pin(layer.layer(service_fn(pass)).oneshot(it)))
            as Reader<reqwest::Response>),
        #[cfg(feature = "axum")]
        &((|layer, it| {
            Box::pin(layer.layer(service_fn(pass)).map_response(with_axum_body).oneshot(it))
        }) as Reader<AxumResponse>),
    ];
    let Some(&read) = readers.iter().find_map(|reader| reader.downcast_ref::<Reader<Res>>()) else {
        return false;
    };
    let layer = layer.clone();
    change_if(service, |it: Boxed<Req, Res, BoxError>| {
        Boxed::new(it.and_then(move |response| read(&layer, response)))
    })
}

/// The same for resuming downloads.
pub(super) fn resume(
    max_silence: Option<Duration>,
    policy: &RetryPolicy,
    protocol: &dyn Any,
    service: &mut dyn Any,
) -> bool {
    let Some(protocol) = protocol.downcast_ref::<Http>() else { return false };
    let layer = max_silence
        .into_iter()
        .fold(ResumeLayer::new(protocol.clone()), ResumeLayer::max_silence)
        .policy(policy.clone());
    #[cfg(feature = "reqwest")]
    if change_if(service, |it: Boxed<reqwest::Request, reqwest::Response, BoxError>| {
        Boxed::new(layer.layer(it))
    }) {
        return true;
    }
    #[cfg(feature = "axum")]
    if change_if(service, |it: Boxed<axum::extract::Request, AxumResponse, BoxError>| {
        Boxed::new(layer.layer(it).map_response(with_axum_body))
    }) {
        return true;
    }
    macro_rules! over_hyper {
        ($($body:ty),+) => {$(
            change_if(service, |it: Boxed<Request<$body>, Response<Incoming>, BoxError>| {
                Boxed::new(layer.layer(it).and_then(into_incoming))
            })
        )||+};
    }
    #[cfg(feature = "axum")]
    if over_hyper!(axum::body::Body) {
        return true;
    }
    over_hyper!(String, Full<Bytes>, Empty<Bytes>, BoxBody<Bytes, BoxError>, ReplayBody)
}

fn pass<Res>(response: Res) -> std::future::Ready<Result<Res, BoxError>> {
    ready(Ok(response))
}

#[cfg(feature = "axum")]
type AxumResponse = axum::response::Response;

#[cfg(feature = "axum")]
fn with_axum_body<B>(response: http::Response<B>) -> AxumResponse
where
    B: axum::body::HttpBody<Data = axum::body::Bytes, Error = BoxError> + Send + 'static,
{
    response.map(axum::body::Body::new)
}
