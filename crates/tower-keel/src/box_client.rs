use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use tower_keel_core::internal::chain;

use crate::BoxError;

pub(crate) type BoxFuture<Res> = Pin<Box<dyn Future<Output = Result<Res, BoxError>> + Send>>;

/// Any stack as one short type, for a struct's field or axum's state. It is `Clone`, `Send` and `Sync`.
///
/// ```
/// use tower::{Layer, service_fn};
/// use tower_keel::{AnyError, BoxClient, BoxError, RetryLayer};
///
/// #[derive(Clone)]
/// struct App {
///     prices: BoxClient<u32, String>,
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), BoxError> {
/// let backend = service_fn(async |id: u32| Ok::<_, BoxError>(format!("item {id}: 3.50")));
/// let app = App { prices: BoxClient::new(RetryLayer::new(AnyError).layer(backend)) };
///
/// let price = tokio::spawn(async move { app.prices.send(7).await }).await??;
/// assert_eq!(price, "item 7: 3.50");
/// # Ok(()) }
/// ```
///
/// It is a `Service` too. The boxing costs a few allocations for each call.
// `BoxError` is no parameter, since the compiler could then not prove a task `Send` that holds one.
pub struct BoxClient<Req, Res>(BoxCloneSyncService<Req, Res, BoxError>);

impl<Req, Res> BoxClient<Req, Res> {
    /// Boxes `service`, and its errors.
    pub fn new<S>(service: S) -> Self
    where
        S: Service<Req, Response = Res, Error: Into<BoxError> + 'static, Future: Send + 'static>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        Self(BoxCloneSyncService::new(service.map_err(chain::boxed)))
    }
}

impl<Req: Send + 'static, Res: 'static> BoxClient<Req, Res> {
    /// Waits until the stack is ready, and makes one call.
    pub fn send(&self, request: Req) -> BoxFuture<Res> {
        Box::pin(self.clone().oneshot(request))
    }
}

impl<Req, Res> Service<Req> for BoxClient<Req, Res> {
    type Response = Res;
    type Error = BoxError;
    type Future = BoxFuture<Res>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.0.call(request)
    }
}

impl<Req, Res> Clone for BoxClient<Req, Res> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Req, Res> fmt::Debug for BoxClient<Req, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxClient").finish_non_exhaustive()
    }
}
