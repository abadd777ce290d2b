//! A key's pauses: one for each group of requests that has been told to wait, with a queue of its own. So a
//! group that is paused stands in nobody else's way.

use std::{task::Waker, time::Duration};

use tower_keel_core::internal::{
    group::{EntryId, Group, Groups},
    time::Instant,
};

use crate::{gates::pause::Pause, queue::Queue};

const UNTESTED_IF_FOUND: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct Pauses {
    groups: Groups<Queue<Pause>>,
    of_fleet: Option<FleetPause>,
}

/// Another process's. It does not say which group, so each tests it.
#[derive(Clone, Copy, Debug)]
struct FleetPause {
    since: Instant,
    until: Instant,
    /// It had begun before this process came to the key.
    was_found: bool,
}

impl Pauses {
    /// The entry of `group`, if it has been told to wait. `sent` is the number of the key's last attempt.
    pub(crate) fn find(&mut self, group: Group, sent: u64) -> Option<EntryId> {
        self.groups
            .find(group)
            .or_else(|| self.of_fleet.map(|it| self.place(group, sent, it.since).0))
    }

    pub(crate) fn place(
        &mut self,
        group: Group,
        sent: u64,
        now: Instant,
    ) -> (EntryId, &mut Queue<Pause>) {
        self.groups.place(group, || {
            let mut pause = Pause::new(sent, now);
            if let Some(FleetPause { since, until, was_found }) = self.of_fleet {
                pause.hold(since, until, false);
                // The key has only this group, so the pause is its own. Short programs would else each test it.
                if was_found && group == Group::default() {
                    pause.put_off_probes(since + UNTESTED_IF_FOUND);
                }
            }
            Queue::new(pause, now)
        })
    }

    pub(crate) fn get(&mut self, id: EntryId) -> Option<&mut Queue<Pause>> {
        self.groups.0.get_mut(&id)
    }

    pub(crate) fn follow_fleet(&mut self, until: Instant, was_found: bool, now: Instant) {
        self.of_fleet = Some(FleetPause { since: now, until, was_found });
        self.groups.0.values_mut().for_each(|queue| queue.gate.hold(now, until, false));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.groups.0.is_empty() && self.of_fleet.is_none()
    }

    pub(crate) fn waiters(&self) -> usize {
        self.groups.0.values().map(Queue::len).sum()
    }

    /// That of the last to end.
    pub(crate) fn end(&self, now: Instant) -> Option<Instant> {
        let untested = self.of_fleet.filter(|_| self.groups.0.is_empty()).map(|it| it.until);
        self.groups
            .0
            .values()
            .filter_map(|queue| queue.gate.end(now))
            .chain(untested)
            .filter(|&end| end > now)
            .max()
    }

    pub(crate) fn clear(&mut self, now: Instant) {
        self.of_fleet = None;
        for queue in self.groups.0.values_mut() {
            queue.gate.clear(now);
            queue.wake_first(now);
        }
    }

    /// Drops what is over, and hands over those who are to be woken.
    pub(crate) fn tidy(&mut self, woken: &mut Vec<Waker>, now: Instant) {
        self.of_fleet.take_if(|it| it.until <= now);
        self.groups.0.retain(|_, queue| {
            woken.append(&mut queue.take_woken());
            queue.len() > 0 || self.of_fleet.is_some() || !queue.gate.is_forgotten(now)
        });
    }
}
