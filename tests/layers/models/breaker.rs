use proptest::{collection::vec, option, prelude::*, sample::Index};
use support::*;
use tower::Layer;
use tower_keel::{CircuitBreaker, CircuitBreakerLayer, CircuitState, CircuitState::*, Window};

use super::{Call, End, backend, ends, in_paused_time, seeded};

// Times are in ticks. A tick is a twentieth of the time window, which moves in such steps.
const TICK_MS: u64 = 100;
const TIME_WINDOW: u64 = 20;
const OPEN_FOR: u64 = 5;
const PROBE_TIMEOUT: u64 = 8;
const ABANDONED_AFTER: u64 = 3;
const SLOW: u64 = 4;
const MIN_CALLS: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Settings {
    consecutive: usize,
    /// Half of the calls: of so many last ones, or else of those in the time window.
    failure_rate: Option<Option<usize>>,
    slow_rate: Option<Option<usize>>,
    probes: usize,
    keyed: bool,
}

#[derive(Clone, Debug)]
enum Event {
    Start,
    End(Index, End),
    Wait(u64),
    Look,
    Order(CircuitState),
}

#[derive(Clone, Copy)]
struct Admitted {
    id: usize,
    period: u32,
    at: u64,
}

struct Ended {
    at: u64,
    failed: bool,
    slow: bool,
}

struct Model {
    settings: Settings,
    now: u64,
    state: CircuitState,
    /// Counts the changes of state.
    period: u32,
    since: u64,
    /// The counted calls of this period.
    ended: Vec<Ended>,
    probes: Vec<Admitted>,
}

impl Model {
    fn enter(&mut self, state: CircuitState) {
        (self.state, self.period, self.since) = (state, self.period + 1, self.now);
        (self.ended, self.probes) = (Vec::new(), Vec::new());
    }

    fn wait(&mut self, ticks: u64) {
        self.now += ticks;
        if self.state == Open && self.now >= self.since + OPEN_FOR {
            self.enter(HalfOpen);
        }
    }

    fn admit(&mut self, id: usize) -> Option<Admitted> {
        let call = Admitted { id, period: self.period, at: self.now };
        self.probes.retain(|probe| self.now < probe.at + PROBE_TIMEOUT);
        match self.state {
            Closed | ForcedClosed => {}
            HalfOpen if self.probes.len() + self.ended.len() < self.settings.probes => {
                self.probes.push(call)
            }
            _ => return None,
        }
        Some(call)
    }

    fn end(&mut self, call: Admitted, end: End) {
        self.probes.retain(|probe| probe.id != call.id);
        let took = self.now - call.at;
        let failed = match end {
            End::Success | End::Permanent => false,
            End::Failure => true,
            End::Dropped if took >= ABANDONED_AFTER => true,
            End::Dropped | End::Throttled | End::Panic => return,
        };
        if call.period != self.period {
            return;
        }
        let slow = self.settings.slow_rate.is_some() && took >= SLOW;
        self.ended.push(Ended { at: self.now, failed, slow });
        match self.state {
            Closed if self.trips() => self.enter(Open),
            HalfOpen if failed || slow => self.enter(Open),
            HalfOpen if self.ended.len() == self.settings.probes => self.enter(Closed),
            _ => {}
        }
    }

    fn trips(&self) -> bool {
        let half_are = |window: Option<usize>, bad: fn(&Ended) -> bool| {
            let latest = self.ended.iter().rev();
            let calls: Vec<_> = match window {
                Some(calls) => latest.take(calls).collect(),
                None => latest.filter(|call| self.now - call.at < TIME_WINDOW).collect(),
            };
            calls.len() >= MIN_CALLS
                && 2 * calls.iter().filter(|call| bad(call)).count() >= calls.len()
        };
        self.ended.iter().rev().take_while(|call| call.failed).count() >= self.settings.consecutive
            || self.settings.failure_rate.is_some_and(|window| half_are(window, |call| call.failed))
            || self.settings.slow_rate.is_some_and(|window| half_are(window, |call| call.slow))
    }
}

