use http::{HeaderName, HeaderValue};

use super::*;

fn verdict(status: StatusCode, headers: &HeaderMap) -> Verdict {
    match stated_wait(headers) {
        Some(wait) => Verdict::throttled().with_hint(wait),
        None => with_resets(Verdict::throttled(), status, headers),
    }
}

fn wait(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    verdict(status, headers).hint()
}

fn wait_for(headers: &[(&'static str, &str)]) -> Option<Duration> {
    verdict_for(headers).hint()
}

/// On a 429 that is dated 30 s before `Sun, 06 Nov 1994 08:49:37 GMT`.
fn verdict_for(headers: &[(&'static str, &str)]) -> Verdict {
    let dated = headers.iter().chain(&[("date", "Sun, 06 Nov 1994 08:49:07 GMT")]);
    let headers = dated.map(|(name, value)| {
        (HeaderName::from_static(name), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    });
    verdict(StatusCode::TOO_MANY_REQUESTS, &headers.collect())
}

fn ms(millis: u64) -> Option<Duration> {
    Some(Duration::from_millis(millis))
}

#[test]
fn retry_after_is_read_in_every_spelling() {
    for value in [
        "30",
        " 30\t",
        "030",
        "30.0",
        "30, 30",
        "Sun, 06 Nov 1994 08:49:37 GMT",
        "Sunday, 06-Nov-94 08:49:37 GMT",
        "Sun Nov  6 08:49:37 1994",
        "Sun, 6 Nov 1994 08:49:37 GMT",
        "Sun, 06 Nov 1994 08:49:37 UTC",
        "Sun, 06 Nov 1994 08:49:37 +0000",
        "Sun, 06-Nov-1994 08:49:37 GMT",
        "  Sun,  06 Nov 1994 08:49:37 gmt ",
        "Sun, 06 Nov 1994 08:49:37 GMT, Sun, 06 Nov 1994 08:49:37 GMT",
        "Sunday, 6-Nov-94 08:49:37 UTC, Sunday, 6-Nov-94 08:49:37 UTC",
    ] {
        assert_eq!(wait_for(&[("retry-after", value)]), ms(30_000), "{value:?}");
    }
    assert_eq!(wait_for(&[("retry-after", "0.25")]), ms(250));
}

#[test]
fn of_repeated_values_the_longest_counts() {
    assert_eq!(
        wait_for(&[("retry-after", "1"), ("retry-after", "soon"), ("retry-after", "3, 2")]),
        ms(3000)
    );
}

#[test]
fn garbage_zero_and_the_past_are_no_hint() {
    for value in [
        "",
        ".",
        "soon",
        "-5",
        "0",
        "0.0",
        "1e3",
        "inf",
        "NaN",
        "1.2.3",
        "5 apples",
        "é",
        "Sun, 06 Nov 1994 08:49:06 GMT",
        "Sun, 06 Nov 1994 08:49:37 PST",
        "Sun, 32 Nov 1994 08:49:37 GMT",
    ] {
        assert_eq!(wait_for(&[("retry-after", value)]), None, "{value:?}");
    }
}

#[test]
fn a_number_too_large_to_represent_is_the_longest_wait() {
    for digits in [21, 400] {
        assert_eq!(wait_for(&[("retry-after", &"9".repeat(digits))]), Some(Duration::MAX));
    }
}

#[test]
fn without_a_date_header_the_local_clock_serves() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(100_000));
    let wait = wait(
        StatusCode::TOO_MANY_REQUESTS,
        &HeaderMap::from_iter([(RETRY_AFTER, date.parse().unwrap())]),
    )
    .unwrap();
    assert!((99_000..=100_000).contains(&wait.as_secs()));
}

#[test]
fn milliseconds_win_over_retry_after_unless_they_are_garbage() {
    for name in ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"] {
        assert_eq!(wait_for(&[("retry-after", "9"), (name, "1500")]), ms(1500));
        assert_eq!(wait_for(&[("retry-after", "9"), (name, "-1")]), ms(9000));
        assert_eq!(wait_for(&[(name, &"9".repeat(30))]), Some(Duration::MAX));
    }
}

/// The headers of a window that resets in 30 s, with the name of its count.
const WINDOWS: [(&str, &str, &str); 6] = [
    ("x-ratelimit-reset", "30", "x-ratelimit-remaining"),
    ("x-ratelimit-reset", "784111777", "x-ratelimit-remaining"),
    ("x-ratelimit-reset", "784111777.0", "x-ratelimit-remaining"),
    ("x-ratelimit-reset", "784111777000", "x-ratelimit-remaining"),
    ("x-rate-limit-reset", "784111777", "x-rate-limit-remaining"),
    ("ratelimit-reset", "30", "ratelimit-remaining"),
];

/// The same for a bucket.
const BUCKETS: [(&str, &str, &str); 6] = [
    ("x-ratelimit-reset-requests", "30s", "x-ratelimit-remaining-requests"),
    ("x-ratelimit-reset-tokens", "0m29.5s500ms", "x-ratelimit-remaining-tokens"),
    (
        "anthropic-ratelimit-requests-reset",
        "1994-11-06T08:49:37Z",
        "anthropic-ratelimit-requests-remaining",
    ),
    (
        "anthropic-ratelimit-tokens-reset",
        "1994-11-06T08:49:37.000+00:00",
        "anthropic-ratelimit-tokens-remaining",
    ),
    (
        "anthropic-ratelimit-input-tokens-reset",
        "1994-11-06T14:19:37+05:30",
        "anthropic-ratelimit-input-tokens-remaining",
    ),
    (
        "anthropic-ratelimit-tokens-reset",
        "1994-11-06t00:49:37-08:00",
        "anthropic-ratelimit-tokens-remaining",
    ),
];

#[test]
fn a_windows_reset_counts_only_if_it_is_used_up_and_after_retry_after() {
    for (name, value, remaining) in WINDOWS {
        assert_eq!(wait_for(&[(name, value), (remaining, "0")]), ms(30_000), "{value}");
        assert_eq!(wait_for(&[(name, value), (remaining, "7")]), None, "{value}");
        assert_eq!(wait_for(&[(name, value), (remaining, "0"), ("retry-after", "2")]), ms(2000));
    }
}

#[test]
fn a_reset_with_no_count_is_believed_only_on_a_429() {
    let headers = HeaderMap::from_iter([(HeaderName::from_static("ratelimit-reset"), 30.into())]);
    assert_eq!(wait(StatusCode::TOO_MANY_REQUESTS, &headers), ms(30_000));
    assert_eq!(wait(StatusCode::SERVICE_UNAVAILABLE, &headers), None);
}

#[test]
fn a_buckets_reset_is_a_horizon_and_no_hint() {
    for (name, value, remaining) in BUCKETS {
        let empty = verdict_for(&[(name, value), (remaining, "0")]);
        assert_eq!((empty.hint(), empty.horizon()), (None, ms(30_000)), "{value}");
        let stated = verdict_for(&[(name, value), (remaining, "0"), ("retry-after", "2")]);
        assert_eq!((stated.hint(), stated.horizon()), (ms(2000), None));
    }
}

#[test]
fn a_bucket_with_requests_left_sets_no_horizon_but_one_with_tokens_left_does() {
    let groq = |requests| {
        verdict_for(&[
            ("x-ratelimit-remaining-requests", requests),
            ("x-ratelimit-reset-requests", "6m0s"),
            ("x-ratelimit-remaining-tokens", "1446"),
            ("x-ratelimit-reset-tokens", "20ms"),
        ])
        .horizon()
    };
    assert_eq!([groq("100"), groq("0"), groq("-1")], [ms(20), ms(360_000), ms(360_000)]);
}

#[test]
fn the_ratelimit_field_is_read_in_each_draft() {
    for value in [
        r#""default";r=0;t=30"#,
        r#""default"; a=0; w=30"#,
        r#""day";r=5;t=9000, "minute";r=0;t=30;pk=:cHs=:"#,
        r#""a,b;r=1";t=30;r=0"#,
        "limit=100, remaining=0, reset=30",
    ] {
        assert_eq!(wait_for(&[("ratelimit", value)]), ms(30_000), "{value}");
    }
    for value in [r#""default";r=1;t=30"#, r#""default";r=0"#, "limit=100, remaining=9, reset=30"] {
        assert_eq!(wait_for(&[("ratelimit", value)]), None, "{value}");
    }
}

#[test]
fn a_reset_that_is_past_or_garbage_is_no_hint_and_a_vast_one_is_long() {
    for value in
        ["784111700", "0s", "-5s", "soon", "1994-11-06T08:49:37+99:99", "1994-11-06T08:00:00Z"]
    {
        assert_eq!(wait_for(&[("x-ratelimit-reset", value)]), None, "{value}");
    }
    for value in ["9".repeat(40), "9".repeat(40) + ".5h", format!("{}s1000ms", u64::MAX)] {
        assert!(wait_for(&[("x-ratelimit-reset", &value)]).unwrap().as_secs() > 1 << 32);
    }
}

#[test]
fn a_value_of_over_a_kibibyte_is_not_read() {
    for name in ["retry-after", "retry-after-ms", "x-ratelimit-reset"] {
        assert!(wait_for(&[(name, &format!("{:0>1024}", 7))]).is_some());
        assert_eq!(wait_for(&[(name, &format!("{:0>1025}", 7))]), None);
    }
}
