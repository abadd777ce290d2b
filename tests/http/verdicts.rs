//! The protocol's table, asked directly.

use std::{convert::Infallible, io};

use http::{Request, Response};
use support::*;
use tower_keel::{
    Retryable, Verdict, VerdictKind,
    http::Http,
    protocol::{CallLimits, Classify, Replay},
};

fn verdict(protocol: &Http, status: u16) -> Verdict {
    let response = Response::builder().status(status).header("retry-after", "7").body(());
    protocol.classify(&Ok::<_, Infallible>(response.unwrap()))
}

#[test]
fn each_status_has_its_kind_with_or_without_a_classifier() {
    let table: [(VerdictKind, &[u16]); 6] = [
        (VerdictKind::Success, &[101, 200, 304, 399]),
        (VerdictKind::Permanent, &[400, 404, 409, 499, 501, 505]),
        (VerdictKind::Throttled, &[429]),
        (VerdictKind::Unsent, &[425]),
        (VerdictKind::Transient, &[408, 500, 502, 503, 504, 520, 524, 527, 529]),
        (VerdictKind::Broken, &[506, 525, 526, 599]),
    ];
    for protocol in [Http::client(), Http::client().classify_response(|_, verdict| verdict)] {
        for (kind, statuses) in table {
            for &status in statuses {
                assert_eq!(verdict(&protocol, status).kind(), kind, "{status}");
            }
        }
    }
}

#[test]
fn a_hint_is_read_where_something_may_wait_for_it_and_a_classifiers_own_wins() {
    let retries_404 = Http::client().also_retry(http::StatusCode::NOT_FOUND);
    let hints = [400, 404, 409, 506].map(|status| verdict(&retries_404, status).hint());
    assert_eq!(hints, [None, Some(secs(7)), Some(secs(7)), Some(secs(7))]);

    let own = Http::client().classify_response(|_, verdict| verdict.with_hint(secs(1)));
    assert_eq!(verdict(&own, 503).hint(), Some(secs(1)));
}

#[test]
fn a_handlers_refused_connection_does_not_make_its_request_unsent() {
    let refused = || Err::<Response<()>, _>(io::Error::from(io::ErrorKind::ConnectionRefused));
    assert_eq!(Http::client().no_redirects().classify(&refused()).retryable(), Retryable::Always);
    assert_eq!(Http::server().classify(&refused()).retryable(), Retryable::IfIdempotent);
}

#[test]
fn a_key_makes_a_409_retryable_but_no_other_refusal() {
    let (protocol, mut limits) = (Http::client(), CallLimits::new(2));
    let mut request = Request::post("/").header("idempotency-key", "\"k\"").body(()).unwrap();
    let mut saved = Replay::<_, ()>::save(&protocol, &mut request, &mut limits).unwrap();
    let retryable = [409, 400].map(|status| {
        let verdict = verdict(&protocol, status);
        Replay::<Request<()>, ()>::review(&protocol, &mut saved, None, verdict).retryable()
    });
    assert_eq!(retryable, [Retryable::Always, Retryable::Never]);
}
