//! The order in which one call comes to the members: by priority, the best of equals first, and each once.

use std::{collections::BTreeMap, ops::Range};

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
    others: Others,
    /// Those that were put off, each with how far. It is sorted once all have been met.
    last: Vec<(u32, usize)>,
}

/// The equals that have not been picked. They are not listed, since most calls come to few of them.
#[derive(Default)]
struct Others {
    start: usize,
    /// The seat that was picked first.
    gap: usize,
    len: usize,
    /// The seats that have taken the places of those that were picked later.
    moved: BTreeMap<usize, usize>,
}

impl Others {
    fn get(&self, nth: usize) -> usize {
        let seat = self.start + nth;
        self.moved.get(&nth).copied().unwrap_or(seat + usize::from(seat >= self.gap))
    }

    fn swap_remove(&mut self, nth: usize) -> usize {
        self.len -= 1;
        let (seat, last) = (self.get(nth), self.get(self.len));
        self.moved.insert(nth, last);
        seat
    }
}

impl Order {
    pub(super) fn new(call: u64) -> Self {
        Self {
            call,
            given: 0,
            is_at_last: false,
            equals: 0..0,
            others: Others::default(),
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
        let equals = (0..self.others.len).map(|nth| self.others.get(nth));
        let last = self.last.iter().map(|&(_, seat)| seat);
        equals.chain(self.equals.end..roster.seats.len()).chain(last)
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
        if self.others.len == 0 {
            self.equals = roster.equals(self.equals.end)?;
            let (start, count) = (self.equals.start, self.equals.len());
            let gap = start + self.best(roster, count, |nth| start + nth);
            self.others = Others { start, gap, len: count - 1, moved: BTreeMap::new() };
            return Some(gap);
        }
        let nth = self.best(roster, self.others.len, |nth| self.others.get(nth));
        Some(self.others.swap_remove(nth))
    }

    /// The best of `count` candidates, of which `seat` gives the nth.
    fn best<S>(&self, roster: &Roster<S>, count: usize, seat: impl Fn(usize) -> usize) -> usize {
        let round = Round { call: self.call, equals: self.equals.len() };
        let start = ((self.call - 1) % count as u64) as usize;
        // Those that are put off have not been asked for longest, so comparing on would lead to each of them in turn.
        let most = if self.last.len() < COMPARED { COMPARED } else { 1 };
        let compared = (start..start + count.min(most)).map(|nth| nth % count);
        let best = compared.min_by_key(|&nth| lock(&roster.seats[seat(nth)].standing).rank(round));
        best.unwrap_or_default()
    }
}
