//! Events for `metrics`.

use std::sync::Arc;

use metrics::{Key, Label, Level, Metadata, Recorder, Unit};

use super::{Event, Source, gave_up, source::EveryCall};
use crate::{Cause, Priority, StopReason};

const CALLS: &str = "keel_calls_total";
const CALL_DURATION: &str = "keel_call_duration_seconds";
const ATTEMPTS: &str = "keel_attempts_total";
const RETRIES: &str = "keel_retries_total";
const GIVE_UPS: &str = "keel_give_ups_total";
const RETRY_WAIT: &str = "keel_retry_wait_seconds";
const BREAKER_STATE: &str = "keel_breaker_state";
const TRANSITIONS: &str = "keel_breaker_transitions_total";
const BREAKER_REJECTIONS: &str = "keel_breaker_rejections_total";
const BALANCE: &str = "keel_budget_balance";
const DENIALS: &str = "keel_budget_denials_total";
const HEDGES_SENT: &str = "keel_hedges_sent_total";
const HEDGES_WON: &str = "keel_hedges_won_total";
const ANSWERS: &str = "keel_failover_answers_total";
const MOVES: &str = "keel_failover_moves_total";
const SKIPS: &str = "keel_failover_skips_total";
const COOLDOWN_WAIT: &str = "keel_cooldown_wait_seconds";
const COOLDOWN_REJECTIONS: &str = "keel_cooldown_rejections_total";
const COOLDOWN_QUEUE: &str = "keel_cooldown_queue";
const COOLDOWN_RATE: &str = "keel_cooldown_rate";
const LIMIT: &str = "keel_concurrency_limit";
const IN_FLIGHT: &str = "keel_concurrency_in_flight";
const WAITING: &str = "keel_concurrency_queue";
const SHED: &str = "keel_concurrency_shed_total";
const FLEET_PROCESSES: &str = "keel_fleet_processes";
const FLEET_VIEW_AGE: &str = "keel_fleet_view_age_seconds";
const FLEET_ERRORS: &str = "keel_fleet_errors_total";
const BODIES_NOT_KEPT: &str = "keel_bodies_not_kept_total";

const DESCRIPTIONS: [(&str, &str); 26] = [
    (CALLS, "Calls that ended, by outcome and kind of error."),
    (CALL_DURATION, "How long calls took, over all their attempts and waits."),
    (ATTEMPTS, "Attempts begun, first ones included."),
    (RETRIES, "Retries decided on, by what happened to the attempt before."),
    (GIVE_UPS, "Calls that ended on a failure, by why there was no further attempt."),
    (RETRY_WAIT, "Waits before retries."),
    (BREAKER_STATE, "Circuits in each state but closed."),
    (TRANSITIONS, "Changes of a circuit's state, by the new state."),
    (
        BREAKER_REJECTIONS,
        "Calls that a circuit rejected, or would have if it were not only observing.",
    ),
    (BALANCE, "Retries that the budget would allow, as of its last use."),
    (DENIALS, "Retries and hedges that the budget refused."),
    (HEDGES_SENT, "Copies sent."),
    (HEDGES_WON, "Copies whose good answer came first."),
    (ANSWERS, "Passes through a failover, by the member whose outcome was returned."),
    (MOVES, "Calls that went on to another member, by the one that failed and how."),
    (SKIPS, "Members that were passed over, by the reason."),
    (COOLDOWN_WAIT, "Waits of calls that a cooldown held back."),
    (COOLDOWN_REJECTIONS, "Calls that a cooldown would have held for too long."),
    (COOLDOWN_QUEUE, "Calls that a cooldown is holding back."),
    (
        COOLDOWN_RATE,
        "Calls a second that a cooldown lets through, summed over the keys that have a rate.",
    ),
    (LIMIT, "Calls that may be in flight, summed over the keys that have a limit."),
    (IN_FLIGHT, "Calls that hold a permit, by priority."),
    (WAITING, "Calls that wait for a permit, by priority."),
    (SHED, "Calls that were shed, by priority."),
    (FLEET_PROCESSES, "Processes that share this name, as last known or as assumed."),
    (FLEET_VIEW_AGE, "Time since the store last answered for every key in use."),
];

static METADATA: Metadata<'static> = Metadata::new("tower_keel", Level::INFO, Some(module_path!()));

