//! The `grpc-timeout` header: up to 8 digits and a unit.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Request};
use tonic::Status;
use tower_keel_core::{DeadlineExceeded, internal::protocol::RequestTimeout};

use crate::{Grpc, Server};

const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const MAX_DIGITS: u32 = 8;
const MAX_COUNT: u32 = 10_u32.pow(MAX_DIGITS) - 1;
const UNITS: [(char, Duration); 6] = [
    ('n', Duration::from_nanos(1)),
    ('u', Duration::from_micros(1)),
    ('m', Duration::from_millis(1)),
    ('S', Duration::from_secs(1)),
    ('M', Duration::from_secs(60)),
    ('H', Duration::from_secs(3600)),
];

impl<B> RequestTimeout<Request<B>> for Grpc<Server> {
    fn timeout(&self, request: &Request<B>) -> Option<Duration> {
        read(request.headers())
    }
}

pub(crate) fn read(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(TIMEOUT)?.to_str().ok()?;
    let (digits, unit) =
        UNITS.iter().find_map(|&(letter, unit)| Some((text.strip_suffix(letter)?, unit)))?;
    let valid =
        digits.len() <= MAX_DIGITS as usize && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some(unit * valid.then(|| digits.parse::<u32>().ok())??)
}

/// Rounds up, so that our own timer is the first to expire.
pub(crate) fn write(headers: &mut HeaderMap, timeout: Duration) {
    let counts =
        UNITS.iter().map(|(letter, unit)| (timeout.as_nanos().div_ceil(unit.as_nanos()), *letter));
    let (count, letter) = counts
        .into_iter()
        .find(|&(count, _)| count <= MAX_COUNT.into())
        .unwrap_or((MAX_COUNT.into(), 'H'));
    if let Ok(value) = HeaderValue::try_from(format!("{count}{letter}")) {
        // `insert` would panic on a map that is full.
        let _ = headers.try_insert(TIMEOUT, value);
    }
}

pub(crate) fn expired() -> Status {
    let mut status = Status::deadline_exceeded("deadline exceeded");
    status.set_source(Arc::new(DeadlineExceeded::of_dropped_call()));
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<Duration> {
        read(&HeaderMap::from_iter([(TIMEOUT, text.parse().unwrap())]))
    }

    #[test]
    fn every_unit_is_read_and_nothing_else() {
        for text in ["1H", "60M", "3600S", "3600000m"] {
            assert_eq!(parse(text), Some(Duration::from_secs(3600)));
        }
        assert_eq!(
            (parse("2u"), parse("0n")),
            (Some(Duration::from_nanos(2000)), Some(Duration::ZERO))
        );
        assert_eq!(parse("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        for text in ["", "S", "5", "5s", "+5S", "-5S", "1.5S", "5 S", "100000000n"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn the_finest_unit_that_fits_is_written_rounded_up() {
        let nanos = Duration::from_nanos;
        for (timeout, text) in [
            (Duration::ZERO, "0n"),
            (nanos(99_999_999), "99999999n"),
            (nanos(100_000_001), "100001u"),
            (Duration::from_secs(100), "100000m"),
            (Duration::MAX, "99999999H"),
        ] {
            let mut headers = HeaderMap::new();
            write(&mut headers, timeout);
            assert_eq!(headers[TIMEOUT], text);
        }
    }
}
