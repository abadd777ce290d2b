use serde_json::{Value, json};
use support::*;
use tokio::time::Instant;
use tonic::{Code, Request};
use tower::Layer;
use tower_keel::grpc::{ServiceConfig, ServiceConfigError};
use tower_keel_sim::Step;

use crate::{echo::*, timing::*};

fn policy(attempts: u32) -> Value {
    json!({
        "maxAttempts": attempts,
        "initialBackoff": "1s",
        "maxBackoff": "5.000s",
        "backoffMultiplier": 3,
        "retryableStatusCodes": ["unavailable", 10],
    })
}

/// A config for all methods, with `value` put at the JSON pointer `place`.
pub fn with(place: &str, value: Value) -> Result<ServiceConfig, ServiceConfigError> {
    let mut config = json!({
        "methodConfig": [{ "name": [{}], "timeout": null, "retryPolicy": policy(9) }],
        "retryThrottling": { "maxTokens": 1000, "tokenRatio": 1000 },
    });
    *config.pointer_mut(place).unwrap() = value;
    config.to_string().parse()
}

async fn attempts(config: &ServiceConfig, path: &str, step: Step<(), tonic::Status>) -> usize {
    let server = Echo::new(move |_| step.clone());
    code_of(&config.to_layers().unwrap().layer(server.backend()), path).await;
    server.attempts.count()
}

#[tokio::test(start_paused = true)]
async fn the_backoff_is_a6s_with_at_most_five_attempts() {
    let (layer, mut longest) =
        (with("/retryThrottling", Value::Null).unwrap().to_layers().unwrap().0, ms(0));
    for _ in 0..100 {
        let (delays, _) = delays(&layer, vec![unavailable(), pushback(Code::Aborted, &[])]).await;
        assert!(
            delays.len() == 4
                && delays
                    .iter()
                    .zip([1, 3, 5, 5])
                    .all(|(&delay, of)| within_a_fifth(delay, secs(of)))
        );
        longest = longest.max(delays[3]);
    }
    assert!(longest > secs(5), "the jitter comes after the cap");
    assert_eq!(
        delays(&layer, vec![pushback(Code::Unavailable, &["90000"]), Step::ok(())]).await.0,
        [secs(90)]
    );
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_name_wins_whole() {
    let methods = json!([
        { "name": [{ "service": "a.A", "method": "Two" }], "retryPolicy": policy(2) },
        { "name": [{ "service": "a.A", "method": "None" }], "timeout": "60s" },
        { "name": [{ "service": "a.A" }, { "service": "b.B", "method": "" }], "retryPolicy": policy(3) },
        { "name": [{ "service": "" }], "retryPolicy": policy(4) },
    ]);
    let config = with("/methodConfig", methods).unwrap();
    for (path, expected) in
        [("/a.A/Two", 2), ("/a.A/None", 1), ("/a.A/Other", 3), ("/b.B/Two", 3), ("/c.C/Two", 4)]
    {
        assert_eq!(attempts(&config, path, unavailable()).await, expected, "{path}");
    }
    assert_eq!(attempts(&"{}".parse().unwrap(), UNARY, unavailable()).await, 1);
}

#[tokio::test(start_paused = true)]
async fn the_shorter_of_the_configs_and_the_requests_timeout_applies() {
    let channel = with("/methodConfig/0/timeout", json!("1.5s"))
        .unwrap()
        .to_layers()
        .unwrap()
        .layer(Echo::new(|_| Step::hang()).backend());
    for (own, expected) in [(None, ms(1500)), (Some(secs(9)), ms(1500)), (Some(secs(1)), secs(1))] {
        let (start, mut request) = (Instant::now(), Request::new(String::new()));
        own.into_iter().for_each(|timeout| request.set_timeout(timeout));
        let status = unary(&channel, UNARY, request).await.unwrap_err();
        assert_eq!((status.code(), start.elapsed()), (Code::DeadlineExceeded, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_charges_retryable_failures_and_stop_pushbacks() {
    let config =
        with("/retryThrottling", json!({ "maxTokens": 10, "tokenRatio": 0.5009 })).unwrap();
    assert_eq!(attempts(&config, UNARY, pushback(Code::Internal, &[])).await, 1);
    assert_eq!(attempts(&config, UNARY, pushback(Code::Internal, &["-1"])).await, 1);
    // From 9 tokens: 8, 7 and 6 allow a retry, and 5 do not.
    assert_eq!(attempts(&config, UNARY, pushback(Code::Unavailable, &["1"])).await, 4);
    for (successes, expected) in [(2, 1), (3, 2)] {
        for _ in 0..successes {
            attempts(&config, UNARY, Step::ok(())).await;
        }
        assert_eq!(attempts(&config, UNARY, unavailable()).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn other_features_and_other_spellings_are_accepted() {
    let config = r#"{
        "loadBalancingConfig": [{ "round_robin": {} }],
        "method_config": [
            { "name": [{ "service": "h.H" }], "hedgingPolicy": { "maxAttempts": 3 }, "waitForReady": true },
            { "name": [{}], "retry_policy": { "max_attempts": "2", "initial_backoff": ".01s", "max_backoff": "1s",
              "backoff_multiplier": 0.5, "retryable_status_codes": [14] } }
        ]
    }"#;
    let config = format!("\u{feff}{config}").parse().unwrap();
    assert_eq!(
        (
            attempts(&config, "/h.H/M", unavailable()).await,
            attempts(&config, UNARY, unavailable()).await
        ),
        (1, 2)
    );
}

#[test]
fn an_invalid_config_names_the_field() {
    let policy = [
        ("maxAttempts", json!([1, 2.5, -3, "many", null])),
        (
            "initialBackoff",
            json!(["0s", "-1s", "100ms", "1", 1, "s", "0.0000000001s", "999999999999s", null]),
        ),
        ("maxBackoff", json!(["0.0s", null])),
        ("backoffMultiplier", json!([0, "NaN", "inf", null])),
        ("retryableStatusCodes", json!([[], "UNAVAILABLE", null])),
        ("retryableStatusCodes/0", json!(["NOPE", 17, -1])),
    ];
    let others = [
        ("/methodConfig", json!([{}])),
        ("/methodConfig/0", json!([7])),
        ("/methodConfig/0/timeout", json!(["-1s", 5])),
        ("/retryThrottling/maxTokens", json!([0, 1001, null])),
        ("/retryThrottling/tokenRatio", json!([0, 0.0001, null])),
    ];
    let policy =
        policy.map(|(name, values)| (format!("/methodConfig/0/retryPolicy/{name}"), values));
    for (place, values) in
        others.map(|(place, values)| (place.to_owned(), values)).into_iter().chain(policy)
    {
        for value in values.as_array().unwrap() {
            let error = with(&place, value.clone()).unwrap_err();
            assert_eq!(error.field(), place[1..].replace("/0", "[0]").replace('/', "."), "{value}");
        }
    }

    let names = |names| with("/methodConfig/0/name", names).unwrap_err().to_string();
    assert_eq!(
        names(json!([{ "method": "M" }])),
        "`methodConfig[0].name[0].service` is missing, but must be given along with a method"
    );
    assert_eq!(
        names(json!([{}, {}])),
        "`methodConfig[0].name[1]` is {}, but must be a name that is not listed twice"
    );
    assert!("{".parse::<ServiceConfig>().unwrap_err().to_string().starts_with("not valid JSON"));
}
