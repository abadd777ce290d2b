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

#[derive(Clone, Debug)]
enum Model {
    Ratio {
        percent: u64,
        reserve: u64,
        min_calls: u64,
        calls: Vec<u64>,
        retries: Vec<u64>,
    },
    /// In tenths of a token.
    Bucket {
        capacity: u64,
        retry: u64,
        failure: u64,
        refill: u64,
        threshold: u64,
        level: u64,
    },
}

impl Model {
    fn real(&self) -> RetryBudget {
        let tokens = |tenths: u64| tenths as f64 / 10.0;
        let budget = match *self {
            Self::Ratio { percent, reserve, min_calls, .. } => {
                RetryBudget::ratio(percent as f64 / 100.0)
                    .window(ms(WINDOW * TICK_MS))
                    .reserve(reserve as u32)
                    .min_calls(min_calls as u32)
                    .build()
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

    fn balance(&self, now: u64) -> u64 {
        let recent = |times: &[u64]| times.iter().filter(|&&at| now - at < WINDOW).count() as u64;
        match self {
            Self::Ratio { min_calls, calls, .. } if recent(calls) < *min_calls => u64::MAX,
            Self::Ratio { percent, reserve, calls, retries, .. } => {
                (recent(calls) * percent / 100 + reserve).saturating_sub(recent(retries))
            }
            Self::Bucket { .. } => {
                let mut copy = self.clone();
                (0..)
                    .find(|_| {
                        copy.record(End::Failure, false);
                        !copy.withdraw(now, End::Failure)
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

    fn record(&mut self, end: End, is_retry: bool) {
        if let Self::Bucket { capacity, retry, failure, refill, level, .. } = self {
            *level = match end {
                End::Success if is_retry => (*level + *retry.max(refill)).min(*capacity),
                End::Success => (*level + *refill).min(*capacity),
                End::Failure | End::Throttled => level.saturating_sub(*failure),
                _ => *level,
            };
        }
    }

    fn withdraw(&mut self, now: u64, after: End) -> bool {
        let allowed = matches!(self, Self::Ratio { .. }) && self.balance(now) > 0;
        match self {
            Self::Ratio { .. } if after == End::Throttled => {}
            Self::Ratio { retries, .. } if allowed => retries.push(now),
            Self::Bucket { retry, threshold, level, .. }
                if *level > *threshold && *level >= *retry =>
            {
                *level -= *retry
            }
            _ => return false,
        }
        true
    }

    fn refund(&mut self, Sleep { since, after }: Sleep) {
        match self {
            Self::Ratio { .. } if after == End::Throttled => {}
            Self::Ratio { retries, .. } => {
                _ = retries.remove(retries.iter().position(|&at| at == since).unwrap())
            }
            Self::Bucket { capacity, retry, level, .. } => {
                *level = (*level + *retry).min(*capacity)
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Sleep {
    since: u64,
    after: End,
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
    let policy = quick().fixed_delay(ms(DELAY * TICK_MS)).max_attempts(ATTEMPTS).build().unwrap();
    let (funds, retry) =
        (RetryBudgetLayer::new(budget.clone()), RetryLayer::new(as_told()).policy(policy));
    let (above, beneath) = ((&funds, &retry).layer(backend()), (&retry, &funds).layer(backend()));
    let (mut calls, mut now) = (Vec::<(Call, u32, Option<Sleep>)>::new(), 0);

    for (number, event) in events.into_iter().enumerate() {
        match event {
            Event::Start => {
                calls.push((
                    if inside { Call::start(&beneath) } else { Call::start(&above) }.unwrap(),
                    1,
                    None,
                ));
                model.deposit(now);
            }
            Event::End(..) if calls.is_empty() => {}
            Event::End(which, end) => {
                match calls.remove(which.index(calls.len())) {
                    (_, _, Some(sleep)) => model.refund(sleep),
                    (call, attempt, None) => {
                        model.record(end, attempt > 1);
                        let retried = matches!(end, End::Failure | End::Throttled)
                            && attempt < ATTEMPTS
                            && model.withdraw(now, end);
                        let call = call.end(end);
                        assert_eq!(call.is_some(), retried, "retry at event {number}");
                        calls.extend(call.map(|call| {
                            (call, attempt + 1, Some(Sleep { since: now, after: end }))
                        }));
                    }
                }
            }
            Event::Wait(ticks) => {
                tokio::time::sleep(ms(ticks * TICK_MS)).await;
                now += ticks;
                for (call, _, sleep) in &mut calls {
                    assert!(call.poll().is_pending());
                    sleep.take_if(|sleep| now >= sleep.since + DELAY);
                }
            }
        }
        assert_eq!(budget.balance(), model.balance(now), "balance at event {number}");
    }
}

fn models() -> impl Strategy<Value = Model> {
    prop_oneof![
        (0..150_u64, 0..3_u64, 0..4_u64).prop_map(|(percent, reserve, min_calls)| {
            Model::Ratio { percent, reserve, min_calls, calls: Vec::new(), retries: Vec::new() }
        }),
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
