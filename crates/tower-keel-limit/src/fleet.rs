//! What a key tells the other processes of a fleet, and takes from them.

use std::{mem, sync::Arc, time::Duration};

use tower_keel_core::internal::{
    random::Random,
    time::{Instant, after},
};
use tower_keel_fleet::internal::{Figures, Link, Report, View};

use crate::{
    cost::{Cost, TotalCost},
    first_view::FirstView,
    gates::{
        Rates,
        learner::{FleetNews, Learner, Part},
    },
    pauses::Pauses,
    queue::Queue,
    refusals::Stamp,
    share::{Demand, Load},
};

/// One pause comes back from the store with ends that differ by the network's delay.
const SAME_PAUSE: Duration = Duration::from_millis(100);

/// A key's tie to its fleet.
pub(crate) struct Shared {
    pub(crate) link: Arc<Link>,
    /// The cost of the calls since the last report.
    asked: TotalCost,
    /// That of the latest call, until the store has told this process its place.
    first_cost: Option<Cost>,
    has_place: bool,
    pub(crate) first_view: FirstView,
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
    had_waiters: bool,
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
            had_waiters: false,
            phase: Some(Random::new(None).share()),
        }
    }

    /// Tells whether that is news to the others.
    pub(crate) fn paused(&mut self, until: Instant) -> bool {
        let is_news = self.is_news(until);
        self.own_pause = self.own_pause.max(Some(until));
        self.known_pause = self.known_pause.max(self.own_pause);
        is_news
    }

    pub(crate) fn cleared(&mut self) {
        self.own_pause = None;
    }

    /// Whether the next round is too late for what has happened.
    pub(crate) fn is_in_a_hurry(&self, waiters: usize) -> bool {
        waiters > 0 && !self.had_waiters
    }

    fn is_news(&self, pause_ends: Instant) -> bool {
        self.known_pause.is_none_or(|known| pause_ends > after(known, SAME_PAUSE))
    }

    /// What the fleet has done since the last `view`, if that can be told.
    fn news(&mut self, view: &View, now: Instant) -> Option<FleetNews> {
        let last_read = self.last_read.take();
        let (others, own) = (Counts::from(view.others?), self.published);
        let (sent, throttled) = (others.sent + own.sent, others.throttled + own.throttled);
        self.last_read = Some((Counts { sent, throttled, ..others }, view.processes, now));

        // A process that comes or goes takes all its counts with it.
        let (before, processes, then) = last_read?;
        let (sent, throttled) = (sent - before.sent, throttled - before.throttled);
        (processes == view.processes && sent >= 0.0 && throttled >= 0.0).then(|| FleetNews {
            accepted: sent - throttled,
            time: now - then,
            was_throttled: throttled > 0.0,
        })
    }
}

impl Shared {
    pub(crate) fn new(link: Arc<Link>, now: Instant) -> Self {
        let (asked, first_view) = Default::default();
        Self {
            link,
            asked,
            first_cost: None,
            has_place: false,
            first_view,
            exchange: Exchange::new(now),
        }
    }

    pub(crate) fn note_call(&mut self, cost: Cost) {
        self.asked += cost;
        self.first_cost = (!self.has_place).then_some(cost);
    }

    /// `attempts` are those sent so far and those of them that were throttled.
    pub(crate) fn report(
        &mut self,
        queue: &Queue<Rates>,
        attempts: (u64, u64),
        now: Instant,
    ) -> Report {
        let (exchange, pace) = (&mut self.exchange, queue.gate.learner.estimate());
        let given = &queue.gate.given;
        let asked = given.weigh(mem::take(&mut self.asked));
        let backlog = match queue.len() {
            // These calls wait for the answer to this report, and then take their turns.
            0 if !self.has_place && !given.is_empty() => asked.max(given.debt(now)),
            0 => given.debt(now),
            _ => given.weigh(queue.total_cost()),
        };
        let load = Load {
            asked,
            backlog,
            next: given
                .weigh(queue.first_cost().or(self.first_cost).unwrap_or(Cost::ONE_CALL).into()),
            limit: given.leading_rate().or(pace),
            is_given: !given.is_empty(),
        };

        exchange.published = Counts {
            demand: exchange.demand.measure(load, now),
            sent: attempts.0 as f64,
            throttled: attempts.1 as f64,
            pace: pace.unwrap_or_default(),
            has_pace: pace.is_some().into(),
        };
        exchange.had_waiters = queue.len() > 0;
        Report {
            figures: exchange.published.into(),
            pause_ends: exchange.own_pause,
            is_needed: backlog > 0.0,
        }
    }

