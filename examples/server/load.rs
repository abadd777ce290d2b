//! Callers who keep coming, however the server is doing, and leave after a second.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{Instant, interval, timeout_at},
};
use tower::BoxError;

const PATIENCE: Duration = Duration::from_secs(1);

/// At ten times the capacity, 500 connections are open at a time.
pub fn parse(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|load| (0.01..=10.0).contains(load))
        .ok_or("a load is from 0.01 to 10")
}

/// Makes a call after each `gap`. Returns how many have succeeded within this `time`.
pub async fn offer(url: &str, gap: Duration, time: Duration) -> Result<u32, BoxError> {
    let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?;
    let (end, mut ticks, mut calls) = (Instant::now() + time, interval(gap), JoinSet::new());
    while ticks.tick().await < end {
        let answer = timeout_at(end, client.get(url).send());
        calls.spawn(async {
            matches!(answer.await, Ok(Ok(response)) if response.status().is_success())
        });
    }
    Ok(calls.join_all().await.into_iter().map(u32::from).sum())
}
