use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tower_keel_core::internal::scope::BudgetScope;

pin_project! {
    /// The future of [`RetryBudgetService`](super::RetryBudgetService).
    #[derive(Debug)]
    pub struct ResponseFuture<F> {
        #[pin]
        inner: F,
        budget: BudgetScope,
    }
}

impl<F> ResponseFuture<F> {
    pub(super) fn new(inner: F, budget: BudgetScope) -> Self {
        Self { inner, budget }
    }
}

impl<F: Future> Future for ResponseFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _entered = this.budget.enter();
        this.inner.poll(cx)
    }
}
