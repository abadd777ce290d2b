//! A request that is held back, for the end of a pause or for its turn.

use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::{
    RejectReason, Rejected,
    internal::{
        scope::{self, Caller, Notice, Queueing, Recipient, Turn},
        telemetry::Event,
        time::{Instant, after, scale},
    },
};
use tower_service::Service;

use super::{
    hold::Hold,
    queue::{End, Ticket, Waiter},
    turns::{Moment, Turns},
};
use crate::wakeups::Wakeup;

/// Those behind the first look for themselves this long after its turn, and then ever more rarely,
/// in case nobody polls it.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// A caller who is turned away with no better estimate is told to come back after this.
const SHORTEST_ADVICE: Duration = Duration::from_secs(1);

pub(super) struct Held<S, Req> {
    pub(super) service: S,
    pub(super) request: Req,
    pub(super) caller: Caller,
    pub(super) wait: Wait,
}

pub(super) enum Release<E> {
    Ready,
    NotReady(E),
    TooLate(Rejected),
    /// It could have waited, but the failover above will first try its other members.
    Elsewhere(Rejected),
}

pub(super) struct Wait {
    pub(super) hold: Arc<Hold>,
    cost: u64,
    since: Instant,
    limit: Instant,
    stage: Stage,
    timer: Option<Pin<Box<Sleep>>>,
    /// It has waited, and that has not been reported yet.
    has_waited: bool,
    /// An earlier request or attempt of the same call has waited.
    is_back: bool,
    pauses: u32,
}

enum Stage {
    New,
    /// Where callers take no turns. Also ends if the pause is cleared.
    InPause(Wakeup),
    Queued(Ticket),
    /// It may go, unless another answer has begun a new pause.
    Released,
}

enum Next {
    Go,
    Sleep(Instant),
    ComeBack(Instant),
    CouldWait(Instant),
}

impl<S: Service<Req> + Clone, Req> Held<S, Req> {
    pub(super) fn poll_release(
        &mut self,
        sender: &mut Recipient,
        cx: &mut Context<'_>,
    ) -> Poll<Release<S::Error>> {
        let Poll::Ready(waited) = self.wait.poll(sender, cx) else {
            // It may be queued for capacity, which it must not win and sleep on.
            self.service = self.service.clone();
            return Poll::Pending;
        };
        if let Err(refusal) = waited {
            return Poll::Ready(refusal);
        }
        if self.wait.has_sender_resend(sender) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.service
            .poll_ready(cx)
            .map(|ready| ready.map_or_else(Release::NotReady, |()| Release::Ready))
    }
}

impl Wait {
    pub(super) fn new(hold: Arc<Hold>, cost: u64, max_wait: Duration) -> Self {
        let since = Instant::now();
        let limit = after(since, max_wait);
        Self {
            hold,
            cost,
            since,
            limit,
            stage: Stage::New,
            timer: None,
            has_waited: false,
            is_back: false,
            pauses: 0,
        }
    }

    pub(super) fn has_had_its_wait(&self) -> bool {
        self.timer.is_some() || self.is_back
    }

