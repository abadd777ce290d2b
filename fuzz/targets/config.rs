//! Any JSON as a config file, and some calls and reloads under one that is accepted.
#![no_main]

use std::{cell::Cell, fmt, future::ready};

use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{AnyError, config::Config};
use tower_keel_fuzz::run;

thread_local! {
    static ATTEMPTS: Cell<u32> = const { Cell::new(0) };
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let Ok(config) = serde_json::from_slice::<Config>(text) else {
        return;
    };
    // The backend recovers, since a file may allow any number of attempts.
    ATTEMPTS.set(0);
    let recovering = service_fn(|()| {
        ready(if ATTEMPTS.replace(ATTEMPTS.get() + 1) < 30 { Err(fmt::Error) } else { Ok(()) })
    });
    let layer = config.to_layer(AnyError);
    let stack = layer.layer(recovering);
    run(async {
        for config in [&config, &Config::default(), &config] {
            layer.reload(config);
            for _ in 0..4 {
                _ = stack.clone().oneshot(()).await;
            }
        }
    });
});
