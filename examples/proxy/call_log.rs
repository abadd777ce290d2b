//! A line in the log for each call that did not go smoothly.

use std::{collections::BTreeMap, mem, sync::Mutex, time::Duration};

use axum::response::Response;
use tower::BoxError;
use tower_keel::{StopReason, Summary};

/// An outage must not flood the log, so further calls are only counted.
const LINES_A_SECOND: u32 = 5;

/// The lines of this second, and the calls that had none, by how they ended.
static SECOND: Mutex<(u32, BTreeMap<String, u64>)> = Mutex::new((0, BTreeMap::new()));

pub fn note(outcome: &Result<Response, BoxError>) {
    let summary = match outcome {
        Ok(response) => response.extensions().get::<Summary>(),
        Err(error) => Summary::find(&**error),
    };
    // A 404 at once is no trouble.
    let is_smooth = |it: &Summary| {
        it.timeline().len() <= 1
            && matches!(it.reason(), StopReason::Succeeded | StopReason::NotRetryable)
            && outcome.as_ref().is_ok_and(|response| !response.status().is_server_error())
    };
    match summary.filter(|it| !is_smooth(it) && take_line(it.reason())) {
        Some(summary) if summary.reason() == StopReason::Succeeded => {
            tracing::info!("call {summary}")
        }
        Some(summary) => tracing::warn!("call {summary}"),
        None => {}
    }
}

fn take_line(reason: StopReason) -> bool {
    let Ok(mut second) = SECOND.lock() else { return false };
    let (lines, unlisted) = &mut *second;
    *lines = lines.saturating_add(1);
    if *lines > LINES_A_SECOND {
        *unlisted.entry(reason.to_string()).or_default() += 1;
    }
    *lines <= LINES_A_SECOND
}

/// Tells of the calls that have had no line, and allows new lines.
pub fn flush() {
    let (_, unlisted) = SECOND.lock().map(|mut second| mem::take(&mut *second)).unwrap_or_default();
    if !unlisted.is_empty() {
        tracing::warn!(
            "further troubled calls in the last second, by how they ended: {unlisted:?}"
        );
    }
}

pub async fn flush_every_second() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        flush();
    }
}
