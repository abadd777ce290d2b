//! How a budget, which has no protocol, learns from a sender where a request is going.

use super::{context::with, layers::Backend};
use crate::{internal::key::Key, protocol::Host};

#[inline]
pub fn set_backend(host: Option<Host<'_>>) {
    with(|context| {
        let Backend { scheme, name, port } = &mut context.backend;
        name.clear();
        if let Some(host) = host {
            scheme.clear();
            scheme.push_str(host.scheme);
            name.push_str(host.name);
            *port = host.port;
        }
    });
}

#[inline]
pub fn backend() -> Option<Key> {
    with(|context| {
        let Backend { scheme, name, port } = &context.backend;
        (!name.is_empty()).then(|| Key::of_host(Host { scheme, name, port: *port }))
    })
}
