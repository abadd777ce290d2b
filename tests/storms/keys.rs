//! A flood of keys.

use futures_util::FutureExt;
use support::*;
use tower::Layer;
use tower_keel::{CircuitBreaker, CircuitBreakerLayer, CircuitState};

#[tokio::test(start_paused = true)]
async fn a_million_keys_stay_within_the_limit_and_evict_no_open_circuit() {
    const LIMIT: usize = 10_000;
    let breaker = CircuitBreaker::classic(1, secs(30), 1).unwrap();
    let layer = CircuitBreakerLayer::new(as_told()).breaker(breaker.clone()).per_key(u32::clone);
    // In the end nine in ten of the table's circuits are open.
    let is_down = |key: u32| key.is_multiple_of(111);
    let service =
        layer.layer(tower::service_fn(|key| if is_down(key) { FAIL } else { OK }.into_future()));

    for key in 0..1_000_000 {
        assert_eq!(send(&service, key).now_or_never().unwrap().is_err(), is_down(key));
        assert!(key % 50_021 > 0 || breaker.states().len() <= LIMIT);
    }
    let states = breaker.states();
    let open = states.iter().filter(|(_, state)| *state == CircuitState::Open).count();
    assert!(states.len() <= LIMIT);
    assert_eq!(open, 1_000_000_usize.div_ceil(111));
}
