use std::task::{Context, Poll};

use tower_keel_core::{
    internal::{
        key::{KeyOf, Keying},
        scope::{BudgetScope, Caller},
    },
    key::Unkeyed,
};
use tower_layer::Layer;
use tower_service::Service;

use super::ResponseFuture;
use crate::RetryBudgetLayer;

/// The service that a [`RetryBudgetLayer`] makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct RetryBudgetService<S, K = Unkeyed> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    inner: S,
    layer: RetryBudgetLayer<K>,
}

impl<S, K: Clone> Layer<S> for RetryBudgetLayer<K> {
    type Service = RetryBudgetService<S, K>;

    fn layer(&self, inner: S) -> Self::Service {
        RetryBudgetService { inner, layer: self.clone() }
    }
}

impl<S, K> RetryBudgetService<S, K> {
    tower_keel_core::inner_accessors!(S);
}

impl<S: Service<Req>, K: KeyOf<Req>, Req> Service<Req> for RetryBudgetService<S, K> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let RetryBudgetLayer { budget, key } = &self.layer;

        let account =
            (key.keying() != Keying::Off).then(|| budget.balance_of(key.key_of(&request)) as _);
        let caller = Caller::note_call();
        Caller::Layer.call(|| {
            ResponseFuture::new(self.inner.call(request), BudgetScope::new(account, caller))
        })
    }
}
