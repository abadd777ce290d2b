//! The time of the default three layers with the `metrics` feature, which takes a build of its own.

#[expect(dead_code, reason = "shared with the other rows")]
mod peers;
#[expect(dead_code, reason = "shared with the other rows")]
mod timing;

use std::{fmt, time::Instant};

use metrics::{counter, histogram};
use metrics_exporter_prometheus::PrometheusBuilder;
use timing::{Caller, Contestant, after, contestant, heading, layers, row};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_keel::AnyError;

fn main() {
    let inner = service_fn(|n: u64| after(0, Ok::<_, fmt::Error>(n)));
    let ours = || contestant(layers(AnyError).layer(inner), u64::from, Caller::Keeps, 1);
    heading();
    row(
        "ready, metrics with no recorder / tower + TpsBudget + recloser",
        ours(),
        contestant(peers::owned(inner), u64::from, Caller::Keeps, 1),
    );

    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    // The recorder keeps each duration until this is done.
    let with_upkeep = |turn: Contestant| -> Contestant {
        let recorder = recorder.clone();
        Box::new(move || {
            recorder.run_upkeep();
            turn()
        })
    };
    row(
        "ready, Prometheus's recorder / the same peers, metered by hand",
        with_upkeep(ours()),
        with_upkeep(contestant(metered(peers::owned(inner)), u64::from, Caller::Keeps, 1)),
    );
}

/// Records what ours does of a success.
#[expect(clippy::disallowed_methods, reason = "the clock that one would use by hand")]
fn metered(inner: impl Service<u64> + Clone + Send) -> impl Service<u64> + Clone + Send {
    inner.map_future(|call| async {
        let started = Instant::now();
        counter!("attempts", "layer" => "default").increment(1);
        let outcome = call.await;
        counter!("calls", "layer" => "default", "outcome" => "success", "error" => "none")
            .increment(1);
        histogram!("duration", "layer" => "default").record(started.elapsed());
        outcome
    })
}
