//! The wait of a process's first calls for what its fleet knows of their key: how many share it, and any pause.

use std::task::Waker;

use tower_keel_core::internal::time::Instant;
use tower_keel_fleet::internal::Link;

#[derive(Default)]
pub(crate) struct FirstView {
    /// When the wait ends at the latest. The first call sets it.
    due: Option<Instant>,
    has_arrived: bool,
    waiters: Vec<Waker>,
}

impl FirstView {
    /// The end of the wait, if a call is to wait `now`.
    pub(crate) fn due(&mut self, link: &Link, now: Instant) -> Option<Instant> {
        let due = (!self.has_arrived)
            .then(|| *self.due.get_or_insert_with(|| link.begin_first_wait(now)));
        due.filter(|&due| now < due)
    }

    /// The `place` is the caller's own, so that each has one waker here.
    pub(crate) fn wait(&mut self, place: &mut Option<usize>, waker: &Waker) {
        match place.and_then(|at| self.waiters.get_mut(at)) {
            Some(known) => known.clone_from(waker),
            None => {
                *place = Some(self.waiters.len());
                self.waiters.push(waker.clone());
            }
        }
    }

    /// The store has answered, or has failed to.
    pub(crate) fn arrive(&mut self, link: &Link, now: Instant) {
        if !std::mem::replace(&mut self.has_arrived, true) {
            link.end_first_wait(now);
        }
    }

    pub(crate) fn take_woken(&mut self, woken: &mut Vec<Waker>) {
        if self.has_arrived {
            woken.extend(std::mem::take(&mut self.waiters));
        }
    }
}
