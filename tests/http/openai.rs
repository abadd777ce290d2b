//! The real async-openai client, on our stack.

use async_openai::{
    Client,
    config::OpenAIConfig,
    middleware::HttpRequestFactory,
    types::chat::{ChatCompletionRequestUserMessage, CreateChatCompletionRequest},
};
use futures_util::TryStreamExt;
use support::{server::*, *};
use tower::{Layer, service_fn};
use tower_keel::{BoxClient, presets};

fn client(url: &str) -> Client<OpenAIConfig> {
    let stack =
        BoxClient::new(presets::llm().policy(quick().build().unwrap()).layer(reqwest_client()));
    let config = OpenAIConfig::new().with_api_base(url).with_api_key("key");
    Client::build(reqwest_client(), config).with_http_service(service_fn(
        move |request: HttpRequestFactory| {
            let stack = stack.clone();
            async move { stack.send(request.build().await?).await }
        },
    ))
}

fn question() -> CreateChatCompletionRequest {
    let messages = vec![ChatCompletionRequestUserMessage::from("hi").into()];
    CreateChatCompletionRequest { model: "small".into(), messages, ..Default::default() }
}

fn completion(field: &str, text: &str) -> String {
    format!(
        r#"{{"id":"1","object":"chat","created":1,"model":"small","choices":[{{"index":0,"{field}":{{"role":"assistant","content":"{text}"}}}}]}}"#
    )
}

#[tokio::test]
async fn a_completion_is_retried_and_a_spent_quota_is_not() {
    let upstream = Upstream::start(|n| match n {
        1 => (status(503), String::new()),
        2 => (status(200), completion("message", "hello")),
        _ => (status(429), r#"{"error":{"message":"pay up","code":"insufficient_quota"}}"#.into()),
    })
    .await;
    let client = client(&upstream.url);
    let answer = client.chat().create(question()).await.unwrap();
    assert_eq!(answer.choices[0].message.content.as_deref(), Some("hello"));
    assert!(client.chat().create(question()).await.unwrap_err().to_string().contains("pay up"));

    let seen = upstream.seen.all();
    assert!(
        seen.len() == 3
            && seen[0].body == seen[1].body
            && seen[1].headers["authorization"] == "Bearer key"
    );
}

#[tokio::test]
async fn a_stream_that_fails_before_its_output_is_retried() {
    let upstream = Upstream::start(|n| {
        let rest = match n {
            1 => vec![r#"{"error":{"message":"oops","type":"server_error"}}"#.into()],
            _ => vec![completion("delta", "hel"), completion("delta", "lo"), "[DONE]".into()],
        };
        let events = [completion("delta", "")]
            .into_iter()
            .chain(rest)
            .map(|data| format!("data: {data}\n\n"));
        ([("content-type", "text/event-stream")], events.collect::<String>())
    })
    .await;
    let stream = client(&upstream.url).chat().create_stream(question()).await.unwrap();
    let words: Vec<_> = stream
        .map_ok(|chunk| chunk.choices[0].delta.content.clone().unwrap())
        .try_collect()
        .await
        .unwrap();
    assert_eq!((words.concat(), upstream.seen.count()), ("hello".into(), 2));
}
