//! A bare client and the default stack, side by side, through blips, a rate limit and an outage.

mod report;
mod server;

use std::time::Duration;

use axum::http::{Request, Response};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use report::{Figures, Timeline};

use server::{FlakyServer, PHASES, phase_at};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_keel::{CircuitBreakerLayer, RetryBudgetLayer, RetryLayer, RetryPolicy, http::Http};

const BETWEEN_CALLS: Duration = Duration::from_millis(20);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let bare = Client::builder(TokioExecutor::new()).build_http();
    let start = Instant::now();
    let timeline = Timeline::new(start);

    // These are the defaults. The hooks only tell the story.
    let (retries, ends, transitions) = (timeline.clone(), timeline.clone(), timeline.clone());
    let policy = RetryPolicy::builder()
        .on_retry(move |retry| retries.retry(retry))
        .on_finish(move |report| ends.finish(report))
        .build()?;
    let breaker = CircuitBreakerLayer::new(Http::client()).per_host();
    breaker.handle().on_transition(move |change| transitions.transition(change));
    let keel = ServiceBuilder::new()
        .layer(RetryBudgetLayer::default())
        .layer(RetryLayer::new(Http::client()).policy(policy))
        .layer(breaker)
        .timeout(Duration::from_secs(1))
        .service(bare.clone());

    let announce_phases = async {
        for (index, phase) in PHASES.iter().enumerate() {
            timeline.phase(index);
            sleep_until(start + Duration::from_secs(phase.until)).await;
        }
    };
    let (bare, keel, ()) = tokio::join!(drive(bare, start), drive(keel, start), announce_phases);
    report::summarise(&bare?, &keel?);
    Ok(())
}

/// Takes `client` through all the phases, against a server of its own.
async fn drive<S, B>(client: S, start: Instant) -> Result<Figures, BoxError>
where
    S: Service<Request<String>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
{
    let server = FlakyServer::start(start).await?;
    let end = Duration::from_secs(PHASES[PHASES.len() - 1].until);
    let mut calls = JoinSet::new();
    let times = (0..).map(|number| BETWEEN_CALLS * number + BETWEEN_CALLS / 2);
    for time in times.take_while(|&time| time < end) {
        sleep_until(start + time).await;
        let call = client.clone().oneshot(Request::get(&server.url).body(String::new())?);
        calls.spawn(async move {
            (phase_at(time), call.await.is_ok_and(|response| response.status().is_success()))
        });
    }

    let mut figures = Figures::default();
    for (phase, succeeded) in calls.join_all().await {
        figures.calls[phase] += 1;
        figures.successes[phase] += u32::from(succeeded);
    }
    figures.requests = server.requests();
    Ok(figures)
}
