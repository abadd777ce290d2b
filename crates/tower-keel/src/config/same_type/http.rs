//! The HTTP messages that can be given their types back.

use std::{any::Any, future::ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{Empty, Full, combinators::BoxBody};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService as Boxed};

use super::change::change_if;
use crate::{
    BoxError,
    box_client::BoxFuture,
    http::{
        BufferResponseLayer, ReplayBody, ResumeLayer,
        internal::{Incoming, into_incoming},
    },
};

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
pub(super) fn resume(layer: &ResumeLayer, service: &mut dyn Any) -> bool {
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
