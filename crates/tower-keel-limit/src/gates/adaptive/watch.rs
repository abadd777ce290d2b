//! While there is no limit: the signs of queueing.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, scale};

use super::{
    VERY_SLOW,
    limit::Limit,
    round::{Reading, Round},
};

/// So few calls more than usual are no pile.
const SLACK: usize = 16;

const STEADY_ROUNDS: u8 = 3;

#[derive(Debug, Default)]
pub(super) struct Watch {
    /// The last few calm rounds.
    usual: Option<Reading>,
    /// Set while the rounds are slow.
    spell: Option<Spell>,
    stall: Stall,
    /// The calm rounds in which calls ended as fast as they came. Before those, only the quickest have been seen.
    steady_rounds: u8,
    /// The present pile came in a surge. That of a batch comes at once, and then grows no further.
    has_surged: bool,
}

/// How things stood when a slow spell began, or when throughput last rose in it.
#[derive(Clone, Copy, Debug)]
struct Spell {
    running: usize,
    throughput: f64,
}

#[derive(Clone, Copy, Debug, Default)]
enum Stall {
    #[default]
    None,
    /// Calls have piled up, and so many have succeeded since then.
    Since(Instant, f64),
    /// A limit has been tried on it.
    Tried,
}

impl Reading {
    fn has_piled_up(&self, running: usize) -> bool {
        running as f64 > SLACK as f64 + 3.0 * self.load
    }
}

impl Watch {
    pub(super) fn note_success(&mut self) {
        if let Stall::Since(_, successes) = &mut self.stall {
            *successes += 1.0;
        }
    }

    fn has_surged(&self, round: &Round, usual: &Reading, running: usize, now: Instant) -> bool {
        usual.has_piled_up(running) && (self.has_surged || round.shows_surge(usual.throughput, now))
    }

    pub(super) fn note_calm(
        &mut self,
        round: &Round,
        reading: &Reading,
        running: usize,
        now: Instant,
    ) {
        let steady_rounds =
            self.steady_rounds.saturating_add(u8::from(!round.shows_surge(0.0, now)));
        let (old, blend) =
            (self.usual.unwrap_or(*reading), |old: f64, new: f64| old + (new - old) / 8.0);
        let (load, throughput) = (
            blend(old.load, reading.load),
            1.0 / blend(1.0 / old.throughput, 1.0 / reading.throughput),
        );
        *self = Self {
            usual: Some(Reading { load, throughput, ..*reading }),
            steady_rounds,
            has_surged: self.has_surged(round, &old, running, now),
            ..Self::default()
        };
    }

    pub(super) fn end_spell(&mut self) {
        self.spell = None;
    }

    /// A server that has merely slowed settles at more calls in flight. In one that is overloaded they go on piling up,
    /// while throughput stays as it is.
    pub(super) fn note_slow(
        &mut self,
        round: &Round,
        reading: &Reading,
        running: usize,
        has_ranks: bool,
        now: Instant,
    ) -> Option<Limit> {
        let present = Spell { running, throughput: reading.throughput };
        let spell = self.spell.filter(|it| present.throughput < 1.5 * it.throughput);
        // More calls than before, and more than are done, need no second look.
        self.has_surged = self.usual.is_some_and(|it| self.has_surged(round, &it, running, now));
        let is_growing = self.usual.is_some_and(|it| round.shows_surge(it.throughput, now));
        // A pile that stays as it is harms only callers who can't wait, and those who should go first.
        let is_surge = self.has_surged && (is_growing || has_ranks || reading.waste > 0.0);
        let has_tripled = spell.is_some_and(|it| running > SLACK + 3 * it.running);
        (self.spell, self.stall) = (spell.or(Some(present)), Stall::None);
        let usual = self.usual.map_or(reading.throughput, |it| it.throughput);
        let throughput = if is_surge { usual } else { usual.max(reading.throughput) };
        ((is_surge || has_tripled)
            && (self.steady_rounds >= STEADY_ROUNDS || reading.slowdown > VERY_SLOW))
            .then(|| Limit::on_trial(reading, throughput, running, None, now))
    }

    /// Where calls share a processor, few end once there are very many, and so no round does.
    pub(super) fn look_for_stall(
        &mut self,
        round: &Round,
        running: usize,
        latency: Duration,
        now: Instant,
    ) -> Option<Limit> {
        let usual = self.usual.as_ref().filter(|_| self.steady_rounds >= STEADY_ROUNDS)?;
        let has_piled_up = usual.has_piled_up(running);
        match self.stall {
            Stall::Since(..) if !has_piled_up => self.stall = Stall::None,
            Stall::Since(since, successes)
                if now - since > scale(latency, 1.5)
                    && round.shows_surge(usual.throughput, now)
                    && successes < 0.5 * usual.throughput * (now - since).as_secs_f64() =>
            {
                self.stall = Stall::Tried;
                // Left to themselves, that many calls would all be done by then.
                let each = usual.load.min(1.0) / usual.throughput;
                let patience = scale(Duration::from_secs(1), 1.25 * running as f64 * each);
                return Some(Limit::on_trial(
                    usual,
                    usual.throughput,
                    running,
                    Some(patience),
                    now,
                ));
            }
            Stall::None if has_piled_up => self.stall = Stall::Since(now, 0.0),
            _ => {}
        }
        None
    }
}
