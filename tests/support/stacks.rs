//! Stacks that are put together at run time.

use tower::{BoxError, Service, ServiceExt, buffer::Buffer, service_fn, util::BoxCloneSyncService};

pub type Boxed<Req, Res> = BoxCloneSyncService<Req, Res, BoxError>;

pub fn boxed<S, Req>(service: S) -> Boxed<Req, S::Response>
where
    S: Service<Req, Error: Into<BoxError> + 'static, Future: Send + 'static>
        + Clone
        + Send
        + Sync
        + 'static,
{
    Boxed::new(service.map_err(Into::into))
}

pub fn buffered<Req: Send + 'static, Res: 'static>(inner: Boxed<Req, Res>) -> Boxed<Req, Res> {
    boxed(Buffer::new(inner, 64))
}

/// As middleware is often written: it calls the inner service only once it is polled.
pub fn async_middleware<Req: Send + 'static, Res: 'static>(
    inner: Boxed<Req, Res>,
) -> Boxed<Req, Res> {
    boxed(service_fn(move |request| inner.clone().oneshot(request)))
}
