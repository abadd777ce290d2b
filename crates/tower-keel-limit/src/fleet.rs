//! What a key tells the other processes of a fleet, and takes from them.

use std::{mem, sync::Arc, time::Duration};

use tower_keel_core::internal::{
    random::Random,
    time::{Instant, after},
};
use tower_keel_fleet::internal::{Figures, Link, Report, View};

use crate::{
    gates::{
        Gates,
        learner::{Joint, Reading},
    },
    queue::Queue,
    share::{Demand, Load},
};

/// One pause comes back from the store with ends that differ by the network's delay.
const SAME_PAUSE: Duration = Duration::from_millis(100);
/// Processes that share a given rate meet a few 429s, most of them as they start. So many at a time, and
/// this share of the attempts, do not show that the rate is too high.
const STRAY_429S: f64 = 4.0;
const STRAY_SHARE: f64 = 0.03;

/// A key's tie to its fleet.
pub(crate) struct Shared {
    pub(crate) link: Arc<Link>,
    /// The cost of the calls since the last report.
    pub(crate) asked: u64,
    pub(crate) exchange: Exchange,
}

/// What this process has told the others, and has heard from them.
#[derive(Debug)]
pub(crate) struct Exchange {
    demand: Demand,
    published: Counts,
    /// The fleet's counts when they were last read, and of how many processes they were.
    last_read: Option<(Counts, f64, Instant)>,
    /// The end of the pause that a server has asked of this process.
    own_pause: Option<Instant>,
    /// The end of the last pause that was begun here or taken from the fleet. Clearing it does not bring
    /// it back from the store.
    known_pause: Option<Instant>,
    /// Whether the others have yet to hear of `own_pause`.
    has_new_pause: bool,
    had_waiters: bool,
    /// The recent 429s, and the attempts up to the last of them.
    strays: (f64, u64),
    /// Where between the others' calls this process's go, unless it learns its rank. Taken once it is there.
    phase: Option<f64>,
}

/// A cooldown's [`Figures`].
#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    demand: f64,
    /// The attempts so far, and those of them that were throttled.
    sent: f64,
    throttled: f64,
    /// The fleet's learned rate, and a 1 if there is one. Their sums give the mean.
    pace: f64,
    has_pace: f64,
}

impl From<Figures> for Counts {
    fn from([demand, sent, throttled, pace, has_pace]: Figures) -> Self {
        Self { demand, sent, throttled, pace, has_pace }
    }
}

impl From<Counts> for Figures {
    fn from(Counts { demand, sent, throttled, pace, has_pace }: Counts) -> Self {
        [demand, sent, throttled, pace, has_pace]
    }
}

impl Exchange {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            demand: Demand::new(now),
            published: Counts::default(),
            last_read: None,
            own_pause: None,
            known_pause: None,
            has_new_pause: false,
            had_waiters: false,
            strays: (0.0, 0),
            phase: Some(Random::new(None).share()),
        }
    }

    pub(crate) fn paused(&mut self, until: Instant) {
        self.has_new_pause |= self.is_news(until);
        self.own_pause = self.own_pause.max(Some(until));
        self.known_pause = self.known_pause.max(self.own_pause);
    }

    pub(crate) fn cleared(&mut self) {
        self.own_pause = None;
    }

    /// Whether the next round is too late for what has happened.
    pub(crate) fn is_in_a_hurry(&self, waiters: usize) -> bool {
        self.has_new_pause || waiters > 0 && !self.had_waiters
    }

    /// Counts a 429 that came after `sent` attempts, and tells whether it is one of a few.
    pub(crate) fn is_stray(&mut self, sent: u64) -> bool {
        let (recent, before) = self.strays;
        let recent = recent.min(STRAY_429S) - STRAY_SHARE * sent.saturating_sub(before) as f64;
        self.strays = (recent.max(0.0) + 1.0, sent);
        self.strays.0 <= STRAY_429S
    }

    fn is_news(&self, pause_ends: Instant) -> bool {
        self.known_pause.is_none_or(|known| pause_ends > after(known, SAME_PAUSE))
    }

    /// Unless it `may_begin`, it only goes on with a rate that the fleet has.
    fn learn(&mut self, joint: &mut Joint, view: &View, may_begin: bool, now: Instant) {
        let Some(others) = view.others.map(Counts::from) else { return self.last_read = None };
        if others.has_pace >= 0.5 {
            joint.adopt(others.pace / others.has_pace, now);
        }
        let own = self.published;
        let (sent, throttled) = (others.sent + own.sent, others.throttled + own.throttled);
        let all = Counts {
            demand: self.demand.as_cost(others.demand + own.demand),
            sent,
            throttled,
            ..others
        };
        // A process that comes or goes takes all its counts with it.
        if let Some((before, processes, then)) = self.last_read.replace((all, view.processes, now))
            && (processes == view.processes && sent >= before.sent && throttled >= before.throttled)
            && (may_begin || joint.pace().is_some())
        {
            let (sent, throttled) = (sent - before.sent, throttled - before.throttled);
            joint.read(Reading { sent, throttled, time: now - then, demand: all.demand }, now);
        }
    }
}

impl Shared {
    pub(crate) fn new(link: Arc<Link>, now: Instant) -> Self {
        Self { link, asked: 0, exchange: Exchange::new(now) }
    }

