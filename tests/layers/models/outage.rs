//! The default rule. A model of it would be a copy, so it is held to what it promises.

use proptest::{collection::vec, prelude::*};
use support::*;
use tokio::time::advance;
use tower::Layer;
use tower_keel::{CircuitBreaker, CircuitBreakerLayer, CircuitState::*};

use super::{Call, End, backend, ends, in_paused_time, seeded};

#[derive(Clone, Debug)]
enum Event {
    Start(usize),
    /// So many of the oldest calls that are out.
    End(usize, End),
    Wait(u64),
}

/// Whether some calls in a row, by admission, are at least 95% failures: 19 of 20 will do.
fn shows_an_outage(failed: &[Option<bool>]) -> bool {
    let failed: Vec<_> = failed.iter().flatten().collect();
    (0..failed.len()).any(|first| {
        let mut failures = 0;
        failed[first..].iter().zip(1..).any(|(failed, calls)| {
            failures += u32::from(**failed);
            calls >= 19 && failures * 100 >= calls * 95
        })
    })
}

async fn check(events: Vec<Event>, future: End) {
    let breaker = CircuitBreaker::builder().seed(1).build().unwrap();
    let service = CircuitBreakerLayer::new(as_told()).breaker(breaker.clone()).layer(backend());
    let (mut failed, mut out, mut now) = (Vec::new(), std::collections::VecDeque::new(), 0);

    for event in events {
        match event {
            Event::Start(calls) => {
                for call in (0..calls).flat_map(|_| Call::start(&service)) {
                    out.push_back((call, failed.len(), now));
                    failed.push(None);
                }
            }
            Event::End(calls, end) => {
                for (call, index, began) in out.drain(..calls.min(out.len())) {
                    call.end(end);
                    failed[index] = match end {
                        End::Success | End::Permanent => Some(false),
                        End::Failure => Some(true),
                        End::Dropped => (now - began >= 1000).then_some(true),
                        End::Throttled | End::Panic => None,
                    };
                }
            }
            Event::Wait(millis) => {
                advance(ms(millis)).await;
                now += millis;
            }
        }
        if breaker.state() != Closed {
            assert!(shows_an_outage(&failed), "opened on {failed:?}");
            break;
        }
    }

    // Whatever came before, 100 calls a second that all end alike soon decide the state.
    drop(out);
    for _ in 0..600 {
        Call::start(&service).ok().map(|call| call.end(future));
        advance(ms(10)).await;
    }
    assert_eq!(breaker.state() == Closed, future == End::Success);
}

fn events() -> impl Strategy<Value = Event> {
    prop_oneof![
        4 => (1..25_usize).prop_map(Event::Start),
        2 => (1..25_usize).prop_map(|calls| Event::End(calls, End::Failure)),
        3 => (1..4_usize, ends()).prop_map(|(calls, end)| Event::End(calls, end)),
        3 => (1..900_u64).prop_map(Event::Wait),
        1 => (1..100_000_u64).prop_map(Event::Wait),
    ]
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn it_opens_only_for_an_outage_and_nothing_wedges_it(events in vec(events(), 0..40), recovers: bool) {
        in_paused_time(check(events, if recovers { End::Success } else { End::Failure }));
    }
}
