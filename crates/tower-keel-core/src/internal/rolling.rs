//! Counting over the recent past, in constant time and memory.

use std::{ops::Add, time::Duration};

use crate::{ConfigError, internal::time::Instant};

/// A count ages out after 95% to 100% of the window.
pub const SLOTS: u64 = 20;

/// How many things there were, and how many marked ones: calls and failures, say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub total: u64,
    pub marked: u64,
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { total: self.total + other.total, marked: self.marked + other.marked }
    }
}

/// A [`Tally`] over a window of time.
#[derive(Debug)]
pub struct Rolling {
    slot_nanos: u128,
    /// Set by the first use, which may be under another clock than the constructor.
    origin: Option<Instant>,
    /// The slot that began at the origin.
    first: u64,
    current: u64,
    slots: [Tally; SLOTS as usize],
    sum: Tally,
}

impl Rolling {
    pub fn check_window(setting: &'static str, window: Duration) -> Result<(), ConfigError> {
        ConfigError::unless(window >= Duration::from_millis(1), setting, window, "at least 1ms")
    }

    pub fn new(window: Duration) -> Self {
        Self {
            slot_nanos: (window.as_nanos() / u128::from(SLOTS)).max(1),
            origin: None,
            first: 0,
            current: 0,
            slots: Default::default(),
            sum: Tally::default(),
        }
    }

    /// Changes the length of the window. All that is in it counts from `now`, and the slots go on from theirs.
    pub fn set_window(&mut self, window: Duration, now: Instant) {
        let sum = self.sum(now);
        *self = Self { first: self.current, current: self.current, ..Self::new(window) };
        self.add(now, sum);
    }

    /// The tally of the window that ends `now`.
    pub fn sum(&mut self, now: Instant) -> Tally {
        self.advance(now);
        self.sum
    }

    /// Counts `tally` at `now`, and returns the slot that it went into.
    pub fn add(&mut self, now: Instant, tally: Tally) -> u64 {
        self.advance(now);
        for counts in [&mut self.slots[index(self.current)], &mut self.sum] {
            *counts = *counts + tally;
        }
        self.current
    }

    /// The latest slot that it has been asked about.
    pub fn slot(&self) -> u64 {
        self.current
    }

    /// Takes back one mark that went into `slot`, unless it has aged out.
    pub fn unmark(&mut self, slot: u64) {
        if self.current - slot < SLOTS && self.slots[index(slot)].marked > 0 {
            self.slots[index(slot)].marked -= 1;
            self.sum.marked -= 1;
        }
    }

    pub fn unmark_all(&mut self) {
        self.slots.iter_mut().chain([&mut self.sum]).for_each(|tally| tally.marked = 0);
    }

    fn advance(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(*self.origin.get_or_insert(now));
        let target = u64::try_from(elapsed.as_nanos() / self.slot_nanos).unwrap_or(u64::MAX);
        // Two threads may read the clock in one order, and get here in the other.
        let steps = target.saturating_add(self.first).saturating_sub(self.current);
        for step in 1..=steps.min(SLOTS) {
            let expired = std::mem::take(&mut self.slots[index(self.current + step)]);
            self.sum.total -= expired.total;
            self.sum.marked -= expired.marked;
        }
        self.current += steps;
    }
}

fn index(slot: u64) -> usize {
    (slot % SLOTS) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Tally = Tally { total: 1, marked: 1 };

    #[test]
    fn counts_age_out_one_by_one() {
        let (start, mut window) = (Instant::now(), Rolling::new(Duration::from_secs(10)));
        let at = |ms| start + Duration::from_millis(ms);
        window.add(at(0), ONE);
        window.add(at(5000), ONE);
        let totals = [9999, 10_000, 14_999, 15_000].map(|ms| window.sum(at(ms)).total);
        assert_eq!(totals, [2, 1, 1, 0]);
    }

    #[test]
    fn a_mark_that_aged_out_is_not_taken_from_a_later_slot() {
        let (start, mut window) = (Instant::now(), Rolling::new(Duration::from_secs(10)));
        let later = start + Duration::from_secs(10);
        let slot = window.add(start, ONE);
        window.add(later, ONE);
        window.unmark(slot);
        assert_eq!(window.sum(later), ONE);
    }
}
