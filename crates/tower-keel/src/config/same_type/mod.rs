//! The layers that wrap a response's body: `[buffer]`, `[resume]`, `grpc.await_message` and `[concurrency]`.
//!
//! A reload can turn them on, and can't change a service's types. So they apply only to the bodies that we can
//! make anew. A bound would refuse all other bodies whatever the file says, so those are told apart with `Any`.

#![cfg_attr(not(all(feature = "http", feature = "grpc")), allow(unused))]

mod change;
#[cfg(feature = "http")]
mod http;
mod server;

use tower::{Layer, util::BoxCloneSyncService as Boxed};

pub(super) use self::server::Guard;
use super::{protocols::Configurable, scopes::Scopes};
use crate::{Stack, stack::Outermost};

pub(super) fn read_ahead<P: Configurable, Req: 'static, Res: Send + 'static, Err: 'static>(
    scopes: &Scopes<P>,
    stack: &Stack<P>,
    mut service: Boxed<Req, Res, Err>,
) -> Boxed<Req, Res, Err> {
    #[cfg(feature = "http")]
    if stack.parts.buffer.as_ref().is_some_and(|layer| !http::buffer(layer, &mut service)) {
        scopes.warn(
            "`[buffer]` is for a client whose response is reqwest's, or has hyper's or axum's body",
        );
    }
    #[cfg(feature = "grpc")]
    if stack.parts.grpc.as_ref().is_some_and(|grpc| grpc.await_message == Some(true)) {
        use ::http::{Request, Response};
        use tonic::body::Body;

        let layer = crate::grpc::AwaitMessageLayer::new([""]).expect("the empty name is all");
        let wrap =
            |it: Boxed<Request<Body>, Response<Body>, crate::BoxError>| Boxed::new(layer.layer(it));
        if !change::change_if(&mut service, wrap) {
            scopes.warn("`grpc.await_message` is for a client whose messages have tonic's body");
        }
    }
    service
}

pub(super) fn resume<P: Configurable, Req: 'static, Res: 'static, Err: 'static>(
    scopes: &Scopes<P>,
    stack: &Stack<P>,
    mut service: Boxed<Req, Res, Err>,
) -> Boxed<Req, Res, Err> {
    #[cfg(feature = "http")]
    if let Some(section) = &stack.parts.resume {
        let layer = stack.protocol.resuming().map(|protocol| {
            let layer =
                crate::http::ResumeLayer::new(protocol).policy(stack.parts.retry.policy.clone());
            section.max_silence.into_iter().fold(layer, |layer, limit| layer.max_silence(limit.0))
        });
        if layer.is_some_and(|layer| http::resume(&layer, &mut service)) {
            service = Boxed::new(Outermost::new(service, &stack.shutdown, stack.side));
        } else {
            scopes.warn("`[resume]` is for a client whose messages are reqwest's or hyper's, or have axum's body");
        }
    }
    service
}
