//! What the layers beneath a retry are told of a request to an LLM API.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use tower_keel_core::internal::protocol::{AsksForStream, Expected};

use crate::{
    buffer::is_event_stream,
    message::content_length,
    protocol::TokenEstimate,
    vendor::{self, BYTES_PER_TOKEN, Prompt, TOKENS_PER_ATTACHMENT},
};

/// For a generation whose body does not even tell its size.
const TOKENS_OF_A_STREAM: u64 = 1000;

/// A body in memory. Parsing it takes as long as it is, so that is put off until something is asked of it.
pub(crate) struct LazyPrompt {
    body: Bytes,
    parsed: OnceLock<Prompt>,
}

/// A retry leaves this as an extension, since a cooldown takes requests with any body and so can't read one.
#[derive(Clone)]
pub(crate) enum Asked {
    InMemory(Arc<LazyPrompt>, Option<Arc<TokenEstimate>>),
    Streamed { size: Option<u64> },
}

impl LazyPrompt {
    pub(crate) fn new(body: Bytes) -> Arc<Self> {
        Arc::new(Self { body, parsed: OnceLock::new() })
    }

    pub(crate) fn read(&self) -> &Prompt {
        self.parsed.get_or_init(|| Prompt::of(&self.body))
    }

    /// The one that a retry has left among these `extensions`.
    pub(crate) fn find(extensions: &Extensions) -> Option<&Arc<Self>> {
        match extensions.get()? {
            Asked::InMemory(prompt, _) => Some(prompt),
            Asked::Streamed { .. } => None,
        }
    }

    pub(crate) fn tokens(&self, path: &str, estimate: Option<&TokenEstimate>) -> u64 {
        count_tokens(path, &self.body, self.read(), estimate)
    }
}

impl AsksForStream for LazyPrompt {
    fn asks_for_stream(&self) -> bool {
        self.read().is_streamed
    }
}

// It holds the user's text.
impl fmt::Debug for LazyPrompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LazyPrompt").finish_non_exhaustive()
    }
}

/// Of a POST to `path` whose `body` is in memory.
pub(crate) fn count_tokens(
    path: &str,
    body: &[u8],
    prompt: &Prompt,
    estimate: Option<&TokenEstimate>,
) -> u64 {
    match estimate {
        _ if prompt.model.is_none() && !vendor::generates(path) || vendor::counts_tokens(path) => 0,
        Some(estimate) => estimate(body),
        None => vendor::input_tokens(body).saturating_add(prompt.output_limit.unwrap_or(0)),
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

/// The path and the headers outrank what is expected `by_body`. A file may hold anything, so nothing is expected
/// of one.
pub(crate) fn expected_answer(
    path: &str,
    headers: &HeaderMap,
    by_body: Expected,
) -> Option<Expected> {
    let is_streamed = vendor::streams(path) || is_event_stream(headers.get(ACCEPT));
    (!vendor::downloads(path)).then_some(if is_streamed { Expected::Stream } else { by_body })
}
