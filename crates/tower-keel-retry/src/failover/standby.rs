//! The members that were skipped, but that a call can wait for if no other takes it.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use tokio::{
    task::unconstrained,
    time::{Sleep, sleep_until},
};
use tower_keel_core::{
    Verdict, VerdictKind,
    internal::{shutdown::Listener, time::Instant},
};
use tower_service::Service;

use super::roster::Roster;

/// A seat, and its service once that is ready.
pub(super) type Readied<S, E> = (usize, Result<S, E>);

pub(super) struct Standby<S> {
    /// Each has a clone of its service only while it is being waited for. Otherwise the clone could
    /// win capacity and not use it.
    unready: Vec<(usize, Option<S>)>,
    /// When each cooldown would let the call through.
    cooling: Vec<(Instant, usize)>,
    timer: Option<Pin<Box<Sleep>>>,
    /// One of them has been given the call, which may be waiting in its cooldown.
    pub(super) is_used: bool,
    pub(super) shutdown: Listener,
}

impl<S: Clone> Standby<S> {
    pub(super) fn add_unready(&mut self, seat: usize) {
        self.unready.push((seat, None));
    }

    pub(super) fn add_cooling(&mut self, seat: usize, turn: Instant) {
        self.cooling.push((turn, seat));
    }

    /// Keeps those that the call would have waited for if the member that has `failed` were not there:
    /// its betters, and its equals whose wait has a known end.
    ///
    /// None is kept after a wait or a throttled attempt. A call would otherwise go from one member's queue
    /// to the next, for free, while all are overloaded.
    pub(super) fn keep_ahead_of(
        &mut self,
        (failed, verdict): (usize, Verdict),
        roster: &Roster<S>,
    ) {
        if self.is_used || verdict.kind() == VerdictKind::Throttled {
            return *self = Self::default();
        }
        let priority = |seat: usize| roster.seats[seat].member.priority;
        self.unready.retain(|&(seat, _)| priority(seat) < priority(failed));
        self.cooling.retain(|&(_, seat)| priority(seat) <= priority(failed));
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(usize) -> bool) {
        self.unready.retain(|&(seat, _)| is_kept(seat));
        self.cooling.retain(|&(_, seat)| is_kept(seat));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unready.is_empty() && self.cooling.is_empty()
    }

    /// The first member to be ready. Among those that cool down, it is the one whose turn comes first.
    pub(super) fn poll<Req>(
        &mut self,
        roster: &Roster<S>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Readied<S, S::Error>>>
    where
        S: Service<Req>,
    {
        loop {
            let found = self.unready.iter_mut().enumerate().find_map(|(at, (seat, service))| {
                let service =
                    service.get_or_insert_with(|| roster.seats[*seat].member.service.clone());
                let Poll::Ready(ready) = service.poll_ready(cx) else { return None };
                Some((at, ready))
            });
            if let Some((at, ready)) = found {
                let (seat, service) = self.unready.remove(at);
                self.is_used = true;
                self.unready.iter_mut().for_each(|(_, service)| *service = None);
                return Poll::Ready(service.map(|service| (seat, ready.map(|()| service))));
            }
            let Some(&(turn, seat)) = self.cooling.iter().min() else {
                return if self.unready.is_empty() { Poll::Ready(None) } else { Poll::Pending };
            };
            // Its cooldown does the waiting, unless another member may be ready before then.
            if !self.unready.is_empty() {
                ready!(
                    self.timer.get_or_insert_with(|| Box::pin(sleep_until(turn))).as_mut().poll(cx)
                );
            }
            self.timer = None;
            self.cooling.retain(|&(_, other)| other != seat);
            self.add_unready(seat);
        }
    }
}

impl<S> Default for Standby<S> {
    fn default() -> Self {
        Self {
            unready: Vec::new(),
            cooling: Vec::new(),
            timer: None,
            is_used: false,
            shutdown: Listener::default(),
        }
    }
}

/// tokio makes a task that has been busy yield, which would pass for a member that is not ready.
pub(super) fn poll_ready_now<S: Service<Req>, Req>(
    service: &mut S,
    cx: &mut Context<'_>,
) -> Poll<Result<(), S::Error>> {
    pin!(unconstrained(poll_fn(|cx| service.poll_ready(cx)))).poll(cx)
}
