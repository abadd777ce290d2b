//! Stacks that must compile, in the places where higher-ranked lifetimes bite.

use std::{cell::Cell, rc::Rc};

use support::*;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxCloneService};
use tower_keel::{
    AnyError, CircuitBreaker, CircuitBreakerLayer, Retrier, RetryBudgetLayer, RetryLayer,
};
use tower_keel_sim::{Fault, Scripted};

type Layers = (RetryBudgetLayer, RetryLayer<AnyError>, CircuitBreakerLayer<AnyError>);

fn layers() -> Layers {
    (RetryBudgetLayer::default(), RetryLayer::new(AnyError), CircuitBreakerLayer::new(AnyError))
}

fn boxed() -> BoxCloneService<u32, (), BoxError> {
    BoxCloneService::new(ServiceExt::<u32>::map_err(Scripted::failing(1), BoxError::from))
}

#[tokio::test(start_paused = true)]
async fn a_stack_can_be_called_inside_a_spawned_task() {
    let plain =
        ServiceBuilder::new().layer(layers()).timeout(secs(1)).service(Scripted::failing(1));
    tokio::spawn(async move { plain.oneshot(1).await }).await.unwrap().unwrap();

    let mut over_boxed = ServiceBuilder::new().layer(layers()).service(boxed());
    tokio::spawn(async move { over_boxed.ready().await?.call(1).await }).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stack_can_be_buffered_and_boxed() {
    let mut buffered = ServiceBuilder::new().buffer(1).layer(layers()).service(boxed());
    tokio::spawn(async move { buffered.ready().await?.call(1).await }).await.unwrap().unwrap();

    let erased = ServiceBuilder::new().boxed_clone().layer(layers()).service(boxed());
    erased.oneshot(1).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_service_need_be_neither_send_nor_static() {
    let attempts = Rc::new(Cell::new(0));
    let service = ServiceBuilder::new().layer(layers()).service_fn(async |step: &Rc<u32>| {
        attempts.set(attempts.get() + **step);
        Err::<(), _>(Fault)
    });
    service.oneshot(&Rc::new(1)).await.unwrap_err();
    assert_eq!(attempts.get(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_borrows_can_be_retried_inside_a_spawned_task() {
    async fn write(row: &str) -> Result<usize, BoxError> {
        Ok(row.len())
    }
    async fn save(row: &str) -> Result<usize, BoxError> {
        let retrier = Retrier::new(AnyError).breaker(CircuitBreaker::default());
        let first = retrier.run(|| write(row)).await?;
        let second = retrier.run(|| async { write(row).await }).await?;
        let third = retrier.run(async || write(row).await).await?;
        let mut connection = row.to_owned();
        let fourth = retrier.run_with(&mut connection, |connection| async move {
            let result = write(connection).await;
            (connection, result)
        });
        Ok(first + second + third + fourth.await?)
    }
    assert_eq!(
        tokio::spawn(async { save(&String::from("row")).await }).await.unwrap().unwrap(),
        12
    );
}

#[test]
fn a_budget_and_a_cooldown_can_cross_a_caught_panic() {
    let layers = (tower_keel::RetryBudgetLayer::default(), tower_keel::CooldownLayer::new(()));
    assert!(
        std::panic::catch_unwind(|| layers.1.handle().keys().len() + size_of_val(&layers.0))
            .is_ok()
    );
}
