//! The compiler's answer to the programs in `mistakes/`.

use std::fs;

use crate::project::*;

const ADVICE: [(&str, &str); 11] = [
    ("tower_http_over_reqwest", "put `IntoReqwestLayer::new()` above it"),
    ("timeout_among_a_servers_layers", "PutPresetsServerAboveTowersTimeout"),
    (
        "http_preset_on_a_tonic_channel",
        "error[E0277]: a `tonic::body::Body` can't be sent again: on a tonic channel add `.protocol(Grpc::client())`",
    ),
    ("request_is_not_clone", "derive that, or put it in an `Arc`"),
    ("body_is_not_replayable", "use `request.map(ReplayBody::new)`"),
    ("feature_is_missing", "tower-keel's `reqwest` feature"),
    ("client_protocol_on_a_server", "UseHttpServerNotHttpClient"),
    ("server_protocol_on_a_client", "around a client, use `client()`"),
    ("service_is_not_clone", "`RateLimit<_>: Clone`"),
    ("closure_borrows_a_mut", "To borrow a `&mut` in it, use `run_with`"),
    ("per_host_without_hosts", "leave `per_host` out, or use `per_key`"),
];

fn complaint(program: &str) -> String {
    let features = Vec::from_iter(program.contains("ReqwestClient").then_some("reqwest"));
    let dependencies = format!(
        r#"axum = {{ version = "0.8", default-features = false }}
        hyper = "1"
        reqwest = {{ version = "0.13", default-features = false }}
        tonic = "0.14"
        tonic-health = "0.14"
        tower = {{ version = "0.5", features = ["limit", "timeout", "util"] }}
        tower-http = {{ version = "0.7", features = ["trace"] }}
        tower-keel = {{ path = {:?}, features = {features:?} }}"#,
        checkout().join("crates/tower-keel")
    );
    let project = project(&dependencies, program);
    String::from_utf8(cargo(project.path(), "build --quiet").output().unwrap().stderr).unwrap()
}

#[test]
#[ignore = "runs cargo"]
fn each_mistake_is_answered_with_what_to_do() {
    for (name, advice) in ADVICE {
        let path = checkout().join(format!("tests/release/mistakes/{name}.rs"));
        let program = fs::read_to_string(path).unwrap();
        let mut message = complaint(&program);
        // For a method call the compiler gives no reason, only the line that says how to get it.
        if message.contains("ServiceExt::oneshot(it, request) says why") {
            message =
                complaint(&program.replace("client.oneshot(", "ServiceExt::oneshot(client, "));
        }
        assert!(message.contains(advice), "{name}: {message}");
    }
}
