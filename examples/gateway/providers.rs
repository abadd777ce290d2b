//! Two providers on loopback, which stream as Anthropic's API does.

use axum::{Router, http::header::CONTENT_TYPE, routing::post};

use crate::loopback::serve;

/// Returns their base URLs. The first is overloaded by a hard question.
pub async fn start() -> std::io::Result<[String; 2]> {
    let provider = |is_weak: bool| {
        let answer = async move |prompt: String| {
            let event = if is_weak && prompt.contains("hard") {
                r#"{"type":"error","error":{"type":"overloaded_error"}}"#
            } else {
                r#"{"type":"content_block_delta","delta":{"text":"Hello to you"}}"#
            };
            let stream = format!("event: message_start\ndata: {{}}\n\ndata: {event}\n\n");
            ([(CONTENT_TYPE, "text/event-stream")], stream)
        };
        serve(Router::new().route("/v1/messages", post(answer)))
    };
    Ok([provider(true).await? + "/v1", provider(false).await? + "/v1"])
}