fn real(settings: Settings) -> CircuitBreaker {
    let ticks = |ticks| ms(ticks * TICK_MS);
    let window = |calls: Option<usize>| {
        calls.map_or(Window::Time(ticks(TIME_WINDOW)), |calls| Window::Calls(calls as u32))
    };
    let mut builder = CircuitBreaker::builder()
        .consecutive_failures(settings.consecutive as u32)
        .open_for(ticks(OPEN_FOR))
        .probes(settings.probes as u32)
        .probe_timeout(ticks(PROBE_TIMEOUT))
        .abandoned_after(ticks(ABANDONED_AFTER));
    if let Some(calls) = settings.failure_rate {
        builder = builder.failure_rate(0.5, window(calls), MIN_CALLS as u32);
    }
    if let Some(calls) = settings.slow_rate {
        builder = builder.slow_call_rate(ticks(SLOW), 0.5, window(calls), MIN_CALLS as u32);
    }
    builder.build().unwrap()
}

async fn compare(settings: Settings, events: Vec<Event>) {
    let breaker = real(settings);
    let layer = CircuitBreakerLayer::new(as_told()).breaker(breaker.clone());
    let (unkeyed, keyed) =
        (layer.layer(backend()), layer.per_key(|_: &super::Line| "key").layer(backend()));
    let (ended, probes, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    let mut model = Model { settings, now: 0, state: Closed, period: 0, since: 0, ended, probes };

    for (id, event) in events.into_iter().chain([Event::Look]).enumerate() {
        match event {
            Event::Start => {
                let call = if settings.keyed { Call::start(&keyed) } else { Call::start(&unkeyed) };
                let admitted = model.admit(id);
                assert_eq!(call.is_ok(), admitted.is_some(), "admission at event {id}");
                if let (Err(rejected), Open) = (&call, model.state) {
                    assert_eq!(
                        rejected.retry_after(),
                        ms((model.since + OPEN_FOR - model.now) * TICK_MS)
                    );
                }
                calls.extend(call.ok().zip(admitted));
            }
            Event::End(_, _) if calls.is_empty() => {}
            Event::End(which, end) => {
                let (call, admitted) = calls.remove(which.index(calls.len()));
                assert!(call.end(end).is_none());
                model.end(admitted, end);
            }
            Event::Wait(ticks) => {
                tokio::time::advance(ms(ticks * TICK_MS)).await;
                model.wait(ticks);
            }
            Event::Look => {
                let state =
                    if settings.keyed { breaker.circuit("key").state() } else { breaker.state() };
                assert_eq!(state, model.state, "state at event {id}");
            }
            Event::Order(state) => {
                match state {
                    ForcedOpen => breaker.force_open(),
                    ForcedClosed => breaker.force_closed(),
                    _ => breaker.reset(),
                }
                model.enter(state);
            }
        }
    }
}

fn settings() -> impl Strategy<Value = Settings> {
    let rule = || option::of(option::of(MIN_CALLS..9));
    (1..8_usize, rule(), rule(), 1..4_usize, any::<bool>()).prop_map(
        |(consecutive, failure_rate, slow_rate, probes, keyed)| Settings {
            consecutive,
            failure_rate,
            slow_rate,
            probes,
            keyed,
        },
    )
}

fn events() -> impl Strategy<Value = Event> {
    prop_oneof![
        40 => Just(Event::Start),
        35 => (any::<Index>(), ends()).prop_map(|(which, end)| Event::End(which, end)),
        15 => (1..6_u64).prop_map(Event::Wait),
        1 => (1..100_000_000_u64).prop_map(Event::Wait),
        8 => Just(Event::Look),
        1 => proptest::sample::select(&[Closed, Closed, Closed, ForcedOpen, ForcedClosed][..]).prop_map(Event::Order),
    ]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_breaker_admits_and_changes_state_as_the_model_does(settings in settings(), events in vec(events(), 0..200)) {
        in_paused_time(compare(settings, events));
    }
}
