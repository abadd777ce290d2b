use http::{HeaderName, HeaderValue};

use super::*;

/// The wait in a response that is dated 30 s before `Sun, 06 Nov 1994 08:49:37 GMT`.
fn wait_for(headers: &[(&'static str, &str)]) -> Option<Duration> {
    let dated = headers.iter().chain(&[("date", "Sun, 06 Nov 1994 08:49:07 GMT")]);
    let headers = dated.map(|(name, value)| {
        (HeaderName::from_static(name), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    });
    wait(&headers.collect())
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
    let wait = wait(&HeaderMap::from_iter([(RETRY_AFTER, date.parse().unwrap())])).unwrap();
    assert!((99_000..=100_000).contains(&wait.as_secs()));
}
