use std::task::{Context, Poll};

use http::Method;
use tower_keel_core::{
    BoxError,
    internal::scope::Caller,
    protocol::{CallLimits, Classify, Replay},
};
use tower_keel_retry::Resumption;
use tower_layer::Layer;
use tower_service::Service;

use super::{ResponseFuture, download::Asker, resumable::Resumable};
use crate::{
    Http, ResumeLayer,
    message::{HttpRequest, ask_for_identity},
};

/// The service that a [`ResumeLayer`] makes.
#[derive(Clone, Debug)]
pub struct Resume<S, P = Http> {
    inner: S,
    layer: ResumeLayer<P>,
}

impl<S: Clone, P: Clone> Layer<S> for ResumeLayer<P> {
    type Service = Resume<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Resume { inner, layer: self.clone() }
    }
}

impl<S, P> Resume<S, P> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, Req, Res> Service<Req> for Resume<S, P>
where
    S: Service<Req, Response = Res, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    P: Replay<Req, Res, Saved: Send + 'static> + Classify<Res, BoxError> + Clone + Send + 'static,
    Req: HttpRequest + Send + 'static,
    Res: Resumable,
{
    type Response = Res::Resumed;
    type Error = BoxError;
    type Future = ResponseFuture<S, P, Req, P::Saved, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let ResumeLayer { ref protocol, ref policy, max_silence } = self.layer;
        let mut saved = None;
        if request.method() == Method::GET {
            ask_for_identity(request.headers_mut());
            saved = protocol
                .save(&mut request, &mut CallLimits::new(u32::MAX))
                .map(|saved| (saved, request.path().to_owned()));
        }
        let resumption = Resumption::new(policy.clone());
        let first = Caller::Layer.call(|| self.inner.call(request));
        let asker =
            Asker { service: self.inner.clone(), protocol: protocol.clone(), saved, max_silence };
        ResponseFuture::new(first, asker, resumption)
    }
}
