//! `tracing` events. They hold numbers and constants only, never text of a request or error.
//!
//! There is one for each retry and give-up, so in an outage they come at the rate of the
//! traffic. That keeps them at the debug level.

use tower_keel_core::{Health, StopReason, Summary, Verdict};
use tracing::debug;

use crate::event::PlannedRetry;

const TARGET: &str = "tower_keel::retry";

pub(crate) fn retrying(retry: &PlannedRetry) {
    debug!(
        target: TARGET,
        attempt = retry.attempt,
        cause = %retry.cause(),
        delay_ms = retry.delay.as_millis(),
        hint_ms = retry.verdict.hint().map(|hint| hint.as_millis()),
        "retrying",
    );
}

pub(crate) fn finished(summary: &Summary, verdict: Option<&Verdict>) {
    let answered = verdict.is_some_and(|verdict| verdict.health() == Health::Healthy);
    match summary.reason() {
        StopReason::Succeeded | StopReason::Cancelled => {}
        StopReason::NotRetryable if answered => {}
        reason => debug!(
            target: TARGET,
            attempts = summary.attempts(),
            %reason,
            cause = verdict.map(|verdict| tracing::field::display(verdict.cause())),
            waited_ms = summary.waited().as_millis(),
            "giving up",
        ),
    }
}
