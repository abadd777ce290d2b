//! What a process knows of one record. No clock is read here.

use std::{array, sync::Arc, time::Duration};

use tower_keel_core::internal::time::{Instant, after};

use super::store::{Entry, LONGEST_PAUSE, Pause, Totals, Update};

/// Once a process has been in a record this long, so have the others that began with it.
const SETTLING: Duration = Duration::from_millis(1500);
/// With a slow store that takes this many answers too. Before, the others' figures are still those of their start.
const SETTLING_ANSWERS: u8 = 3;

/// Numbers that add up over processes. What they mean is up to the layer.
pub type Figures = [f64; 5];

/// What a process tells the others that use a key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    pub figures: Figures,
    pub pause_ends: Option<Instant>,
    /// Whether the key is in use even with no new calls.
    pub is_needed: bool,
}

/// What a process knows of the others that use a key.
#[derive(Clone, Copy, Debug)]
pub struct View {
    /// How many there are, with this one. While the store is lost, the last known or assumed number.
    pub processes: f64,
    /// The sums of their figures. `None` while the store is lost.
    pub others: Option<Figures>,
    /// Whether this is as good as it gets. It is not while the store has yet to be tried, or while a new
    /// record lacks the processes that have yet to report.
    pub is_settled: bool,
    pub pause_ends: Option<Instant>,
    /// There if it is the store's answer.
    pub place: Option<Place>,
}

/// Where a process stands among those that use a key.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// How many had joined before it.
    pub rank: f64,
    /// How far back the others' figures reach.
    pub age: Duration,
    /// Whether they had left it a share, since they knew of so many processes or assumed them.
    pub is_counted_on: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Seat {
    entry: Option<Entry>,
    /// And how many answers it has had since.
    counted_since: Option<(Instant, u8)>,
    /// The store's time at an instant of ours.
    clock: Option<(Duration, Instant)>,
    /// The last count that could be trusted.
    processes: Option<f64>,
    rank: Option<f64>,
    /// `None` if the last exchange failed, or there was none.
    latest: Option<View>,
}

impl Seat {
    /// The update's deadline is `now`. The task adds its timeout when it sends it.
    pub(crate) fn update(&self, key: &Arc<str>, report: &Report, now: Instant) -> Update {
        let [a, b, c, d, e] = report.figures;
        let pause = report.pause_ends.filter(|&ends| ends > now);
        let in_store = |at| self.clock.map(|(theirs, ours)| theirs.saturating_add(at - ours));
        let pause = pause
            .map(|ends| Pause { ends: in_store(ends).unwrap_or(Duration::MAX), left: ends - now });
        let deadline = in_store(now);
        let (key, gauges) = (Arc::clone(key), [1.0, a, b, c, d, e]);
        Update { key, gauges, replaces: self.entry, pause, deadline }
    }

    /// Takes in the answer to an `update`, which came `now`.
    pub(crate) fn answered(&mut self, update: &Update, totals: &Totals, now: Instant) {
        self.clock = Some((totals.now, now));
        if update.is_late(totals.now) {
            return self.failed();
        }
        self.entry = Some(Entry { epoch: totals.epoch, gauges: update.gauges });
        let (since, answers) =
            self.counted_since.filter(|_| totals.has_replaced).unwrap_or((now, 0));
        let answers = answers.saturating_add(1);
        self.counted_since = Some((since, answers));

        let processes = totals.gauges[0].round().max(1.0);
        let is_settled = now - since >= SETTLING && answers >= SETTLING_ANSWERS;
        if is_settled {
            self.processes = Some(processes);
        }
        let others = array::from_fn(|at| (totals.gauges[at + 1] - update.gauges[at + 1]).max(0.0));
        let pause = Some(totals.pause.min(LONGEST_PAUSE)).filter(|pause| !pause.is_zero());
        let pause_ends = pause.map(|pause| after(now, pause));
        let rank = *self.rank.get_or_insert(processes - 1.0);
        let place = Some(Place { rank, age: totals.age, is_counted_on: false });
        self.latest = Some(View { processes, others: Some(others), is_settled, pause_ends, place });
    }

    /// The entry stays, since the update may have been applied or not, and either way it is nearly right.
    pub(crate) fn failed(&mut self) {
        self.latest = None;
    }

    /// The key is no longer in use. Its last view is the best guess until a new one comes.
    pub(crate) fn leave(&mut self) {
        (self.counted_since, self.processes, self.rank) = (None, None, None);
        self.latest.iter_mut().for_each(|view| view.is_settled = false);
    }

    /// When the store last answered, if it did at the last try.
    pub(crate) fn heard(&self) -> Option<Instant> {
        self.latest.and(self.clock).map(|(_, at)| at)
    }

    /// `prior` is what to go by where this record has not told otherwise.
    pub(crate) fn view(&self, prior: View) -> View {
        let known = self.processes.unwrap_or(prior.processes);
        match self.latest {
            Some(view) if view.is_settled => view,
            Some(view) => View { processes: view.processes.max(known), ..view },
            None => View { processes: known, ..prior },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASSUMED: View =
        View { processes: 5.0, others: None, is_settled: false, pause_ends: None, place: None };

    /// An exchange with a store that counts so many `processes`.
    fn exchange(seat: &mut Seat, processes: f64, now: Instant) -> View {
        let report = Report { figures: Figures::default(), pause_ends: None, is_needed: true };
        let gauges = [processes, 0.0, 0.0, 0.0, 0.0, 0.0];
        let totals = Totals { has_replaced: true, gauges, ..Totals::default() };
        seat.answered(&seat.update(&"key".into(), &report, now), &totals, now);
        seat.view(ASSUMED)
    }

    #[test]
    fn a_lower_count_is_trusted_only_once_the_others_have_had_time_to_come() {
        let (mut seat, now) = (Seat::default(), Instant::now());
        assert_eq!(exchange(&mut seat, 2.0, now).processes, 5.0);
        assert_eq!(exchange(&mut seat, 7.0, now).processes, 7.0);
        assert_eq!(exchange(&mut seat, 3.0, now + SETTLING).processes, 3.0);
        assert_eq!(seat.heard(), Some(now + SETTLING));

        seat.failed();
        assert_eq!((seat.view(ASSUMED).processes, seat.heard()), (3.0, None));
    }

    #[test]
    fn a_process_ranks_after_those_before_it_until_it_leaves() {
        let (mut seat, now) = (Seat::default(), Instant::now());
        assert_eq!(exchange(&mut seat, 3.0, now).place.unwrap().rank, 2.0);
        assert_eq!(exchange(&mut seat, 9.0, now + SETTLING).place.unwrap().rank, 2.0);
        seat.leave();
        let view = exchange(&mut seat, 9.0, now + 2 * SETTLING);
        assert_eq!((view.place.unwrap().rank, view.is_settled), (8.0, false));
    }
}
