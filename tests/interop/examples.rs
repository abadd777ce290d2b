use crate::process::example;

#[tokio::test]
#[ignore = "needs the built examples"]
async fn the_short_examples_do_what_they_say() {
    let run = async |(name, expected): (&str, &str)| {
        let output = example(name).output().await.unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && printed.contains(expected), "{name}: {printed}");
    };
    let examples = [
        ("llm", "not retryable on attempt 1"),
        ("gateway", r#"{"name":"default","key":"first","state":"open"}"#),
        ("batch", "presets::llm()      0 "),
        ("axum_routes", "GET /reports/3: 503"),
        ("middleware", "200 OK on attempt 3"),
        ("token_refresh", "with the fresh token: 201"),
        ("closure", "answered \"42\""),
    ];
    futures_util::future::join_all(examples.map(run)).await;
}
