//! What only a server has: `[concurrency]` and `http.no_retry_signal`.

use tower::util::BoxCloneSyncService as Boxed;
use tower_keel_core::protocol::{ClassifyFn, OnError};

use crate::{AnyError, Stack, stack::Stackable};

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

#[cfg(feature = "http")]
mod http {
    use ::http::Response;
    use tower::Layer;
    use tower_keel_core::internal::protocol::{CarriedPermit, Carry};

    use super::*;
    use crate::{
        DeadlineLayer, NoRetrySignalLayer,
        http::{Client, Http, Server, shed},
    };

    impl<Res, Bodies> Guard<Res> for Http<Client, Bodies> {}

    impl<B: Send + 'static, Bodies> Guard<Response<B>> for Http<Server, Bodies> {
        fn guard<Req, Err>(
            Stack { protocol, parts, .. }: &Stack<Self>,
            mut service: Boxed<Req, Response<B>, Err>,
        ) -> Boxed<Req, Response<B>, Err>
        where
            Self: Stackable<Req, Response<B>, Err>,
            Req: Send + 'static,
            Err: Send + 'static,
        {
            if parts.concurrency.is_on {
                let layer = parts.concurrency.state.with_protocol(protocol.clone());
                service = Boxed::new(layer.carried_by::<SameBody, _>(service));
                // The stack's own deadline would begin only after the queue.
                if let Some(limit) = parts.deadline.call {
                    service =
                        Boxed::new(DeadlineLayer::new(protocol.clone(), limit.0).layer(service));
                }
            }
            match parts.http.as_ref().and_then(|it| it.no_retry_signal) {
                Some(true) => Boxed::new(NoRetrySignalLayer::new(protocol.clone()).layer(service)),
                _ => service,
            }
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
