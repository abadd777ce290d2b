//! Whether to retry, and after what delay. No clock is read here.

use std::{borrow::Cow, time::Duration};

use tower_keel_core::{
    Jitter, RejectReason, Retryable, StopReason, Verdict, VerdictKind,
    internal::{
        backoff::Backoff,
        budget::RetryKind,
        protocol::{DefaultJitter, Timing},
        scope::Turn,
        time::{Instant, after, scale},
    },
    protocol::Repeatable,
    timeline::WaitCause,
};

use crate::{LongHint, patience::Patience, policy::Rules};

/// Callers who were given one hint wake up over this multiple of it.
const HINT_SPREAD: f64 = 1.2;
/// The least part of its even share that a step towards a horizon takes.
const SHORTEST_STEP: f64 = 0.8;

/// All that bears on the decision, besides the policy and the budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation<'a> {
    pub(crate) verdict: Verdict,
    pub(crate) repeatable: Repeatable,
    pub(crate) attempts_left: u32,
    /// The plan of the attempt that has just ended, unless that was the first.
    pub(crate) last: Option<Plan>,
    pub(crate) own_backoff: Option<&'a Backoff>,
    pub(crate) default_jitter: DefaultJitter,
    pub(crate) now: Instant,
    pub(crate) deadline: Option<Instant>,
    /// Until when a layer beneath would reject an attempt.
    pub(crate) rejects: Option<(Instant, RejectReason)>,
    /// A cooldown's offer, unless the call has had too many.
    pub(crate) turn: Option<Turn>,
}

/// When a retry goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) delay: Duration,
    pub(crate) cause: WaitCause,
    streak: Streak,
    /// `None` if the budgets are not asked.
    kind: Option<RetryKind>,
    /// The budget has refused it, and is to be asked again after the delay.
    pub(crate) is_unpaid: bool,
}

/// How far the backoff has come.
#[derive(Clone, Copy, Debug, Default)]
struct Streak {
    steps: u32,
    /// The last delay, as it would have been without a hint.
    last: Option<Duration>,
    /// The delays towards a horizon, which together stay within `max_hint`.
    towards_horizon: Duration,
}

/// Whether the request can be sent again after `verdict`, and that is safe.
pub(crate) fn check_repeat(verdict: &Verdict, repeatable: Repeatable) -> Result<(), StopReason> {
    match repeatable {
        Repeatable::No => Err(StopReason::NotReplayable),
        Repeatable::Idempotent => Ok(()),
        _ if verdict.retryable() == Retryable::Always => Ok(()),
        _ => Err(StopReason::UnsafeToRepeat),
    }
}

/// The `verdict` is on one member of a failover. This revises it, given that another is worth a try after `wait`.
pub(crate) fn with_member_free_in(wait: Duration, verdict: Verdict) -> Verdict {
    let own_wait = match verdict.ends_call() {
        Some(_) => Duration::MAX,
        None => verdict.hint().or(verdict.horizon()).unwrap_or_default(),
    };
    if own_wait <= wait {
        return verdict;
    }
    verdict.with_other_backends().with_hint(wait).with_timing(Timing::Backoff)
}

/// Plans the attempt after a retryable outcome, and has `pay` ask the budgets for it.
pub(crate) fn plan(
    rules: &Rules,
    situation: &Situation<'_>,
    patience: &mut Patience,
    pay: impl FnOnce(RetryKind) -> bool,
) -> Result<Plan, StopReason> {
    let Situation { verdict, repeatable, attempts_left, now, deadline, rejects, .. } = *situation;

    // 1. Can the request be sent again, and is that safe?
    check_repeat(&verdict, repeatable)?;
    // 2. Are attempts left?
    if attempts_left == 0 {
        return Err(StopReason::Exhausted);
    }
    // 3. Is the server's hint within `max_hint`?
    let mut plan = choose_delay(rules, situation, patience).ok_or(StopReason::HintTooLong)?;
    // 4. Will a layer beneath let it through by then, or after the next probe?
    if let Some(reason) = verdict.refusal().filter(|_| verdict.timing() == Timing::Refused) {
        plan.delay = patience
            .after_rejection(rules, verdict.outlook(), verdict.refused_for(), now)
            .ok_or(reason)?;
        plan.cause = match reason {
            RejectReason::CircuitOpen => WaitCause::OpenCircuit,
            RejectReason::NoMembers => WaitCause::Readiness,
            _ => WaitCause::Queue,
        };
        // The probes are what limits the load now.
        plan.kind = plan.kind.filter(|_| !patience.lasts(rules, now));
    } else if let Some((until, reason)) =
        rejects.filter(|&(until, _)| after(now, plan.delay) < until)
    {
        let is_circuit = reason == RejectReason::CircuitOpen;
        plan.delay = is_circuit
            .then(|| patience.wait_for_probe(rules, until - now, now))
            .flatten()
            .ok_or(reason)?;
        plan.cause = WaitCause::OpenCircuit;
    }
    // 5. Does the delay end before the deadline?
    let due = after(now, plan.delay);
    let sent = situation.turn.map_or(due, |turn| turn.at.max(due));
    if deadline.is_some_and(|deadline| sent >= deadline) {
        return Err(StopReason::Deadline);
    }
    // 6. Does the budget grant it, or may the call wait until it does?
    plan.is_unpaid = !plan.kind.is_none_or(pay);
    if plan.is_unpaid && !patience.lasts(rules, now) {
        return Err(StopReason::BudgetSpent);
    }
    Ok(plan)
}

