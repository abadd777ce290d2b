use std::ops::RangeInclusive;

use proptest::{collection::vec, prelude::*, sample::Index};
use support::*;
use tower::Layer;
use tower_keel::{RetryBudget, RetryBudgetLayer, RetryLayer};

use super::{Call, End, backend, ends, in_paused_time, seeded};

// Times are in ticks. A tick is a twentieth of the window, which moves in such steps.
const TICK_MS: u64 = 100;
const WINDOW: u64 = 20;
const DELAY: u64 = 2;
const ATTEMPTS: u32 = 3;
const SLOW: u64 = 2;
/// The budget takes a call that is older than this for a younger one.
const OLDEST: u64 = 65_535;

/// What a retry was charged to.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Paid {
    Nothing,
    Tokens,
    /// A fixed stretch of one window's length, and the rolling window from a time on.
    Counted {
        period: u64,
        window: Option<u64>,
    },
}

#[derive(Clone, Debug)]
enum Model {
    Ratio {
        percent: u64,
        reserve: u64,
        min_calls: u64,
        earns: bool,
        calls: Vec<u64>,
        retries: Vec<Paid>,
    },
    /// In tenths of a token.
    Bucket { capacity: u64, retry: u64, failure: u64, refill: u64, threshold: u64, level: u64 },
}

impl Model {
    fn real(&self) -> RetryBudget {
        let tokens = |tenths: u64| tenths as f64 / 10.0;
        let budget = match *self {
            Self::Ratio { percent, reserve, min_calls, earns, .. } => {
                let budget = RetryBudget::ratio(percent as f64 / 100.0)
                    .window(ms(WINDOW * TICK_MS))
                    .reserve(reserve as u32)
                    .min_calls(min_calls as u32);
                if earns { budget.success_earns_retry() } else { budget }.build()
            }
            Self::Bucket { capacity, retry, failure, refill, threshold, .. } => {
                RetryBudget::token_bucket(tokens(capacity))
                    .retry_cost(tokens(retry))
                    .failure_cost(tokens(failure))
                    .success_refill(tokens(refill))
                    .threshold(tokens(threshold))
                    .build()
            }
        };
        budget.unwrap()
    }

    /// What the calls at times that `count` have earned, less the retries that `are_theirs`.
    fn unspent(&self, count: impl Fn(u64) -> bool, are_theirs: impl Fn(Paid) -> bool) -> i64 {
        let Self::Ratio { percent, calls, retries, .. } = self else { return 0 };
        let earned = calls.iter().filter(|&&at| count(at)).count() as u64 * percent / 100;
        earned as i64 - retries.iter().filter(|&&paid| are_theirs(paid)).count() as i64
    }

    fn unspent_in_window(&self, now: u64) -> i64 {
        let recent = |at| now - at < WINDOW;
        self.unspent(
            recent,
            |paid| matches!(paid, Paid::Counted { window: Some(at), .. } if recent(at)),
        )
    }

    fn unspent_in(&self, periods: RangeInclusive<u64>) -> i64 {
        self.unspent(
            |at| periods.contains(&(at / WINDOW)),
            |paid| matches!(paid, Paid::Counted { period, .. } if periods.contains(&period)),
        )
    }

    fn balance(&self, now: u64) -> u64 {
        let recent = |times: &[u64]| times.iter().filter(|&&at| now - at < WINDOW).count() as u64;
        match self {
            Self::Ratio { min_calls, calls, .. } if recent(calls) < *min_calls => u64::MAX,
            Self::Ratio { reserve, .. } => {
                reserve.saturating_add_signed(self.unspent_in_window(now))
            }
            Self::Bucket { .. } => {
                let mut copy = self.clone();
                (0..)
                    .find(|_| {
                        copy.record(End::Failure, Paid::Nothing);
                        copy.withdraw(now, now, End::Failure).is_none()
                    })
                    .unwrap()
            }
        }
    }

    fn deposit(&mut self, now: u64) {
        if let Self::Ratio { calls, .. } = self {
            calls.push(now);
        }
    }

    fn record(&mut self, end: End, paid: Paid) {
        match self {
            Self::Ratio { earns: true, .. } if end == End::Success => self.refund(paid),
            Self::Ratio { .. } => {}
            Self::Bucket { capacity, retry, failure, refill, level, .. } => {
                *level = match end {
                    End::Success if paid == Paid::Tokens => {
                        (*level + *retry.max(refill)).min(*capacity)
                    }
                    End::Success => (*level + *refill).min(*capacity),
                    End::Failure | End::Throttled => level.saturating_sub(*failure),
                    _ => *level,
                };
            }
        }
    }

    fn withdraw(&mut self, began: u64, now: u64, after: End) -> Option<Paid> {
        let paid = match self {
            Self::Ratio { .. } if after == End::Throttled => return Some(Paid::Nothing),
            Self::Ratio { .. } => self.charge(began, now)?,
            Self::Bucket { retry, threshold, level, .. } => {
                *level = level.checked_sub(*retry).filter(|_| level > threshold)?;
                Paid::Tokens
            }
        };
        if let Self::Ratio { retries, .. } = self {
            retries.push(paid);
        }
        Some(paid)
    }

