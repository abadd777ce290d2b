use std::{future::ready, io, rc::Rc};

use support::*;
use tokio::time::{Instant, timeout};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_keel::{
    AnyError, CircuitBreaker, CircuitState, Rejected, Retrier, RetryBudget, RetryBudgetLayer,
    RetryPolicy, StopReason, Verdict, on_error,
};
use tower_keel_sim::Fault;

fn no_delay() -> RetryPolicy {
    quick().fixed_delay(secs(0)).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_async_closure_may_borrow_mutably_and_need_not_be_send() {
    let (start, mut times, local) = (Instant::now(), Vec::new(), Rc::new(7));
    let retrier = Retrier::new(AnyError).policy(quick().fixed_delay(secs(2)).build().unwrap());
    let result = retrier.run_with(&mut times, async |times| {
        tokio::task::yield_now().await;
        times.push(start.elapsed());
        let result = if times.len() < 3 { Err(Fault) } else { Ok(*local) };
        (times, result)
    });
    assert_eq!((result.await, times), (Ok(7), [0, 2, 4].map(secs).to_vec()));
}

#[test]
fn a_blocking_closure_needs_no_runtime() {
    let mut kinds = vec![io::ErrorKind::NotFound, io::ErrorKind::ResourceBusy];
    let busy = on_error(|error: &io::Error| error.kind() == io::ErrorKind::ResourceBusy);
    let result = Retrier::new(busy)
        .policy(no_delay())
        .run_blocking(|| Err::<(), io::Error>(kinds.pop().unwrap().into()));
    assert_eq!(result.unwrap_err().kind(), io::ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn both_forms_deposit_in_and_draw_on_a_budget() {
    let budget = RetryBudget::ratio(1.0).reserve(0).build().unwrap();
    let retrier =
        Retrier::new(AnyError).policy(no_delay()).budget(budget.clone()).detailed_errors();
    let blocking = retrier.run_blocking(|| Err::<(), _>(Fault)).unwrap_err();
    let awaited = retrier.run(async || Err::<(), _>(Fault)).await.unwrap_err();
    for error in [blocking, awaited] {
        assert_eq!(
            (error.summary().attempts(), error.summary().reason()),
            (2, StopReason::BudgetSpent)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_inside_a_service_finds_the_stacked_budget() {
    let retrier = Retrier::new(AnyError).detailed_errors();
    let service = ServiceBuilder::new()
        .layer(RetryBudgetLayer::new(RetryBudget::ratio(0.0).reserve(1).build().unwrap()))
        .service_fn(async |()| retrier.run(async || Err::<(), _>(Fault)).await);
    assert_eq!(service.oneshot(()).await.unwrap_err().summary().attempts(), 2);
}

#[tokio::test(start_paused = true)]
async fn both_forms_run_behind_the_circuit_of_a_key() {
    let breaker = CircuitBreaker::classic(2, secs(30), 1).unwrap();
    let behind = |key| Retrier::new(AnyError).policy(no_delay()).breaker(breaker.circuit(key));
    let mut attempts = 0;
    let mut fail = || {
        attempts += 1;
        Err::<(), _>(Fault)
    };

    assert!(behind("a").run_blocking(&mut fail).unwrap_err().is::<Fault>());
    assert!(behind("a").run(|| ready(fail())).await.unwrap_err().is::<Rejected>());
    assert!(behind("b").run(|| ready(fail())).await.unwrap_err().is::<Fault>());
    assert!(behind("b").run_blocking(&mut fail).unwrap_err().is::<Rejected>());
    assert_eq!(attempts, 4);
}

#[tokio::test(start_paused = true)]
async fn a_closure_abandoned_after_a_long_wait_is_a_failure() {
    let breaker = CircuitBreaker::classic(1, secs(30), 1).unwrap();
    let retrier = Retrier::new(AnyError).breaker(breaker.clone());
    timeout(secs(2), retrier.run(async || HANG.await)).await.unwrap_err();
    assert_eq!(breaker.state(), CircuitState::Open);
}

#[derive(Debug)]
struct AppError(std::io::Error);

impl std::fmt::Display for AppError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the order failed")
    }
}

impl std::error::Error for AppError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_retried_and_harmless_and_a_lost_connection_the_reverse() {
    use std::io::{Error, ErrorKind::*};
    use tower_keel::CircuitState;
    for (kind, attempts, state) in
        [(Deadlock, 4, CircuitState::Closed), (ConnectionReset, 1, CircuitState::Open)]
    {
        let protocol = tower_keel::on_error(|error: &Error| error.kind() == Deadlock)
            .unwell_if(|error| error.kind() == ConnectionReset);
        let (breaker, seen) = (CircuitBreaker::classic(1, secs(60), 1).unwrap(), Notes::default());
        let retrier = Retrier::new(protocol.through::<AppError>()).breaker(breaker.clone());
        retrier
            .run(|| std::future::ready(Err::<usize, _>((seen.add(()), AppError(kind.into())).1)))
            .await
            .unwrap_err();
        assert_eq!((seen.count(), breaker.state()), (attempts, state));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_sees_the_error_that_caused_a_retry_of_a_closure_or_a_service() {
    use std::io::{Error, ErrorKind::Deadlock};
    let seen = Notes::default();
    let notes = seen.clone();
    let policy = quick().max_attempts(2).on_retry_error(move |_, error| {
        notes.add((
            error.to_string(),
            error.find::<AppError>().is_some(),
            error.find::<Error>().map(Error::kind),
        ));
    });
    let (policy, fail) =
        (policy.build().unwrap(), || std::future::ready(Err::<(), _>(AppError(Deadlock.into()))));
    let protocol = tower_keel::on_error(|_: &Error| true).through::<AppError>();

    Retrier::new(protocol)
        .policy(policy.clone())
        .breaker(CircuitBreaker::default())
        .run(fail)
        .await
        .unwrap_err();
    let layers = (
        tower_keel::RetryLayer::new(protocol).policy(policy.clone()),
        tower_keel::CircuitBreakerLayer::new(protocol),
    );
    send(&tower::Layer::layer(&layers, tower::service_fn(|()| fail())), ()).await.unwrap_err();
    Retrier::new(tower_keel::AnyError).policy(policy).run(fail).await.unwrap_err();

    let known = ("the order failed".to_owned(), true, Some(Deadlock));
    assert_eq!(seen.all(), [known.clone(), known, ("error".into(), true, None)]);
}

#[tokio::test(start_paused = true)]
async fn on_error_sees_into_an_anyhow_error_also_above_a_breaker() {
    let errors: [fn() -> anyhow::Error; 3] = [
        || anyhow::anyhow!(tower::BoxError::from(Failure(Verdict::transient()))),
        || Failure(Verdict::transient()).into(),
        || anyhow::Error::from(Failure(Verdict::transient())).context("while saving"),
    ];
    for error in errors {
        let attempts = Notes::default();
        let fail = || std::future::ready(Err::<(), _>((attempts.add(()), error()).1));
        _ = Retrier::new(as_told()).run(fail).await;
        let layers = (
            tower_keel::RetryLayer::new(as_told()),
            tower_keel::CircuitBreakerLayer::new(as_told()),
        );
        _ = layers.layer(tower::service_fn(|()| fail())).oneshot(()).await;
        assert_eq!(attempts.count(), 8);
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_may_have_been_processed_does_not_end_in_unsent() {
    for (first, expected) in [(Verdict::transient(), true), (Verdict::unsent(), false)] {
        let mut verdicts = [first].into_iter().chain(std::iter::repeat(Verdict::unsent()));
        let fail = || std::future::ready(Err::<(), _>(Failure(verdicts.next().unwrap())));
        let error = Retrier::new(as_told()).detailed_errors().run(fail).await.unwrap_err();
        assert_eq!(error.summary().may_have_been_processed(), expected);
        assert_eq!(error.into_source().downcast_ref(), Some(&Failure(first)));
    }
}