/// `None` if the hint is too long.
fn choose_delay(rules: &Rules, situation: &Situation<'_>, patience: &mut Patience) -> Option<Plan> {
    let Situation { verdict, last, .. } = *situation;
    let streak = last.map(|last| last.streak).unwrap_or_default();
    let hint = verdict.hint().unwrap_or_default();
    let plan = |delay, streak, kind| {
        let is_hinted =
            verdict.horizon().is_some() || !hint.is_zero() && delay <= scale(hint, HINT_SPREAD);
        let cause = if is_hinted { WaitCause::Hint } else { WaitCause::Backoff };
        Some(Plan { delay, cause, streak, kind, is_unpaid: false })
    };
    let least = match (verdict.timing(), rules.settings.long_hint) {
        (Timing::InPlace, _) => return plan(Duration::ZERO, streak, None),
        // The backend never saw that attempt, so this one costs what it would have.
        (Timing::Refused, _) if verdict.refusal().is_some() => {
            return plan(Duration::ZERO, streak, last.and_then(|last| last.kind));
        }
        (Timing::ExactHoweverLong, _) => hint,
        (_, LongHint::GiveUp) if hint > rules.settings.max_hint => return None,
        _ => hint.min(rules.settings.max_hint),
    };
    let followed = !hint.is_zero() && least == hint;
    if let Some(turn) = situation.turn.filter(|turn| turn.is_moving) {
        let hold_off =
            patience.hold_off(rules, &turn).min(verdict.horizon().unwrap_or(Duration::MAX));
        return plan(least.max(hold_off), streak, None);
    }
    let kind = match verdict.kind() {
        _ if situation.turn.is_some() => None,
        VerdictKind::Refused => last.and_then(|last| last.kind),
        VerdictKind::Throttled if followed => Some(RetryKind::Hinted),
        _ => Some(RetryKind::Backoff),
    };
    if matches!(verdict.timing(), Timing::Exact | Timing::ExactHoweverLong) {
        return plan(least, Streak::default(), kind);
    }

    let backoff = situation
        .own_backoff
        .map_or_else(|| rules.backoff(situation.default_jitter), Cow::Borrowed);
    let least = match backoff.jitter {
        _ if !followed => least,
        Jitter::None => hint,
        _ => rules.random.between(hint, spread(hint, situation)),
    };
    let steps = streak.steps.saturating_add(1);
    let delay = backoff.delay(steps, streak.last, &rules.random);
    let mut streak = Streak { steps, last: Some(delay), ..streak };
    if let Some(delay) = patience.cut_short(rules, delay, situation.now) {
        return plan(delay.max(least), Streak::default(), kind);
    }
    let Some(horizon) = verdict.horizon() else {
        return plan(delay.max(least), streak, kind);
    };
    let allowed = rules.settings.max_hint.saturating_sub(streak.towards_horizon);
    let step = even_step(horizon.min(allowed), situation);
    // The last attempt must not come before the horizon.
    let shortest = if situation.attempts_left > 1 { scale(step, SHORTEST_STEP) } else { step };
    let step = match backoff.jitter {
        Jitter::None => step,
        _ => rules.random.between(shortest, spread(step, situation)).min(allowed),
    };
    let delay = delay.max(step);
    streak.towards_horizon = streak.towards_horizon.saturating_add(delay);
    plan(delay, streak, kind)
}

/// The delay that puts the last attempt at `horizon`, or else leaves it a share of the time left.
fn even_step(horizon: Duration, situation: &Situation<'_>) -> Duration {
    let Situation { attempts_left, deadline, now, .. } = *situation;
    let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(now));
    (horizon / attempts_left).min(left / attempts_left.saturating_add(1))
}

/// The latest that a caller wakes up after `hint`. That alone must not take it past its deadline.
fn spread(hint: Duration, situation: &Situation<'_>) -> Duration {
    let left = situation.deadline.map(|deadline| deadline.saturating_duration_since(situation.now));
    scale(hint, HINT_SPREAD)
        .min(left.map_or(Duration::MAX, |left| hint.saturating_add(left.saturating_sub(hint) / 2)))
}
