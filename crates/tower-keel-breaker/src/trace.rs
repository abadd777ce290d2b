//! `tracing` events.

use tracing::{debug, info, warn};

use crate::{CircuitState, state::Change};

const TARGET: &str = "tower_keel::breaker";

pub(crate) fn changed(host: Option<&str>, change: Change) {
    let Change { from, to, open_for } = change;
    let open_for_ms = open_for.map(|time| time.as_millis());
    match to {
        CircuitState::Open | CircuitState::ForcedOpen => {
            warn!(target: TARGET, host, %from, %to, open_for_ms, "circuit changed state");
        }
        _ => info!(target: TARGET, host, %from, %to, "circuit changed state"),
    }
}

/// These come at the rate of the traffic, so they stay at the debug level.
pub(crate) fn rejected(host: Option<&str>, observe_only: bool) {
    debug!(target: TARGET, host, observe_only, "call rejected");
}
