//! Whether to retry, and after what delay. No clock is read here.

use std::time::Duration;

use tower_keel_core::{
    Jitter, Retryable, StopReason, Verdict, VerdictKind,
    internal::{
        budget::Pace,
        protocol::{OwnBackoff, Timing},
        scope::Rejection,
        time::{Instant, after, scale},
    },
    protocol::Repeatable,
};

use crate::{LongHint, policy::Rules};

/// Callers who were given one hint wake up over this multiple of it.
const HINT_SPREAD: f64 = 1.2;

/// All that bears on the decision, besides the policy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub(crate) verdict: Verdict,
    pub(crate) repeatable: Repeatable,
    pub(crate) attempts_left: u32,
    pub(crate) streak: Streak,
    pub(crate) now: Instant,
    pub(crate) deadline: Option<Instant>,
    pub(crate) rejection: Option<Rejection>,
}

/// A retry that lacks only the budget's consent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) delay: Duration,
    pub(crate) streak: Streak,
    pub(crate) pace: Pace,
}

/// How far the backoff has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Streak {
    steps: u32,
    /// The last delay, as it would have been without a hint.
    last: Option<Duration>,
}

/// Plans the attempt after a retryable outcome.
pub(crate) fn plan(
    rules: &Rules,
    own_backoff: Option<&OwnBackoff>,
    situation: &Situation,
) -> Result<Plan, StopReason> {
    let Situation { verdict, repeatable, attempts_left, now, deadline, rejection, .. } = *situation;

    if repeatable == Repeatable::No {
        return Err(StopReason::NotReplayable);
    }
    if repeatable != Repeatable::Idempotent && verdict.retryable() != Retryable::Always {
        return Err(StopReason::UnsafeToRepeat);
    }
    let plan = if verdict.timing() == Timing::Transparent {
        Plan { delay: Duration::ZERO, streak: situation.streak, pace: Pace::Client }
    } else if attempts_left == 0 {
        return Err(StopReason::Exhausted);
    } else {
        choose_delay(rules, own_backoff, situation)?
    };

    let due = after(now, plan.delay);
    if deadline.is_some_and(|deadline| due >= deadline) {
        return Err(StopReason::Deadline);
    }
    if let Some(rejection) = rejection.filter(|rejection| due < rejection.until) {
        return Err(rejection.reason.into());
    }
    Ok(plan)
}

fn choose_delay(
    rules: &Rules,
    own_backoff: Option<&OwnBackoff>,
    situation: &Situation,
) -> Result<Plan, StopReason> {
    let (Rules { settings, random, .. }, Situation { verdict, streak, .. }) = (rules, situation);
    let exact = verdict.timing() == Timing::Exact;
    let backoff = rules.backoff(own_backoff);
    // A protocol that brings the whole backoff has its own rules for exact waits too.
    let unlimited = exact && matches!(own_backoff, Some(OwnBackoff::Whole(_)));
    let (least, pace) = match verdict.hint() {
        None => (Duration::ZERO, Pace::Client),
        Some(hint) if hint > settings.max_hint && !unlimited => match settings.long_hint {
            LongHint::GiveUp => return Err(StopReason::HintTooLong),
            LongHint::WaitLimit => (settings.max_hint, Pace::Client),
        },
        Some(hint) => {
            let latest = if exact || backoff.jitter == Jitter::None {
                hint
            } else {
                spread(hint, situation)
            };
            let throttled = verdict.kind() == VerdictKind::Throttled;
            (random.between(hint, latest), if throttled { Pace::Server } else { Pace::Client })
        }
    };
    if exact {
        return Ok(Plan { delay: least, streak: Streak::default(), pace });
    }
    let steps = streak.steps.saturating_add(1);
    let delay = backoff.delay(steps, streak.last, random);
    Ok(Plan { delay: delay.max(least), streak: Streak { steps, last: Some(delay) }, pace })
}

/// The spread alone must not cost a retry that the hint leaves time for.
fn spread(hint: Duration, situation: &Situation) -> Duration {
    let left = situation.deadline.map(|deadline| deadline.saturating_duration_since(situation.now));
    scale(hint, HINT_SPREAD)
        .min(left.map_or(Duration::MAX, |left| hint.saturating_add(left.saturating_sub(hint) / 2)))
}
