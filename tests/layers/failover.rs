//! One pass through the members.

use std::time::Duration;

use futures_util::future::join_all;
use support::{stacks::*, *};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, ServiceExt, limit::ConcurrencyLimit};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CooldownLayer, DeadlineLayer, Failover, Member,
    RejectReason, Rejected, RetryBudget, RetryBudgetLayer, Retryable, Verdict,
};
use tower_keel_sim::Scripted;

pub type Backend = Scripted<(), Failure>;
pub const SLOW_DOWN: Play = fail(Verdict::throttled().with_hint(secs(5)));

pub fn backends<const N: usize>(plays: [Play; N]) -> [Backend; N] {
    plays.map(|play| Scripted::new([play]))
}

pub fn attempts<const N: usize>(backends: &[Backend; N]) -> [usize; N] {
    backends.each_ref().map(Scripted::attempts)
}

/// Each of a lower priority than the one before, and named by its number.
pub fn in_order<S>(services: impl IntoIterator<Item = S>) -> Failover<S, AsTold> {
    let members = (0..).zip(services).map(|(at, it)| Member::new(at.to_string(), it).priority(at));
    Failover::new(as_told(), members).unwrap()
}

pub fn cooled(backend: &Backend) -> Boxed<(), ()> {
    boxed(CooldownLayer::new(as_told()).layer(backend.clone()))
}

/// Behind a circuit that one failure opens for `time`.
pub fn guarded(backend: &Backend, time: Duration) -> Boxed<(), ()> {
    let breaker = CircuitBreaker::classic(1, time, 1).unwrap();
    boxed(CircuitBreakerLayer::new(as_told()).breaker(breaker).layer(backend.clone()))
}

pub fn reserve(retries: u32) -> RetryBudget {
    RetryBudget::ratio(0.0).reserve(retries).window(secs(3600)).build().unwrap()
}

fn cause(error: BoxError) -> String {
    error.downcast::<Failure>().unwrap().to_string()
}

