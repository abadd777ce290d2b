//! A member's share of the calls among its equals.
//!
//! After each attempt that it is given, it *sits out* 2 to the power of its *penalty* calls. A failure or a slow
//! success raises the penalty. A good success lowers it and ends the sitting out, so a member that has recovered
//! is back after one try, and one that fails every other call stays at about 3%.

const RISE: u8 = 3;
const HIGHEST: u8 = 6;
/// Among more equals than this, a member sits out longer in proportion.
const FEW: u64 = 4;
/// After saying no, a member gets no more than an even share until it has served this many.
const EVEN_FOR: u8 = 16;

/// A call's number in its failover, and among how many equals it chooses.
#[derive(Clone, Copy)]
pub(in crate::failover) struct Round {
    pub(in crate::failover) call: u64,
    pub(in crate::failover) equals: usize,
}

/// The equal with the lowest is asked first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::failover) enum Rank {
    /// It has not been asked for so long that it is, however busy.
    Forgotten,
    Due {
        in_flight: usize,
        last_asked: u64,
    },
    SittingOut {
        until: u64,
    },
}

#[derive(Default)]
pub(super) struct Share {
    penalty: u8,
    last_asked: u64,
    sits_out: u64,
    even_for: u8,
}

impl Share {
    /// One that `fails_often` works its penalty off one attempt at a time, since the last may be a failure on its way.
    pub(super) fn rank(
        &self,
        Round { call, equals }: Round,
        in_flight: usize,
        fails_often: bool,
    ) -> Rank {
        let is_on_trial = fails_often && self.penalty > 0 && in_flight > 0;
        let sits_out = if is_on_trial { 1 << HIGHEST } else { self.sits_out };
        let scaled = |calls: u64| calls * (equals as u64).max(FEW) / FEW;
        let even = if self.even_for > 0 { equals as u64 } else { 0 };
        match self.last_asked + scaled(sits_out).max(even) {
            _ if call > self.last_asked + scaled(1 << HIGHEST) && in_flight > 0 => Rank::Forgotten,
            until if call < until => Rank::SittingOut { until },
            _ => Rank::Due { in_flight, last_asked: self.last_asked },
        }
    }

    pub(super) fn note_asked(&mut self, call: u64) {
        self.last_asked = self.last_asked.max(call);
        self.sits_out = (1 << self.penalty) - 1;
    }

    pub(super) fn note_good(&mut self) {
        (self.penalty, self.sits_out) = (self.penalty.saturating_sub(1), 0);
        self.even_for = self.even_for.saturating_sub(1);
    }

    /// A member that says no to everything has nothing in flight, and must not attract the calls for that.
    pub(super) fn note_declined(&mut self) {
        self.note_good();
        self.even_for = EVEN_FOR;
    }

    pub(super) fn note_bad(&mut self) {
        self.penalty = (self.penalty + RISE).min(HIGHEST);
        self.sits_out = (1 << self.penalty) - 1;
    }

    /// An outage that is over counts as one failure.
    pub(super) fn forgive(&mut self) {
        self.penalty = self.penalty.min(RISE);
    }
}
