use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use tower_keel::{
    AnyError, CircuitState,
    config::{Config, ConfigLayer},
};

use crate::{model, race};

/// A layer, and what gives its breaker other settings.
fn reloadable() -> (ConfigLayer<AnyError, ()>, impl FnOnce() + 'static) {
    let layer = Config::default().to_layer(AnyError);
    let (clone, new) = (layer.clone(), toml::from_str("breaker.probes = 1").unwrap());
    (layer, move || clone.reload(&new))
}

#[test]
fn an_order_given_during_a_reload_holds_after_it() {
    model(|| {
        let (layer, reload) = reloadable();
        race(reload, || layer.handle().force_open());
        let states: Vec<_> = layer.handle().circuits().iter().map(|it| it.state()).collect();
        assert_eq!(states, [CircuitState::ForcedOpen]);
    });
}

#[test]
fn a_listener_added_during_a_reload_hears_the_new_breaker_once() {
    model(|| {
        let ((layer, reload), heard) = (reloadable(), Arc::new(AtomicU32::new(0)));
        let count = Arc::clone(&heard);
        race(reload, || layer.handle().on_transition(move |_| _ = count.fetch_add(1, Relaxed)));
        layer.handle().force_open();
        assert_eq!(heard.load(Relaxed), 1);
    });
}