#[tokio::test(start_paused = true)]
async fn equals_take_turns_and_share_a_failing_ones_calls_evenly() {
    for (first, expected) in [(OK, [30, 30, 30, 30, 0]), (FAIL, [3, 40, 40, 40, 0])] {
        let all = backends([first, OK, OK, OK, OK]);
        let member =
            |at: usize| Member::new(at.to_string(), all[at].clone()).priority(at as u32 / 4);
        let failover = Failover::new(as_told(), [4, 0, 1, 2, 3].map(member)).unwrap();
        for _ in 0..120 {
            send(&failover, ()).await.unwrap();
        }
        assert_eq!(attempts(&all), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn it_moves_at_once_asks_each_member_once_and_returns_the_last_real_outcome() {
    let all = backends([SLOW_DOWN, fail(Verdict::transient().with_cause("second")), FAIL]);
    let open = guarded(&all[2], secs(60));
    send(&open, ()).await.unwrap_err();
    let (failover, start) =
        (in_order([boxed(all[0].clone()), boxed(all[1].clone()), open]), Instant::now());

    assert_eq!(cause(send(&failover, ()).await.unwrap_err()), "second");
    assert_eq!((attempts(&all), start.elapsed()), ([1, 1, 1], Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn what_moves_and_what_that_costs() {
    let declined = Verdict::transient().with_retryable(Retryable::Declined);
    for (verdict, moves, cost) in [
        (Verdict::permanent(), 0, 0),
        (Verdict::local(), 0, 0),
        (declined, 0, 0),
        (Verdict::transient().with_retryable(Retryable::Never), 0, 0),
        (Verdict::unsent(), 1, 0),
        (Verdict::throttled().with_hint(secs(1)), 1, 0),
        (Verdict::throttled(), 1, 1),
        (Verdict::quota_spent(), 1, 0),
        (Verdict::transient(), 1, 1),
        (Verdict::broken(), 1, 1),
    ] {
        let (all, budget) = (
            [Scripted::new([SLOW_DOWN, SLOW_DOWN, fail(verdict)]), Scripted::new([FAIL, FAIL, OK])],
            reserve(5),
        );
        let service = RetryBudgetLayer::new(budget.clone()).layer(in_order(all.clone()));
        // A move to a member that has not been failing would be free.
        confirm(&service, ()).await;
        let result = send(&service, ()).await;
        assert_eq!(
            (result.is_ok(), attempts(&all), 5 - budget.balance()),
            (moves == 1, [3, 2 + moves], cost),
            "{verdict:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_stops_moves_only_to_members_that_are_failing() {
    let all = backends([FAIL, FAIL, OK]);
    let service = RetryBudgetLayer::new(reserve(0)).layer(in_order(all.clone()));
    for _ in 0..10 {
        send(&service, ()).await.unwrap();
    }
    assert_eq!(attempts(&all), [3, 3, 10]);

    let all = backends([FAIL, FAIL]);
    let service = RetryBudgetLayer::new(reserve(0)).layer(in_order(all.clone()));
    for _ in 0..10 {
        assert_eq!(cause(send(&service, ()).await.unwrap_err()), "transient");
    }
    assert_eq!(attempts(&all).iter().sum::<usize>(), 12);
}

#[tokio::test(start_paused = true)]
async fn a_move_is_paid_once_however_many_it_skips_and_not_at_all_if_nobody_takes_it() {
    let (all, budget) = (backends([FAIL, FAIL, FAIL]), reserve(5));
    let open = guarded(&all[1], secs(60));
    send(&open, ()).await.unwrap_err();
    let failover = in_order([
        boxed(all[0].clone()),
        open,
        boxed(
            CircuitBreakerLayer::new(as_told())
                .breaker(CircuitBreaker::classic(2, secs(60), 1).unwrap())
                .layer(all[2].clone()),
        ),
    ]);
    let service = RetryBudgetLayer::new(budget.clone()).layer(failover);
    // The first move is to a member that is not known to fail.
    for balance in [5, 4, 4] {
        send(&service, ()).await.unwrap_err();
        assert_eq!(budget.balance(), balance);
    }
    assert_eq!(attempts(&all), [3, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn traffic_comes_back_when_a_circuit_closes_or_a_pause_ends() {
    for has_breaker in [true, false] {
        let all = [
            Scripted::new(if has_breaker {
                vec![FAIL, OK]
            } else {
                vec![SLOW_DOWN, SLOW_DOWN, OK]
            }),
            Scripted::new([OK]),
        ];
        let first = if has_breaker { guarded(&all[0], secs(5)) } else { cooled(&all[0]) };
        let (failover, start) = (in_order([first, boxed(all[1].clone())]), Instant::now());
        for _ in 0..10 {
            send(&failover, ()).await.unwrap();
            sleep(secs(1)).await;
        }
        assert_eq!(
            (attempts(&all), start.elapsed()),
            ([6, if has_breaker { 5 } else { 6 }], secs(10))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn when_all_reject_the_caller_gets_the_rejection_that_ends_soonest() {
    let all = backends([FAIL, FAIL, FAIL]);
    let failover = in_order([0, 1, 2].map(|at| guarded(&all[at], secs([30, 10, 20][at]))));
    send(&failover, ()).await.unwrap_err();
    let error = send(&failover, ()).await.unwrap_err();
    assert_eq!(Rejected::find(&*error), Some(&Rejected::new(RejectReason::CircuitOpen, secs(10))));
}

#[tokio::test(start_paused = true)]
async fn when_all_cool_down_a_call_waits_for_the_first_pause_to_end() {
    let pause = |seconds| {
        let pause = fail(Verdict::throttled().with_hint(secs(seconds)));
        Scripted::new([pause, pause, OK])
    };
    let all = [pause(5), pause(3), pause(600)];
    let (failover, start) = (in_order(all.each_ref().map(cooled)), Instant::now());
    confirm(&failover, ()).await;

    let hurried = DeadlineLayer::new(as_told(), secs(2)).layer(failover.clone());
    let error = send(&hurried, ()).await.unwrap_err();
    assert_eq!(Rejected::find(&*error), Some(&Rejected::new(RejectReason::Cooldown, secs(3))));
    send(&failover, ()).await.unwrap();
    assert_eq!((attempts(&all), start.elapsed()), ([2, 3, 2], secs(1)));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_not_ready_is_skipped_and_waited_for_only_if_none_is() {
    let all = backends([OK.after(secs(10)), OK.after(secs(3))]);
    let (failover, start) =
        (in_order(all.clone().map(|it| ConcurrencyLimit::new(it, 1))), Instant::now());
    assert!(join_all((0..4).map(|_| send(&failover, ()))).await.iter().all(Result::is_ok));
    assert_eq!((attempts(&all), start.elapsed()), ([1, 3], secs(10)));
}

#[tokio::test(start_paused = true)]
async fn a_busy_member_that_frees_up_beats_a_long_pause_and_a_short_pause_beats_it() {
    for (busy_for, expected, took) in [(2, [2, 2], 4), (60, [1, 3], 5)] {
        let all =
            [Scripted::new([OK.after(secs(busy_for))]), Scripted::new([SLOW_DOWN, SLOW_DOWN, OK])];
        let (busy, paused) = (boxed(ConcurrencyLimit::new(all[0].clone(), 1)), cooled(&all[1]));
        confirm(&paused, ()).await;
        tokio::spawn(busy.clone().oneshot(()));
        tokio::task::yield_now().await;
        let start = Instant::now();
        send(&in_order([busy, paused]), ()).await.unwrap();
        assert_eq!((attempts(&all), start.elapsed()), (expected, secs(took)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_tokio_makes_yield_does_not_skip_a_member_for_that() {
    let all = backends([OK, OK]);
    let failover =
        in_order([boxed(tower::buffer::Buffer::new(all[0].clone(), 1)), boxed(all[1].clone())]);
    tokio::spawn(async move {
        while tokio::task::coop::has_budget_remaining() {
            tokio::task::coop::consume_budget().await;
        }
        tower_keel::BoxClient::new(failover).send(()).await.unwrap();
    })
    .await
    .unwrap();
    assert_eq!(attempts(&all), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_readiness_fails_is_skipped() {
    let (dead, worker) = tower::buffer::Buffer::pair(Scripted::new([OK]), 1);
    drop(worker);
    send(&in_order([boxed(dead.clone()), boxed(Scripted::new([OK]))]), ()).await.unwrap();
    assert!(send(&in_order([dead]), ()).await.unwrap_err().is::<tower::buffer::error::Closed>());
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_quota_is_spent_is_asked_last_once_that_is_confirmed() {
    let (plain, spent) = (|it: &Backend| boxed(it.clone()), fail(Verdict::quota_spent()));
    // A cooldown lets probes through, after 1, 2, 4, 8, 16 and 32 s.
    for (wrap, asked) in [(plain as fn(&Backend) -> _, 2), (cooled, 8)] {
        let all =
            [Scripted::from_fn(move |n| if n <= asked { spent } else { OK }), Scripted::new([OK])];
        let failover = in_order(all.each_ref().map(wrap));
        for _ in 0..=65 {
            send(&failover, ()).await.unwrap();
            sleep(secs(1)).await;
        }
        assert!(
            (secs(61)..=secs(65)).contains(&all[0].arrivals()[asked]),
            "{:?}",
            all[0].arrivals()
        );

        let once = [Scripted::new([spent, OK]), Scripted::new([OK])];
        confirm(&in_order(once.each_ref().map(wrap)), ()).await;
        assert_eq!(attempts(&once), [2, 1]);

        let only = in_order([wrap(&Scripted::new([spent]))]);
        for _ in 0..4 {
            assert_eq!(cause(send(&only, ()).await.unwrap_err()), "quota exhausted");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_failover_above_it_a_cooldown_does_not_rest() {
    let backend = Scripted::new([fail(Verdict::quota_spent()), OK]);
    let service = server::retry(as_told()).layer(cooled(&backend));
    assert!(send(&service, ()).await.is_err() && send(&service, ()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_all_members() {
    let all = backends([FAIL.after(secs(3)), FAIL.after(secs(2)), OK]);
    let (service, start) =
        (DeadlineLayer::new(as_told(), secs(5)).layer(in_order(all.clone())), Instant::now());
    assert_eq!(cause(send(&service, ()).await.unwrap_err()), "transient");
    assert_eq!((attempts(&all), start.elapsed()), ([1, 1, 0], secs(5)));
}

#[tokio::test(start_paused = true)]
async fn replaced_members_reach_all_clones_and_those_that_stay_keep_their_state() {
    let all = backends([FAIL, fail(Verdict::quota_spent()), OK.after(secs(1)), OK]);
    let failover =
        in_order([guarded(&all[0], secs(60)), boxed(all[1].clone()), boxed(all[2].clone())]);
    let under_way = tokio::spawn(failover.clone().oneshot(()));
    tokio::task::yield_now().await;

    let mut members = failover.members();
    members[2] = Member::new("new", boxed(all[3].clone())).priority(9);
    failover.clone().replace(members).unwrap();
    assert_eq!(failover.replace([]).unwrap_err().setting(), "members");
    // The second member rests once its second call has confirmed the first.
    confirm(&failover, ()).await;
    under_way.await.unwrap().unwrap();
    assert_eq!(attempts(&all), [1, 2, 1, 2]);
}

#[test]
fn wrong_members_are_an_error_that_names_the_fault() {
    let error = |names: &[&str]| {
        Failover::new(as_told(), names.iter().map(|&name| Member::new(name, ())))
            .unwrap_err()
            .to_string()
    };
    assert_eq!(error(&[]), "`members` is [], but must be at least one member");
    assert_eq!(error(&["a", "a"]), r#"`name` is "a", but must be that of only one member"#);
    assert_eq!(error(&[""]), r#"`name` is "", but must be some text"#);
    assert!(Failover::new(as_told(), [Member::new("é".repeat(500), ())]).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_rejection_that_comes_late_does_not_hide_the_real_outcome() {
    let all = backends([FAIL, FAIL]);
    let open = guarded(&all[1], secs(60));
    send(&open, ()).await.unwrap_err();
    let error = send(&in_order([boxed(all[0].clone()), buffered(open)]), ()).await.unwrap_err();
    assert_eq!(cause(error), "transient");
}

/// A member that is not ready for the next 10 s.
async fn busy() -> Boxed<(), ()> {
    let busy = boxed(ConcurrencyLimit::new(Scripted::new([OK.after(secs(10)), OK]), 1));
    tokio::spawn(busy.clone().oneshot(()));
    tokio::task::yield_now().await;
    busy
}

#[tokio::test(start_paused = true)]
async fn a_busy_member_is_waited_for_only_after_a_failure_of_one_beneath_it() {
    for (play, priority, waits) in [(FAIL, 1, true), (FAIL, 0, false), (SLOW_DOWN, 1, false)] {
        let other = Member::new("other", boxed(Scripted::new([play]))).priority(priority);
        let failover =
            Failover::new(as_told(), [Member::new("busy", busy().await), other]).unwrap();
        assert_eq!(send(&failover, ()).await.is_ok(), waits, "{play:?} {priority}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_spent_budget_a_call_waits_for_a_busy_member_and_asks_no_further_one_that_fails() {
    for priority in [1, 2] {
        let all = backends([FAIL, FAIL]);
        let failing = || {
            [
                Member::new("failing", boxed(all[0].clone())).priority(1),
                Member::new("further", boxed(all[1].clone())).priority(priority),
            ]
        };
        let failover = Failover::new(as_told(), failing()).unwrap();
        confirm(&failover, ()).await;
        failover.replace(failing().into_iter().chain([Member::new("busy", busy().await)])).unwrap();
        send(&RetryBudgetLayer::new(reserve(0)).layer(failover), ()).await.unwrap();
        assert_eq!(all[0].attempts() + all[1].attempts(), 5);
    }
}