    fn poll<E>(
        &mut self,
        sender: &mut Recipient,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Release<E>>> {
        while let Some(successor) = self.hold.successor.get().cloned() {
            self.leave();
            self.hold = successor;
        }
        let (hold, is_resent, queueing) =
            (Arc::clone(&self.hold), sender.has_resent(), sender.queueing());
        self.is_back = is_resent || queueing.keeps_place();
        let rejected = |at: Instant| {
            Rejected::new(RejectReason::Cooldown, at.saturating_duration_since(Instant::now()))
        };
        loop {
            if let (Stage::InPause(cleared), Some(timer)) = (&mut self.stage, &mut self.timer)
                && cleared.as_mut().poll(cx).is_pending()
            {
                ready!(timer.as_mut().poll(cx));
            }
            let next = hold.step(|turns, moment| match turns.pause.end_of_rest(moment.now) {
                Some(until) => Next::ComeBack(until),
                None if hold.settings.paces() => {
                    self.take_turn(turns, moment, is_resent, queueing, cx.waker())
                }
                None => self.sit_out_pause(turns, moment.now, is_resent, queueing),
            });
            match next {
                Next::Go => return Poll::Ready(Ok(())),
                Next::ComeBack(at) => return Poll::Ready(Err(Release::TooLate(rejected(at)))),
                Next::CouldWait(at) => {
                    let turn = Some(Turn { at, is_moving: false, keeps_place: false });
                    sender.post(Notice { turn, ..Notice::new(self.since, RejectReason::Cooldown) });
                    return Poll::Ready(Err(Release::Elsewhere(rejected(at))));
                }
                // A reload has just woken all the others.
                Next::Sleep(_) if hold.successor.get().is_some() => return self.poll(sender, cx),
                Next::Sleep(until) => {
                    self.has_waited = true;
                    let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(until)));
                    timer.as_mut().reset(until);
                    if let Stage::Queued(_) = self.stage {
                        ready!(timer.as_mut().poll(cx));
                    }
                }
            }
        }
    }

    fn sit_out_pause(
        &mut self,
        turns: &mut Turns,
        now: Instant,
        is_resent: bool,
        queueing: Queueing,
    ) -> Next {
        let stage = mem::replace(&mut self.stage, Stage::Released);
        if let Stage::InPause(_) = stage {
            turns.pause.leave();
        }
        let newcomer = matches!(stage, Stage::New) && !is_resent;
        let Some(place) = turns.pause.next_place(now, newcomer) else { return Next::Go };
        if !self.can_wait_until(place.until) || self.hold.settings.is_full(turns.waiters()) {
            return Next::ComeBack(place.until);
        }
        if let Queueing::Nowhere { .. } = queueing {
            return Next::CouldWait(place.until);
        }
        turns.pause.join();
        self.stage = Stage::InPause(self.hold.cleared.next());
        // Who has sat out more pauses goes sooner, so that nobody starves.
        self.pauses = self.pauses.saturating_add(1);
        let release = (place.released - place.until).min((self.latest() - place.until) / 2);
        Next::Sleep(place.until + scale(release, place.share) / self.pauses)
    }

    fn take_turn(
        &mut self,
        turns: &mut Turns,
        moment: Moment<'_>,
        is_resent: bool,
        queueing: Queueing,
        waker: &Waker,
    ) -> Next {
        let (now, gave_turns) = (moment.now, turns.give_out(moment));
        let waiter = || Waiter { waker: waker.clone(), cost: self.cost };
        let mut expected = now;
        let ticket = match mem::replace(&mut self.stage, Stage::Released) {
            Stage::Queued(ticket) if turns.queue.renew(ticket, waker) => ticket,
            Stage::New if !(is_resent && turns.claim_reserved()) => {
                if turns.try_take(moment, self.cost) {
                    return Next::Go;
                }
                if !queueing.keeps_place() {
                    expected = turns.expected_turn(moment, self.cost);
                    if !self.can_wait_until(expected) || self.hold.settings.is_full(turns.waiters())
                    {
                        return come_back(expected, now);
                    }
                }
                match queueing {
                    Queueing::Back => turns.join(End::Back, waiter(), now),
                    Queueing::Front => turns.join(End::Front, waiter(), now),
                    Queueing::Nowhere { .. } => {
                        turns.pace.note_needed(now);
                        return Next::CouldWait(turns.likely_turn(moment, self.cost));
                    }
                }
            }
            _ if turns.pause.end(now).is_none() || turns.pace.has_stalled() => return Next::Go,
            _ => turns.join(End::Front, waiter(), now),
        };
        let next_turn = turns.next_turn(moment);
        if now >= self.latest() || !self.can_wait_until(turns.soonest_turn(moment)) {
            turns.leave(ticket);
            return come_back(turns.expected_turn(moment, self.cost), now);
        }
        self.stage = Stage::Queued(ticket);
        if gave_turns || turns.is_first(ticket) {
            return Next::Sleep(next_turn.min(self.latest()));
        }
        let look = after(expected.max(next_turn), FIRST_LOOK.max(now - self.since));
        Next::Sleep(look.min(self.latest()))
    }

    /// Reports a wait that has just ended. A request that tells the server how much time is left is
    /// out of date then, so its sender is asked for a new one.
    fn has_sender_resend(&mut self, sender: &mut Recipient) -> bool {
        if !mem::take(&mut self.has_waited) {
            return false;
        }
        self.hold.source.emit(Event::CooldownWaited(self.since.elapsed()));
        let paces = self.hold.settings.paces();
        // Only once, or two cooldowns in a stack would send it back to each other's queue for ever.
        let may_ask = scope::expiry().is_some() && !(paces && sender.has_resent());
        let is_asked = may_ask && sender.ask_to_resend();
        if is_asked && paces {
            self.hold.step(|turns, _| turns.reserve());
        }
        is_asked
    }

    /// Gives up its place, if it has one.
    fn leave(&mut self) {
        match self.stage {
            Stage::InPause(_) => self.hold.step(|turns, _| turns.pause.leave()),
            Stage::Queued(ticket) => self.hold.step(|turns, _| turns.leave(ticket)),
            Stage::New | Stage::Released => return,
        }
        self.stage = Stage::New;
    }

    fn can_wait_until(&self, until: Instant) -> bool {
        until <= self.limit && scope::deadline().is_none_or(|deadline| until < deadline)
    }

    fn latest(&self) -> Instant {
        scope::deadline().map_or(self.limit, |deadline| deadline.min(self.limit))
    }
}

fn come_back(expected: Instant, now: Instant) -> Next {
    Next::ComeBack(if expected > now { expected } else { after(now, SHORTEST_ADVICE) })
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.leave();
    }
}
