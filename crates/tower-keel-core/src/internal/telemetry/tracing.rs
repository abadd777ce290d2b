//! Events for `tracing`.
//!
//! Whatever can come at the rate of the traffic stays at the debug level. Numbers are `i64`, the
//! one integer that JSON logs and OpenTelemetry both keep as a number.

use std::time::Duration;

use tracing::{debug, field, info, warn};

use super::{Event, Source, StoreEvent, gave_up};

const RETRY: &str = "tower_keel::retry";
const BREAKER: &str = "tower_keel::breaker";
const HEDGE: &str = "tower_keel::hedge";
const FAILOVER: &str = "tower_keel::failover";
const COOLDOWN: &str = "tower_keel::cooldown";
const CONCURRENCY: &str = "tower_keel::concurrency";
const CONFIG: &str = "tower_keel::config";
const FLEET: &str = "tower_keel::fleet";
const BODY: &str = "tower_keel::body";

pub(super) fn log(source: &Source, event: Event<'_>) {
    let (layer, key) = (&**source.name(), source.shown_key());
    match event {
        Event::Retrying { attempt, verdict, delay } => {
            let (cause, hint_ms) = (verdict.cause(), verdict.hint().map(millis));
            let (attempt, delay_ms) = (i64::from(attempt), millis(delay));
            debug!(target: RETRY, layer, attempt, %cause, delay_ms, hint_ms, "retrying");
        }
        Event::Finished { summary, verdict, .. } if gave_up(summary.reason(), verdict) => {
            let (attempts, reason, waited_ms) =
                (i64::from(summary.attempts()), summary.reason(), millis(summary.waited()));
            let cause = verdict.map(|verdict| field::display(verdict.cause()));
            debug!(target: RETRY, layer, attempts, %reason, cause, waited_ms, %summary, "giving up");
        }
        Event::Finished { summary, .. } if summary.timeline().len() > 1 => {
            debug!(target: RETRY, layer, waited_ms = millis(summary.waited()), %summary, "call ended");
        }
        Event::CircuitChanged { from, to: to @ ("open" | "forced open"), open_for } => {
            let open_for_ms = open_for.map(millis);
            warn!(target: BREAKER, layer, key, %from, %to, open_for_ms, "circuit changed state");
        }
        Event::CircuitChanged { from, to, .. } => {
            info!(target: BREAKER, layer, key, %from, %to, "circuit changed state");
        }
        Event::CircuitRejected { observe_only } => {
            debug!(target: BREAKER, layer, key, observe_only, "call rejected")
        }
        Event::HedgeSent => debug!(target: HEDGE, layer, "hedge sent"),
        Event::HedgeWon => debug!(target: HEDGE, layer, "hedge won"),
        Event::Moved { verdict, to } => {
            let (cause, to) = (verdict.cause(), to.shown_key());
            debug!(target: FAILOVER, layer, from = key, to, %cause, "call moved");
        }
        Event::Skipped { why } => {
            debug!(target: FAILOVER, layer, member = key, reason = %why, "member skipped")
        }
        Event::Answered { moves } => {
            debug!(target: FAILOVER, layer, member = key, moves = i64::from(moves), "outcome returned")
        }
        Event::CooldownWaited(wait) => {
            debug!(target: COOLDOWN, layer, key, waited_ms = millis(wait), "call held")
        }
        Event::CooldownRejected => debug!(target: COOLDOWN, layer, key, "call rejected"),
        Event::LimitChanged { from: None, to: Some(limit) } => {
            info!(target: CONCURRENCY, layer, key, limit = limit as i64, "limit set")
        }
        Event::LimitChanged { from: Some(_), to: None } => {
            info!(target: CONCURRENCY, layer, key, "limit lifted")
        }
        Event::Shed(priority) => debug!(target: CONCURRENCY, layer, key, %priority, "call shed"),
        _ => {}
    }
}

pub(super) fn log_body_not_kept(limit: &'static str) {
    debug!(target: BODY, limit, "body not kept");
}

pub(super) fn log_store(event: StoreEvent) {
    match event {
        StoreEvent::Failed { cause, is_first: true } => {
            warn!(target: FLEET, cause, "store lost")
        }
        StoreEvent::Failed { .. } => {}
        StoreEvent::Back => info!(target: FLEET, "store is back"),
    }
}

pub(super) fn log_discovery(cause: &str) {
    warn!(target: FAILOVER, cause, "discovery failed");
}

pub(super) fn log_setting(fault: &dyn std::fmt::Display) {
    warn!(target: CONFIG, %fault, "setting has no effect");
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}
