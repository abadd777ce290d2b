//! A call that may have been processed is repeated only if somebody has said that this is safe.

use support::{server::*, *};
use tonic::{Code, Request, Status};
use tonic_types::{ErrorDetails, StatusExt};
use tower::Layer;
use tower_keel::{Member, Rejected, config::Config, grpc::Grpc, presets};
use tower_keel_sim::Step;

use crate::echo::*;

/// How often a server that always answers UNAVAILABLE runs the method.
async fn runs(protocol: Grpc, path: &str) -> usize {
    let answer = [("content-type", "application/grpc"), ("grpc-status", "14")];
    let upstream = Upstream::start(move |_| answer).await;
    assert_eq!(code_of(&stack(protocol, connect(&upstream.url)), path).await, Code::Unavailable);
    upstream.seen.count()
}

#[tokio::test]
async fn unavailable_is_retried_only_on_a_method_that_is_known_to_be_safe() {
    const CREATE: &str = "/shop.Orders/Create";
    for (protocol, path, expected) in [
        (Grpc::client(), CREATE, 1),
        (Grpc::client(), "/grpc.health.v1.Health/Check", 4),
        (Grpc::client().idempotent("shop.Orders/Get").unwrap(), CREATE, 1),
        (Grpc::client().idempotent("shop.Orders/Get").unwrap(), "/shop.Orders/Get", 4),
        (Grpc::client().retry_codes_for("shop.Orders", [Code::Unavailable]).unwrap(), CREATE, 4),
        (repeating(), CREATE, 4),
        (repeating().retry_codes_for("shop.Orders/Create", []).unwrap(), CREATE, 1),
    ] {
        assert_eq!(runs(protocol, path).await, expected, "{path}");
    }
}

#[test]
fn a_misspelt_opt_out_gives_no_protocol() {
    for name in ["Create", "shop.Orders.Create"] {
        assert_eq!(repeating().retry_codes_for(name, []).unwrap_err().setting(), "retry_codes_for");
    }
}

#[test]
fn an_empty_name_does_not_make_every_method_repeatable() {
    for name in ["", "/"] {
        assert!(Grpc::client().idempotent(name).is_err());
        assert!(Grpc::client().retry_codes_for(name, [Code::Unavailable]).is_err());
    }
}

#[tokio::test]
async fn a_write_is_retried_if_the_server_invites_it_or_a_proxy_throttles_it() {
    let retry_info = |wait| {
        Step::err(Status::with_error_details(
            Code::Unavailable,
            "",
            ErrorDetails::with_retry_info(Some(wait)),
        ))
    };
    for invitation in [
        pushback(Code::Unavailable, &["0"]),
        pushback(Code::Unavailable, &["1"]),
        retry_info(ms(0)),
        retry_info(ms(1)),
    ] {
        let server =
            Echo::new(move |number| if number == 1 { invitation.clone() } else { Step::ok(()) });
        assert_eq!(code_of(&stack(Grpc::client(), server.channel().await), UNARY).await, Code::Ok);
    }
    for (status, expected) in [(429, 4), (502, 1), (503, 1), (504, 1)] {
        let proxy = Upstream::statuses(&[status]).await;
        code_of(&stack(Grpc::client(), connect(&proxy.url)), UNARY).await;
        assert_eq!(proxy.seen.count(), expected, "{status}");
    }
}

#[tokio::test]
async fn a_write_moves_from_a_closed_port_and_no_further_also_under_a_file() {
    let ((_port, closed), failing) = (closed_port(), Upstream::statuses(&[503]).await);
    let members = || {
        let urls = (0..).zip([&closed, &failing.url, &failing.url]);
        urls.map(|(at, url)| Member::new(at.to_string(), connect(url)).priority(at))
    };
    code_of(&presets::client().protocol(Grpc::client()).failover(members()).unwrap(), UNARY).await;
    code_of(&Config::default().to_layer(Grpc::client()).failover(members()).unwrap(), UNARY).await;
    assert_eq!(failing.seen.count(), 2);
}

#[tokio::test]
async fn a_rejected_retry_gives_the_status_of_the_attempt_that_got_through() {
    let (server, preset) =
        (Echo::failing(Code::Unavailable, 9), presets::client().protocol(repeating()));
    let handle = preset.handle();
    let policy = quick().on_retry(move |_| handle.force_open()).build().unwrap();
    let channel = preset.policy(policy).layer(server.channel().await);
    let call = async || unary(&channel, UNARY, Request::new("hi".into())).await.unwrap_err();

    let (first, second) = (call().await, call().await);
    assert!(Rejected::find(&first).is_none() && Grpc::may_have_been_processed(&first));
    assert!(Rejected::find(&second).is_some() && !Grpc::may_have_been_processed(&second));

    let (_port, closed) = closed_port();
    let refused =
        unary(&stack(Grpc::client(), connect(&closed)), UNARY, Request::new("hi".into())).await;
    assert!(!Grpc::may_have_been_processed(&refused.unwrap_err()));
}
