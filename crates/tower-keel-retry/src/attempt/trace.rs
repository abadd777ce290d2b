//! What attempts and the waits between them leave behind: a span each, and the steps of the call's timeline.

use std::{mem, sync::Arc};

use tower_keel_core::{
    Cause, StopReason,
    internal::{
        protocol::Operation, scope, telemetry::AttemptSpan, time::Instant, timeline::Timeline,
    },
    timeline::{Step, StepKind, WaitCause},
};

use super::{Attempt, Judged};

const CUT_OFF: Cause = Cause::new("cut off");

#[derive(Debug, Default)]
pub(super) struct Trace {
    pub(super) span: Option<Box<AttemptSpan>>,
    /// How many requests the senders above had sent before they handed this one down.
    pub(super) sent_above: u32,
    timeline: Timeline,
    phase: Phase,
    /// A hedge has sent a copy, so even a success is a step.
    has_rival: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Out,
    /// It has ended, or the layers beneath have told its steps.
    Recorded,
    Waiting(WaitCause),
}

impl Attempt {
    /// It is about to be sent. Only that of an HTTP client has an `operation`.
    pub(crate) fn begin(&mut self, operation: Option<Operation<'_>>) {
        let mut resends = self.number() - 1;
        if self.rest.is_some() {
            self.enter_phase(Phase::Out);
            let Trace { span: None, sent_above, timeline, .. } = self.trace() else { return };
            // A rejected attempt is no request, and one through a failover may be several.
            resends = *sent_above + if timeline.is_empty() { resends } else { timeline.sent() };
        }
        if let Some(span) = AttemptSpan::new(operation, resends) {
            self.trace().span = Some(span);
        }
    }

    /// A first attempt is timed from when it is found to be pending, which spares one that is not the clock.
    #[inline(always)]
    pub(crate) fn note_pending(&mut self) {
        self.began.get_or_insert_with(|| scope::waiting_since().into());
    }

    /// For an attempt that may block, and so never be pending.
    pub(crate) fn start_clock(&mut self) {
        self.began = Some(Instant::now().into());
    }

    pub(crate) fn note_rival(&mut self) {
        self.trace().has_rival = true;
    }

    /// Takes in the `steps` that a layer beneath has just ended.
    pub(super) fn take_in(&mut self, steps: Timeline) {
        if steps.has_only_waits() {
            self.start_clock();
        } else {
            self.trace().phase = Phase::Recorded;
        }
        self.add_steps(steps);
    }

    #[inline]
    pub(crate) fn has_steps(&self) -> bool {
        self.timeline().is_some()
    }

    #[inline]
    pub(crate) fn end<Out>(&mut self, Judged { verdict, heard, .. }: &Judged<Out>) {
        let (cause, has_succeeded) =
            (verdict.cause(), verdict.ends_call() == Some(StopReason::Succeeded));
        if let Some(span) = self.take_span() {
            span.end(cause, !has_succeeded);
        }
        let has_rival = self.rest.as_ref().is_some_and(|rest| rest.trace.has_rival);
        if !has_succeeded || has_rival || self.number() > 1 || self.has_steps() {
            let kind =
                verdict.refusal().map_or(StepKind::Attempt(cause), |_| StepKind::Rejected(cause));
            self.record(kind, heard.routing().and_then(|it| it.member.clone()));
        }
    }

    /// It has been dropped, if it was out, and the layers beneath have left these `steps`.
    pub(crate) fn cut_off(&mut self, steps: Timeline) {
        self.take_span().into_iter().for_each(|span| span.end(CUT_OFF, true));
        if steps.is_empty() {
            self.record(StepKind::Attempt(CUT_OFF), None);
        }
        self.add_steps(steps);
        self.stop_waiting();
    }

    fn record(&mut self, kind: StepKind, member: Option<Arc<str>>) {
        let began = self.began.map_or_else(Instant::now, Into::into);
        let trace = self.trace();
        if trace.phase == Phase::Out {
            trace.timeline.push(Step::since(began, kind, member));
            trace.phase = Phase::Recorded;
        }
    }

    /// The call waits for this `cause`, from now on unless it does already.
    pub(crate) fn wait(&mut self, cause: WaitCause) {
        if self.trace().phase != Phase::Waiting(cause) {
            self.enter_phase(Phase::Waiting(cause));
        }
    }

    pub(super) fn stop_waiting(&mut self) {
        if self.rest.is_some() {
            self.enter_phase(Phase::Recorded);
        }
    }

    fn enter_phase(&mut self, next: Phase) {
        let (began, trace) = (self.began.replace(Instant::now().into()), self.trace());
        if let (Phase::Waiting(cause), Some(began)) = (mem::replace(&mut trace.phase, next), began)
        {
            trace.timeline.push(Step::since(began.into(), StepKind::Wait(cause), None));
        }
    }

    /// Says that the steps since the last such call were at this `member` of a failover.
    pub(crate) fn note_member(&mut self, member: &Arc<str>) {
        self.rest.iter_mut().for_each(|rest| rest.trace.timeline.fill_in(member));
    }

    /// `None` if it has no steps.
    #[inline]
    pub(crate) fn timeline(&self) -> Option<&Timeline> {
        Some(&self.rest.as_ref()?.trace.timeline).filter(|it| !it.is_empty())
    }

    /// With any wait, which ends now.
    pub(crate) fn take_timeline(&mut self) -> Timeline {
        self.stop_waiting();
        self.rest.as_mut().map(|rest| mem::take(&mut rest.trace.timeline)).unwrap_or_default()
    }

    pub(crate) fn add_steps(&mut self, steps: Timeline) {
        self.trace().timeline.append(steps);
    }

    #[inline(always)]
    pub(super) fn span(&self) -> Option<&AttemptSpan> {
        self.rest.as_ref()?.trace.span.as_deref()
    }

    #[inline(always)]
    pub(super) fn take_span(&mut self) -> Option<Box<AttemptSpan>> {
        self.rest.as_mut()?.trace.span.take()
    }

    pub(super) fn trace(&mut self) -> &mut Trace {
        &mut self.rest.get_or_insert_default().trace
    }
}
