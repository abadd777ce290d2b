//! How long a response asks the client to wait.

mod date;
mod number;

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap,
    header::{DATE, RETRY_AFTER},
};

/// The wait that `headers` ask for. Garbage, zero and the past are no hint.
pub(crate) fn wait(headers: &HeaderMap) -> Option<Duration> {
    // The server's clock may be off, so its dates are measured against its own.
    let now = || {
        let date = headers.get(DATE).and_then(|date| date::http_date(date.to_str().ok()?));
        date.unwrap_or_else(SystemTime::now)
    };
    let values = headers.get_all(RETRY_AFTER).iter().filter_map(|value| value.to_str().ok());
    let waits = values.filter_map(|value| match date::http_date(value) {
        Some(date) => date.duration_since(now()).ok(),
        None => {
            value.split(',').map(number::seconds).try_fold(Duration::ZERO, |a, b| Some(a.max(b?)))
        }
    });
    waits.max().filter(|wait| !wait.is_zero())
}

#[cfg(test)]
mod tests;
