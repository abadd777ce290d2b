//! The sections that are for one protocol, or for some types of message.
//!
//! A config's layer takes any of them, and its bounds are released. So the types are found with `Any`, and a
//! section that does not fit them is warned of.
#![cfg_attr(not(all(feature = "http", feature = "grpc")), allow(unused))]

use std::{any::Any, sync::atomic::Ordering::Relaxed};

use tower::util::BoxCloneSyncService as Boxed;
use tower_keel_core::internal::telemetry::warn_of_setting;

use super::{running::Settings, sections::Sections};

pub(super) fn protocol<P: 'static>(settings: &Settings, sections: &Sections, mut protocol: P) -> P {
    #[cfg(feature = "http")]
    if sections.http.as_ref().is_some_and(|http| !http.apply(&mut protocol)) {
        warn(settings, "`[http]` is for `Http`");
    }
    #[cfg(feature = "grpc")]
    if sections.grpc.as_ref().is_some_and(|grpc| !grpc.apply(&mut protocol)) {
        warn(settings, "`[grpc]` is for `Grpc::client()`");
    }
    protocol
}

pub(super) fn read_ahead<Req: 'static, Res: Send + 'static, Err: 'static>(
    settings: &Settings,
    sections: &Sections,
    mut service: Boxed<Req, Res, Err>,
) -> Boxed<Req, Res, Err> {
    #[cfg(feature = "http")]
    if sections.buffer.as_ref().is_some_and(|layer| !super::http::buffer(layer, &mut service)) {
        warn(
            settings,
            "`[buffer]` is for a client whose response is reqwest's, or has hyper's or axum's body",
        );
    }
    #[cfg(feature = "grpc")]
    if sections.grpc.as_ref().is_some_and(|grpc| !grpc.await_message(&mut service)) {
        warn(settings, "`grpc.await_message` is for a client whose messages have tonic's body");
    }
    service
}

pub(super) fn resume<Req: 'static, Res: 'static, Err: 'static>(
    settings: &Settings,
    sections: &Sections,
    protocol: &dyn Any,
    mut service: Boxed<Req, Res, Err>,
) -> Boxed<Req, Res, Err> {
    #[cfg(feature = "http")]
    if sections.resume.is_some_and(|silence| {
        !super::http::resume(silence, &sections.retry, protocol, &mut service)
    }) {
        warn(
            settings,
            "`[resume]` is for a client whose messages are reqwest's or hyper's, or have axum's body",
        );
    }
    service
}

/// Replaces `value` by `change(value)` if it is a `T`, and tells whether it was.
pub(super) fn change_if<T: Clone + 'static>(
    value: &mut dyn Any,
    change: impl FnOnce(T) -> T,
) -> bool {
    value.downcast_mut::<T>().map(|value| *value = change(value.clone())).is_some()
}

fn warn(settings: &Settings, fault: &str) {
    if !settings.has_warned.swap(true, Relaxed) {
        warn_of_setting(&fault);
    }
}
