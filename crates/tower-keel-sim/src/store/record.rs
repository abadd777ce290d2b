//! One key of the store. It does what `tower-keel-redis`'s script does, and one suite tests both.

use std::{array, time::Duration};

use tower_keel_fleet::internal::{EPOCH, Entry, Gauges, LONGEST_PAUSE, Totals, Update};

#[derive(Debug)]
pub(super) struct Record {
    present: Entry,
    last: Option<Entry>,
    paused_until: Duration,
    expires: Duration,
}

impl Record {
    pub(super) fn new(now: Duration) -> Self {
        let present = Entry { epoch: now, gauges: Gauges::default() };
        Self { present, last: None, paused_until: now, expires: now }
    }

    pub(super) fn has_expired(&self, now: Duration) -> bool {
        self.expires <= now
    }

    pub(super) fn apply(&mut self, update: &Update, now: Duration) -> Totals {
        let age = now.saturating_sub(self.present.epoch);
        if age >= EPOCH {
            self.last = Some(self.present).filter(|_| age < 2 * EPOCH);
            self.present = Entry { epoch: now, gauges: Gauges::default() };
        }
        let replaced = update.replaces.and_then(|old| {
            let mut epochs = self.last.iter_mut().chain([&mut self.present]);
            let sums = &mut epochs.find(|it| it.epoch == old.epoch)?.gauges;
            *sums = array::from_fn(|at| (sums[at] - old.gauges[at]).max(0.0));
            Some(())
        });
        self.present.gauges = sum(self.present.gauges, update.gauges);
        if let Some(pause) = update.pause {
            let ends = pause.ends.min(now + pause.left.min(LONGEST_PAUSE));
            self.paused_until = self.paused_until.max(ends);
        }
        self.expires = self.paused_until.max(now + 2 * EPOCH);
        Totals {
            now,
            epoch: self.present.epoch,
            age: now.saturating_sub(self.last.unwrap_or(self.present).epoch),
            has_replaced: replaced.is_some(),
            gauges: sum(self.present.gauges, self.last.map(|last| last.gauges).unwrap_or_default()),
            pause: self.paused_until.saturating_sub(now),
        }
    }
}

fn sum(a: Gauges, b: Gauges) -> Gauges {
    array::from_fn(|at| a[at] + b[at])
}
