//! Which of the layers above a sender are its stack.

use super::layers::{Caller, Layer, Role, SenderScope};

/// Where the stack of `sender` begins among the layers `above` it.
pub(super) fn start(above: &[Layer], sender: &SenderScope) -> usize {
    let mut caller = sender.caller;
    let mut has_retry = sender.role == Role::Retry;
    let mut has_budget = sender.passed.accounts().next().is_some();
    for (at, layer) in above.iter().enumerate().rev() {
        let in_another_stack = caller == Caller::Future
            || match layer {
                // A `Buffer` hides who called. What has a budget behind one is a client in itself.
                Layer::Budget(_) if caller == Caller::Unknown => has_budget,
                Layer::Budget(budget) => {
                    has_retry && has_budget && is_all_its_retry_has(&above[..at], budget.caller)
                }
                Layer::Sender(other, ..) => has_retry && other.role == Role::Retry,
            };
        if in_another_stack {
            // With no sender further up, the budgets there are meant for this one.
            return if above[..=at].iter().any(Layer::is_sender) { at + 1 } else { 0 };
        }
        match layer {
            Layer::Budget(budget) => (caller, has_budget) = (budget.caller, true),
            Layer::Sender(other, ..) => {
                caller = other.caller;
                has_retry |= other.role == Role::Retry;
            }
        }
    }
    0
}

/// Whether a budget with this `caller` lies right beneath a retry that has none above it. A client
/// that is called within `Service::call` looks like more of the stack, and must not take that one.
fn is_all_its_retry_has(above: &[Layer], mut caller: Caller) -> bool {
    for (at, layer) in above.iter().enumerate().rev() {
        match layer {
            Layer::Sender(hedge, ..) if caller != Caller::Future && hedge.role != Role::Retry => {
                caller = hedge.caller;
            }
            Layer::Sender(retry, ..) if caller != Caller::Future => {
                return retry.caller != Caller::Layer
                    || above[..at].last().is_none_or(Layer::is_sender);
            }
            _ => break,
        }
    }
    false
}

/// The senders from here on pay from a budget that is beneath all of `layers`: those in the
/// stack of the nearest retry, and the other senders beneath it.
pub(super) fn first_payer(layers: &[Layer]) -> usize {
    let start_if_retry = |(at, layer): (usize, &Layer)| match layer {
        Layer::Sender(sender, ..) if sender.role == Role::Retry => {
            Some(start(&layers[..at], sender))
        }
        _ => None,
    };
    layers.iter().enumerate().rev().find_map(start_if_retry).unwrap_or(0)
}
