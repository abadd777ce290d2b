use std::task::{Context, Poll};

use tower_keel_core::{
    internal::{
        budget::Budget,
        key::{KeyOf, Keying},
        scope::{self, BudgetScope, Caller},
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

        let account = (key.keying() != Keying::Off && !key.follows_backend())
            .then(|| budget.balance_of(key.key_of(&request)) as _);
        let caller = Caller::note_call();
        if key.follows_backend() && caller != Caller::Layer {
            scope::set_backend(None);
        }
        let _caller = Caller::Layer.enter();
        ResponseFuture {
            inner: self.inner.call(request),
            // By now the retry has told the backend, whichever side of this layer it is on.
            budget: match key.follows_backend() {
                true => BudgetScope::new(Some(budget.account(scope::backend())), caller),
                false => BudgetScope::new(account, caller),
            },
        }
    }
}
