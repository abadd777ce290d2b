//! A call's stay at one member, and leaving it early if it hangs.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::internal::{group::Kind, scope};

use super::{
    roster::Roster,
    standing::{Asked, Trial},
};

pub(super) struct Stay {
    pub(super) trial: Trial,
    limit: Option<Pin<Box<Sleep>>>,
}

impl Stay {
    pub(super) fn begin<S>(
        roster: &Roster<S>,
        seat: usize,
        call: (u64, Kind),
        asked: Asked,
    ) -> Self {
        let fastest = |seats| roster.fastest(seats, seat, call.1);
        let equal = roster.equals(seat).and_then(fastest);
        let trial = Trial::begin(&roster.seats[seat].standing, call, equal, asked);
        let limit = trial.limit(scope::expiry(), || fastest(0..roster.seats.len()));
        Self { trial, limit: limit.map(|at| Box::pin(sleep_until(at))) }
    }

    /// Ready once, if the member is hung at the attempt's [limit](Trial::limit).
    pub(super) fn poll_hang(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.limit.as_mut().map_or(Poll::Pending, |limit| limit.as_mut().poll(cx)));
        self.limit = None;
        if self.trial.is_hung() { Poll::Ready(()) } else { Poll::Pending }
    }
}
