//! A prompt beside a batch, under an LLM API's rate limit.

use std::{cell::Cell, convert::Infallible, rc::Rc};

use futures_util::future::join_all;
use http::{Request, Response};
use support::*;
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};
use tower_keel::{Priority, Rate, presets};
use tower_keel_core::internal::random::seed_this_thread;

/// Ten calls a second, from a bucket of five.
const TURN: f64 = 0.1;

/// The mean seconds that a prompt takes more than its answer does. The batch must lose nothing.
async fn wait_of_a_prompt(is_rate_given: bool, priority: Priority) -> f64 {
    let (start, empty_at) = (Instant::now(), Rc::new(Cell::new(f64::MIN)));
    let api = service_fn(move |_: Request<String>| {
        let now = start.elapsed().as_secs_f64();
        let next = empty_at.get().max(now - 5.0 * TURN) + TURN;
        let (status, time) = if next <= now { (200, ms(500)) } else { (429, ms(20)) };
        empty_at.set(if status == 200 { next } else { empty_at.get() });
        async move {
            sleep(time).await;
            Ok::<_, Infallible>(Response::builder().status(status).body(String::new()).unwrap())
        }
    });
    let stack = presets::llm();
    let stack = if is_rate_given { stack.rate(Rate::per_second(10).unwrap()) } else { stack };
    let client = stack.layer(api);
    let ask = async |priority: Option<Priority>| {
        let mut request = Request::post("http://api.invalid/v1/responses")
            .body(r#"{"model":"m"}"#.to_owned())
            .unwrap();
        priority.map(|it| request.extensions_mut().insert(it));
        assert_eq!(send(&client, request).await.unwrap().status(), 200);
    };
    let batch = Priority::Low.scope(join_all((0..2000).map(|_| ask(None))));
    let prompts = join_all((1..=10).map(async |nth| {
        sleep(ms(15_137) * nth).await;
        let asked = Instant::now();
        ask(Some(priority)).await;
        asked.elapsed().as_secs_f64() - 0.5
    }));
    tokio::join!(batch, prompts).1.iter().sum::<f64>() / 10.0
}

#[tokio::test(start_paused = true)]
async fn a_prompt_of_high_priority_waits_for_about_one_turn() {
    for is_rate_given in [true, false] {
        let mut wait = 0.0;
        for seed in 1..=10 {
            seed_this_thread(seed);
            wait += wait_of_a_prompt(is_rate_given, Priority::High).await / 10.0;
        }
        println!("rate given {is_rate_given}: {wait:.3} s");
        assert!(wait < 1.5 * TURN, "{is_rate_given}: {wait}");
    }
    assert!(wait_of_a_prompt(true, Priority::Low).await > 60.0);
}
