//! How a budget, which has no protocol, learns from a sender where a request is going.

use super::context::with;
use crate::{
    internal::key::{Key, KeyKind},
    protocol::Host,
};

#[inline(always)]
pub fn set_backend(host: Option<Host<'_>>) {
    with(|context| context.backend.clear());
    if let Some(host) = host {
        with(|context| host.write_key(&mut context.backend));
    }
}

#[inline(always)]
pub fn backend() -> Option<Key> {
    let copy = |text: &mut String| with(|context| text.push_str(&context.backend));
    with(|context| !context.backend.is_empty()).then(|| Key::empty(KeyKind::Host).with(copy))
}
