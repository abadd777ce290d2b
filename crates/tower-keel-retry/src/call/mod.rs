//! One call's progress under a policy: the decision after each attempt, and who hears of it.
//! The layer and both closure forms drive this.

mod retrying;

use std::{mem, sync::Arc, time::Duration};

pub(crate) use retrying::Funding;
use tower_keel_core::{
    Health, StopReason, Summary, Verdict,
    internal::{
        backoff::Backoff,
        protocol::{DefaultJitter, Effect},
        scope::{self, Returned, Sign},
        shutdown::Listener,
        telemetry::{self, Event, Stopwatch},
        time::Instant,
    },
    protocol::{CallLimits, EndListener, Replay},
};

use crate::{
    RetryPolicy,
    attempt::{Attempt, Earlier, Judged, Sender},
    decision::Plan,
    journal::Journal,
    patience::Patience,
    policy::Rules,
};

/// `Out` is the form in which it keeps an [`Earlier`] outcome.
pub(crate) struct Call<Out> {
    policy: RetryPolicy,
    /// The one that is out, or was last.
    pub(crate) attempt: Attempt,
    max_attempts: u32,
    default_jitter: DefaultJitter,
    effect: Effect,
    /// Over the attempts that have ended.
    pub(crate) may_have_been_processed: bool,
    finished: bool,
    stopwatch: Stopwatch,
    /// Most calls succeed at once, and never need this.
    history: Option<Box<History<Out>>>,
}

struct History<Out> {
    own_backoff: Option<Arc<Backoff>>,
    host: Option<Box<str>>,
    /// The retry that is being slept for, or was sent last.
    plan: Option<Plan>,
    /// There if the policy has hooks.
    journal: Option<Box<Journal>>,
    patience: Patience,
    /// The outcome to return if the retry that is being slept for is never sent, for the budget or a shutdown.
    held: Option<Box<(Verdict, Out)>>,
    shutdown: Listener,
    /// The protocol was told that the attempt that is out is the last.
    is_last: bool,
    member: Option<Arc<str>>,
    moves: u32,

    earlier: Earlier<Out>,
}

const FIRST_ATTEMPT: Event<'_> = Event::AttemptBegan { after_delay: None };

impl<Out> Call<Out> {
    /// Begins a call whose request has been saved with these `limits`.
    #[inline(always)]
    pub(crate) fn start(policy: RetryPolicy, limits: &CallLimits) -> Self {
        let rules = policy.rules();
        let plain = rules.settings.observers.is_empty() && limits.own.backoff.is_none();
        if telemetry::METERED {
            rules.source.emit(FIRST_ATTEMPT);
        }
        Self {
            history: (!plain).then(|| History::begin(rules, limits)),
            policy,
            attempt: Attempt::first(limits),
            max_attempts: limits.max_attempts(),
            default_jitter: limits.own.default_jitter,
            effect: limits.own.effect,
            may_have_been_processed: false,
            finished: false,
            stopwatch: Stopwatch::start(),
        }
    }

    /// Finishes the call if `verdict` is a first attempt's success that only the budgets and the metrics
    /// care for.
    #[inline(always)]
    pub(crate) fn succeeds_unwatched<P, Saved>(
        &mut self,
        sender: &Sender<P, Saved>,
        verdict: &Verdict,
    ) -> bool {
        let done = self.history.is_none()
            && sender.is_plain()
            && verdict.is_success()
            && !self.attempt.has_steps();
        if done {
            if self.attempt.has_feedback() {
                let mut judged = self.attempt.judged((), *verdict);
                self.attempt.end(&judged);
                sender.pass_up(&mut judged);
            }
            sender.settle(&mut self.attempt, verdict, Returned::Surely);
            self.finished = true;
            if telemetry::METERED {
                self.emit_finished(&Summary::AT_ONCE, Some(verdict));
            }
        }
        done
    }

    /// Leaves the call's end to whoever reads its response, whose head was `judged` good. Returns the
    /// summary so far.
    pub(crate) fn finish_later(&mut self, judged: &Judged<impl Sized>) -> (Summary, EndListener) {
        let head = judged.verdict;
        _ = self.note_routing(judged);
        self.attempt.end(judged);
        self.attempt.settle(&head);
        self.may_have_been_processed = true;
        let (summary, policy) = (self.summary(StopReason::Succeeded), mem::take(&mut self.policy));
        let history = self.history.take().map(|history| {
            let History { journal, member, moves, .. } = *history;
            Box::new(History::<()> { journal, member, moves, ..History::default() })
        });
        let twin = self.attempt.twin();
        let attempt = mem::replace(&mut self.attempt, twin);
        let mut call = Call {
            policy,
            attempt,
            max_attempts: self.max_attempts,
            default_jitter: self.default_jitter,
            effect: self.effect,
            may_have_been_processed: true,
            // The listener finishes it, whether it is told or dropped.
            finished: true,
            stopwatch: self.stopwatch,
            history,
        };
        self.finished = true;
        let listener = EndListener::new(head, move |end| {
            if end.is_success()
                && call.history.is_none()
                && !call.attempt.has_feedback()
                && !telemetry::METERED
            {
                return;
            }
            // The reader may be at work for any other call.
            scope::set_aside(|| {
                call.note_attempt(end);
                call.finish(
                    if end.is_success() { StopReason::Succeeded } else { StopReason::Committed },
                    Some(&end),
                );
            });
        });
        (summary, listener)
    }