    /// A slow call is paid for by those that began with it, and any other by the window.
    fn charge(&self, began: u64, now: u64) -> Option<Paid> {
        let (own, age) = (began / WINDOW, now - began);
        if age >= SLOW && self.unspent_in(own..=own) > 0 && self.unspent_in(own..=own + 1) > 0 {
            let counts = age < WINDOW || self.unspent_in_window(now) > 0;
            return Some(Paid::Counted { period: own, window: counts.then_some(now) });
        }
        (self.balance(now) > 0).then_some(Paid::Counted { period: now / WINDOW, window: Some(now) })
    }

    fn refund(&mut self, paid: Paid) {
        match self {
            _ if paid == Paid::Nothing => {}
            Self::Ratio { retries, .. } => {
                _ = retries.remove(retries.iter().position(|&other| other == paid).unwrap())
            }
            Self::Bucket { capacity, retry, level, .. } => {
                *level = (*level + *retry).min(*capacity)
            }
        }
    }
}

/// How far a call has come.
#[derive(Clone, Copy)]
struct Progress {
    began: u64,
    attempt: u32,
    paid: Paid,
    asleep_since: Option<u64>,
}

#[derive(Clone, Debug)]
enum Event {
    Start,
    /// A call that is asleep is dropped instead.
    End(Index, End),
    Wait(u64),
}

async fn compare(mut model: Model, inside: bool, events: Vec<Event>) {
    let budget = model.real();
    // Periods are counted from the budget's first use, so use it at time zero.
    assert_eq!(budget.balance(), model.balance(0));
    let policy = quick().fixed_delay(ms(DELAY * TICK_MS)).max_attempts(ATTEMPTS).build().unwrap();
    let (funds, retry) =
        (RetryBudgetLayer::new(budget.clone()), RetryLayer::new(as_told()).policy(policy));
    let (above, beneath) = ((&funds, &retry).layer(backend()), (&retry, &funds).layer(backend()));
    let (mut calls, mut now) = (Vec::<(Call, Progress)>::new(), 0);

    for (number, event) in events.into_iter().enumerate() {
        match event {
            Event::Start => {
                calls.push((
                    if inside { Call::start(&beneath) } else { Call::start(&above) }.unwrap(),
                    Progress { began: now, attempt: 1, paid: Paid::Nothing, asleep_since: None },
                ));
                model.deposit(now);
            }
            Event::End(..) if calls.is_empty() => {}
            Event::End(which, end) => match calls.remove(which.index(calls.len())) {
                (_, Progress { asleep_since: Some(_), paid, .. }) => model.refund(paid),
                (call, Progress { began, attempt, paid, .. }) => {
                    model.record(end, paid);
                    let wanted = matches!(end, End::Failure | End::Throttled) && attempt < ATTEMPTS;
                    let paid = wanted.then(|| model.withdraw(began, now, end)).flatten();
                    let call = call.end(end);
                    assert_eq!(call.is_some(), paid.is_some(), "retry at event {number}");
                    calls.extend(call.zip(paid).map(|(call, paid)| {
                        (
                            call,
                            Progress { began, attempt: attempt + 1, paid, asleep_since: Some(now) },
                        )
                    }));
                }
            },
            Event::Wait(ticks) => {
                tokio::time::sleep(ms(ticks * TICK_MS)).await;
                now += ticks;
                for (call, progress) in &mut calls {
                    assert!(call.poll().is_pending());
                    progress.asleep_since.take_if(|since| now >= *since + DELAY);
                }
                calls.retain(|(_, progress)| now - progress.began < OLDEST);
            }
        }
        assert_eq!(budget.balance(), model.balance(now), "balance at event {number}");
    }
}

fn models() -> impl Strategy<Value = Model> {
    prop_oneof![
        (0..150_u64, 0..3_u64, 0..4_u64, any::<bool>()).prop_map(
            |(percent, reserve, min_calls, earns)| {
                Model::Ratio {
                    percent,
                    reserve,
                    min_calls,
                    earns,
                    calls: Vec::new(),
                    retries: Vec::new(),
                }
            }
        ),
        (30..80_u64, 0..3_u64, 0..3_u64, 1..15_u64, 0..30_u64)
            .prop_filter("something must cost", |(_, retry, failure, ..)| retry + failure > 0)
            .prop_map(|(capacity, retry, failure, refill, threshold)| {
                Model::Bucket {
                    capacity,
                    retry: retry * 7,
                    failure: failure * 5,
                    refill,
                    threshold,
                    level: capacity,
                }
            }),
    ]
}

fn events() -> impl Strategy<Value = Event> {
    prop_oneof![
        30 => Just(Event::Start),
        45 => (any::<Index>(), ends()).prop_map(|(which, end)| Event::End(which, end)),
        24 => (1..6_u64).prop_map(Event::Wait),
        2 => (6..100_u64).prop_map(Event::Wait),
        1 => (1..1_000_000_u64).prop_map(Event::Wait),
    ]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_budget_grants_and_refunds_as_the_model_does(model in models(), inside: bool, events in vec(events(), 0..150)) {
        in_paused_time(compare(model, inside, events));
    }
}
