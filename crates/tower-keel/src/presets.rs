//! Ready-made stacks. Each is a single layer.
//!
//! ```
//! use std::time::Duration;
//!
//! let layer = tower_keel::presets::llm().attempt_timeout(Duration::from_secs(120));
//! ```

use crate::{
    ServerStack, Stack,
    http::{BufferResponseLayer, Http, Server},
    settings::{GRPC_HEALTH, Parts, Sections},
};

/// The default retry, and a budget and a breaker for each host, over [`Http::client`], and a
/// [timeout for each attempt](Stack::attempt_timeout).
pub fn client() -> Stack<Http> {
    of(Sections::default)
}

/// For LLM APIs such as OpenAI's and Anthropic's.
///
/// It makes 4 attempts, 1 to 30 s apart, of up to 10 minutes each. It repeats a POST that
/// [generates](Http::llm), but only once after a timeout. It honours hints of up to 120 s. A spent quota is
/// not retried; to tell, the body of a 429 is waited for, up to 1 s. The head of a streamed answer is held
/// back until its first output, for up to 3 s, so that an error or an end before that is retried too. So is a 200
/// whose JSON is only an error.
///
/// It [learns the rate limit](crate::CooldownLayer::learn_rate) of each host, credential, path and model.
/// Calls then wait their turn, and [wait out](Stack::wait_out) an outage of up to 2 minutes, so a batch gets through
/// with no settings.
pub fn llm() -> Stack<Http, BufferResponseLayer> {
    let stack = of(Sections::llm);
    let buffer = stack.parts.buffer.clone().expect("the preset has one");
    stack.map(|protocol, _| (protocol, buffer))
}

/// For a server: [overload control](crate::ConcurrencyLayer) over all its routes and connections, and the
/// [no-retry signal](crate::NoRetrySignalLayer). It never repeats a handler, and has no errors, so Tower's
/// `.timeout()` can go beneath it on an axum router.
///
/// ```
/// use axum::{Router, routing::get};
///
/// let app: Router = Router::new()
///     .route("/report", get(async || "done"))
///     .route("/health", get(async || "ok"))
///     .layer(tower_keel::presets::server().exempt("/health"));
/// ```
///
/// On tonic, give it `.protocol(Grpc::server())`. gRPC's health checks are exempt already.
pub fn server() -> ServerStack<Http<Server>> {
    ServerStack::new(Http::server()).exempt(GRPC_HEALTH)
}

fn of(preset: fn() -> Sections) -> Stack<Http> {
    let parts = Parts::build("default", &preset(), |_| None).expect("a preset is valid");
    let mut stack =
        Stack::new(parts.http.iter().fold(Http::client(), |http, it| it.apply(http)), parts);
    stack.preset = preset;
    stack
}