pub(super) fn record(source: &Source, event: Event<'_>) {
    metrics::with_recorder(|recorder| {
        let key = |name, labels: &[(&'static str, &str)]| key(source, name, labels);
        // At the first event, since the layer may have been made before the recorder.
        let every_call = source.keys.get_or_init(|| {
            describe(recorder);
            // In this form a recorder can keep the key without copying its labels.
            let key = |name, labels: &[(&'static str, &str)]| key(name, labels).to_retained();
            let successes = key(CALLS, &[("outcome", "success"), ("error", "none")]);
            Box::new(EveryCall {
                attempts: key(ATTEMPTS, &[]),
                successes,
                duration: key(CALL_DURATION, &[]),
                balance: key(BALANCE, &[]),
                in_flight: Priority::ALL.map(|it| key(IN_FLIGHT, &[("priority", it.as_str())])),
            })
        });
        let count = |key: &Key| recorder.register_counter(key, &METADATA).increment(1);
        let observe = |key: &Key, time: std::time::Duration| {
            recorder.register_histogram(key, &METADATA).record(time)
        };
        let add =
            |key: &Key, change: f64| recorder.register_gauge(key, &METADATA).increment(change);
        let circuits = |state, change| {
            if state != "closed" {
                add(&key(BREAKER_STATE, &[("state", state)]), change);
            }
        };

        match event {
            Event::AttemptBegan { after_delay } => {
                count(&every_call.attempts);
                after_delay.into_iter().for_each(|delay| observe(&key(RETRY_WAIT, &[]), delay));
            }
            Event::Retrying { verdict, .. } => {
                count(&key(RETRIES, &[("cause", &bounded(verdict.cause()))]))
            }
            Event::Finished { summary, verdict, elapsed } => {
                match summary.reason() {
                    StopReason::Succeeded => count(&every_call.successes),
                    StopReason::Cancelled => {
                        count(&key(CALLS, &[("outcome", "cancelled"), ("error", "none")]))
                    }
                    _ => {
                        let kind = verdict
                            .map_or("not ready".into(), |verdict| format!("{:?}", verdict.kind()));
                        count(&key(CALLS, &[("outcome", "failure"), ("error", &kind)]));
                    }
                }
                elapsed.into_iter().for_each(|elapsed| observe(&every_call.duration, elapsed));
                if gave_up(summary.reason(), verdict) {
                    count(&key(GIVE_UPS, &[("reason", &summary.reason().to_string())]));
                }
            }
            Event::CircuitChanged { from, to, .. } => {
                circuits(from, -1.0);
                circuits(to, 1.0);
                count(&key(TRANSITIONS, &[("state", to)]));
            }
            Event::CircuitCounted { state, exists } => {
                circuits(state, if exists { 1.0 } else { -1.0 })
            }
            Event::CircuitRejected { observe_only } => {
                count(&key(
                    BREAKER_REJECTIONS,
                    &[("mode", if observe_only { "observed" } else { "enforced" })],
                ));
            }
            Event::BudgetBalance(retries) => recorder
                .register_gauge(&every_call.balance, &METADATA)
                .set(if retries == u64::MAX { f64::INFINITY } else { retries as f64 }),
            Event::BudgetDenied => count(&key(DENIALS, &[])),
            Event::HedgeSent => count(&key(HEDGES_SENT, &[])),
            Event::HedgeWon => count(&key(HEDGES_WON, &[])),
            Event::Moved { verdict, .. } => {
                count(&key(MOVES, &[("cause", &bounded(verdict.cause()))]))
            }
            Event::Skipped { why } => count(&key(SKIPS, &[("reason", why)])),
            Event::Answered { .. } => count(&key(ANSWERS, &[])),
            Event::CooldownWaited(wait) => observe(&key(COOLDOWN_WAIT, &[]), wait),
            Event::CooldownRejected => count(&key(COOLDOWN_REJECTIONS, &[])),
            Event::CooldownChanged { waiters, rate } => {
                add(&key(COOLDOWN_QUEUE, &[]), waiters);
                add(&key(COOLDOWN_RATE, &[]), rate);
            }
            Event::CallsChanged { priority, in_flight, waiting } => {
                add(&every_call.in_flight[priority as usize], in_flight);
                if waiting != 0.0 {
                    add(&key(WAITING, &[("priority", priority.as_str())]), waiting);
                }
            }
            Event::LimitChanged { from, to } => {
                add(&key(LIMIT, &[]), to.unwrap_or(0) as f64 - from.unwrap_or(0) as f64)
            }
            Event::Shed(priority) => count(&key(SHED, &[("priority", priority.as_str())])),
            Event::FleetSeen { processes, age } => {
                for (name, value) in
                    [(FLEET_PROCESSES, processes), (FLEET_VIEW_AGE, age.as_secs_f64())]
                {
                    recorder.register_gauge(&key(name, &[]), &METADATA).set(value);
                }
            }
        }
    });
}

pub(super) fn record_body_not_kept(limit: &'static str) {
    let text = "Streamed request bodies that were not kept for a replay, by the limit they met.";
    count_without_layer(BODIES_NOT_KEPT, text, Label::new("limit", limit));
}

pub(super) fn record_store_error(cause: &'static str) {
    let text = "Exchanges with a fleet's store that failed, by their cause.";
    count_without_layer(FLEET_ERRORS, text, Label::new("cause", cause));
}

fn count_without_layer(name: &'static str, description: &'static str, label: Label) {
    metrics::with_recorder(|recorder| {
        // Described here, since no layer need have had an event yet.
        recorder.describe_counter(name.into(), None, description.into());
        recorder.register_counter(&Key::from_parts(name, vec![label]), &METADATA).increment(1);
    });
}

/// The values of `labels` are put in snake case.
fn key(source: &Source, name: &'static str, labels: &[(&'static str, &str)]) -> Key {
    let layer = Label::new("layer", Arc::clone(source.name()));
    let label = if [ANSWERS, MOVES, SKIPS].contains(&name) { "member" } else { "key" };
    let key = source.label().map(|key| Label::new(label, Arc::clone(key)));
    let rest = labels
        .iter()
        .map(|&(name, value)| Label::new(name, value.to_lowercase().replace([' ', '-'], "_")));
    Key::from_parts(name, [layer].into_iter().chain(key).chain(rest).collect::<Vec<_>>())
}

/// A peer chooses the number, so only those of a status's size make a label of their own.
fn bounded(cause: Cause) -> String {
    if cause.code().is_some_and(|code| code >= 600) {
        cause.label().into()
    } else {
        cause.to_string()
    }
}

fn describe(recorder: &dyn Recorder) {
    for (name, text) in DESCRIPTIONS {
        match name.rsplit('_').next() {
            Some("total") => recorder.describe_counter(name.into(), None, text.into()),
            Some("seconds") if name != FLEET_VIEW_AGE => {
                recorder.describe_histogram(name.into(), Some(Unit::Seconds), text.into())
            }
            _ => recorder.describe_gauge(name.into(), None, text.into()),
        }
    }
}