    /// Takes the outcome of an attempt that is being retried, if the caller may have to be given it.
    pub(crate) fn keep(&mut self, verdict: &Verdict, outcome: impl FnOnce() -> Option<Out>) {
        self.history.get_or_insert_default().earlier.keep(self.effect, verdict, outcome);
    }

    /// The outcome to return in place of the `last`, if that would mislead.
    pub(crate) fn instead_of<Res, Err>(&mut self, last: &Judged<Result<Res, Err>>) -> Option<Out> {
        self.history.as_mut()?.earlier.instead_of(self.effect, last)
    }

    /// Begins the attempt that was slept for.
    pub(crate) fn resume(&mut self) {
        let history = self.history.get_or_insert_default();
        let delay = history.plan.map_or(Duration::ZERO, |plan| plan.delay);

        history.member = None;
        self.attempt.advance();
        self.emit(Event::AttemptBegan { after_delay: Some(delay) });
    }

    /// Tells the hooks that the current attempt has ended.
    pub(crate) fn note_attempt(&mut self, verdict: Verdict) {
        if let Some(journal) = self.history.as_mut().and_then(|history| history.journal.as_mut()) {
            let observers = &self.policy.rules().settings.observers;
            journal.attempted(observers, self.attempt.number(), verdict);
        }
    }

    pub(crate) fn finish(&mut self, reason: StopReason, verdict: Option<&Verdict>) -> Summary {
        self.finished = true;
        self.attempt.release();
        let summary = self.summary(reason);
        let failed = verdict.is_some_and(|verdict| verdict.health() != Health::Healthy);
        if failed && (summary.attempts() > 1 || summary.moves() > 0) {
            Sign::GaveUp.raise();
        }

        self.emit_finished(&summary, verdict);
        if reason != StopReason::Succeeded {
            scope::leave_summary(&summary);
        }
        summary
    }

    fn emit_finished(&mut self, summary: &Summary, verdict: Option<&Verdict>) {
        self.emit(Event::Finished { summary, verdict, elapsed: self.stopwatch.elapsed() });
    }

    fn summary(&self, reason: StopReason) -> Summary {
        let (host, member, moves) = self
            .history
            .as_ref()
            .map(|it| (it.host.as_deref(), it.member.clone(), it.moves))
            .unwrap_or_default();
        Summary::new(self.attempt.number(), reason, self.may_have_been_processed)
            .with_member(member, moves)
            .with_timeline(self.attempt.timeline(), host)
    }

    /// Has the summary name the host that `sender` sends to.
    pub(crate) fn note_host<P: Replay<Req, Res>, Req, Res>(
        &mut self,
        sender: &Sender<P, P::Saved>,
    ) {
        let history = self.history.get_or_insert_default();
        history.host = history.host.take().or_else(|| sender.host());
    }

    #[cold]
    fn abandon(&mut self) {
        // An attempt may be out.
        self.may_have_been_processed = true;
        self.attempt.cut_off(scope::take_steps());
        // A `DeadlineLayer` above drops its call within the scope.
        if is_expired() {
            self.finish(StopReason::Deadline, Some(&Verdict::timeout()));
        } else {
            self.finish(StopReason::Cancelled, None);
        }
    }

    fn emit(&mut self, event: Event<'_>) {
        self.policy.rules().source.emit(event);
        if let Some(journal) = self.history.as_mut().and_then(|history| history.journal.as_mut()) {
            journal.hear(&self.policy.rules().settings.observers, event);
        }
    }
}

fn is_expired() -> bool {
    scope::time_left() == Some(Duration::ZERO)
}

impl<Out> Default for History<Out> {
    fn default() -> Self {
        Self {
            own_backoff: None,
            host: None,
            plan: None,
            journal: None,
            patience: Patience::default(),
            held: None,
            shutdown: Listener::default(),
            is_last: false,
            member: None,
            moves: 0,
            earlier: Earlier::default(),
        }
    }
}

impl<Out> History<Out> {
    /// For a call that has hooks or a backoff of its own, and so needs one from the start.
    fn begin(rules: &Rules, limits: &CallLimits) -> Box<Self> {
        let observers = &rules.settings.observers;
        let mut journal = (!observers.is_empty()).then(|| Box::new(Journal::new(Instant::now())));
        journal.iter_mut().for_each(|journal| journal.hear(observers, FIRST_ATTEMPT));
        Box::new(Self { own_backoff: limits.own.backoff.clone(), journal, ..Self::default() })
    }
}

impl<Out> Drop for Call<Out> {
    #[inline]
    fn drop(&mut self) {
        // A second panic, from a hook, would abort the process.
        if !self.finished && !std::thread::panicking() {
            self.abandon();
        }
    }
}