    /// Learns from the counts of the whole fleet, after this process has `sent` so many attempts.
    pub(crate) fn learn(&mut self, learner: &mut Learner, view: &View, sent: u64, now: Instant) {
        let Some(news) = self.exchange.news(view, now).filter(|_| view.processes > 1.0) else {
            return;
        };
        let others = view.others.map(Counts::from).filter(|others| others.has_pace >= 0.5);
        learner.hear_fleet(
            news,
            others.map(|it| it.pace / it.has_pace),
            Stamp { number: sent, at: now },
        );
    }

    /// Gives the gates the fleet's pause, and this process's share of the rate.
    pub(crate) fn follow(
        &mut self,
        queue: &mut Queue<Rates>,
        pauses: &mut Pauses,
        view: &View,
        now: Instant,
    ) {
        let (exchange, next_cost, gates) =
            (&mut self.exchange, queue.first_cost(), &mut queue.gate);
        if let Some(ends) = view.pause_ends.filter(|&ends| ends > now && exchange.is_news(ends)) {
            exchange.known_pause = Some(ends);
            pauses.follow_fleet(ends, !self.has_place, now);
        }
        let share = exchange.demand.share(view);
        gates.given.set_share(share.with_margin(), now);
        self.has_place |= view.place.is_some();
        if let Some(cost) = self.first_cost.take_if(|_| self.has_place)
            && let Some((place, others)) = view.place.filter(|it| it.rank > 0.0).zip(view.others)
        {
            for (given, cost) in gates.given.each_mut(cost) {
                // That has set it apart from the others already.
                let waits = given.fall_in(place, Counts::from(others).demand, cost, now);
                exchange.phase.take_if(|_| waits);
            }
        }
        // Processes that begin together with equal shares would go on sending together.
        if let Some(cost) = next_cost.filter(|_| !gates.given.is_empty())
            && let Some(phase) = exchange.phase.take_if(|_| view.is_settled && view.processes > 1.0)
        {
            let part = view.place.map_or(phase, |place| (place.rank / view.processes).fract());
            gates.given.each_mut(cost).for_each(|(given, cost)| given.put_off(part, cost));
        }
        // The first of several to come can't yet tell that it is not alone.
        gates.learner.part = match view.processes > 1.0 || !view.is_settled {
            true => Part { share: share.now, is_in_touch: view.others.is_some() },
            false => Part::default(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_waiter_and_a_new_pause_cant_wait_for_the_next_round() {
        let now = Instant::now();
        let mut exchange = Exchange::new(now);
        assert!(!exchange.is_in_a_hurry(0) && exchange.is_in_a_hurry(2));
        exchange.had_waiters = true;
        assert!(!exchange.is_in_a_hurry(2));

        for (gaps, is_news) in [(10, true), (11, false), (13, true)] {
            assert_eq!(exchange.paused(now + gaps * SAME_PAUSE), is_news, "{gaps}");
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
        View { processes, others, is_settled: true, pause_ends: None, place: None }
    }

    #[test]
    fn the_news_is_of_the_whole_fleet_and_not_of_counts_that_came_or_went_with_a_process() {
        for (processes, sent_before, accepted) in
            [(2.0, 0.0, Some(96.0)), (3.0, 0.0, None), (2.0, 9000.0, None)]
        {
            let (start, mut exchange) = (Instant::now(), Exchange::new(Instant::now()));
            assert!(exchange.news(&view_of(2.0, 200.0, sent_before, 0.0), start).is_none());
            exchange.published = Counts { sent: 10.0, throttled: 4.0, ..Counts::default() };
            let news = exchange
                .news(&view_of(processes, 200.0, 100.0, 10.0), start + Duration::from_secs(1));
            assert_eq!(news.map(|news| news.accepted), accepted);
        }
    }
}
