//! From a seed to a world.

use tower_keel_core::internal::random::Random;

use super::model::*;

/// Keeps a world to some milliseconds of work.
const MOST_CALLS: f64 = 2000.0;

struct Dice(Random);

impl Dice {
    /// Each order of magnitude is as likely as the next.
    fn between(&self, least: f64, most: f64) -> f64 {
        least * (most / least).powf(self.0.share())
    }

    fn chance(&self, share: f64) -> bool {
        self.0.share() < share
    }

    fn one_of<T: Copy>(&self, options: &[T]) -> T {
        options[(self.0.share() * options.len() as f64) as usize]
    }
}

impl World {
    pub(super) fn draw(seed: u64, has_members: bool) -> Self {
        let dice = Dice(Random::new(Some(seed)));
        let latency = dice.between(0.005, 150.0);
        let (has_arrivals, has_batch) =
            dice.one_of(&[(true, false), (true, false), (false, true), (true, true)]);
        let lasting = dice.between(15.0, 300.0).max(5.0 * latency);
        let per_second = dice.between(1.0 / 60.0, 2000.0).min(MOST_CALLS / lasting);
        let arrivals = Arrivals {
            per_second,
            lasting: lasting.max(20.0 / per_second),
            burst: dice.one_of(&[1, 1, 1, 10, 50]),
        };
        let workers = dice.between(1.0, 500.0);
        let calls = (workers * dice.between(2.0, 300.0)).min(MOST_CALLS);
        let mut world = Self {
            seed,
            arrivals: has_arrivals.then_some(arrivals),
            batch: has_batch.then_some(Batch { workers: workers as usize, calls: calls as usize }),
            classes: (0..dice.one_of(&[1, 2, 2, 3, 4])).map(|_| class(&dice, latency)).collect(),
            latency,
            has_heavy_tail: dice.chance(0.3),
            failure_time: if dice.chance(0.7) {
                dice.between(0.001, 0.1)
            } else {
                (latency * dice.between(0.5, 3.0)).min(30.0)
            },
            refusal_time: dice.between(0.002, 0.3),
            members: if has_members { dice.one_of(&[2, 2, 3, 4]) } else { 1 },
            are_replicas: dice.chance(0.5),
            troubles: Vec::new(),
        };
        world.troubles = (0..dice.one_of(&[0, 1, 1, 1, 1, 1, 1, 1, 2, 2]))
            .map(|_| world.trouble(&dice))
            .collect();
        if has_members && dice.chance(0.5) {
            world.troubles = world.own_troubles(&dice);
        }
        world
    }

    /// With one server, which may be overloaded. By its own dice, so that the rest of the world stays as it is.
    pub(super) fn overloaded_by_chance(mut self) -> Self {
        let dice = Dice(Random::new(Some(!self.seed)));
        self.classes.iter_mut().for_each(|class| class.host = 0);
        let batch_rate = self.batch.map_or(0.0, |batch| batch.workers as f64 / self.latency);
        let rate = self.arrivals.map_or(batch_rate, |it| it.per_second);
        if dice.chance(1.0 / 3.0) {
            // No wait is so long that a client's timeout would lose what a bare one gets.
            let calls = (self.batch_size() + self.arrival_times().len()) as f64;
            let ailment = Ailment::Overload((rate / dice.between(1.1, 10.0)).max(calls / 300.0));
            self.troubles = vec![Trouble {
                ailment,
                hits: Victims::Everyone,
                says: Says::Nothing,
                during: 0.0..0.0,
            }];
        }
        self
    }

    /// One member has none, the first of the others has one, and the rest may.
    fn own_troubles(&self, dice: &Dice) -> Vec<Trouble> {
        let healthy = dice.one_of(&[0, 1, self.members - 1, self.members - 1]);
        let others = (0..self.members).filter(|&member| member != healthy).enumerate();
        let own = |(_, member)| {
            let mut trouble = Trouble { hits: Victims::Member(member), ..self.trouble(dice) };
            if dice.chance(0.25) {
                let (why, share) = dice.one_of(&[
                    (Denial::RevokedKey, 1.0),
                    (Denial::RetiredModel, 1.0),
                    (Denial::NoCredit, 1.0),
                    (Denial::LongPrompt, dice.between(0.02, 0.9)),
                ]);
                trouble.ailment = Ailment::Denial(why, share);
            }
            trouble
        };
        others.filter(|&(nth, _)| nth == 0 || dice.chance(0.7)).map(own).collect()
    }

