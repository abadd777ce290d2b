//! The order in which one call comes to the members: by priority, the best of equals first, and each once.

use std::ops::Range;

use tower_keel_core::internal::sync::lock;

use super::{
    roster::{Roster, Seat},
    standing::Round,
};

/// Of more equals than this, only so many are compared, so that a call costs no more for them.
pub(super) const COMPARED: usize = 8;

pub(super) struct Order {
    call: u64,
    given: usize,
    is_at_last: bool,
    /// The seats of the present priority.
    equals: Range<usize>,
    /// The one of them that was picked first, until another is needed.
    first: Option<usize>,
    others: Vec<usize>,
    /// Those that were put off, each with how far. It is sorted once all have been met.
    last: Vec<(u32, usize)>,
}

impl Order {
    pub(super) fn new(call: u64) -> Self {
        Self {
            call,
            given: 0,
            is_at_last: false,
            equals: 0..0,
            first: None,
            others: Vec::new(),
            last: Vec::new(),
        }
    }

    pub(super) fn call(&self) -> u64 {
        self.call
    }

    /// Whether it has come to those that were put off.
    pub(super) fn is_at_last(&self) -> bool {
        self.is_at_last
    }

    pub(super) fn is_over<S>(&self, roster: &Roster<S>) -> bool {
        self.given == roster.seats.len()
    }

    /// The seats that it has yet to give.
    pub(super) fn left<S>(&self, roster: &Roster<S>) -> impl Iterator<Item = usize> {
        let equals = self.first.into_iter().flat_map(|first| self.without(first));
        let last = self.last.iter().map(|&(_, seat)| seat);
        equals
            .chain(self.others.iter().copied())
            .chain(self.equals.end..roster.seats.len())
            .chain(last)
    }

    pub(super) fn end<S>(&mut self, roster: &Roster<S>) {
        let given = roster.seats.len();
        *self = Self { given, equals: given..given, ..Self::new(self.call) };
    }

    /// The seats that `put_off` gives a number come after all the others, the lowest first.
    pub(super) fn next<S>(
        &mut self,
        roster: &Roster<S>,
        put_off: impl Fn(&Seat<S>) -> Option<u32>,
    ) -> Option<usize> {
        let seat = loop {
            let Some(seat) = self.pick(roster) else {
                self.is_at_last = true;
                break self.last.pop()?.1;
            };
            let how_far = put_off(&roster.seats[seat]);
            self.last.extend(how_far.map(|how_far| (how_far, seat)));
            if self.given + self.last.len() + usize::from(how_far.is_none()) == roster.seats.len() {
                self.last.sort_by_key(|&(how_far, _)| how_far);
                self.last.reverse();
            }
            if how_far.is_none() {
                break seat;
            }
        };
        self.given += 1;
        Some(seat)
    }

    fn pick<S>(&mut self, roster: &Roster<S>) -> Option<usize> {
        if let Some(first) = self.first.take() {
            self.others = self.without(first).collect();
        }
        if self.others.is_empty() {
            self.equals = roster.equals(self.equals.end)?;
            let nth = self.best(roster, self.equals.len(), |nth| self.equals.start + nth);
            return Some(*self.first.insert(self.equals.start + nth));
        }
        let nth = self.best(roster, self.others.len(), |nth| self.others[nth]);
        Some(self.others.swap_remove(nth))
    }

    /// The best of `count` candidates, of which `seat` gives the nth.
    fn best<S>(&self, roster: &Roster<S>, count: usize, seat: impl Fn(usize) -> usize) -> usize {
        let round = Round { call: self.call, equals: self.equals.len() };
        let start = ((self.call - 1) % count as u64) as usize;
        let compared = (start..start + count.min(COMPARED)).map(|nth| nth % count);
        let best = compared.min_by_key(|&nth| lock(&roster.seats[seat(nth)].standing).rank(round));
        best.unwrap_or_default()
    }

    fn without(&self, first: usize) -> impl Iterator<Item = usize> + use<> {
        self.equals.clone().filter(move |&seat| seat != first)
    }
}
