//! How loading a config, and finding a request's route, grow with the number of routes.

use std::{convert::Infallible, fmt::Write, future::ready, hint::black_box};

use http::{Request, Response};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{config::Config, http::Http};

const CALLS: u32 = 50_000;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut fewest = None;
    let (retry, breaker) = (("retry", "max_delay = '5s'"), ("breaker", "open_for = '9s'"));
    let (one, two) = (&[retry][..], &[retry, breaker][..]);
    for (routes, sections) in [(5, one), (500, one), (50_000, one), (50_000, two)] {
        let mut text = String::from("retry.max_attempts = 3\nbreaker.probes = 2\n");
        for at in 0..routes {
            for (name, setting) in sections {
                writeln!(text, "[routes.'/tenants/{at}/users/{{id}}'.{name}]\n{setting}").unwrap();
            }
        }
        let start = Instant::now();
        let layer = toml::from_str::<Config>(&text).unwrap().to_layer(Http::client());
        let service = layer.layer(service_fn(|_| ready(Ok::<_, Infallible>(Response::new(())))));
        let (loading, start) = (start.elapsed(), Instant::now());

        let request =
            Request::get(format!("/tenants/{}/users/7/report", routes - 1)).body(()).unwrap();
        for _ in 0..CALLS {
            black_box(service.clone().oneshot(request.clone()).await.unwrap());
        }
        let call = start.elapsed() / CALLS;
        let ratio = call.div_duration_f64(*fewest.get_or_insert(call));
        let count = sections.len();
        println!(
            "{routes:>6} routes of {count} sections: loaded in {loading:.1?}, a call takes {call:.1?}, {ratio:.2} times that with 5"
        );
    }
}
