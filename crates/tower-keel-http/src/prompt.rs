//! What the layers beneath a retry are told of a request to an LLM API.

use std::sync::Arc;

use http::{
    HeaderMap, Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use tower_keel_core::internal::protocol::Expected;

use crate::{
    buffer::is_event_stream,
    message::content_length,
    protocol::Settings,
    vendor::{self, BYTES_PER_TOKEN, Delivery, Prompt, TOKENS_PER_ATTACHMENT},
};

/// For a generation whose body does not even tell its size.
const TOKENS_OF_A_STREAM: u64 = 1000;

/// A retry leaves this as an extension, since a cooldown takes requests with any body and so can't read one.
#[derive(Clone, Debug)]
pub(crate) struct Asked {
    pub(crate) model: Option<Arc<str>>,
    pub(crate) tokens: u64,
}

impl Settings {
    /// Of a POST to `path` whose `body` is in memory.
    pub(crate) fn asked(&self, path: &str, body: &[u8], prompt: &Prompt<'_>) -> Asked {
        let model = prompt.model();
        let tokens = match &self.token_estimate {
            _ if model.is_none() && !vendor::generates(path) || vendor::counts_tokens(path) => 0,
            Some(estimate) => estimate(body),
            None => vendor::input_tokens(body).saturating_add(prompt.output_limit().unwrap_or(0)),
        };
        Asked { model, tokens }
    }
}

/// Of a request whose body can't be read, but may know its `size`.
pub(crate) fn guess_tokens(
    method: &Method,
    path: &str,
    headers: &HeaderMap,
    size: Option<u64>,
) -> u64 {
    let size = size.or_else(|| content_length(headers));
    let is_form =
        headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"multipart/"));
    match method == Method::POST && vendor::generates(path) && !vendor::counts_tokens(path) {
        true if is_form => TOKENS_PER_ATTACHMENT,
        true => size.map_or(TOKENS_OF_A_STREAM, |size| size.div_ceil(BYTES_PER_TOKEN)),
        false => 0,
    }
}

/// `delivery` is known if the body is in memory. A file may hold anything, so nothing is expected of one.
pub(crate) fn expected_answer(
    path: &str,
    headers: &HeaderMap,
    delivery: Option<Delivery>,
) -> Option<Expected> {
    let is_streamed = delivery.is_some_and(|it| it.is_streamed)
        || vendor::streams(path)
        || is_event_stream(headers.get(ACCEPT));
    match delivery {
        _ if vendor::downloads(path) => None,
        _ if is_streamed => Some(Expected::Stream),
        None if vendor::generates(path) => Some(Expected::Either),
        _ => Some(Expected::Whole),
    }
}