    /// `given` is the whole fleet's rate, and `attempts` are those sent so far and those of them that were
    /// throttled.
    pub(crate) fn report(
        &mut self,
        queue: &Queue<Gates>,
        given: Option<f64>,
        attempts: (u64, u64),
        now: Instant,
    ) -> Report {
        let (exchange, joint) = (&mut self.exchange, queue.gate.learner.joint.as_deref());
        let backlog = match queue.len() {
            0 => queue.gate.given.as_ref().map_or(0.0, |given| given.debt(now)),
            _ => queue.total_cost() as f64,
        };
        let load = Load {
            asked: mem::take(&mut self.asked) as f64,
            backlog,
            next: queue.first_cost().unwrap_or(1) as f64,
            limit: given.or(joint.and_then(Joint::pace)),
            is_given: given.is_some(),
        };
        let pace = joint.and_then(Joint::measured_pace);
        exchange.published = Counts {
            demand: exchange.demand.measure(load, now),
            sent: attempts.0 as f64,
            throttled: attempts.1 as f64,
            pace: pace.unwrap_or_default(),
            has_pace: pace.is_some().into(),
        };
        (exchange.has_new_pause, exchange.had_waiters) = (false, queue.len() > 0);
        Report {
            figures: exchange.published.into(),
            pause_ends: exchange.own_pause,
            is_needed: backlog > 0.0,
        }
    }

    /// Learns from the counts of the whole fleet.
    pub(crate) fn learn(&mut self, gates: &mut Gates, view: &View, now: Instant) {
        let may_begin = gates.given.is_none() || gates.learner.is_learning();
        if let Some(joint) = &mut gates.learner.joint {
            self.exchange.learn(joint, view, may_begin, now);
        }
    }

    /// Gives the gates the fleet's pause, and this process's share of the rate.
    pub(crate) fn follow(
        &mut self,
        queue: &mut Queue<Gates>,
        learns: bool,
        view: &View,
        now: Instant,
    ) {
        let (exchange, next_cost, gates) =
            (&mut self.exchange, queue.first_cost(), &mut queue.gate);
        if let Some(ends) = view.pause_ends.filter(|&ends| ends > now && exchange.is_news(ends)) {
            exchange.known_pause = Some(ends);
            gates.pause.extend(now, ends - now);
        }
        let share = exchange.demand.share(view);
        if let Some(given) = &mut gates.given {
            given.set_share(share.with_margin(), now);
            // Processes that begin together with equal shares would go on sending together.
            if let Some(cost) = next_cost
                && let Some(phase) =
                    exchange.phase.take_if(|_| view.is_settled && view.processes > 1.0)
            {
                given
                    .put_off(view.rank.map_or(phase, |rank| (rank / view.processes).fract()), cost);
            }
        }
        if learns {
            let share = Some(share.now).filter(|_| view.processes > 1.0);
            gates.learner.joint.get_or_insert_default().set_share(share, view.others.is_some());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_429s_are_strays_and_then_three_in_a_hundred_attempts() {
        for (attempts, is_stray) in [(33, false), (34, true)] {
            let mut exchange = Exchange::new(Instant::now());
            assert_eq!([(); 5].map(|()| exchange.is_stray(0)), [true, true, true, true, false]);
            assert_eq!(exchange.is_stray(attempts), is_stray);
        }
    }

    #[test]
    fn only_the_first_waiter_and_a_new_pause_cant_wait_for_the_next_round() {
        let now = Instant::now();
        let mut exchange = Exchange::new(now);
        assert!(!exchange.is_in_a_hurry(0) && exchange.is_in_a_hurry(2));
        exchange.had_waiters = true;
        assert!(!exchange.is_in_a_hurry(2));

        for (gaps, is_news) in [(10, true), (11, false), (13, true)] {
            exchange.has_new_pause = false;
            exchange.paused(now + gaps * SAME_PAUSE);
            assert_eq!(exchange.is_in_a_hurry(0), is_news, "{gaps}");
        }
    }

    #[test]
    fn a_pause_that_is_cleared_is_neither_published_nor_taken_back_from_the_store() {
        let until = Instant::now() + Duration::from_secs(60);
        let mut exchange = Exchange::new(Instant::now());
        exchange.paused(until);
        exchange.cleared();
        assert!(exchange.own_pause.is_none() && !exchange.is_news(until));
    }

    fn view_of(processes: f64, demand: f64, sent: f64, throttled: f64) -> View {
        let others = Some(Counts { demand, sent, throttled, ..Counts::default() }.into());
        View { processes, others, is_settled: true, pause_ends: None, rank: None }
    }

    #[test]
    fn the_fleets_counts_include_this_processs_own() {
        let now = Instant::now();
        let mut exchange = Exchange::new(now);
        exchange.published =
            Counts { demand: 3.0, sent: 10.0, throttled: 4.0, ..Counts::default() };
        exchange.learn(&mut Joint::default(), &view_of(2.0, 5.0, 20.0, 7.0), true, now);
        let (all, ..) = exchange.last_read.unwrap();
        assert_eq!((all.demand, all.sent, all.throttled), (8.0, 30.0, 11.0));
    }

    #[test]
    fn counts_that_came_or_went_with_a_process_are_no_reading() {
        for (processes, sent_before, is_read) in
            [(2.0, 0.0, true), (3.0, 0.0, false), (2.0, 9000.0, false)]
        {
            let (start, mut joint) = (Instant::now(), Joint::default());
            let mut exchange = Exchange::new(start);
            exchange.learn(&mut joint, &view_of(2.0, 200.0, sent_before, 0.0), true, start);
            let (view, now) =
                (view_of(processes, 200.0, 100.0, 10.0), start + Duration::from_secs(1));
            exchange.learn(&mut joint, &view, true, now);
            // A pace counts as measured only once a reading has shown a 429.
            joint.adopt(50.0, now);
            assert_eq!(joint.measured_pace().is_some(), is_read, "{processes} {sent_before}");
        }
    }
}
