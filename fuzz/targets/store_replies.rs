//! Any lines as the replies of a store, to a fleet whose calls succeed, fail and are throttled.
#![no_main]

#[path = "../../crates/tower-keel-redis/src/reply.rs"]
mod reply;

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use http::{Request, Response};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::presets;
use tower_keel_fleet::internal::{Connection, Fault, Pending, Store, Totals, Update};
use tower_keel_fuzz::run;

/// They are given in a circle.
#[derive(Clone)]
struct Replies(VecDeque<Totals>);

impl Store for Replies {
    fn connect(&self) -> Pending<'_, Result<Box<dyn Connection>, Fault>> {
        Box::pin(async { Ok(Box::new(self.clone()) as _) })
    }
}

impl Connection for Replies {
    fn exchange<'a>(
        &'a mut self,
        updates: &'a [Update],
    ) -> Pending<'a, Vec<Result<Totals, Fault>>> {
        let next = |_| {
            self.0.rotate_left(1);
            Ok(self.0[0])
        };
        Box::pin(std::future::ready(updates.iter().map(next).collect()))
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let replies: VecDeque<_> = text.lines().filter_map(reply::totals).collect();
    if replies.is_empty() {
        return;
    }
    let backend = service_fn(async |request: Request<String>| {
        let response = Response::builder().status(request.body().as_str());
        Ok::<_, Infallible>(response.body(String::new()).unwrap())
    });
    for preset in [presets::llm(), presets::llm().rate("600/m".parse().unwrap())] {
        let fleet = tower_keel_fleet::internal::join(Replies(replies.clone()), 2).unwrap();
        let client = preset.shared(&fleet, "api").layer(backend);
        run(async {
            for status in ["200", "503", "429", "200", "429", "200"] {
                let call = client.clone().oneshot(Request::new(status.to_owned()));
                _ = timeout(Duration::from_secs(2), call).await;
                sleep(Duration::from_millis(300)).await;
            }
        });
    }
});
