//! How a layer that reads responses learns from a sender what the request has asked for.

use std::mem;

use super::{
    context::{on_exit, with},
    layers::Layer,
};
use crate::internal::protocol::Expected;

/// Says what the sender that is entered next has `expected`, until the result is dropped.
pub fn expect(expected: Expected) -> impl Sized {
    let mut outer = with(|context| context.expected.replace((context.layers.len(), expected)));
    on_exit(move |context| mem::swap(&mut context.expected, &mut outer))
}

/// What the request of the nearest sender above asks for.
pub fn expected() -> Option<Expected> {
    with(|context| {
        let (place, expected) = context.expected.as_ref()?;
        (context.layers.iter().rposition(Layer::is_sender)? == *place).then(|| expected.clone())
    })
}
