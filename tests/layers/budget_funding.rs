//! Who pays for the retry of a slow call, and what a retry that succeeds earns.

use futures_util::future::join_all;
use http::{Request, Response};
use support::{stacks::boxed, *};
use tower::Layer;
use tower_keel::{
    HedgeLayer, Retrier, RetryBudget, RetryBudgetLayer, RetryLayer, config::Config, presets,
};
use tower_keel_sim::{Scripted, Step};

fn a_tenth() -> RetryBudget {
    RetryBudget::ratio(0.1).reserve(0).build().unwrap()
}

fn one_retry_only() -> RetryBudget {
    RetryBudget::ratio(0.0).reserve(1).window(secs(3600)).success_earns_retry().build().unwrap()
}

fn retry() -> RetryLayer<AsTold> {
    RetryLayer::new(as_told()).policy(quick().build().unwrap())
}

#[tokio::test(start_paused = true)]
async fn calls_that_have_left_the_window_get_their_share_of_retries_and_no_more() {
    for form in ["above", "beneath", "given", "hedge", "closure"] {
        let (budget, backend) = (a_tenth(), Scripted::new([FAIL.after(secs(60))]));
        let funds = RetryBudgetLayer::new(budget.clone());
        let retrier =
            Retrier::new(as_told()).policy(quick().build().unwrap()).budget(budget.clone());
        let client = match form {
            "above" => boxed((funds, retry()).layer(backend.clone())),
            "beneath" => boxed((retry(), funds).layer(backend.clone())),
            "hedge" => boxed((funds, HedgeLayer::new(as_told(), secs(30))).layer(backend.clone())),
            _ => boxed(retry().budget(budget).layer(backend.clone())),
        };
        join_all((0..100).map(async |_| match form {
            "closure" => _ = retrier.run(|| send(&backend, ())).await,
            _ => _ = send(&client, ()).await,
        }))
        .await;
        assert_eq!(backend.attempts(), 110, "{form}");
    }
}

#[tokio::test(start_paused = true)]
async fn their_retries_leave_the_reserve_to_the_calls_of_today() {
    let budget = RetryBudget::default();
    let client = (RetryBudgetLayer::new(budget.clone()), retry()).layer(puppet());
    let mut slow = Box::pin(join_all(
        (0..100).map(|n| send(&client, if n < 10 { FAIL.after(secs(60)) } else { OK })),
    ));
    tokio::time::timeout(secs(61), &mut slow).await.unwrap_err();
    assert_eq!(budget.balance(), 10);
}

#[tokio::test(start_paused = true)]
async fn only_a_retry_that_succeeds_earns_another() {
    let budget = one_retry_only();
    let call = async |script: &[Play]| {
        let client = retry().budget(budget.clone()).layer(Scripted::new(script.to_vec()));
        send(&client, ()).await.is_ok()
    };
    for _ in 0..3 {
        assert!(call(&[FAIL, OK]).await);
    }
    assert!(!call(&[FAIL, fail(tower_keel::Verdict::permanent())]).await);
    assert!(call(&[OK]).await && !call(&[FAIL, OK]).await);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_wins_earns_nothing() {
    let budget = one_retry_only();
    let layers = (RetryBudgetLayer::new(budget.clone()), HedgeLayer::new(as_told(), ms(5)));
    send(&layers.layer(Scripted::new([HANG, OK])), ()).await.unwrap();
    assert_eq!(budget.balance(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_llm_preset_and_a_file_that_says_so_earn_and_the_defaults_do_not() {
    let flaky = || {
        let answer =
            |status| Step::ok(Response::builder().status(status).body(String::new()).unwrap());
        Scripted::<_, Failure>::new([503, 200].repeat(100).into_iter().map(answer))
    };
    let file = |text: &str| {
        let config: Config =
            toml::from_str(&format!("[retry]\nfixed_delay = '1ms'\n{text}")).unwrap();
        config.to_layer(tower_keel::http::Http::client()).layer(flaky())
    };
    macro_rules! successes {
        ($client:expr) => {{
            let (client, mut successes) = ($client, 0);
            for _ in 0..100 {
                let response = send(&client, Request::new(String::new())).await.unwrap();
                successes += usize::from(response.status() == 200);
            }
            successes
        }};
    }
    let policy = quick().build().unwrap();
    assert_eq!(successes!(presets::llm().policy(policy.clone()).layer(flaky())), 100);
    assert_eq!(successes!(file("[budget]\nsuccess_earns_retry = true")), 100);
    assert!(successes!(presets::client().policy(policy).layer(flaky())) < 70);
    assert!(successes!(file("[budget]\nsuccess_earns_retry = false")) < 70);
}
