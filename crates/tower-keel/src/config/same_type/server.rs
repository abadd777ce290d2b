//! What only a server has: `[concurrency]` and the no-retry signal.

use tower::{Layer, util::BoxCloneSyncService as Boxed};
use tower_keel_core::{
    internal::protocol::{Carry, Decline},
    protocol::{ClassifyFn, OnError},
};

use crate::{
    AnyError, DeadlineLayer, NoRetrySignalLayer, Stack,
    stack::{Outermost, Stackable},
};

pub trait Guard<Res>: Sized {
    /// Puts those layers around `service`.
    fn guard<Req, Err>(_: &Stack<Self>, service: Boxed<Req, Res, Err>) -> Boxed<Req, Res, Err>
    where
        Self: Stackable<Req, Res, Err>,
        Req: Send + 'static,
        Err: Send + 'static,
    {
        service
    }
}

impl<Res> Guard<Res> for AnyError {}
impl<Res, E, F> Guard<Res> for OnError<E, F> {}
impl<Res, F> Guard<Res> for ClassifyFn<F> {}
#[cfg(feature = "grpc")]
impl<Res> Guard<Res> for crate::grpc::Grpc {}

#[cfg(feature = "grpc")]
impl Guard<GrpcResponse> for crate::grpc::Grpc<crate::grpc::Server> {
    fn guard<Req, Err>(
        stack: &Stack<Self>,
        service: Boxed<Req, GrpcResponse, Err>,
    ) -> Boxed<Req, GrpcResponse, Err>
    where
        Self: Stackable<Req, GrpcResponse, Err>,
        Req: Send + 'static,
        Err: Send + 'static,
    {
        guard::<Self, _, _, _, _>(stack, service)
    }
}

#[cfg(feature = "grpc")]
type GrpcResponse = ::http::Response<tonic::body::Body>;

/// `C` hands a call's permit to its response.
fn guard<C, P, Req, Res, Err>(
    Stack { protocol, parts, shutdown, side, .. }: &Stack<P>,
    mut service: Boxed<Req, Res, Err>,
) -> Boxed<Req, Res, Err>
where
    C: Carry<Res, Carrier = Res> + Clone + 'static,
    P: Stackable<Req, Res, Err> + Decline<Res>,
    Req: Send + 'static,
    Res: Send + 'static,
    Err: Send + 'static,
{
    if parts.concurrency.is_on {
        let layer = parts.concurrency.state.with_protocol(protocol.clone());
        service = Boxed::new(Outermost::new(layer.carried_by::<C, _>(service), shutdown, *side));
        // The stack's own deadline would begin only after the queue.
        if let Some(limit) = parts.deadline.call {
            service = Boxed::new(DeadlineLayer::new(protocol.clone(), limit.0).layer(service));
        }
    }
    #[cfg(feature = "http")]
    if parts.http.as_ref().is_some_and(|it| it.no_retry_signal == Some(true)) {
        service = Boxed::new(NoRetrySignalLayer::new(protocol.clone()).layer(service));
    }
    service
}

#[cfg(feature = "http")]
mod http {
    use ::http::Response;
    use tower_keel_core::internal::protocol::CarriedPermit;

    use super::*;
    use crate::http::{Client, Http, Server, shed};

    impl<Res, Bodies> Guard<Res> for Http<Client, Bodies> {}

    impl<B: Send + 'static, Bodies> Guard<Response<B>> for Http<Server, Bodies> {
        fn guard<Req, Err>(
            stack: &Stack<Self>,
            service: Boxed<Req, Response<B>, Err>,
        ) -> Boxed<Req, Response<B>, Err>
        where
            Self: Stackable<Req, Response<B>, Err>,
            Req: Send + 'static,
            Err: Send + 'static,
        {
            guard::<SameBody, _, _, _, _>(stack, service)
        }
    }

    /// Only axum's body can take a permit and keep its type. With any other, the permit ends at the head.
    #[derive(Clone)]
    struct SameBody;

    impl<B: 'static> Carry<Response<B>> for SameBody {
        type Carrier = Response<B>;

        #[cfg_attr(not(feature = "axum"), allow(unused))]
        fn carry(
            mut response: Response<B>,
            permit: impl FnOnce() -> Option<CarriedPermit>,
        ) -> Response<B> {
            #[cfg(feature = "axum")]
            if let Some(body) = <dyn std::any::Any>::downcast_mut(response.body_mut()) {
                *body = axum::body::Body::new(crate::http::PermitBody::new(
                    std::mem::take(body),
                    permit,
                ));
            }
            response
        }

        fn mark_started(response: &mut Response<B>) {
            shed::unmark(response);
        }
    }
}
