//! The `[members]` of a config file.

use std::{env, io};

use http::{Request, Response};
use support::{log::Log, *};
use tokio::time::{Instant, sleep};
use tower::service_fn;
use tower_keel::{
    FailoverClient,
    config::{Config, ConfigLayer},
    http::{Http, summary},
};

struct Gateway {
    layer: ConfigLayer<Http, Request<String>>,
    client: FailoverClient<Request<String>, Response<String>>,
    /// The host `down` answers 503.
    sent: Notes<Request<String>>,
}

fn config(file: &str) -> Config {
    toml::from_str(file).unwrap()
}

impl Gateway {
    fn new(file: &str) -> Self {
        let (layer, sent) = (config(file).to_layer(Http::client()), Notes::default());
        let notes = sent.clone();
        let http = service_fn(move |request: Request<String>| {
            let status = if request.uri().host() == Some("down") { 503 } else { 200 };
            notes.add(request);
            async move {
                io::Result::Ok(Response::builder().status(status).body(String::new()).unwrap())
            }
        });
        Self { client: layer.members(http).unwrap(), layer, sent }
    }

    /// Returns the member that answered.
    async fn get(&self, path: &str) -> String {
        let request = Request::get(path).header("authorization", "caller").header("x-tenant", "7");
        let response =
            self.client.send(request.body(r#"{"model":"m"}"#.into()).unwrap()).await.unwrap();
        summary(&response).member().unwrap().into()
    }

    fn asked(&self, host: &str) -> usize {
        self.sent.all().iter().filter(|it| it.uri().host() == Some(host)).count()
    }
}

#[tokio::test(start_paused = true)]
async fn each_has_its_url_priority_headers_model_and_secrets() {
    let gateway = Gateway::new(
        r#"
        [members.second]
        url = "http://${KEEL_NOT_SET:-b}/v1"
        priority = 1
        headers = { api-key = "${CARGO_PKG_NAME}", X-Price = "$$5", x-version = 2 }
        model = { m = "their-m" }
        forward_headers = "x-tenant"
        [members.first]
        URL = "http://down/v1"
        bearer = "${CARGO_PKG_NAME}"
        model = "fixed"
        [members.off]
        enabled = false
        bearer = "${KEEL_NOT_SET}"
        "#,
    );
    assert_eq!(gateway.get("/v1/chat").await, "second");
    let ([first, second], secret) =
        (gateway.sent.all().try_into().unwrap(), env::var("CARGO_PKG_NAME").unwrap());
    let (first, second): (Request<String>, Request<String>) = (first, second);
    assert_eq!(
        (first.headers()["authorization"].to_str().unwrap(), first.headers().len()),
        (&*format!("Bearer {secret}"), 1)
    );
    assert_eq!(
        (first.body().as_str(), second.body().as_str()),
        (r#"{"model":"fixed"}"#, r#"{"model":"their-m"}"#)
    );
    assert_eq!(second.uri(), "http://b/v1/chat");
    let headers = ["api-key", "x-price", "x-version", "x-tenant"]
        .map(|name| second.headers()[name].to_str().unwrap());
    assert_eq!((headers, second.headers().len()), ([&*secret, "$5", "2", "7"], 4));
}

#[tokio::test(start_paused = true)]
async fn a_members_rate_replaces_the_top_levels_and_spills_to_the_next() {
    let members = "[members.a]\nurl = 'http://a'\nrate = '1/s'\nburst = 3\n[members.b]\nurl = 'http://b'\npriority = 1";
    for (top, path, asked, took) in [
        ("", "/", (3, 7), 0),
        ("cooldown.rate = '1/h'", "/", (9, 1), 6),
        ("routes.'/slow'.cooldown.rate = '1/2s'", "/slow", (5, 5), 8),
    ] {
        let (gateway, start) = (Gateway::new(&format!("{top}\n{members}")), Instant::now());
        for _ in 0..10 {
            gateway.get(path).await;
        }
        assert_eq!(
            ((gateway.asked("a"), gateway.asked("b")), start.elapsed().as_secs()),
            (asked, took),
            "{top}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_changes_them_and_those_that_stay_keep_their_state() {
    let file = |a: &str, fallback: &str| {
        format!(
            "breaker.preset = 'classic'\n[members.a]\n{a}\n[members.{fallback}]\nurl = 'http://{fallback}'\npriority = 5"
        )
    };
    let gateway = Gateway::new(&file("url = 'http://down'", "b"));
    for _ in 0..10 {
        assert_eq!(gateway.get("/").await, "b");
    }
    gateway.layer.reload(&config(&file(
        "url = 'http://down'\npriority = 1\nmodel = 'x'\nrate = '9/s'",
        "c",
    )));
    assert_eq!((&*gateway.get("/").await, gateway.asked("down")), ("c", 3));
    let circuits = gateway.layer.handle().circuits();
    assert_eq!(circuits.iter().map(|it| it.key().unwrap()).collect::<Vec<_>>(), ["a", "c"]);

    // At another address it is another backend.
    gateway.layer.reload(&config(&file("url = 'http://a'\nrate = '1/m'", "c")));
    assert_eq!(gateway.get("/").await, "a");
    gateway.layer.reload(&config(&file("url = 'http://a'\nrate = '1/m'", "d")));
    assert_eq!(gateway.get("/").await, "d");

    let log = Log::capture();
    gateway.layer.reload(&config("preset = 'default'"));
    assert!(log.lines()[0].contains("the last ones stay"), "{:?}", log.lines());
    assert_eq!(gateway.get("/").await, "d");
    sleep(secs(60)).await;
    assert_eq!(gateway.get("/").await, "a");
}

#[test]
fn a_fault_names_its_key_and_repeats_no_secret() {
    for (file, expected) in [
        ("[members.a]", r#"`members."a".url` is missing"#),
        ("members.a.url = 'ftp://SECRET'", r#"`members."a".url` must be a URL that starts with"#),
        ("members.a = 'SECRET'", r#"`members."a"` must be a table of settings"#),
        ("[[members]]\nbearer = 'SECRET'", "`members` must be a table with one for each name"),
        ("members.''.url = 'http://a'", "must have a name"),
        (
            "members.a = { url = 'http://a', bearer = '${KEEL_NOT_SET}' }",
            r#"`members."a".bearer` names the environment variable "KEEL_NOT_SET", which is not set"#,
        ),
        ("members.a = { url = 'http://a', bearer = 'a$SECRET' }", "write `$$`"),
        (
            "members.a = { url = 'http://a', bearer = ['SECRET'] }",
            r#"`members."a".bearer` must be text"#,
        ),
        (
            "members.a = { url = 'http://a', bearer = \"SECRET\\nb\" }",
            r#"`members."a".bearer` must be free of line breaks"#,
        ),
        (
            "members.a = { url = 'http://a', headers = 'SECRET' }",
            r#"`members."a".headers` must be a table"#,
        ),
        (
            "members.a = { url = 'http://a', headers = { 'a SECRET' = 'b' } }",
            r#"`members."a".headers` must be given a name"#,
        ),
        (
            "members.a = { url = 'http://a', api_key = 'SECRET' }",
            r#"`members."a".api_key` is not a setting"#,
        ),
        ("members.a = { url = 'http://a', model = '' }", r#"`members."a".model` is "", but"#),
        ("members.a = { url = 'http://a', bearer = 'Bearer SECRET' }", "without the word `Bearer`"),
        ("members.a = { url = 'http://a', bearer = '${SECRET' }", "with no `}`"),
        (
            "members.a = { url = 'http://a', bearer = 'a', headers.Authorization = 'SECRET' }",
            "can't be set along with",
        ),
        (
            "members.a = { url = 'http://a', model = { gpt-4.1 = 'b' } }",
            "a name that has a dot in quotes",
        ),
        ("members.a = { url = 'http://a', burst = 2 }", r#"`members."a".rate` is missing"#),
    ] {
        let error = toml::from_str::<Config>(file).unwrap_err();
        assert!(
            error.message().contains(expected) && !error.message().contains("SECRET"),
            "{file}: {}",
            error.message()
        );
    }
    let layer = config("").to_layer::<_, Request<String>>(Http::client());
    let error = layer.members(server::hyper_client::<String>()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "`members` must be in the file and enabled, such as [members.openai]"
    );
}