    fn trouble(&self, dice: &Dice) -> Trouble {
        let class = dice.one_of(&self.classes);
        let member = Victims::Member(dice.one_of(&[0, 0, self.members - 1]));
        let mut hits = dice.one_of(&[
            Victims::Everyone,
            if self.members > 1 { member } else { Victims::Everyone },
            if self.members > 1 { member } else { Victims::Host(class.host) },
            class.credential.map_or(Victims::Everyone, Victims::Credential),
            Victims::Kind(class.kind),
        ]);
        let batch_rate = self.batch.map_or(0.0, |batch| batch.workers as f64 / self.latency);
        let rate = self.arrivals.map_or(batch_rate, |it| it.per_second);
        let span = self.arrivals.map_or(self.batch_size() as f64 / rate, |it| it.lasting);
        let start = span * dice.one_of(&[0.0, 0.1, 0.3, 0.5]);
        let mut during = start..start + dice.between(0.3, 200.0);

        let failure = dice.one_of(&[
            Failure::Refused,
            Failure::Reset,
            Failure::Status(500),
            Failure::Status(503),
        ]);
        let (outage, limit) =
            (Ailment::Outage(failure), Ailment::Limit(self.limit(dice, rate, span)));
        let doomed = Ailment::Doomed(dice.one_of(&[429, 429, 402, 500, 503]));
        let ailment = dice.one_of(&[
            outage,
            outage,
            limit,
            limit,
            doomed,
            doomed,
            Ailment::Brownout(failure, dice.between(0.05, 0.9)),
            Ailment::Hang,
            Ailment::Slowness(dice.between(3.0, 30.0)),
            Ailment::Overload(rate.max(batch_rate) * dice.between(1.07, 2.0)),
            Ailment::Concurrency((rate * self.latency * dice.between(0.1, 0.9)).ceil() as usize),
            Ailment::Chance(dice.between(0.02, 0.6)),
            Ailment::SpentQuota,
            Ailment::FalseHeaders(dice.one_of(&[0, 60, 600])),
        ]);
        match ailment {
            Ailment::Outage(_) | Ailment::Hang => {}
            Ailment::Overload(_) => during.end = start + dice.between(1.0, 20.0),
            Ailment::Limit(_) | Ailment::Concurrency(_) | Ailment::FalseHeaders(_) => {
                during = 0.0..f64::INFINITY
            }
            _ if dice.chance(0.6) => during.end = f64::INFINITY,
            _ => {}
        }
        if matches!(ailment, Ailment::Doomed(_)) && (hits == Victims::Everyone || dice.chance(0.4))
        {
            (hits, during) = (Victims::Requests(dice.between(0.002, 0.2)), 0.0..f64::INFINITY);
        }
        let too_long = Says::TooLong(dice.one_of(&[60, 3600, 86_400]));
        let says = dice.one_of(&[
            Says::Nothing,
            Says::Nothing,
            Says::Hints,
            Says::HintsAtTimes,
            Says::Headers,
            too_long,
        ]);
        Trouble { ailment, hits, says, during }
    }

    /// One that is below the `rate` of the calls, which come for this `span`.
    fn limit(&self, dice: &Dice, rate: f64, span: f64) -> RateLimit {
        let counts_tokens = dice.chance(0.4);
        let tokens =
            self.classes.iter().map(|class| if counts_tokens { class.tokens } else { 1.0 });
        let (largest, mean) =
            (tokens.clone().fold(1.0, f64::max), tokens.sum::<f64>() / self.classes.len() as f64);
        let per_second = (rate * dice.between(0.1, 0.9)).min(rate * span / 5.0).min(200.0) * mean;
        // The largest request fits, and no limit lasts longer than a minute.
        let period = dice.one_of(&[1.0_f64, 10.0, 60.0]).max(largest / per_second).min(60.0);
        let allowed = (per_second * period).max(largest).ceil();
        let bucket = dice.between(largest, allowed).ceil() as u32;
        RateLimit {
            allowed: allowed as u32,
            period,
            bucket: (counts_tokens || dice.chance(0.6)).then_some(bucket),
            counts_tokens,
            is_shared: dice.chance(0.4),
        }
    }
}

fn class(dice: &Dice, latency: f64) -> Class {
    let is_long_poll = dice.chance(0.05);
    // A few leave before any answer can come.
    let patience = if dice.chance(0.05) {
        0.001
    } else {
        latency * dice.between(1.5, 10.0) + dice.between(0.5, 60.0)
    };
    Class {
        weight: dice.between(1.0, 500.0),
        host: dice.one_of(&[0, 0, 0, 1]),
        credential: dice.one_of(&[Some(0), Some(0), Some(0), Some(1), Some(1), Some(2), None]),
        kind: dice.one_of(&[0, 0, 1, 2]),
        method: dice.one_of(&[
            Method::Read,
            Method::Read,
            Method::Generation,
            Method::Generation,
            Method::Write,
        ]),
        has_ids: dice.chance(0.3),
        tokens: dice.between(1.0, 30.0).round(),
        slowness: if is_long_poll { patience / latency } else { 1.0 }.max(1.0),
        patience: dice.one_of(&[
            Patience::Endless,
            Patience::Timeout(patience),
            Patience::Deadline(patience),
        ]),
    }
}
